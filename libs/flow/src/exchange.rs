//! Carries pressure between processes, as one cell for each in a row of the store.

use std::time::Duration;

use penstock_backend::{Clock, NamespaceId, PartitionId, Result, RowKey, Store};
use penstock_codec::{decode_metadata, encode_metadata};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::{Flow, Reading, Sender};

const TICK: Duration = Duration::from_secs(1);
/// Allows for a few missed ticks, and for clocks that differ a little.
const REPORT_NANOS_MAX: i64 = 10_000_000_000;
const ABANDONED_NANOS: i64 = 3600 * 1_000_000_000;
const HEAVIEST_PER_NAMESPACE: usize = 5;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Report {
    made: i64,
    pub partitions: Vec<(PartitionId, Reading)>,
    pub heaviest: Vec<(Sender, f32)>,
}

impl Report {
    fn is_empty(&self) -> bool {
        self.partitions.is_empty() && self.heaviest.is_empty()
    }
}

impl Flow {
    pub(crate) fn tick(&self, now: i64) -> Report {
        let partitions =
            self.own_partitions.lock().iter().map(|(&partition, &reading)| (partition, reading)).collect();
        Report { made: now, partitions, heaviest: self.senders.lock().tick(HEAVIEST_PER_NAMESPACE) }
    }

    /// Keeps the readings current. `shared_store` is `None` where this is the only process. Never returns.
    pub async fn follow(&self, instance: &str, shared_store: Option<&dyn Store>, clock: &dyn Clock) {
        let (own, others) = (watch::Sender::new(Report::default()), watch::Sender::new(Vec::<Report>::new()));
        let measure = async {
            loop {
                let report = self.tick(clock.now());
                others
                    .send_modify(|others| others.retain(|other| report.made - other.made < REPORT_NANOS_MAX));
                self.summarize(&report, &others.borrow());
                own.send_replace(report);
                tokio::time::sleep(TICK).await;
            }
        };
        // Apart from measuring, so that a slow store cannot stop that.
        let exchange = async {
            let (mut reports, mut was_empty) = (own.subscribe(), true);
            while let (Some(store), Ok(())) = (shared_store, reports.changed().await) {
                let report = reports.borrow_and_update().clone();
                // The deadlines count a failure, and the last reports soon lapse.
                if let Ok(reports) =
                    exchange(store, instance, &report, !(was_empty && report.is_empty())).await
                {
                    others.send_replace(reports);
                    was_empty = report.is_empty();
                }
            }
        };
        tokio::join!(measure, exchange);
    }
}

async fn exchange(store: &dyn Store, instance: &str, own: &Report, is_news: bool) -> Result<Vec<Report>> {
    let row = RowKey::new(NamespaceId::CATALOG, "pressure");
    if is_news {
        store.put_cell(&row, instance, encode_metadata(own)).await?;
    }
    let mut others = Vec::new();
    for (process, bytes) in store.all_cells(&row).await? {
        match decode_metadata::<Report>(&bytes) {
            Ok(report) if own.made - report.made > ABANDONED_NANOS => {
                store.delete_cell(&row, &process).await?
            }
            Ok(report) if process != instance => others.push(report),
            _ => {}
        }
    }
    Ok(others)
}
