//! Cuts event time into windows: whole UTC days that never overlap, so merges inside one keep the order of ties.

use std::collections::BTreeMap;

use penstock_event::TimeRange;

const DAY_NANOS: i64 = 86_400_000_000_000;
/// Days share a window until it has this many events, about 1.5 MB stored.
pub(crate) const SHARED_WINDOW_EVENTS: u64 = 256 * 1024;
/// Stops one stray time in 1970 from making a window that later takes years of backfill.
const SHARED_WINDOW_DAYS: i64 = 64;
/// Times scattered over centuries get wider windows, not thousands of rows.
const NEW_WINDOWS_MAX: usize = 64;

pub(crate) fn day_of(time: i64) -> i64 {
    time.div_euclid(DAY_NANOS)
}

fn window_of(day: i64) -> TimeRange {
    let start = |day: i64| i128::from(day) * i128::from(DAY_NANOS);
    let clamp = |time: i128| time.clamp(i64::MIN.into(), i64::MAX.into()) as i64;
    TimeRange { first: clamp(start(day)), last: clamp(start(day + 1) - 1) }
}

pub(crate) fn may_share(window: TimeRange) -> bool {
    day_of(window.last) - day_of(window.first) < SHARED_WINDOW_DAYS
}

/// The windows, in order, for events on these days: those of `existing` that have such a day, and new ones.
pub(crate) fn windows_for(events_by_day: &BTreeMap<i64, u64>, existing: &[TimeRange]) -> Vec<TimeRange> {
    let mut days_max = SHARED_WINDOW_DAYS;
    loop {
        let (mut windows, mut new_count) = (Vec::<TimeRange>::new(), 0);
        // While the last window is new: the gap between existing windows that it lies in, and its events.
        let mut growing: Option<(usize, u64)> = None;
        for (&day, &events) in events_by_day {
            let own = window_of(day);
            let gap = existing.partition_point(|window| window.last < own.first);
            if let Some(&window) = existing.get(gap).filter(|window| window.covers(own)) {
                windows.extend(Some(window).filter(|_| windows.last() != Some(&window)));
                growing = None;
            } else if let (Some((last_gap, total)), Some(last)) = (&mut growing, windows.last_mut())
                && *last_gap == gap
                && *total + events <= SHARED_WINDOW_EVENTS
                && day - day_of(last.first) < days_max
            {
                *total += events;
                last.last = own.last;
            } else {
                windows.push(own);
                (growing, new_count) = (Some((gap, events)), new_count + 1);
            }
        }
        if new_count <= NEW_WINDOWS_MAX || days_max > 2 * day_of(i64::MAX) {
            return windows;
        }
        days_max *= 8;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn days(events_by_day: &[(i64, u64)], existing: &[(i64, i64)]) -> Vec<(i64, i64)> {
        let existing: Vec<_> =
            existing.iter().map(|&(first, last)| window_of(first).hull(window_of(last))).collect();
        let windows = windows_for(&events_by_day.iter().copied().collect(), &existing);
        windows.iter().map(|window| (day_of(window.first), day_of(window.last))).collect()
    }

    #[test]
    fn dense_days_stand_alone_and_sparse_days_share() {
        assert_eq!(days(&[(1, 300_000), (2, 300_000)], &[]), [(1, 1), (2, 2)]);
        assert_eq!(days(&[(-1, 5), (2, 5), (20_000, 5)], &[]), [(-1, 2), (20_000, 20_000)]);
    }

    #[test]
    fn new_windows_go_around_existing_ones() {
        assert_eq!(days(&[(1, 5), (9, 5)], &[(3, 6)]), [(1, 1), (9, 9)]);
        assert_eq!(days(&[(1, 5), (3, 5), (4, 5)], &[(3, 6)]), [(1, 1), (3, 6)]);
    }

    #[test]
    fn scattered_times_make_few_windows() {
        let scattered: Vec<_> = (0..1000).map(|step| (step * 100, 1)).collect();
        assert!(days(&scattered, &[]).len() <= NEW_WINDOWS_MAX);
    }
}
