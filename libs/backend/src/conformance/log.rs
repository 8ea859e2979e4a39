//! The contract of [`Log`], [`Reader`](crate::Reader) and [`Cursor`].

use std::ops::Range;
use std::time::Duration;

use futures::FutureExt;
use futures::future::join_all;
use tokio::time::{sleep, timeout};

use super::{new_namespace, new_topic, noise, text};
use crate::{Cursor, Edge, Log, LogRecord, Offset, PartitionId, RECORD_BYTES_MAX, Topic};

/// How long a cursor is watched to see that it gives nothing.
const QUIET: Duration = Duration::from_millis(100);

pub async fn log(log: &dyn Log) {
    run_cases!(
        log,
        [
            a_new_topic_is_empty,
            creating_a_topic_again_changes_nothing,
            a_missing_topic_takes_no_appends,
            deleting_a_topic_spares_the_others,
            each_partition_keeps_the_order_given,
            concurrent_appends_land_once_with_no_gaps,
            the_largest_records_read_back,
            trimming_moves_the_start_and_no_offset,
            a_cursor_starts_where_asked,
            a_cursor_out_of_range_starts_at_the_oldest_record,
            a_cursor_waits_for_the_next_record,
            dropping_a_wait_skips_nothing,
            readers_are_independent,
            an_unread_cursor_holds_up_no_other,
        ]
    );
}

/// Appends records that spell their expected offsets.
async fn append_numbers(log: &dyn Log, partition: PartitionId, numbers: Range<u64>) {
    log.append(numbers.map(|number| (partition, text(number))).collect()).await.unwrap();
}

async fn expect_numbers(cursor: &mut dyn Cursor, numbers: Range<u64>) {
    for number in numbers {
        assert_eq!(cursor.next().await.unwrap(), LogRecord { offset: Offset(number), bytes: text(number) });
    }
}

async fn expect_nothing(cursor: &mut dyn Cursor) {
    let outcome = timeout(QUIET, cursor.next()).await;
    assert!(outcome.is_err(), "{outcome:?}");
}

async fn kept(log: &dyn Log, partition: PartitionId) -> Range<u64> {
    let start = log.offsets(Edge::Start, &[partition]).await.unwrap();
    let end = log.offsets(Edge::End, &[partition]).await.unwrap();
    start[0].0..end[0].0
}

async fn partition_of_numbers(log: &dyn Log, count: u64) -> PartitionId {
    let partition = new_topic(log, 1).await.partition(0);
    append_numbers(log, partition, 0..count).await;
    partition
}

async fn a_new_topic_is_empty(log: &dyn Log) {
    let topic = new_topic(log, 4).await;
    let partitions: Vec<_> = topic.partitions().collect();
    log.append(Vec::new()).await.unwrap();
    for edge in [Edge::Start, Edge::End] {
        assert_eq!(log.offsets(edge, &partitions).await.unwrap(), [Offset(0); 4]);
        assert_eq!(log.offsets(edge, &[]).await.unwrap(), []);
    }
    log.delete_topic(topic.namespace).await.unwrap();
}

async fn creating_a_topic_again_changes_nothing(log: &dyn Log) {
    let partition = partition_of_numbers(log, 3).await;
    log.create_topic(Topic { namespace: partition.namespace, partition_count: 1 }).await.unwrap();
    assert_eq!(kept(log, partition).await, 0..3);
    log.delete_topic(partition.namespace).await.unwrap();
}

async fn a_missing_topic_takes_no_appends(log: &dyn Log) {
    let partition = PartitionId { namespace: new_namespace(), number: 0 };
    log.delete_topic(partition.namespace).await.unwrap();
    log.append(vec![(partition, text(0))]).await.unwrap_err();
}

async fn deleting_a_topic_spares_the_others(log: &dyn Log) {
    let (deleted, spared) = (partition_of_numbers(log, 2).await, partition_of_numbers(log, 2).await);
    log.delete_topic(deleted.namespace).await.unwrap();
    log.delete_topic(deleted.namespace).await.unwrap();
    // A broker may hear of the deletion a little after its controller.
    while log.append(vec![(deleted, text("late"))]).await.is_ok() {
        sleep(QUIET).await;
    }
    append_numbers(log, spared, 2..3).await;
    let reader = log.reader().unwrap();
    expect_numbers(&mut *reader.cursor(spared, Offset(0)).unwrap(), 0..3).await;
    log.delete_topic(spared.namespace).await.unwrap();
}

async fn each_partition_keeps_the_order_given(log: &dyn Log) {
    let topics = [new_topic(log, 2).await, new_topic(log, 1).await];
    let counts = [(topics[0].partition(1), 30), (topics[1].partition(0), 10), (topics[0].partition(0), 20)];
    let name = |partition, number| text(format!("{partition}/{number}"));
    let mut records = Vec::new();
    for number in 0..30 {
        let growing = counts.iter().filter(|(_, count)| number < *count);
        records.extend(growing.map(|&(partition, _)| (partition, name(partition, number))));
    }
    log.append(records).await.unwrap();

    let ends = log.offsets(Edge::End, &counts.map(|(partition, _)| partition)).await.unwrap();
    assert_eq!(ends, counts.map(|(_, count)| Offset(count)));
    let reader = log.reader().unwrap();
    for (partition, count) in counts {
        let mut cursor = reader.cursor(partition, Offset(0)).unwrap();
        for number in 0..count {
            let expected = LogRecord { offset: Offset(number), bytes: name(partition, number) };
            assert_eq!(cursor.next().await.unwrap(), expected);
        }
    }
    for topic in topics {
        log.delete_topic(topic.namespace).await.unwrap();
    }
}

async fn concurrent_appends_land_once_with_no_gaps(log: &dyn Log) {
    const SENDERS: u8 = 8;
    const ROUNDS: u8 = 10;
    let partition = new_topic(log, 1).await.partition(0);
    join_all((0..SENDERS).map(|sender| async move {
        for round in 0..ROUNDS {
            log.append(vec![(partition, vec![sender, round].into())]).await.unwrap();
        }
    }))
    .await;

    let count = u64::from(SENDERS * ROUNDS);
    assert_eq!(kept(log, partition).await, 0..count);
    let reader = log.reader().unwrap();
    let mut cursor = reader.cursor(partition, Offset(0)).unwrap();
    let mut next_rounds = [0; SENDERS as usize];
    for offset in 0..count {
        let record = cursor.next().await.unwrap();
        let next_round = &mut next_rounds[usize::from(record.bytes[0])];
        assert_eq!((record.offset, record.bytes[1]), (Offset(offset), *next_round));
        *next_round += 1;
    }
    log.delete_topic(partition.namespace).await.unwrap();
}

async fn the_largest_records_read_back(log: &dyn Log) {
    let partition = new_topic(log, 1).await.partition(0);
    let records: Vec<_> = (0..8).map(|seed| (partition, noise(seed, RECORD_BYTES_MAX))).collect();
    log.append(records.clone()).await.unwrap();
    let reader = log.reader().unwrap();
    let mut cursor = reader.cursor(partition, Offset(0)).unwrap();
    for (_, bytes) in records {
        assert!(cursor.next().await.unwrap().bytes == bytes);
    }
    log.delete_topic(partition.namespace).await.unwrap();
}

async fn trimming_moves_the_start_and_no_offset(log: &dyn Log) {
    let topic = new_topic(log, 2).await;
    let (trimmed, spared) = (topic.partition(0), topic.partition(1));
    append_numbers(log, trimmed, 0..10).await;
    append_numbers(log, spared, 0..10).await;
    for (below, start) in [(0, 0), (4, 4), (4, 4), (2, 4), (10, 10)] {
        log.trim(trimmed, Offset(below)).await.unwrap();
        assert_eq!(kept(log, trimmed).await, start..10, "after a trim below {below}");
    }
    assert_eq!(kept(log, spared).await, 0..10);
    append_numbers(log, trimmed, 10..12).await;
    let reader = log.reader().unwrap();
    expect_numbers(&mut *reader.cursor(trimmed, Offset(10)).unwrap(), 10..12).await;
    log.delete_topic(topic.namespace).await.unwrap();
}

async fn a_cursor_starts_where_asked(log: &dyn Log) {
    let partition = partition_of_numbers(log, 10).await;
    let reader = log.reader().unwrap();
    for numbers in [6..8, 2..10, 9..10, 0..1] {
        expect_numbers(&mut *reader.cursor(partition, Offset(numbers.start)).unwrap(), numbers).await;
    }
    log.delete_topic(partition.namespace).await.unwrap();
}

async fn a_cursor_out_of_range_starts_at_the_oldest_record(log: &dyn Log) {
    let partition = partition_of_numbers(log, 10).await;
    log.trim(partition, Offset(4)).await.unwrap();
    let reader = log.reader().unwrap();
    for from in [0, 3, 11, 1_000] {
        expect_numbers(&mut *reader.cursor(partition, Offset(from)).unwrap(), 4..10).await;
    }
    log.delete_topic(partition.namespace).await.unwrap();
}

async fn a_cursor_waits_for_the_next_record(log: &dyn Log) {
    let partition = partition_of_numbers(log, 2).await;
    let reader = log.reader().unwrap();
    let mut cursor = reader.cursor(partition, Offset(2)).unwrap();
    expect_nothing(&mut *cursor).await;
    let append_later = async {
        sleep(QUIET).await;
        append_numbers(log, partition, 2..4).await;
    };
    tokio::join!(expect_numbers(&mut *cursor, 2..4), append_later);
    expect_nothing(&mut *cursor).await;
    log.delete_topic(partition.namespace).await.unwrap();
}

async fn dropping_a_wait_skips_nothing(log: &dyn Log) {
    let partition = partition_of_numbers(log, 50).await;
    let reader = log.reader().unwrap();
    let mut cursor = reader.cursor(partition, Offset(0)).unwrap();
    for number in 0..50 {
        let record = loop {
            match cursor.next().now_or_never() {
                Some(record) => break record.unwrap(),
                None => sleep(Duration::from_millis(1)).await,
            }
        };
        assert_eq!(record, LogRecord { offset: Offset(number), bytes: text(number) });
    }
    log.delete_topic(partition.namespace).await.unwrap();
}

async fn readers_are_independent(log: &dyn Log) {
    let partition = partition_of_numbers(log, 10).await;
    let readers = [log.reader().unwrap(), log.reader().unwrap()];
    let mut ahead = readers[0].cursor(partition, Offset(5)).unwrap();
    let mut behind = readers[1].cursor(partition, Offset(0)).unwrap();
    expect_numbers(&mut *behind, 0..2).await;
    expect_numbers(&mut *ahead, 5..10).await;
    drop(ahead);
    append_numbers(log, partition, 10..12).await;
    expect_numbers(&mut *behind, 2..12).await;
    log.delete_topic(partition.namespace).await.unwrap();
}

async fn an_unread_cursor_holds_up_no_other(log: &dyn Log) {
    let topic = new_topic(log, 2).await;
    let (unread, read) = (topic.partition(0), topic.partition(1));
    let reader = log.reader().unwrap();
    let mut unread_cursor = reader.cursor(unread, Offset(0)).unwrap();
    let mut cursor = reader.cursor(read, Offset(0)).unwrap();
    for round in 0..4 {
        log.append(vec![(unread, noise(round, RECORD_BYTES_MAX)); 8]).await.unwrap();
        append_numbers(log, read, round..round + 1).await;
        expect_numbers(&mut *cursor, round..round + 1).await;
    }
    for offset in 0..32 {
        assert_eq!(unread_cursor.next().await.unwrap().offset, Offset(offset));
    }
    log.delete_topic(topic.namespace).await.unwrap();
}
