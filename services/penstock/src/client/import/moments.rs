//! Decides which parts of a file may be in flight together.
//!
//! Of two readings at one series and time, the last to arrive wins under `same_time=last`, so they must arrive in
//! the file's order.

use std::hash::BuildHasher;

use foldhash::HashSet;
use foldhash::fast::FixedState;
use penstock_formats::Decoded;

/// The devices and times in a part. Tags and kinds are left out, since a token's defaults may change them.
/// They are hashed, since a collision only costs a wait; and `None` if they are unknown.
pub(super) struct Moments(Option<HashSet<u64>>);

impl Moments {
    pub fn of(decoded: Option<&Decoded>) -> Self {
        // The order of arrival is all that orders events with no time.
        Self(decoded.filter(|decoded| decoded.untimed == 0).map(|Decoded { batch, .. }| {
            let moment = |(row, time)| FixedState::default().hash_one((batch.series_of(row).device(), time));
            batch.times().iter().enumerate().map(moment).collect()
        }))
    }

    pub fn must_follow(&self, earlier: &Self) -> bool {
        self.0.as_ref().zip(earlier.0.as_ref()).is_none_or(|(own, other)| !own.is_disjoint(other))
    }
}

#[cfg(test)]
mod tests {
    use penstock_event::TimeRange;
    use penstock_formats::{Context, decode};

    use super::*;

    #[test]
    fn a_part_waits_only_for_one_that_it_ties_with() {
        let context = Context { now: 0, allowed: TimeRange::ALL, device: None };
        let of = |lines: &str| {
            Moments::of(decode(lines.as_bytes(), None, &Default::default(), &context).ok().as_ref())
        };
        let earlier = of("m,id=a x=1 10\nm,id=b x=1 20");
        assert!(!of("m,id=a x=1 20\nm,id=b x=1 10").must_follow(&earlier));
        assert!(of("m,id=c x=1 30\nm,id=b x=2 20").must_follow(&earlier));
        assert!(of("m,id=c x=1").must_follow(&earlier));
    }
}
