//! Rate limits in events a second, which a sender may overdraw.
//!
//! A request goes through once the earlier ones are paid off, however large it is. So a truck can upload three
//! offline days at once, which a bucket of fixed size would refuse for ever.

use std::hash::Hash;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::time::Instant;

pub const WAIT_MAX: Duration = Duration::from_secs(3);
/// A sender within its rate is never made to wait for sending a second's worth together.
const BURST: Duration = Duration::from_secs(1);

pub struct RateLimiter<K> {
    /// When each key's events so far are paid off. By rate too, so that a changed limit starts with no debt.
    paid_off: Mutex<HashMap<(K, u32), Instant>>,
}

impl<K> Default for RateLimiter<K> {
    fn default() -> Self {
        Self { paid_off: Mutex::default() }
    }
}

impl<K: Copy + Eq + Hash> RateLimiter<K> {
    /// Books `events` against every limit and gives the wait, or books nothing and gives the limit that would take
    /// longer than [`WAIT_MAX`].
    pub fn book(&self, limits: &[(K, u32)], events: usize) -> Result<Duration, (K, u32)> {
        let (now, mut paid_off) = (Instant::now(), self.paid_off.lock());
        let mut longest = Duration::ZERO;
        for &(key, rate) in limits {
            longest = longest
                .max(paid_off.get(&(key, rate)).map_or(Duration::ZERO, |&at| at.duration_since(now + BURST)));
            if longest > WAIT_MAX {
                return Err((key, rate));
            }
        }
        if paid_off.len() == paid_off.capacity() {
            paid_off.retain(|_, at| *at > now);
            let kept = paid_off.len();
            paid_off.reserve(kept);
        }
        for &(key, rate) in limits {
            let at = paid_off.entry((key, rate)).or_insert(now);
            *at = now.max(*at) + Duration::from_secs_f64(events as f64 / f64::from(rate));
        }
        Ok(longest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_backlog_gets_through_and_is_then_paid_off() {
        let (limiter, truck) = (RateLimiter::default(), [("truck", 10)]);
        assert_eq!(limiter.book(&truck, 1000), Ok(Duration::ZERO));
        assert_eq!(limiter.book(&truck, 1), Err(("truck", 10)));
        assert_eq!(limiter.book(&[("other", 10)], 1), Ok(Duration::ZERO));
        assert_eq!(limiter.book(&[("truck", 20)], 1), Ok(Duration::ZERO));
        tokio::time::advance(Duration::from_secs(97)).await;
        assert_eq!(limiter.book(&truck, 1), Ok(Duration::from_secs(2)));
    }
}
