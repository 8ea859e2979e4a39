//! What every read shares: its caller, its filter, and sources that show all that was acknowledged before it.

use std::sync::Arc;
use std::time::Duration;

use axum::http::{HeaderName, StatusCode};
use axum::response::Response;
use foldhash::HashMap;
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use penstock_api::{ApiError, Caller, Params, Result, Visit};
use penstock_backend::{Edge, NamespaceId, Offset, PartitionId};
use penstock_catalog::{Namespace, Scope};
use penstock_event::{DeviceKey, Filter, TimeRange};
use penstock_flow::{Charge, WAIT_MAX};
use penstock_formats::time::parse_bound;
use penstock_runs::{RunError, Shelf, Source, View};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, timeout_at};

use crate::Query;
use crate::metrics::METRICS;

const BEHIND: HeaderName = HeaderName::from_static("penstock-behind");
/// How long a read waits for a tail to reach the log's end, before it answers and says how far behind it is.
const CATCH_UP: Duration = Duration::from_secs(3);
const PARTITIONS_AT_ONCE: usize = 16;
/// For a namespace that sets no cap. More at once would only share the same cores, and hold more memory.
const READS_DEFAULT: u32 = 32;
/// For a reply's buffers. A read waits for this much before it starts, and its scans charge what they take.
const READ_BYTES: usize = 2 << 20;
/// A merge can replace a run at most this often under one read.
const RELOADS_MAX: usize = 3;

/// For each namespace that is being read: its cap, and the room under it.
#[derive(Default)]
pub(crate) struct ReadCounts(Mutex<HashMap<NamespaceId, (u32, Arc<Semaphore>)>>);

/// Holds one of its namespace's places for reads until dropped.
pub(crate) struct Read {
    pub query: Arc<Query>,
    pub caller: Caller,
    pub filter: Filter,
    /// In seconds, if some partition's sources miss acknowledged writes.
    behind: Mutex<Option<u64>>,
    _place: OwnedSemaphorePermit,
    _memory: Charge,
}

/// The sources of a read that can resume, should a merge take one of their rows away.
#[derive(Clone)]
pub(crate) struct Snapshot {
    pub read: Arc<Read>,
    pub shelf: Shelf,
    pub partitions: Arc<[Vec<Source>]>,
    /// Since the read last got anywhere.
    reloads: usize,
}

impl Snapshot {
    pub async fn take(read: &Arc<Read>, shelf: Shelf) -> Result<Self> {
        let partitions = read.with_sources(shelf, async |partitions| Ok(partitions.into())).await?;
        Ok(Self { read: read.clone(), shelf, partitions, reloads: 0 })
    }

    /// Gives `error` back, unless fresh sources may cure it.
    pub async fn reload_after(&mut self, error: RunError) -> Result<()> {
        if !matches!(error, RunError::Missing(_)) || self.reloads == RELOADS_MAX {
            return Err(error.into());
        }
        *self = Self { reloads: self.reloads + 1, ..Self::take(&self.read, self.shelf).await? };
        Ok(())
    }

    pub fn note_progress(&mut self) {
        self.reloads = 0;
    }
}

impl ReadCounts {
    async fn enter(&self, namespace: &Namespace) -> Result<OwnedSemaphorePermit> {
        let cap = namespace.settings.reads_max.unwrap_or(READS_DEFAULT);
        let places = {
            let mut all = self.0.lock();
            all.retain(|id, (old_cap, places)| {
                Arc::strong_count(places) > 1 && (*id != namespace.id || *old_cap == cap)
            });
            all.entry(namespace.id).or_insert_with(|| (cap, Arc::new(Semaphore::new(cap as usize)))).1.clone()
        };
        tokio::time::timeout(WAIT_MAX, places.acquire_owned()).await.ok().and_then(Result::ok).ok_or_else(
            || {
                let message =
                    format!("this namespace has {cap} reads in progress, which is its limit; try again");
                ApiError::new(StatusCode::TOO_MANY_REQUESTS, "too_many_reads", message)
            },
        )
    }
}

/// `from` is inclusive and `to` exclusive.
pub(crate) fn take_time_range(params: &mut Params, now: i64) -> Result<TimeRange> {
    let from = params.take_with("from", |text| parse_bound(text, now))?;
    let to = params.take_with("to", |text| parse_bound(text, now))?;
    if from.zip(to).is_some_and(|(from, to)| from > to) {
        return Err(ApiError::invalid("from is after to"));
    }
    Ok(TimeRange { first: from.unwrap_or(i64::MIN), last: to.map_or(i64::MAX, |to| to.saturating_sub(1)) })
}

pub(crate) fn partitions_of(namespace: &Namespace, device: Option<&str>) -> Vec<PartitionId> {
    match device {
        Some(device) => {
            vec![namespace.topic().partition(DeviceKey::of(device).partition(namespace.partition_count))]
        }
        None => namespace.topic().partitions().collect(),
    }
}

impl Read {
    /// Takes `device`, `kind`, `from` and `to`.
    pub async fn begin(query: Arc<Query>, visit: &mut Visit) -> Result<Self> {
        let caller = visit.authorize(&query.node, Scope::Read).await?;
        let (params, now) = (&mut visit.params, query.node.clock.now());
        let filter = Filter {
            device: caller.device(params.take("device"))?,
            kind: params.take("kind"),
            time: take_time_range(params, now)?,
            ..Filter::default()
        };
        Self::of(query, caller, filter).await
    }

    pub async fn of(query: Arc<Query>, caller: Caller, filter: Filter) -> Result<Self> {
        let kept =
            TimeRange { first: caller.namespace.oldest_kept(query.node.clock.now()), ..TimeRange::ALL };
        let place = query.reads.enter(&caller.namespace).await?;
        let mut memory = query.node.budget.charge_to(caller.namespace.id);
        Self::grow(&mut memory, READ_BYTES).await?;
        METRICS.reads.with_label_values(&[&caller.namespace.name]).inc();
        Ok(Self {
            query,
            caller,
            filter: filter.within(kept),
            behind: Mutex::default(),
            _place: place,
            _memory: memory,
        })
    }

    /// One list for each partition that may match.
    pub async fn sources(&self, shelf: Shelf) -> Result<Vec<Vec<Source>>, RunError> {
        let partitions = partitions_of(&self.caller.namespace, self.filter.device.as_deref());
        self.sources_in(partitions, shelf).await
    }

    pub async fn sources_in(
        &self,
        partitions: Vec<PartitionId>,
        shelf: Shelf,
    ) -> Result<Vec<Vec<Source>>, RunError> {
        let ends = self.query.node.log.offsets(Edge::End, &partitions).await?;
        let deadline = Instant::now() + CATCH_UP;
        let sources = |(partition, end)| async move {
            let view = self.view(partition, end, deadline, shelf).await?;
            if view.end.offset < end {
                let since = view.end.arrival.max(self.caller.namespace.created);
                let seconds = ((self.query.node.clock.now() - since).max(1) as u64).div_ceil(1_000_000_000);
                let mut behind = self.behind.lock();
                METRICS.reads_behind.inc_by(behind.is_none().into());
                *behind = Some(seconds).max(*behind);
            }
            view.into_sources(&self.query.node.runs, partition).await
        };
        stream::iter(partitions.into_iter().zip(ends))
            .map(sources)
            .buffered(PARTITIONS_AT_ONCE)
            .try_collect()
            .await
    }

    async fn view(
        &self,
        partition: PartitionId,
        end: Offset,
        deadline: Instant,
        shelf: Shelf,
    ) -> Result<View, RunError> {
        if let Some(live) = self.query.node.live_tails.get(partition)
            && timeout_at(deadline, live.reaches(end)).await != Ok(false)
        {
            return Ok(View::new(&live.tail.read(), shelf, &self.filter));
        }
        self.query.followers.view(partition, end, deadline, shelf, &self.filter).await
    }

    /// Runs `answer` on fresh sources, and again if a merge has taken one of their rows away meanwhile.
    pub async fn with_sources<T, F>(&self, shelf: Shelf, answer: impl Fn(Vec<Vec<Source>>) -> F) -> Result<T>
    where
        F: Future<Output = Result<T, RunError>>,
    {
        let mut reloads = 0;
        loop {
            match async { answer(self.sources(shelf).await?).await }.await {
                Err(RunError::Missing(_)) if reloads < RELOADS_MAX => reloads += 1,
                outcome => return Ok(outcome?),
            }
        }
    }

    pub fn namespace(&self) -> NamespaceId {
        self.caller.namespace.id
    }

    /// Empty, and counted against the namespace's share.
    pub fn charge(&self) -> Charge {
        self.query.node.budget.charge_to(self.namespace())
    }

    pub async fn grow(memory: &mut Charge, bytes: usize) -> Result<()> {
        let refusal = || ApiError::overloaded("the server has no memory to spare for this read");
        memory.grow(bytes, WAIT_MAX).await.then_some(()).ok_or_else(refusal)
    }

    pub fn is_behind(&self) -> bool {
        self.behind.lock().is_some()
    }

    /// Says on the reply how far behind the sources were, if they were.
    pub fn stamp(&self, mut response: Response) -> Response {
        response.headers_mut().extend(self.behind.lock().map(|seconds| (BEHIND, seconds.into())));
        response
    }
}
