//! Decides what to merge next, from a head and the time alone.

use std::ops::Range;

use penstock_event::TimeRange;

use crate::windows::{SHARED_WINDOW_EVENTS, may_share};
use crate::{Delete, Head, REJECTS_AGE_MAX, Run, Shelf};

/// A merge holds a decoded block of each input, so this is about 36 MB.
const INPUTS_MAX: usize = 64;
/// A device's latest costs a block of each run. With fewer events that is nothing, and with more a merge is dear.
const CHEAP_LATEST_EVENTS: Range<u64> = 500..16_000;
/// Deletes live in the head, which must stay small.
const PENDING_DELETES_MAX: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// Records are arriving: merge only when a pass takes many runs.
    Busy,
    /// None have for a while: leave few runs for reads.
    Settled,
    /// Of what was there when asked, leave one run in each window, and nothing erased or expired.
    Compact,
}

#[derive(Clone, Copy, Debug)]
pub struct Conditions {
    pub urgency: Urgency,
    pub merge_runs: usize,
    pub now: i64,
    /// Events before this are past the namespace's retention.
    pub oldest_kept: i64,
    /// How long hidden events may stay stored, in nanoseconds, so that one rewrite serves many deletes.
    pub erase_delay: i64,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Plan {
    pub shelf: Shelf,
    /// In the order of arrival wherever their times overlap.
    pub inputs: Vec<Run>,
    /// Whether it may drop events that point to blobs.
    pub erases: bool,
}

impl Conditions {
    pub(crate) fn oldest_kept_on(&self, shelf: Shelf) -> i64 {
        match shelf {
            Shelf::Rejects => self.oldest_kept.max(self.now - REJECTS_AGE_MAX.as_nanos() as i64),
            _ => self.oldest_kept,
        }
    }

    fn delay(&self, head: &Head) -> i64 {
        match self.urgency {
            Urgency::Compact => self.now.saturating_sub(head.compact_arrival).clamp(0, self.erase_delay),
            _ => self.erase_delay,
        }
    }

    /// Whether a compaction in progress covers what has this sequence.
    fn compacts(&self, head: &Head, sequence: u64) -> bool {
        self.urgency == Urgency::Compact && sequence <= head.compact_sequence
    }

    fn compacted_count(&self, head: &Head, runs: &[Run]) -> usize {
        runs.iter().filter(|run| self.compacts(head, run.sequence)).count()
    }

    /// The oldest deletes: those that must now be carried out. A later one is not added to them, or a steady
    /// flow of deletes would start the rewrite over for ever.
    pub(crate) fn due_deletes<'a>(&self, head: &'a Head) -> &'a [Delete] {
        let is_due = |delete: &&Delete| {
            self.compacts(head, delete.sequence) || delete.arrival <= self.now - self.erase_delay
        };
        let crowding = if head.deletes.len() >= PENDING_DELETES_MAX { PENDING_DELETES_MAX } else { 0 };
        &head.deletes[..head.deletes.iter().take_while(is_due).count().max(crowding)]
    }

    fn must_rewrite(&self, runs: &[Run], shelf: Shelf, head: &Head) -> bool {
        runs.iter().any(|run| {
            run.time.first < self.oldest_kept_on(shelf).saturating_sub(self.delay(head))
                || self.due_deletes(head).iter().any(|delete| delete.may_hide_part_of(run, shelf))
        })
    }
}

pub(crate) fn plan(head: &Head, archive: &[Run], conditions: &Conditions) -> Option<Plan> {
    let (shelf, inputs) = [Shelf::Events, Shelf::Latest, Shelf::Rejects]
        .into_iter()
        .filter_map(|shelf| Some((shelf, choose_from_head(head, shelf, conditions)?)))
        // The longest list first, so that none starves.
        .min_by_key(|(shelf, _)| std::cmp::Reverse(head.runs(*shelf).len()))
        .or_else(|| Some((Shelf::Events, choose_from_archive(head, archive, conditions)?)))?;
    let inputs = inputs[..inputs.len().min(INPUTS_MAX)].to_vec();
    let erases = shelf == Shelf::Events && inputs.iter().any(|run| run.time.first < conditions.oldest_kept);
    Some(Plan { shelf, inputs, erases })
}

fn choose_from_head<'a>(head: &'a Head, shelf: Shelf, conditions: &Conditions) -> Option<&'a [Run]> {
    let runs = head.runs(shelf);
    // Merging flushed runs as events also replaces those of them that stand as latest values.
    let is_own = |run: &&Run| !run.is_among(&head.recent);
    let own_count = runs.iter().take_while(is_own).count();
    let may_wait = own_count < runs.len() && runs.iter().filter(is_own).count() < conditions.merge_runs;
    let (candidates, count_min) = match (conditions.urgency, shelf, runs.iter().map(|run| run.events).sum()) {
        (Urgency::Settled, ..) => (runs, 2),
        (_, Shelf::Latest, events) if CHEAP_LATEST_EVENTS.contains(&events) => {
            (runs, conditions.merge_runs.min(4))
        }
        (_, Shelf::Latest, _) if may_wait => (&runs[..own_count], conditions.merge_runs.min(4)),
        _ => (runs, conditions.merge_runs),
    };
    // Events move on into windows, while the other shelves keep their one run here.
    let left_by_compaction = usize::from(shelf != Shelf::Events);
    if conditions.must_rewrite(runs, shelf, head)
        || conditions.compacted_count(head, runs) > left_by_compaction
    {
        Some(runs)
    } else if candidates.len() < count_min {
        None
    } else if shelf == Shelf::Events {
        Some(runs)
    } else {
        worth_merging(candidates, SETTLED_GROWTH)
    }
}

/// A quiet window's oldest run is rewritten once the rest are a quarter of its size.
const SETTLED_GROWTH: f64 = 1.25;

fn choose_from_archive<'a>(head: &Head, archive: &'a [Run], conditions: &Conditions) -> Option<&'a [Run]> {
    let windows = || archive.chunk_by(|left, right| left.window == right.window);
    // Yesterday's window is quiet even though its partition is busy.
    let is_quiet = |runs: &[Run]| {
        let flushes_since = head.sequence - runs.last().map_or(0, |run| run.sequence);
        conditions.urgency > Urgency::Busy || flushes_since > 8 * conditions.merge_runs as u64
    };
    let within_window = windows().find_map(|runs| {
        if conditions.must_rewrite(runs, Shelf::Events, head) || conditions.compacted_count(head, runs) > 1 {
            Some(runs)
        } else {
            worth_merging(
                runs,
                if is_quiet(runs) { SETTLED_GROWTH } else { (conditions.merge_runs as f64 / 2.0).max(2.0) },
            )
        }
    });
    within_window.or_else(|| {
        let mut start = 0;
        windows().zip(windows().skip(1)).find_map(|(earlier, later)| {
            let both = &archive[start..start + earlier.len() + later.len()];
            start += earlier.len();
            let is_sparse = both.iter().map(|run| run.events).sum::<u64>() <= SHARED_WINDOW_EVENTS;
            let may_join = is_quiet(earlier) && is_quiet(later) && both.len() <= INPUTS_MAX;
            (is_sparse && may_join && window_around(both).is_some_and(may_share)).then_some(both)
        })
    })
}

pub(crate) fn window_around(runs: &[Run]) -> Option<TimeRange> {
    runs.iter().filter_map(|run| run.window).reduce(TimeRange::hull)
}

/// The most newest runs that together are `growth` times the oldest of them. So each pass moves an event into a
/// run that much larger, and it is rewritten a logarithmic number of times.
fn worth_merging(runs: &[Run], growth: f64) -> Option<&[Run]> {
    let mut total: u64 = runs.iter().map(|run| run.events).sum();
    let start = runs.iter().position(|run| {
        let is_worth_it = total as f64 >= run.events as f64 * growth;
        total -= run.events;
        is_worth_it
    });
    start.map(|start| &runs[start..])
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: TimeRange = TimeRange { first: 0, last: 86_400_000_000_000 - 1 };

    fn runs(sizes: &[u64]) -> Vec<Run> {
        let run = |(sequence, &events): (u64, &u64)| Run {
            name: sequence.to_string(),
            parts: 1,
            sequence,
            deletes_applied: sequence,
            window: Some(DAY),
            time: DAY,
            events,
            bytes: 0,
        };
        (1..).zip(sizes).map(run).collect()
    }

    fn merged_count(head: &Head, sizes: &[u64], urgency: Urgency, now: i64) -> usize {
        let conditions = Conditions { urgency, merge_runs: 8, now, oldest_kept: i64::MIN, erase_delay: 100 };
        plan(head, &runs(sizes), &conditions).map_or(0, |plan| plan.inputs.len())
    }

    #[test]
    fn a_window_is_merged_only_when_the_pass_pays() {
        let head = Head { sequence: 10, compact_sequence: 10, ..Head::default() };
        assert_eq!(merged_count(&head, &[1000, 10, 10, 10], Urgency::Busy, 0), 0);
        assert_eq!(merged_count(&head, &[1000, 10, 10, 10, 10], Urgency::Busy, 0), 4);
        assert_eq!(merged_count(&head, &[1000, 10, 10], Urgency::Settled, 0), 2);
        assert_eq!(merged_count(&head, &[1000, 20], Urgency::Settled, 0), 0);
        assert_eq!(merged_count(&head, &[1000, 20], Urgency::Compact, 0), 2);
    }

    #[test]
    fn latest_values_wait_for_the_merge_of_their_events_unless_others_pile_up() {
        let conditions = Conditions {
            urgency: Urgency::Busy,
            merge_runs: 8,
            now: 0,
            oldest_kept: i64::MIN,
            erase_delay: 100,
        };
        let shelf = |shared: Range<usize>| {
            let latest = runs(&[20_000; 10]);
            let head = Head { recent: latest[shared].to_vec(), latest, ..Head::default() };
            plan(&head, &[], &conditions).map(|plan| (plan.shelf, plan.inputs.len()))
        };
        assert_eq!(shelf(3..10), None);
        assert_eq!(shelf(2..10), Some((Shelf::Events, 8)));
        assert_eq!(shelf(4..10), Some((Shelf::Latest, 4)));
        assert_eq!(shelf(0..1), Some((Shelf::Latest, 10)));
    }

    #[test]
    fn a_compaction_ends_though_events_keep_arriving_and_expiring() {
        let head = Head { sequence: 1, compact_arrival: 50, recent: runs(&[10]), ..Head::default() };
        let is_planned = |now, retention| {
            let (urgency, oldest_kept) = (Urgency::Compact, now - retention);
            plan(&head, &[], &Conditions { urgency, merge_runs: 8, now, oldest_kept, erase_delay: 100 })
                .is_some()
        };
        assert!(!is_planned(90, 60), "its first event expired after the request");
        assert!(is_planned(90, 40));
    }

    #[test]
    fn a_flow_of_deletes_does_not_start_the_rewrite_over() {
        let delete = |sequence| Delete {
            device: "pump".into(),
            time: TimeRange::ALL,
            sequence,
            arrival: 0,
            end: Default::default(),
        };
        let head = Head { sequence: 400, deletes: (1..=400).map(delete).collect(), ..Head::default() };
        let conditions =
            Conditions { urgency: Urgency::Busy, merge_runs: 8, now: 0, oldest_kept: 0, erase_delay: 100 };
        let mut archive = runs(&[1000]);
        assert!(plan(&head, &archive, &conditions).is_some());
        archive[0].deletes_applied = 300;
        assert_eq!(plan(&head, &archive, &conditions), None);
    }

    #[test]
    fn a_delete_rewrites_earlier_runs_once_it_has_waited() {
        let delete = Delete {
            device: "pump".into(),
            time: TimeRange::ALL,
            sequence: 5,
            arrival: 0,
            end: Default::default(),
        };
        let head = Head { sequence: 10, deletes: vec![delete], ..Head::default() };
        assert_eq!(merged_count(&head, &[1000], Urgency::Busy, 99), 0);
        assert_eq!(merged_count(&head, &[1000], Urgency::Busy, 100), 1);
    }
}
