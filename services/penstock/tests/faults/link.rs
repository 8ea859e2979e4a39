//! One process's way to the backends. A test can cut it, and stop or spoil a chosen call.

use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use penstock_backend::{
    BackendError, Cursor, Edge, Guarded, Log, LogRecord, NamespaceId, Offset, PartitionId, Reader, Result,
    RowKey, Store, Swap, Topic, Version,
};
use penstock_embedded::Embedded;
use tokio_util::sync::CancellationToken;

/// Its calls are named as the traits' methods.
#[derive(Clone)]
pub struct Link {
    /// Weak, so that tasks that outlive a crash cannot keep the folder locked.
    backends: Weak<Embedded>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    calls_left: Option<u64>,
    is_deaf: bool,
    refused: Vec<&'static str>,
    traps: Vec<(&'static str, Trap)>,
}

#[derive(Clone)]
enum Trap {
    Hold(Gate),
    Delay(Duration),
    LoseReply,
}

/// Holds one call, which lands when it is opened, even if its caller has given up.
#[derive(Clone, Default)]
pub struct Gate {
    reached: CancellationToken,
    opened: CancellationToken,
}

impl Gate {
    pub async fn reached(&self) {
        tokio::time::timeout(Duration::from_secs(60), self.reached.cancelled())
            .await
            .expect("no such call came");
    }

    pub fn open(&self) {
        self.opened.cancel();
    }
}

fn failure(why: &str) -> BackendError {
    BackendError::Unavailable(why.into())
}

impl Link {
    pub fn new(backends: &Arc<Embedded>) -> Self {
        Self { backends: Arc::downgrade(backends), state: Arc::default() }
    }

    pub fn cut_after(&self, calls: u64) {
        let left = &mut self.state.lock().unwrap().calls_left;
        *left = Some(calls.min(left.unwrap_or(u64::MAX)));
    }

    pub fn is_cut(&self) -> bool {
        self.state.lock().unwrap().calls_left == Some(0)
    }

    /// Replaces the calls that always fail.
    pub fn refuse(&self, calls: &[&'static str]) {
        self.state.lock().unwrap().refused = calls.to_vec();
    }

    /// The cursors of a deaf link give nothing, and no error either.
    pub fn set_deaf(&self, is_deaf: bool) {
        self.state.lock().unwrap().is_deaf = is_deaf;
    }

    pub fn hold_next(&self, call: &'static str) -> Gate {
        let gate = Gate::default();
        self.state.lock().unwrap().traps.push((call, Trap::Hold(gate.clone())));
        gate
    }

    /// The call lands after `delay`, even if its caller has given up or died.
    pub fn delay_next(&self, call: &'static str, delay: Duration) {
        self.state.lock().unwrap().traps.push((call, Trap::Delay(delay)));
    }

    /// The call lands, and is reported as failed.
    pub fn lose_next_reply(&self, call: &'static str) {
        self.state.lock().unwrap().traps.push((call, Trap::LoseReply));
    }

    /// Drops the traps that no call has met, and a cut that has yet to come.
    pub fn disarm(&self) {
        let mut state = self.state.lock().unwrap();
        state.traps.clear();
        state.calls_left.take_if(|left| *left > 0);
    }

    fn admit(&self, name: &str) -> Result<Option<Trap>> {
        let mut state = self.state.lock().unwrap();
        if let Some(left) = &mut state.calls_left {
            *left = left.checked_sub(1).ok_or_else(|| failure("the link is cut"))?;
        }
        if state.refused.contains(&name) {
            return Err(failure("the call is refused"));
        }
        let place = state.traps.iter().position(|(call, _)| *call == name);
        Ok(place.map(|place| state.traps.remove(place).1))
    }

    async fn call<T, F>(
        &self,
        name: &str,
        call: impl FnOnce(Arc<Embedded>) -> F + Send + 'static,
    ) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T>>,
    {
        let backends = self.backends.clone();
        // Blocks, or the paused clock would leap to the call's deadline while the backend's thread is at work.
        let land = move || {
            let backends = backends.upgrade().ok_or_else(|| failure("the backends are gone"))?;
            futures_executor::block_on(tokio::task::unconstrained(call(backends)))
        };
        match self.admit(name)? {
            None => land(),
            Some(Trap::LoseReply) => land().and(Err(failure("the reply was lost"))),
            Some(Trap::Delay(delay)) => detached(tokio::time::sleep(delay), land).await,
            Some(Trap::Hold(gate)) => {
                gate.reached.cancel();
                detached(gate.opened.cancelled_owned(), land).await
            }
        }
    }
}

async fn detached<T: Send + 'static>(
    wait: impl Future<Output = ()> + Send + 'static,
    land: impl FnOnce() -> T + Send + 'static,
) -> T {
    let landing = tokio::spawn(async {
        wait.await;
        land()
    });
    landing.await.unwrap()
}

#[async_trait]
impl Log for Link {
    async fn create_topic(&self, topic: Topic) -> Result<()> {
        self.call("create_topic", async move |to| to.log.create_topic(topic).await).await
    }

    async fn delete_topic(&self, namespace: NamespaceId) -> Result<()> {
        self.call("delete_topic", async move |to| to.log.delete_topic(namespace).await).await
    }

    async fn append(&self, records: Vec<(PartitionId, Bytes)>) -> Result<()> {
        let append = async move |to: Arc<Embedded>| {
            let outcome = to.log.append(records).await;
            // The log wakes cursors after it answers, and the clock must not leap first. It refuses this after that.
            let nowhere = Topic { namespace: NamespaceId::CATALOG, partition_count: 1 }.partition(0);
            to.log.append(vec![(nowhere, Bytes::new())]).await.unwrap_err();
            outcome
        };
        self.call("append", append).await
    }

    async fn offsets(&self, edge: Edge, partitions: &[PartitionId]) -> Result<Vec<Offset>> {
        let partitions = partitions.to_vec();
        self.call("offsets", async move |to| to.log.offsets(edge, &partitions).await).await
    }

    async fn trim(&self, partition: PartitionId, below: Offset) -> Result<()> {
        self.call("trim", async move |to| to.log.trim(partition, below).await).await
    }

    async fn reclaim(&self) -> Result<()> {
        self.call("reclaim", async move |to| to.log.reclaim().await).await
    }

    fn partitions_share_appends(&self) -> bool {
        true
    }

    fn reader(&self) -> Result<Box<dyn Reader>> {
        Ok(Box::new(self.clone()))
    }
}

impl Reader for Link {
    fn cursor(&self, partition: PartitionId, from: Offset) -> Result<Box<dyn Cursor>> {
        let backends = self.backends.upgrade().ok_or_else(|| failure("the backends are gone"))?;
        Ok(Box::new(LinkCursor {
            link: self.clone(),
            inner: backends.log.reader()?.cursor(partition, from)?,
            next: None,
        }))
    }
}

struct LinkCursor {
    link: Link,
    inner: Box<dyn Cursor>,
    /// Taken from `inner`, and held back while the link is deaf.
    next: Option<LogRecord>,
}

#[async_trait]
impl Cursor for LinkCursor {
    async fn next(&mut self) -> Result<LogRecord> {
        if self.next.is_none() {
            self.next = Some(self.inner.next().await?);
        }
        while self.link.state.lock().unwrap().is_deaf {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
        Ok(self.next.take().unwrap())
    }
}

/// Forwards a call of the store, with its borrowed arguments made owned.
macro_rules! forward {
    ($link:ident.$name:ident($(&$borrowed:ident),* $(; $($owned:ident),*)?)) => {{
        $(let $borrowed = $borrowed.to_owned();)*
        $link.call(stringify!($name), async move |to| to.store.$name($(&$borrowed),* $(, $($owned),*)?).await).await
    }};
}

#[async_trait]
impl Store for Link {
    async fn put_cell(&self, row: &RowKey, column: &str, value: Bytes) -> Result<()> {
        forward!(self.put_cell(&row, &column; value))
    }

    async fn get_cell(&self, row: &RowKey, column: &str) -> Result<Option<Bytes>> {
        forward!(self.get_cell(&row, &column))
    }

    async fn page_cells(&self, row: &RowKey, after: &str, limit: usize) -> Result<Vec<(String, Bytes)>> {
        forward!(self.page_cells(&row, &after; limit))
    }

    async fn delete_cell(&self, row: &RowKey, column: &str) -> Result<()> {
        forward!(self.delete_cell(&row, &column))
    }

    async fn delete_cells(&self, row: &RowKey) -> Result<()> {
        forward!(self.delete_cells(&row))
    }

    async fn get_guarded(&self, row: &RowKey) -> Result<Option<Guarded>> {
        forward!(self.get_guarded(&row))
    }

    async fn swap_guarded(&self, row: &RowKey, expected: Version, value: Bytes) -> Result<Swap> {
        forward!(self.swap_guarded(&row; expected, value))
    }

    async fn delete_guarded(&self, row: &RowKey) -> Result<()> {
        forward!(self.delete_guarded(&row))
    }

    async fn put_blocks(&self, row: &RowKey, blocks: Vec<Bytes>) -> Result<()> {
        forward!(self.put_blocks(&row; blocks))
    }

    async fn get_block(&self, row: &RowKey, index: u32) -> Result<Option<Bytes>> {
        forward!(self.get_block(&row; index))
    }

    async fn delete_blocks(&self, row: &RowKey) -> Result<()> {
        forward!(self.delete_blocks(&row))
    }
}
