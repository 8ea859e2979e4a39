//! Decides which parts of a file may be in flight together.
//!
//! Of two readings at one series and time, the last to arrive wins under `same_time=last`, so they must arrive in
//! the file's order.

use std::hash::BuildHasher;

use foldhash::HashSet;
use foldhash::fast::FixedState;
use penstock_event::TimeRange;
use penstock_formats::{Context, WriteParams, decode};

/// The devices and times in a part. Tags and kinds are left out, since a token's defaults may change them.
pub(super) struct Moments {
    /// Hashed: a collision only costs a wait. `None` if they are unknown.
    known: Option<HashSet<u64>>,
    /// How many events will take the arrival time.
    pub untimed: u64,
}

impl Moments {
    /// `device` is the token's, for records that name none.
    pub fn of(body: &[u8], params: &WriteParams, device: Option<&str>) -> Self {
        let Ok(decoded) = decode(body, None, params, &Context { now: 0, allowed: TimeRange::ALL, device })
        else {
            return Self { known: None, untimed: 0 };
        };
        let (batch, hasher) = (&decoded.batch, FixedState::default());
        let moment = |(row, time)| hasher.hash_one((batch.series_of(row).device(), time));
        // The order of arrival is all that orders events with no time.
        let known = (decoded.untimed == 0).then(|| batch.times().iter().enumerate().map(moment).collect());
        Self { known, untimed: decoded.untimed as u64 }
    }

    pub fn must_follow(&self, earlier: &Self) -> bool {
        self.known.as_ref().zip(earlier.known.as_ref()).is_none_or(|(own, other)| !own.is_disjoint(other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_part_waits_only_for_one_that_it_ties_with() {
        let of = |lines: &str| Moments::of(lines.as_bytes(), &WriteParams::default(), None);
        let earlier = of("m,id=a x=1 10\nm,id=b x=1 20");
        assert!(!of("m,id=a x=1 20\nm,id=b x=1 10").must_follow(&earlier));
        assert!(of("m,id=c x=1 30\nm,id=b x=2 20").must_follow(&earlier));
        assert!(of("m,id=c x=1").must_follow(&earlier));
    }
}
