//! The one task for all of a partition's rules: it reads records, watches the clock and makes checkpoints.

use std::time::Duration;

use penstock_api::Node;
use penstock_backend::{BackendError, Edge, LogRecord, Offset, PartitionId, Reader};
use penstock_catalog::{Bookmark, LogReader};
use penstock_codec::{Command, DecodeError, Record, RecordBody, Stream};
use penstock_runs::Result;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};
use tracing::Instrument;

use super::Shared;
use super::delivery::deliver;
use super::ledger::{Entry, Ledger};
use super::metrics::METRICS;
use super::running::{FRESH_MAX, Running};
use super::silence::is_listening;

/// How long a checkpoint waits when it would only move the offset; and when a crash would repeat webhooks.
const CHECKPOINT_IDLE: Duration = Duration::from_secs(10);
const CHECKPOINT_SENT: Duration = Duration::from_secs(1);
/// A checkpoint with new webhooks waits only until checkpoints take this small a part of the time.
const CHECKPOINT_SHARE: u32 = 5;
/// For webhooks in flight when the task ends, which would otherwise be sent twice.
const SENDING_GRACE: Duration = Duration::from_millis(250);
/// With no record for this long, those that a look waits for have been trimmed.
const RECORD_WAIT: Duration = Duration::from_secs(10);

/// The clock counts only once every record that arrived before it is read.
struct Look {
    now: i64,
    end: Offset,
    is_listening: bool,
    deadline: Instant,
}

struct Evaluator<'a> {
    node: &'a Node,
    partition: PartitionId,
    ledger: Ledger,
    rules: Vec<Running>,
    /// Each gives its rule's place and its webhook's number.
    deliveries: JoinSet<(usize, u64)>,
    look: Option<Look>,
    checkpoint_due: Option<Instant>,
    rested: Instant,
    /// What the catalog was last told.
    held_from: Option<Offset>,
}

/// Returns once `end` has, and all is stored.
pub(super) async fn run(shared: &Shared, partition: PartitionId, end: impl Future) -> Result<()> {
    let Some(mut evaluator) = Evaluator::start(&shared.node, partition).await? else {
        end.await;
        return Ok(());
    };
    let mut cursor = shared.reader.cursor(partition, evaluator.next())?;
    tokio::pin!(end);
    loop {
        evaluator.do_what_is_due().await?;
        let wake_at = evaluator.wake_at();
        tokio::select! {
            biased;
            _ = &mut end => return evaluator.finish().await,
            Some(outcome) = evaluator.deliveries.join_next() => evaluator.note_delivery(outcome.ok()),
            () = sleep_until(wake_at) => {}
            record = cursor.next() => evaluator.apply(record?).await?,
        }
    }
}

impl<'a> Evaluator<'a> {
    /// `None` if there are no rules, once nothing is left of the former ones.
    async fn start(node: &'a Node, partition: PartitionId) -> Result<Option<Self>> {
        // In this order, so that no rule that the ledger knows can be taken for a deleted one.
        let (mut ledger, stored) = Ledger::load(&node.store, partition).await?;
        let rules = node.catalog.rules(partition.namespace).await?;
        let Some(namespace) = node.catalog.snapshot().get(partition.namespace).cloned() else {
            return Ok(None);
        };
        if rules.is_empty() {
            if !stored.is_empty() || ledger.has_pages() {
                ledger.take_over(Vec::new()).await?;
            }
            node.catalog.delete_position(partition.namespace, LogReader::Rules(partition.number)).await?;
            return Ok(None);
        }
        let start = node.log.offsets(Edge::Start, &[partition]).await?[0];
        let end = node.log.offsets(Edge::End, &[partition]).await?[0];
        let mut entries = Vec::new();
        for rule in &rules {
            let known = stored.iter().find(|entry| entry.rule == rule.id).cloned();
            let mut entry = known.unwrap_or_else(|| Entry::first(rule, partition));
            if !(start..=end).contains(&entry.next) {
                report_gap(std::mem::replace(&mut entry.next, start), start);
            }
            entries.push(entry);
        }
        ledger.take_over(entries.clone()).await?;
        let mut running = Vec::new();
        for (rule, entry) in rules.into_iter().zip(entries) {
            running.push(Running::restore(&namespace, rule, entry, &ledger).await?);
        }
        let (deliveries, look, checkpoint_due, held_from) = Default::default();
        let rested = Instant::now();
        let mut evaluator = Self {
            node,
            partition,
            ledger,
            rules: running,
            deliveries,
            look,
            checkpoint_due,
            rested,
            held_from,
        };
        evaluator.hold_log().await?;
        Ok(Some(evaluator))
    }

    fn next(&self) -> Offset {
        self.rules.iter().map(|rule| rule.next).min().unwrap_or_default()
    }

    fn look_at(&self) -> Option<i64> {
        self.rules.iter().filter_map(Running::look_at).min()
    }

    fn wake_at(&self) -> Instant {
        // Never far, so that a step of the wall clock is soon noticed.
        let until_look = self.look_at().map_or(i64::MAX, |at| at.saturating_sub(self.node.clock.now()));
        let until_look = Duration::from_nanos(until_look.max(0) as u64).min(CHECKPOINT_IDLE);
        let look = self.look.as_ref().map_or(Instant::now() + until_look, |look| look.deadline);
        self.checkpoint_due.map_or(look, |checkpoint| checkpoint.min(look))
    }

    fn checkpoint_by(&mut self, due: Instant) {
        self.checkpoint_due = Some(self.checkpoint_due.map_or(due, |other| other.min(due)));
    }

    async fn do_what_is_due(&mut self) -> Result<()> {
        self.watch_clock().await?;
        let fresh: usize = self.rules.iter().map(|rule| rule.outbox.fresh_count()).sum();
        if fresh > 0 {
            self.checkpoint_by(self.rested);
        }
        if fresh >= FRESH_MAX || self.checkpoint_due.is_some_and(|due| due <= Instant::now()) {
            self.checkpoint().await?;
        }
        for (place, running) in self.rules.iter_mut().enumerate().filter(|(_, rule)| rule.sending.is_none()) {
            if let Some(webhook) = running.outbox.next(&self.ledger).await? {
                let delivery = deliver(running.rule.clone(), webhook.clone(), self.node.clock.clone());
                let (delivery, number) = (delivery.in_current_span(), webhook.number);
                let task = self.deliveries.spawn(async move {
                    delivery.await;
                    (place, number)
                });
                running.sending = Some((task, webhook.clone()));
            }
        }
        Ok(())
    }

    async fn watch_clock(&mut self) -> Result<()> {
        let (node, partition, now) = (self.node, self.partition, self.node.clock.now());
        if self.look.is_none() && self.look_at().is_some_and(|at| at <= now) {
            let end = node.log.offsets(Edge::End, &[partition]).await?[0];
            let is_listening =
                self.rules.iter().any(Running::is_about_silence) && is_listening(node, partition).await?;
            self.look = Some(Look { now, end, is_listening, deadline: Instant::now() + RECORD_WAIT });
        }
        let next = self.next();
        if let Some(look) = self.look.take_if(|look| look.end <= next) {
            for rule in self.rules.iter_mut().filter(|rule| rule.look_at().is_some_and(|at| at <= look.now)) {
                rule.look(node, partition, look.now, look.is_listening).await?;
            }
            if self.rules.iter().any(Running::is_awake_unsaved) {
                self.checkpoint_by(Instant::now() + CHECKPOINT_SENT);
            }
        }
        if self.look.as_ref().is_some_and(|look| look.deadline <= Instant::now()) {
            return Err(BackendError::unavailable("reach the log's end", "no record came").into());
        }
        Ok(())
    }

    /// `None` for a delivery that an erasure cut off.
    fn note_delivery(&mut self, outcome: Option<(usize, u64)>) {
        let Some((place, number)) = outcome else { return };
        self.rules[place].sending.take_if(|(_, webhook)| webhook.number == number);
        self.rules[place].outbox.done(number);
        self.checkpoint_by(Instant::now() + CHECKPOINT_SENT);
    }

    async fn apply(&mut self, record: LogRecord) -> Result<()> {
        if record.offset < self.next() {
            return Err(BackendError::unavailable("read on", "the log has gone back").into());
        } else if record.offset > self.next() {
            report_gap(self.next(), record.offset);
        }
        let decoded = match Record::decode(&record.bytes) {
            Err(error @ DecodeError::Newer { .. }) => return Err(error.at(self.partition).into()),
            // The partition's own task parks a corrupt record.
            decoded => decoded.ok(),
        };
        for rule in self.rules.iter_mut().filter(|rule| rule.next <= record.offset) {
            rule.next = record.offset.next();
            match &decoded {
                Some(Record { arrival, body: RecordBody::Rows(Stream::Events, batch) }) => {
                    rule.observe(batch, *arrival, self.node.clock.now());
                }
                Some(Record { body: RecordBody::Command(Command::Delete { device, time }), .. }) => {
                    rule.erase(&mut self.ledger, device, *time).await?;
                }
                _ => {}
            }
        }
        if let Some(look) = &mut self.look {
            look.deadline = Instant::now() + RECORD_WAIT;
        }
        if let Some(Record { body: RecordBody::Command(_), .. }) = decoded {
            return self.checkpoint().await;
        }
        self.checkpoint_by(Instant::now() + CHECKPOINT_IDLE);
        Ok(())
    }

    async fn checkpoint(&mut self) -> Result<()> {
        let (began, mut entries) = (Instant::now(), Vec::new());
        for rule in &mut self.rules {
            entries.push(rule.save(&mut self.ledger).await?);
        }
        self.ledger.commit(entries).await?;
        self.checkpoint_due = None;
        self.rested = began + (began.elapsed() * CHECKPOINT_SHARE).min(CHECKPOINT_IDLE);
        self.hold_log().await
    }

    /// Call only while the ledger holds every rule's offset.
    async fn hold_log(&mut self) -> Result<()> {
        let (PartitionId { namespace, number }, next) = (self.partition, self.next());
        if self.held_from.replace(next) != Some(next) {
            let bookmarks = [Bookmark::before(number, next)];
            self.node.catalog.put_position(namespace, LogReader::Rules(number), &bookmarks).await?;
        }
        Ok(())
    }

    async fn finish(mut self) -> Result<()> {
        let settle = async {
            while let Some(outcome) = self.deliveries.join_next().await {
                self.note_delivery(outcome.ok());
            }
        };
        let _ = timeout(SENDING_GRACE, settle).await;
        self.checkpoint().await
    }
}

fn report_gap(expected: Offset, resumed: Offset) {
    METRICS.records_missed.inc_by(expected.0.abs_diff(resumed.0));
    tracing::error!(%expected, %resumed, "the log no longer holds records that rules had not read");
}
