//! Decides how much of a partition's log may go.

use std::collections::VecDeque;

use penstock_backend::Offset;
use tokio::time::Instant;

use crate::Settings;

/// Each trim is a call to the log, and a read of the other readers' positions.
const TRIMS_PER_DELAY: u32 = 6;

/// A checkpoint, when the head held it, and the bytes read until then.
struct Mark {
    offset: Offset,
    at: Instant,
    bytes_read: u64,
}

pub(crate) struct Trimmer {
    pub start: Offset,
    marks: VecDeque<Mark>,
    bytes_read: u64,
    last_look: Instant,
}

/// Everything below `stored` may go unless a reader wants it; everything below `overdue` goes regardless.
#[derive(Debug, PartialEq)]
pub(crate) struct Allowance {
    pub stored: Offset,
    pub overdue: Offset,
}

impl Trimmer {
    pub fn new(start: Offset) -> Self {
        Self { start, marks: VecDeque::new(), bytes_read: 0, last_look: Instant::now() }
    }

    pub fn count(&mut self, record_bytes: usize) {
        self.bytes_read += record_bytes as u64;
    }

    /// `None` if it is too soon to look again.
    pub fn allowance(&mut self, checkpoint: Offset, settings: &Settings) -> Option<Allowance> {
        if self.last_look.elapsed() < settings.trim_delay / TRIMS_PER_DELAY {
            return None;
        }
        self.last_look = Instant::now();
        self.marks.retain(|mark| self.start < mark.offset && mark.offset <= checkpoint);
        if self.marks.back().is_none_or(|last| last.offset < checkpoint) {
            self.marks.push_back(Mark {
                offset: checkpoint,
                at: self.last_look,
                bytes_read: self.bytes_read,
            });
        }
        let waited = || self.marks.iter().take_while(|mark| mark.at.elapsed() >= settings.trim_delay);
        let is_overdue = |mark: &&Mark| {
            mark.at.elapsed() >= settings.erase_delay
                || self.bytes_read - mark.bytes_read > settings.hold_bytes
        };
        let newest = |mark: Option<&Mark>| mark.map_or(self.start, |mark| mark.offset);
        Some(Allowance {
            stored: newest(waited().last()),
            overdue: newest(waited().take_while(is_overdue).last()),
        })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_checkpoint_waits_out_the_delay_and_a_reader_holds_only_so_much() {
        let (settings, mut trimmer) =
            (Settings { hold_bytes: 100, ..Settings::default() }, Trimmer::new(Offset(0)));
        let mut after = async |seconds, bytes, checkpoint| {
            tokio::time::advance(Duration::from_secs(seconds)).await;
            trimmer.count(bytes);
            trimmer
                .allowance(Offset(checkpoint), &settings)
                .map(|allowance| (allowance.stored.0, allowance.overdue.0))
        };
        assert_eq!(after(1, 0, 4).await, None);
        assert_eq!(after(5, 50, 7).await, Some((0, 0)));
        assert_eq!(after(30, 50, 9).await, Some((7, 0)));
        assert_eq!(after(30, 60, 12).await, Some((9, 7)));
    }
}
