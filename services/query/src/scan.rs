//! Reads partitions in no particular order, on every core.

use std::sync::{Arc, LazyLock};

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt, stream};
use penstock_event::{Batch, Builder, Fields, Filter};
use penstock_flow::{compute_for, cores};
use penstock_runs::{Result, Shelf, Source, Step, Sweep};

use crate::ahead::read_ahead;
use crate::choice::Choice;
use crate::read::{Read, Snapshot};

/// Each sweep holds a decoded block of every run that it overlaps.
const SWEEPS_AT_ONCE_MAX: usize = 8;

type Work<T> = Arc<dyn Fn(Step) -> Result<T> + Send + Sync>;

/// One more than the cores, so that one sweep fetches while the others decode.
pub(crate) static SWEEPS_AT_ONCE: LazyLock<usize> = LazyLock::new(|| (cores() + 1).min(SWEEPS_AT_ONCE_MAX));

/// What `work` makes of each step. `pace` may change how the sweeps step.
pub(crate) fn scan<T: Send + 'static>(
    read: &Read,
    partitions: &[Vec<Source>],
    filter: &Filter,
    fields: Fields,
    pace: fn(Sweep) -> Sweep,
    work: impl Fn(Step) -> Result<T> + Send + Sync + 'static,
) -> BoxStream<'static, Result<T>> {
    let mut jobs = Vec::new();
    for sources in partitions {
        let sources: Arc<[Source]> = sources.as_slice().into();
        let times = Sweep::stretches(&sources, filter.time);
        jobs.extend(times.into_iter().map(|time| (sources.clone(), time)));
    }
    let (runs, namespace, filter) = (read.query.node.runs.clone(), read.namespace(), filter.clone());
    let work: Work<T> = Arc::new(work);
    let outcomes = stream::iter(jobs).map(move |(sources, time)| {
        let sweep = pace(Sweep::new(&runs, &sources, Shelf::Events, filter.within(time), fields.clone()));
        let next = move |(mut sweep, work): (Sweep, Work<T>)| async move {
            let Some(step) = sweep.next().await? else { return Ok(None) };
            let job = work.clone();
            Ok(Some((compute_for(namespace, step.work_bytes(), move || job(step)).await?, (sweep, work))))
        };
        read_ahead(stream::try_unfold((sweep, work.clone()), next))
    });
    outcomes.flatten_unordered(*SWEEPS_AT_ONCE).boxed()
}

/// A [`scan`] of a whole snapshot, which starts again if a merge takes one of its rows away.
pub(crate) struct WholeScan<T> {
    snapshot: Snapshot,
    fields: Fields,
    work: Work<T>,
    parts: Option<BoxStream<'static, Result<T>>>,
}

pub(crate) enum Scanned<T> {
    Part(T),
    /// All that came before will come again.
    Restart,
}

impl<T: Send + 'static> WholeScan<T> {
    pub fn new(
        snapshot: Snapshot,
        fields: Fields,
        work: impl Fn(Step) -> Result<T> + Send + Sync + 'static,
    ) -> Self {
        Self { snapshot, fields, work: Arc::new(work), parts: None }
    }

    pub async fn next(&mut self) -> penstock_api::Result<Option<Scanned<T>>> {
        let parts = self.parts.get_or_insert_with(|| {
            let (Snapshot { read, partitions, .. }, work) = (&self.snapshot, self.work.clone());
            scan(read, partitions, &read.filter, self.fields.clone(), Sweep::in_cached_steps, move |step| {
                work(step)
            })
        });
        match parts.try_next().await {
            Ok(part) => Ok(part.map(Scanned::Part)),
            Err(error) => {
                self.parts = None;
                self.snapshot.reload_after(error).await.map(|()| Some(Scanned::Restart))
            }
        }
    }
}

/// A step's events as `choice` has them, with those that tie side by side.
pub(crate) fn chosen_events(step: Step, choice: &Choice) -> Result<Batch> {
    let mut builder = Builder::default();
    for piece in step.distinct()? {
        let piece = choice.narrow(piece);
        builder.append_range(&piece.batch, piece.rows);
    }
    Ok(choice.project(builder.finish()))
}
