//! Row keys written down before their rows are written or dropped from the head.
//!
//! The store cannot list rows, so this is how the next owner finds what a crash left behind. An epoch has two
//! notes, which it overwrites: a cell for each job would leave Cassandra too many tombstones.

use std::time::Duration;

use penstock_backend::{PartitionId, RowKey};
use penstock_codec::{decode_metadata, encode_metadata};
use serde::{Deserialize, Serialize};

use crate::head::partition_row;
use crate::{Epoch, Result, RunStore};

#[derive(Clone, Copy)]
pub(crate) enum Note {
    /// The rows of the flush in progress.
    Flush,
    /// The rows that the merge in progress writes and replaces, and all that wait to be deleted.
    Upkeep,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Noted {
    pub key: String,
    /// How much of its grace had passed. Starting it afresh would keep garbage for as long as owners keep changing.
    pub waited: Duration,
}

impl From<String> for Noted {
    fn from(key: String) -> Self {
        Self { key, waited: Duration::ZERO }
    }
}

impl Note {
    pub fn column(self, epoch: Epoch) -> String {
        match self {
            Self::Flush => format!("{}-flush", epoch.0),
            Self::Upkeep => format!("{}-upkeep", epoch.0),
        }
    }
}

pub(crate) fn epoch_of(column: &str) -> Option<Epoch> {
    column.split('-').next()?.parse().ok().map(Epoch)
}

pub(crate) fn row(partition: PartitionId) -> RowKey {
    partition_row(partition, "notes")
}

pub(crate) async fn write(
    runs: &RunStore,
    partition: PartitionId,
    column: &str,
    keys: &[Noted],
) -> Result<()> {
    Ok(runs.store.put_cell(&row(partition), column, encode_metadata(&keys)).await?)
}

pub(crate) async fn read_all(runs: &RunStore, partition: PartitionId) -> Result<Vec<(String, Vec<Noted>)>> {
    let row = row(partition);
    let mut notes = Vec::new();
    for (column, value) in runs.store.all_cells(&row).await? {
        notes.push((column, decode_metadata(&value).map_err(|error| error.at(&row))?));
    }
    Ok(notes)
}
