//! Tries one webhook until it is delivered, or trying cannot help.

use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use penstock_backend::Clock;
use penstock_catalog::Rule;
use penstock_rules::{Answer, Webhook, send};

use super::metrics::METRICS;

const DELAY_MIN: Duration = Duration::from_millis(250);
const DELAY_MAX: Duration = Duration::from_secs(30);
/// Outlasts a receiver that is down over a weekend.
const AGE_NANOS_MAX: i64 = 72 * 3600 * 1_000_000_000;
/// For an answer that blames the webhook itself. Those behind it wait meanwhile.
const REFUSALS_MAX: u32 = 6;
/// About one line in ten minutes for an endpoint that stays down.
const TRIES_PER_LOG_LINE: u32 = 16;

fn gives_up(answer: &Answer, tries: u32, age: i64) -> bool {
    match answer {
        Ok(410) => true,
        Ok(400 | 413 | 422) if tries >= REFUSALS_MAX => true,
        _ => age >= AGE_NANOS_MAX,
    }
}

pub(super) async fn deliver(rule: Arc<Rule>, webhook: Webhook, clock: Arc<dyn Clock>) {
    let delays = ExponentialBuilder::new().with_min_delay(DELAY_MIN).with_max_delay(DELAY_MAX);
    for (tries, delay) in (1..).zip(delays.without_max_times().with_jitter().build()) {
        let answer = send(&rule, &webhook, clock.now()).await;
        if let Ok(200..300) = answer {
            return METRICS.delivered.inc();
        }
        METRICS.tries_failed.inc();
        let (id, name) = (webhook.id(&rule), &rule.name);
        let cause = answer.as_ref().map_or_else(String::clone, |status| format!("status {status}"));
        if gives_up(&answer, tries, clock.now() - webhook.made) {
            tracing::error!(rule = name, id, cause, tries, "gave up on a webhook");
            return METRICS.dropped.inc();
        }
        if tries % TRIES_PER_LOG_LINE == 1 {
            tracing::warn!(rule = name, id, cause, tries, "a webhook failed, and will be sent again");
        }
        tokio::time::sleep(delay).await;
    }
}
