//! Fetches the values that were too big for a log record.

use foldhash::HashMap;
use futures::TryStreamExt;
use penstock_api::{Node, Result};
use penstock_backend::{BackendError, NamespaceId};
use penstock_event::{Batch, Column, Texts, ValueType, spill_key};
use penstock_flow::Charge;

use crate::read::Read;

/// Fetched for one piece of a reply, unless a single event has more.
const FETCHED_BYTES_MAX: usize = 8 << 20;
/// As fetched, in its column, and in the reply.
const COPIES: usize = 3;

/// Texts by their hash.
pub(crate) struct Spills {
    texts: HashMap<String, String>,
    memory: Charge,
}

fn plain_type(column: &Column) -> Option<ValueType> {
    match column.value_type {
        ValueType::SpilledText => Some(ValueType::Text),
        ValueType::SpilledArray => Some(ValueType::Array),
        _ => None,
    }
}

pub(crate) fn has_spills(batch: &Batch) -> bool {
    batch.columns().iter().any(|column| plain_type(column).is_some())
}

/// Grows `memory` by what the text will take.
pub(crate) async fn fetch_text(
    node: &Node,
    namespace: NamespaceId,
    key: &str,
    memory: &mut Charge,
) -> Result<String> {
    let missing = || BackendError::Unreadable(format!("the value {key} is missing; was it just erased?"));
    let (size, parts) = node.blobs.download(namespace, key).await?.ok_or_else(missing)?;
    Read::grow(memory, COPIES * size as usize).await?;
    let bytes = parts.map_ok(Vec::from).try_concat().await?;
    Ok(String::from_utf8(bytes).map_err(|_| missing())?)
}

impl Spills {
    pub fn new(read: &Read) -> Self {
        Self { texts: HashMap::default(), memory: read.charge() }
    }

    /// Counts the memory again for a text that it already has, since the reply repeats it.
    pub async fn fetch(&mut self, read: &Read, device: &str, time: i64, hash: &str) -> Result<()> {
        if let Some(text) = self.texts.get(hash) {
            return Read::grow(&mut self.memory, COPIES * text.len()).await;
        }
        let key = spill_key(device, time, hash);
        let text = fetch_text(&read.query.node, read.namespace(), &key, &mut self.memory).await?;
        self.texts.insert(hash.to_owned(), text);
        Ok(())
    }

    /// It has been fetched.
    pub fn text(&self, hash: &str) -> &str {
        &self.texts[hash]
    }

    pub fn fetched_bytes(&self) -> usize {
        self.memory.bytes() / COPIES
    }

    /// The first rows of `batch`, at least one, with no value spilled. `time_of` gives the time of the event that
    /// a row's field came from.
    pub async fn fill_in(
        &mut self,
        read: &Read,
        batch: Batch,
        time_of: impl Fn(&Batch, usize, &str) -> i64,
    ) -> Result<Batch> {
        let mut cells = Vec::new();
        for column in batch.columns().iter().filter(|column| plain_type(column).is_some()) {
            cells.extend((0..column.len()).map(|index| (column.row(index), column, index)));
        }
        if cells.is_empty() {
            return Ok(batch);
        }
        cells.sort_by_key(|&(row, ..)| row);
        let mut end = batch.len() as u32;
        for (row, column, index) in cells {
            if row >= end {
                break;
            }
            let (device, time) =
                (batch.series_of(row as usize).device(), time_of(&batch, row as usize, &column.name));
            self.fetch(read, device, time, column.texts().get(index)).await?;
            if self.fetched_bytes() >= FETCHED_BYTES_MAX {
                end = row + 1;
            }
        }
        let batch = batch.take((0..end).collect());
        let columns = batch.columns().iter().map(|column| self.filled(column)).collect();
        let (numbers, times) = (batch.series_numbers().to_vec(), batch.times().to_vec());
        Ok(Batch::from_parts(batch.series_keys().clone(), batch.arrivals().to_vec(), numbers, times, columns))
    }

    fn filled(&self, column: &Column) -> Column {
        let Some(value_type) = plain_type(column) else { return column.clone() };
        let (rows, mut texts) =
            ((0..column.len()).map(|index| column.row(index)).collect(), Texts::default());
        column.texts().iter().for_each(|hash| texts.push(self.text(hash)));
        Column::from_parts(&column.name, value_type, rows, Vec::new(), texts)
    }
}
