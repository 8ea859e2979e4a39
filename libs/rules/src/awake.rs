//! Since when devices could have been heard. Silence counts only from then, so an outage of ours is not theirs.

use serde::{Deserialize, Serialize};

/// A busy process may be this late with a check.
const BREAK_NANOS_MIN: i64 = 500_000_000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Awake {
    since: i64,
    pub until: i64,
}

impl Awake {
    /// Says that writes were being taken at `now`. A break that is short beside `silence` is let pass, or daily
    /// restarts would keep a rule about a day's silence from ever firing.
    pub fn note(&mut self, now: i64, silence: i64) {
        if now - self.until > (silence / 4).max(BREAK_NANOS_MIN) {
            self.since = now;
        }
        self.until = now;
    }

    pub fn has_lasted(self, silence: i64) -> bool {
        self.until - self.since >= silence
    }
}

#[test]
fn a_long_break_starts_the_count_again_and_a_short_one_does_not() {
    let (mut awake, minute) = (Awake::default(), 60_000_000_000);
    let mut at = |minutes: i64| {
        awake.note(minutes * minute, 8 * minute);
        awake.has_lasted(8 * minute)
    };
    assert_eq!([100, 102, 104, 106, 108].map(&mut at), [false, false, false, false, true]);
    assert_eq!([111, 113, 115, 117, 119].map(&mut at), [false, false, false, false, true]);
}
