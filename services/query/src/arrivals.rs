//! What streams and consumers share: choosing events from the log's records, and writing them out.

use foldhash::HashMap;
use penstock_api::{Caller, Node, Params, Result};
use penstock_backend::NamespaceId;
use penstock_event::{Batch, Fields, Filter};
use penstock_formats::JsonEvents;

use crate::choice::Choice;
use crate::read::take_time_range;
use crate::spills::fetch_text;

/// The events and fields that a reader of the log asks for.
pub(crate) struct Interest {
    pub filter: Filter,
    choice: Choice,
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
        Ok(Self { filter, choice: Choice::take_unfolded(params)? })
    }

    /// In order. An event with none of the fields asked for is left out.
    pub fn rows(&self, batch: &Batch) -> Vec<u32> {
        let series: Vec<bool> = batch.all_series().map(|series| self.filter.matches(series)).collect();
        if !series.contains(&true) {
            return Vec::new();
        }
        let mut rows = self.choice.passing_rows(batch);
        rows.retain(|&row| {
            series[batch.series_numbers()[row as usize] as usize]
                && self.filter.time.contains(batch.times()[row as usize])
        });
        rows
    }

    pub fn has_all_fields(&self) -> bool {
        self.choice.fields == Fields::All
    }

    /// `rows`, with only the fields asked for.
    pub fn project(&self, batch: &Batch, rows: Vec<u32>) -> Batch {
        self.choice.project(batch.take(rows))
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
    let (mut texts, mut memory) = (HashMap::default(), node.budget.charge_to(namespace));
    for (_, hash, key) in event.spilled_values().collect::<Vec<_>>() {
        texts.insert(hash, fetch_text(node, namespace, &key, &mut memory).await?);
    }
    JsonEvents::new(event).write(out, 0, &|hash| texts.get(hash).map(String::as_str));
    Ok(())
}
