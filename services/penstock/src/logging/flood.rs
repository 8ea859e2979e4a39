//! In an outage every request fails the same way. This lets a few such lines through, and counts the rest.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tracing::callsite::Identifier;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::layer::Context;

const PERIOD: Duration = Duration::from_secs(10);
/// Room for a line from each partition of a namespace of the default size.
const LINES_MAX: u64 = 20;

/// For each place in the code that warned in this period: its module, and how often.
#[derive(Clone, Default)]
pub(super) struct FloodGate(Arc<Mutex<HashMap<Identifier, (&'static str, u64)>>>);

impl FloodGate {
    pub fn start() -> Self {
        let gate = Self::default();
        tokio::spawn(gate.clone().report());
        gate
    }

    async fn report(self) {
        loop {
            tokio::time::sleep(PERIOD).await;
            let counts = std::mem::take(&mut *self.0.lock());
            for (source, count) in counts.into_values().filter(|(_, count)| *count > LINES_MAX) {
                tracing::warn!(source, withheld = count - LINES_MAX, "withheld lines that repeat");
            }
        }
    }
}

impl<S: Subscriber> Layer<S> for FloodGate {
    fn event_enabled(&self, event: &Event<'_>, _: Context<'_, S>) -> bool {
        let place = event.metadata();
        // The other levels record what people did, or were asked for.
        if !matches!(*place.level(), Level::WARN | Level::ERROR) {
            return true;
        }
        let mut counts = self.0.lock();
        let (_, count) = counts.entry(place.callsite()).or_insert((place.target(), 0));
        *count += 1;
        *count <= LINES_MAX
    }
}
