//! Makes a log or a store fail the way that a network does, by a seed.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::{
    BackendError, Cursor, Edge, Guarded, Log, LogRecord, NamespaceId, Offset, PartitionId, Reader, Result,
    RowKey, Store, Swap, Topic, Version,
};

/// The chances of each fault, all zero at first. The same seed and order of calls give the same faults.
pub struct Faults(Mutex<Plan>);

struct Plan {
    random: StdRng,
    fail_before: f64,
    fail_after: f64,
    delay: f64,
    delay_max: Duration,
    outage: bool,
    failure_count: u64,
}

impl Faults {
    pub fn new(seed: u64) -> Arc<Self> {
        Arc::new(Self(Mutex::new(Plan {
            random: StdRng::seed_from_u64(seed),
            fail_before: 0.0,
            fail_after: 0.0,
            delay: 0.0,
            delay_max: Duration::ZERO,
            outage: false,
            failure_count: 0,
        })))
    }

    /// The chance, from 0 to 1, that a call fails without reaching the backend.
    pub fn set_fail_before(&self, probability: f64) {
        self.plan().fail_before = probability;
    }

    /// The chance that a call lands and is reported as failed.
    pub fn set_fail_after(&self, probability: f64) {
        self.plan().fail_after = probability;
    }

    /// The chance that a call is held for up to `longest`: part before it lands, and the rest after.
    pub fn set_delay(&self, probability: f64, longest: Duration) {
        let mut plan = self.plan();
        (plan.delay, plan.delay_max) = (probability, longest);
    }

    /// During an outage, every call that begins fails without reaching the backend.
    pub fn set_outage(&self, outage: bool) {
        self.plan().outage = outage;
    }

    /// Ends all faults.
    pub fn heal(&self) {
        let mut plan = self.plan();
        (plan.fail_before, plan.fail_after, plan.delay, plan.outage) = (0.0, 0.0, 0.0, false);
    }

    /// How many calls were made to fail, so that a test can tell that it met some.
    pub fn failure_count(&self) -> u64 {
        self.plan().failure_count
    }

    fn plan(&self) -> MutexGuard<'_, Plan> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    async fn around<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        let (before, after) = self.plan().draw();
        self.suffer(before, "before the call").await?;
        let value = call.await?;
        self.suffer(after, "after the call landed").await?;
        Ok(value)
    }

    async fn suffer(&self, fault: Fault, when: &str) -> Result<()> {
        if !fault.delay.is_zero() {
            tokio::time::sleep(fault.delay).await;
        }
        if !fault.fails {
            return Ok(());
        }
        self.plan().failure_count += 1;
        Err(BackendError::Unavailable(format!("injected failure {when}")))
    }
}

struct Fault {
    delay: Duration,
    fails: bool,
}

impl Plan {
    /// The faults before and after one call.
    fn draw(&mut self) -> (Fault, Fault) {
        let [before, after, delayed, length, split]: [f64; 5] = self.random.random();
        let delay = if delayed < self.delay { self.delay_max.mul_f64(length) } else { Duration::ZERO };
        (
            Fault { delay: delay.mul_f64(split), fails: self.outage || before < self.fail_before },
            Fault { delay: delay.mul_f64(1.0 - split), fails: after < self.fail_after },
        )
    }
}

/// A log or a store that suffers [`Faults`].
pub struct Faulty<T: ?Sized> {
    inner: Arc<T>,
    faults: Arc<Faults>,
}

impl<T: ?Sized> Faulty<T> {
    pub fn new(inner: Arc<T>, faults: Arc<Faults>) -> Arc<Self> {
        Arc::new(Self { inner, faults })
    }
}

#[async_trait]
impl<T: Log + ?Sized> Log for Faulty<T> {
    async fn create_topic(&self, topic: Topic) -> Result<()> {
        self.faults.around(self.inner.create_topic(topic)).await
    }

    async fn delete_topic(&self, namespace: NamespaceId) -> Result<()> {
        self.faults.around(self.inner.delete_topic(namespace)).await
    }

    async fn append(&self, records: Vec<(PartitionId, Bytes)>) -> Result<()> {
        self.faults.around(self.inner.append(records)).await
    }

    async fn offsets(&self, edge: Edge, partitions: &[PartitionId]) -> Result<Vec<Offset>> {
        self.faults.around(self.inner.offsets(edge, partitions)).await
    }

    async fn trim(&self, partition: PartitionId, below: Offset) -> Result<()> {
        self.faults.around(self.inner.trim(partition, below)).await
    }

    async fn reclaim(&self) -> Result<()> {
        self.faults.around(self.inner.reclaim()).await
    }

    fn partitions_share_appends(&self) -> bool {
        self.inner.partitions_share_appends()
    }

    fn reader(&self) -> Result<Box<dyn Reader>> {
        let inner = Arc::from(self.inner.reader()?);
        Ok(Box::new(Faulty::<dyn Reader> { inner, faults: self.faults.clone() }))
    }
}

impl Reader for Faulty<dyn Reader> {
    fn cursor(&self, partition: PartitionId, from: Offset) -> Result<Box<dyn Cursor>> {
        Ok(Box::new(FaultyCursor { inner: self.inner.cursor(partition, from)?, faults: self.faults.clone() }))
    }
}

struct FaultyCursor {
    inner: Box<dyn Cursor>,
    faults: Arc<Faults>,
}

#[async_trait]
impl Cursor for FaultyCursor {
    /// Suffers only before the call: a cursor must not skip a record that it took.
    async fn next(&mut self) -> Result<LogRecord> {
        let (before, _) = self.faults.plan().draw();
        self.faults.suffer(before, "before the call").await?;
        self.inner.next().await
    }
}

#[async_trait]
impl<T: Store + ?Sized> Store for Faulty<T> {
    async fn put_cell(&self, row: &RowKey, column: &str, value: Bytes) -> Result<()> {
        self.faults.around(self.inner.put_cell(row, column, value)).await
    }

    async fn get_cell(&self, row: &RowKey, column: &str) -> Result<Option<Bytes>> {
        self.faults.around(self.inner.get_cell(row, column)).await
    }

    async fn page_cells(&self, row: &RowKey, after: &str, limit: usize) -> Result<Vec<(String, Bytes)>> {
        self.faults.around(self.inner.page_cells(row, after, limit)).await
    }

    async fn delete_cell(&self, row: &RowKey, column: &str) -> Result<()> {
        self.faults.around(self.inner.delete_cell(row, column)).await
    }

    async fn delete_cells(&self, row: &RowKey) -> Result<()> {
        self.faults.around(self.inner.delete_cells(row)).await
    }

    async fn get_guarded(&self, row: &RowKey) -> Result<Option<Guarded>> {
        self.faults.around(self.inner.get_guarded(row)).await
    }

    async fn swap_guarded(&self, row: &RowKey, expected: Version, value: Bytes) -> Result<Swap> {
        self.faults.around(self.inner.swap_guarded(row, expected, value)).await
    }

    async fn delete_guarded(&self, row: &RowKey) -> Result<()> {
        self.faults.around(self.inner.delete_guarded(row)).await
    }

    async fn put_blocks(&self, row: &RowKey, blocks: Vec<Bytes>) -> Result<()> {
        self.faults.around(self.inner.put_blocks(row, blocks)).await
    }

    async fn get_block(&self, row: &RowKey, index: u32) -> Result<Option<Bytes>> {
        self.faults.around(self.inner.get_block(row, index)).await
    }

    async fn delete_blocks(&self, row: &RowKey) -> Result<()> {
        self.faults.around(self.inner.delete_blocks(row)).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether each of 100 calls landed, and whether it succeeded.
    async fn outcomes(faults: &Faults) -> Vec<(bool, bool)> {
        let mut outcomes = Vec::new();
        for _ in 0..100 {
            let mut landed = false;
            let call = async {
                landed = true;
                Ok(())
            };
            let succeeded = faults.around(call).await.is_ok();
            outcomes.push((landed, succeeded));
        }
        outcomes
    }

    #[tokio::test]
    async fn each_fault_does_what_it_says() {
        let faults = Faults::new(1);
        faults.set_fail_after(1.0);
        assert_eq!(outcomes(&faults).await, [(true, false); 100]);
        faults.set_outage(true);
        assert_eq!(outcomes(&faults).await, [(false, false); 100]);
        faults.heal();
        assert_eq!(outcomes(&faults).await, [(true, true); 100]);
        assert_eq!(faults.failure_count(), 200);
    }

    #[tokio::test(start_paused = true)]
    async fn a_seed_replays_its_faults_and_delays() {
        let run = async |seed| {
            let (faults, started) = (Faults::new(seed), tokio::time::Instant::now());
            faults.set_fail_before(0.3);
            faults.set_delay(0.5, Duration::from_secs(1));
            (outcomes(&faults).await, started.elapsed())
        };
        let first = run(7).await;
        assert!(first.0.contains(&(false, false)) && first.0.contains(&(true, true)) && !first.1.is_zero());
        assert_eq!(first, run(7).await);
        assert_ne!(first, run(8).await);
    }
}
