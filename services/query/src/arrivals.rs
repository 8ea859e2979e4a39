//! What streams and consumers share: choosing events from the log's records, and writing them out.

use foldhash::HashMap;
use penstock_api::{Caller, Node, Params, Result};
use penstock_backend::{BackendError, NamespaceId};
use penstock_condition::Condition;
use penstock_event::{Batch, Fields, Filter};
use penstock_formats::JsonEvents;

use crate::read::take_time_range;

/// The events and fields that a reader of the log asks for.
pub(crate) struct Interest {
    pub filter: Filter,
    condition: Option<Condition>,
    fields: Fields,
}

impl Interest {
    /// Takes `device`, `kind`, `from`, `to`, `where` and `fields`.
    pub fn take(caller: &Caller, params: &mut Params, now: i64) -> Result<Self> {
        let filter = Filter {
            device: caller.device(params.take("device"))?,
            kind: params.take("kind"),
            time: take_time_range(params, now)?,
            ..Filter::default()
        };
        let only = |names: String| Fields::Only(names.split(',').map(|name| name.trim().into()).collect());
        let condition = params.take_parsed("where")?;
        Ok(Self { filter, condition, fields: params.take("fields").map_or(Fields::All, only) })
    }

    /// In order. An event with none of the fields asked for is left out.
    pub fn rows(&self, batch: &Batch) -> Vec<u32> {
        let series: Vec<bool> = batch.all_series().map(|series| self.filter.matches(series)).collect();
        if !series.contains(&true) {
            return Vec::new();
        }
        let matches = self.condition.as_ref().map(|condition| condition.matches(batch));
        let mut has_field = vec![self.has_all_fields(); batch.len()];
        if !self.has_all_fields() {
            for column in batch.columns().iter().filter(|column| self.fields.includes(&column.name)) {
                (0..column.len()).for_each(|index| has_field[column.row(index) as usize] = true);
            }
        }
        let is_wanted = |&row: &usize| {
            matches.as_ref().is_none_or(|matches| matches[row])
                && has_field[row]
                && series[batch.series_numbers()[row] as usize]
                && self.filter.time.contains(batch.times()[row])
        };
        (0..batch.len()).filter(is_wanted).map(|row| row as u32).collect()
    }

    pub fn has_all_fields(&self) -> bool {
        self.fields == Fields::All
    }

    /// `rows`, with only the fields asked for.
    pub fn project(&self, batch: &Batch, rows: Vec<u32>) -> Batch {
        let mut chosen = batch.take(rows);
        chosen.retain_fields(&self.fields);
        chosen
    }
}

/// For each row, whether it has a value in object storage.
pub(crate) fn spilled_rows(batch: &Batch) -> Vec<bool> {
    let mut is_spilled = vec![false; batch.len()];
    batch.spilled_values().for_each(|(row, ..)| is_spilled[row] = true);
    is_spilled
}

/// Writes a batch of one event, with the values that it has in object storage.
pub(crate) async fn write_spilled(
    node: &Node,
    namespace: NamespaceId,
    event: &Batch,
    out: &mut Vec<u8>,
) -> Result<()> {
    let mut texts = HashMap::default();
    for (_, hash, key) in event.spilled_values().collect::<Vec<_>>() {
        let bytes = node.blobs.get(namespace, &key).await?;
        let text = bytes.and_then(|bytes| String::from_utf8(bytes.into()).ok());
        texts.insert(
            hash,
            text.ok_or_else(|| BackendError::Unreadable(format!("the value {key} is missing")))?,
        );
    }
    JsonEvents::new(event).write(out, 0, &|hash| texts.get(hash).map(String::as_str));
    Ok(())
}
