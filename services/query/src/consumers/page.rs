//! One page of a consumer's events.

use std::time::Duration;

use penstock_api::Result;
use penstock_backend::{Edge, LogRecord, Offset, PartitionId};
use penstock_catalog::{Bookmark, Namespace};
use penstock_codec::{DecodeError, Record, RecordBody, Stream};
use penstock_formats::JsonEvents;
use penstock_runs::Delete;
use serde::Serialize;
use serde_json::json;
use tokio::time::Instant;

use super::edge;
use crate::Query;
use crate::arrivals::{Interest, spilled_rows, write_spilled};
use crate::read::Read;

/// A page ends early at this size.
const PAGE_BYTES_MAX: usize = 8 << 20;
/// And after this long, which a filter that matches little may take.
const FILL_TIME_MAX: Duration = Duration::from_secs(2);

/// Records that were gone before the consumer had read them.
#[derive(Serialize)]
struct Gap {
    partition: u16,
    records: u64,
}

pub(super) struct Page {
    /// Past everything in the page.
    pub position: Vec<Bookmark>,
    json: Vec<u8>,
    count: usize,
    limit: usize,
    gaps: Vec<Gap>,
}

/// What decides which of a partition's events are shown.
struct Sieve<'a> {
    query: &'a Query,
    partition: PartitionId,
    interest: &'a Interest,
    oldest_kept: i64,
    deletes: &'a [Delete],
}

impl Page {
    pub fn new(position: Vec<Bookmark>, limit: usize) -> Self {
        Self { position, json: br#"{"events":["#.to_vec(), count: 0, limit, gaps: Vec::new() }
    }

    pub fn has_news(&self) -> bool {
        self.count > 0 || !self.gaps.is_empty()
    }

    fn is_full(&self) -> bool {
        self.count >= self.limit || self.json.len() >= PAGE_BYTES_MAX
    }

    pub fn into_json(mut self, position: &str) -> Vec<u8> {
        self.json.pop_if(|last| *last == b',');
        let rest = format!("],\"position\":\"{position}\",\"gaps\":{}}}\n", json!(self.gaps));
        self.json.extend_from_slice(rest.as_bytes());
        self.json
    }

    pub async fn fill(
        &mut self,
        query: &Query,
        namespace: &Namespace,
        consumer: &str,
        interest: &Interest,
    ) -> Result<()> {
        let node = &query.node;
        let ends = edge(node, namespace, Edge::End).await?;
        let unread = self.position.iter().zip(&ends).filter(|(mark, end)| mark.next != **end);
        let mut partitions: Vec<_> =
            unread.map(|(mark, _)| namespace.topic().partition(mark.partition)).collect();
        if partitions.is_empty() {
            return Ok(());
        }
        // Each commit changes which goes first, so that a busy partition starves no other.
        let progress: u64 = self.position.iter().map(|mark| mark.next.0 + u64::from(mark.rows_read)).sum();
        let first = (progress.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as usize % partitions.len();
        partitions.rotate_left(first);
        let mut memory = node.budget.charge_to(namespace.id);
        Read::grow(&mut memory, PAGE_BYTES_MAX.min(self.limit * 1024)).await?;

        // In this order: a head drops a delete only once the log has dropped what it hides.
        let heads = node.runs.heads(&partitions).await?;
        let starts = node.log.offsets(Edge::Start, &partitions).await?;
        let (deadline, oldest_kept) =
            (Instant::now() + FILL_TIME_MAX, namespace.oldest_kept(node.clock.now()));
        for ((partition, head), start) in partitions.into_iter().zip(&heads).zip(starts) {
            let (place, end) = (usize::from(partition.number), ends[usize::from(partition.number)]);
            if !(start..=end).contains(&self.position[place].next) {
                self.skip_to(place, start);
            }
            let sieve = Sieve { query, partition, interest, oldest_kept, deletes: &head.deletes };
            while self.position[place].next < end && !self.is_full() && Instant::now() < deadline {
                let record = query.cursors.record(consumer, partition, self.position[place].next).await?;
                self.add(&sieve, record).await?;
            }
        }
        Ok(())
    }

    /// Goes back only if the log has lost its end.
    fn skip_to(&mut self, place: usize, next: Offset) {
        let Bookmark { partition, next: wanted, .. } = self.position[place];
        self.gaps.push(Gap { partition, records: next.0.abs_diff(wanted.0) });
        self.position[place] = Bookmark::before(partition, next);
    }

    async fn add(&mut self, sieve: &Sieve<'_>, record: LogRecord) -> Result<()> {
        let (partition, place) = (sieve.partition, usize::from(sieve.partition.number));
        if record.offset != self.position[place].next {
            self.skip_to(place, record.offset);
        }
        let after = Bookmark::before(partition.number, record.offset.next());
        let rows_read = std::mem::replace(&mut self.position[place], after).rows_read;
        let batch = match Record::decode(&record.bytes) {
            Ok(Record { body: RecordBody::Rows(Stream::Events, batch), .. }) => batch,
            Ok(_) => return Ok(()),
            Err(error @ DecodeError::Newer { .. }) => {
                return Err(error.at(format_args!("partition {partition}")).into());
            }
            Err(DecodeError::Corrupt(_)) => {
                self.gaps.push(Gap { partition: partition.number, records: 1 });
                return Ok(());
            }
        };
        let deletes: Vec<_> = sieve.deletes.iter().filter(|delete| record.offset < delete.end).collect();
        let mut rows = sieve.interest.rows(&batch);
        rows.retain(|&row| {
            let (device, time) = (batch.series_of(row as usize).device(), batch.times()[row as usize]);
            let hides = |delete: &&Delete| delete.device == device && delete.time.contains(time);
            row >= rows_read && time >= sieve.oldest_kept && !deletes.iter().any(hides)
        });
        let chosen =
            sieve.interest.project(&batch, rows.iter().copied().take(self.limit - self.count).collect());
        let (mut events, is_spilled) = (JsonEvents::new(&chosen), spilled_rows(&chosen));
        for (index, row) in rows.into_iter().enumerate() {
            if self.is_full() {
                self.position[place] = Bookmark { next: record.offset, rows_read: row, ..after };
                break;
            }
            if is_spilled[index] {
                let event = chosen.take(vec![index as u32]);
                write_spilled(&sieve.query.node, partition.namespace, &event, &mut self.json).await?;
            } else {
                events.write(&mut self.json, index, &|_| None);
            }
            self.json.push(b',');
            self.count += 1;
        }
        Ok(())
    }
}
