//! Carries out a plan. Nothing changes for readers until the owner commits the result.

use std::collections::BTreeMap;
use std::sync::Arc;

use penstock_codec::Effort;
use penstock_event::{Fields, Filter, Selection, TimeRange};
use penstock_flow::compute;

use crate::notes::{Note, Noted};
use crate::plan::{Plan, window_around};
use crate::windows::{day_of, windows_for};
use crate::writer::{Lease, Writer, blocks_for_run, encode_blocks};
use crate::{Conditions, Epoch, Head, Result, Run, Shelf, Source, Sweep};

/// Runs beside flushes, under the same lease. A partition has one at a time.
pub struct Merge {
    pub(crate) lease: Lease,
    pub(crate) plan: Plan,
    pub(crate) head: Arc<Head>,
    pub(crate) archive: Arc<[Run]>,
    pub(crate) conditions: Conditions,
    /// The rows that wait to be deleted, which share the merge's note.
    pub(crate) garbage: Vec<Noted>,
}

pub struct Merged {
    pub(crate) epoch: Epoch,
    pub(crate) plan: Plan,
    /// Those that the head lists itself.
    pub(crate) outputs: Vec<Run>,
    /// For a merge of events whose inputs also stood as latest values: the run that takes their place as such.
    pub(crate) digest: Option<Run>,
    /// For a merge of events: the row that lists the new archive, and that list.
    pub(crate) archive: Option<(String, Arc<[Run]>)>,
}

impl Merge {
    /// About the room that its output needs.
    pub fn input_bytes(&self) -> u64 {
        self.plan.inputs.iter().map(|run| run.bytes).sum()
    }

    pub async fn run(self) -> Result<Merged> {
        let Self { lease, plan, head, archive, conditions, mut garbage } = self;
        let (runs, shelf) = (lease.runs.clone(), plan.shelf);
        let sources = Source::of_runs(lease.partition.namespace, plan.inputs.iter(), &head.deletes, shelf);
        let kept = TimeRange { first: conditions.oldest_kept_on(shelf), ..TimeRange::ALL };
        let sweep = |fields| Sweep::new(&runs, &sources, shelf, Filter::default().within(kept), fields);
        let mut windows = match window_around(&plan.inputs) {
            None if shelf == Shelf::Events => {
                let days = events_by_day(&plan.inputs, sweep(Fields::Only(Vec::new()))).await?;
                let mut existing: Vec<TimeRange> = archive.iter().filter_map(|run| run.window).collect();
                existing.dedup();
                windows_for(&days, &existing).into_iter().map(Some).collect()
            }
            window => vec![window],
        };

        garbage
            .extend(plan.inputs.iter().flat_map(Run::row_keys).chain(head.archive.clone()).map(Noted::from));
        let sequence = plan.inputs.iter().map(|run| run.sequence).max().unwrap_or_default();
        let ends = windows.iter().map(|window| window.map_or(i64::MAX, |window| window.last)).collect();
        let (epoch, window_count) = (lease.epoch, windows.len());
        // A delete hides more of the latest values than of the events, so it needs a merge of that shelf.
        let shared_count = plan.inputs.iter().filter(|run| run.is_among(&head.latest)).count();
        let digests = shelf == Shelf::Events && shared_count > 1 && head.deletes.is_empty();
        windows.push(None);
        let mut writer = Writer::new(lease, (Note::Upkeep, garbage), windows, sequence, head.sequence);
        copy(sweep(Fields::All).in_half_steps(), shelf, ends, digests.then_some(window_count), &mut writer)
            .await?;
        let mut outputs = writer.finish().await?;
        let (digest, outputs) = (outputs.pop().flatten(), outputs.into_iter().flatten());
        if shelf != Shelf::Events {
            return Ok(Merged { epoch, plan, outputs: outputs.collect(), digest, archive: None });
        }
        let untouched = archive.iter().filter(|run| !run.is_among(&plan.inputs));
        let mut archive: Vec<Run> = untouched.cloned().chain(outputs).collect();
        archive.sort_by_key(|run| (run.window.map(|window| window.first), run.sequence));
        let key = writer.write_archive(&archive, conditions.now).await?;
        Ok(Merged { epoch, plan, outputs: Vec::new(), digest, archive: Some((key, archive.into())) })
    }
}

/// Sends each kept row to the first window whose end, of `ends`, is not before it, and the latest to the run `digest`.
async fn copy(
    mut sweep: Sweep,
    shelf: Shelf,
    ends: Arc<[i64]>,
    digest: Option<usize>,
    writer: &mut Writer,
) -> Result<()> {
    while let Some(step) = sweep.next().await? {
        let ends = ends.clone();
        let blocks = compute(step.work_bytes(), move || {
            step.sorted().map(|(batch, rows)| {
                let rows = shelf.kept_rows(&batch, rows);
                let latest = digest.map(|run| {
                    blocks_for_run(run, &batch, Shelf::Latest.kept_rows(&batch, rows.clone()), Effort::Fast)
                });
                let window_of = |row: u32| ends.partition_point(|&end| end < batch.times()[row as usize]);
                let selection = match ends.len() {
                    1 => Selection::whole(rows),
                    count => Selection::grouped(rows.iter().copied(), count, window_of),
                };
                let mut blocks = encode_blocks(
                    &batch,
                    selection,
                    if shelf == Shelf::Latest { Effort::Fast } else { Effort::Small },
                );
                blocks.extend(latest.into_iter().flatten());
                blocks
            })
        });
        writer.push(blocks.await?).await?;
    }
    Ok(())
}

async fn events_by_day(inputs: &[Run], mut times: Sweep) -> Result<BTreeMap<i64, u64>> {
    let mut days = BTreeMap::new();
    if inputs.iter().all(|run| day_of(run.time.first) == day_of(run.time.last)) {
        inputs.iter().for_each(|run| *days.entry(day_of(run.time.first)).or_default() += run.events);
        return Ok(days);
    }
    while let Some(step) = times.next().await? {
        for same_day in
            step.times().flat_map(|times| times.chunk_by(|left, right| day_of(*left) == day_of(*right)))
        {
            *days.entry(day_of(same_day[0])).or_default() += same_day.len() as u64;
        }
    }
    Ok(days)
}
