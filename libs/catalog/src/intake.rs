//! Whether any process takes writes. Rules ask, so that an outage of ours is not taken for devices' silence.

use std::time::Duration;

use penstock_backend::{BackendError, NamespaceId, RowKey};
use penstock_codec::{decode_metadata, encode_metadata};

use crate::Catalog;

/// Often enough that a worker can tell a few seconds without ingest.
const INTAKE_INTERVAL: Duration = Duration::from_secs(1);

fn intake_row() -> RowKey {
    RowKey::new(NamespaceId::CATALOG, "intake")
}

impl Catalog {
    /// For a process that takes writes: keeps saying so while there are rules, since without any such process
    /// every device would seem silent. Never returns.
    pub async fn announce_intake(&self) {
        loop {
            tokio::time::sleep(INTAKE_INTERVAL).await;
            if self.snapshot().namespaces().any(|namespace| namespace.rules.iter().flatten().next().is_some())
            {
                // A failure reads as an outage, which is the safe side.
                let _ = self.store.put_cell(&intake_row(), "last", encode_metadata(&self.clock.now())).await;
            }
        }
    }

    /// Whether some process has announced lately that it takes writes.
    pub async fn has_intake(&self) -> Result<bool, BackendError> {
        let Some(bytes) = self.store.get_cell(&intake_row(), "last").await? else { return Ok(false) };
        let last: i64 = decode_metadata(&bytes).map_err(|error| error.at(intake_row()))?;
        Ok(self.clock.now() - last <= 3 * INTAKE_INTERVAL.as_nanos() as i64)
    }
}
