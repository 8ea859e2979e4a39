//! The name, deadline and retry policy of every backend call.

use std::fmt;
use std::sync::LazyLock;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use prometheus::{HistogramVec, IntCounterVec};
use tokio::time::Instant;

use crate::{BackendError, Result, metrics};

static SECONDS: LazyLock<HistogramVec> = LazyLock::new(|| {
    metrics::durations("penstock_backend_call_seconds", "Time in backend calls, with retries", &["call"])
});
static SETBACKS: LazyLock<IntCounterVec> = LazyLock::new(|| {
    let help = "Backend calls that were retried, failed or timed out";
    let setbacks = metrics::counters("penstock_backend_setbacks_total", help, &["call", "outcome"]);
    // Prometheus sees no increase in a series that begins above 0.
    for call in Call::ALL {
        for outcome in ["retried", "failed", "timed_out"] {
            setbacks.with_label_values(&[call.name(), outcome]);
        }
    }
    setbacks
});

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Call {
    LogAppend,
    LogOffsets,
    /// Of a record that is known to be there.
    LogRead,
    LogTrim,
    LeasesLeave,
    StoreRead,
    StoreWrite,
    StoreSwap,
    BlobRead,
    BlobWrite,
    Schema,
}

impl Call {
    pub const ALL: [Self; 11] = [
        Self::LogAppend,
        Self::LogOffsets,
        Self::LogRead,
        Self::LogTrim,
        Self::LeasesLeave,
        Self::StoreRead,
        Self::StoreWrite,
        Self::StoreSwap,
        Self::BlobRead,
        Self::BlobWrite,
        Self::Schema,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::LogAppend => "log.append",
            Self::LogOffsets => "log.offsets",
            Self::LogRead => "log.read",
            Self::LogTrim => "log.trim",
            Self::LeasesLeave => "leases.leave",
            Self::StoreRead => "store.read",
            Self::StoreWrite => "store.write",
            Self::StoreSwap => "store.swap",
            Self::BlobRead => "blob.read",
            Self::BlobWrite => "blob.write",
            Self::Schema => "schema",
        }
    }

    fn default_deadline(self) -> Duration {
        Duration::from_secs(match self {
            // Inside the 5 s that Telegraf, ChirpStack and Arduino wait for a reply.
            Self::LogAppend | Self::LogOffsets | Self::LeasesLeave => 3,
            Self::Schema => 60,
            // Just above Cassandra's own 5 s, so that its error comes first and names the cause.
            _ => 6,
        })
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deadlines([Duration; Call::ALL.len()]);

impl Default for Deadlines {
    fn default() -> Self {
        Self(Call::ALL.map(Call::default_deadline))
    }
}

impl Deadlines {
    pub fn of(&self, call: Call) -> Duration {
        self.0[call as usize]
    }

    pub(crate) fn stretched(mut self, call: Call, factor: u32) -> Self {
        self.0[call as usize] *= factor;
        self
    }

    /// Applies a setting such as `log.append=2s`.
    pub fn set(&mut self, setting: &str) -> Result<(), String> {
        let (name, value) = setting.split_once('=').unwrap_or((setting, ""));
        let call = Call::ALL.into_iter().find(|call| call.name() == name.trim()).ok_or_else(|| {
            format!("no deadline is named {name:?}; the names are {}", Call::ALL.map(Call::name).join(", "))
        })?;
        let deadline = humantime::parse_duration(value.trim()).ok().filter(|deadline| !deadline.is_zero());
        self.0[call as usize] = deadline
            .ok_or_else(|| format!("deadline {call} needs a duration above zero, as in {call}=3s"))?;
        Ok(())
    }

    /// For a call that must not be repeated blindly.
    pub async fn once<T>(&self, call: Call, attempt: impl Future<Output = Result<T>>) -> Result<T> {
        LazyLock::force(&SETBACKS);
        let (deadline, started) = (self.of(call), Instant::now());
        let outcome = tokio::time::timeout(deadline, attempt).await;
        SECONDS.with_label_values(&[call.name()]).observe(started.elapsed().as_secs_f64());
        match outcome {
            Ok(result) => result.inspect_err(|_| count_setback(call, "failed")),
            Err(_) => {
                count_setback(call, "timed_out");
                Err(BackendError::TimedOut { call, deadline })
            }
        }
    }

    /// For an idempotent call: up to four tries, with backoff and jitter, all inside the one deadline.
    pub async fn retrying<T, F>(&self, call: Call, attempt: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let backoff = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(50))
            .with_max_times(3)
            .with_jitter();
        let attempts = attempt
            .retry(backoff)
            .when(|error| matches!(error, BackendError::Unavailable(_)))
            .notify(|_, _| count_setback(call, "retried"));
        self.once(call, attempts).await
    }
}

fn count_setback(call: Call, outcome: &str) {
    SETBACKS.with_label_values(&[call.name(), outcome]).inc();
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_call_that_hangs_fails_at_its_named_deadline() {
        let mut deadlines = Deadlines::default();
        deadlines.set("log.append=250ms").unwrap();
        let error = deadlines.once::<()>(Call::LogAppend, std::future::pending()).await.unwrap_err();
        assert_eq!(error.to_string(), "log.append took longer than its deadline of 250ms");
    }

    #[tokio::test(start_paused = true)]
    async fn only_passing_failures_are_retried() {
        for (error, tries_expected) in
            [(BackendError::Unavailable("down".into()), 4), (BackendError::Unreadable("damaged".into()), 1)]
        {
            let mut tries = 0;
            let attempt = || {
                tries += 1;
                std::future::ready(Err::<(), _>(error.clone()))
            };
            Deadlines::default().retrying(Call::StoreRead, attempt).await.unwrap_err();
            assert_eq!(tries, tries_expected);
        }
    }

    #[test]
    fn a_bad_setting_says_what_is_allowed() {
        let error = |setting| Deadlines::default().set(setting).unwrap_err();
        assert!(error("log.apend=1s").contains("log.append, log.offsets"));
        assert!(error("log.append").contains("as in log.append=3s"));
        assert!(error("log.append=0s").contains("above zero"));
    }
}
