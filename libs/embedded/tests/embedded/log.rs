//! The log's use of space, and its conduct on a disk that fails.

use std::time::Duration;

use bytes::Bytes;
use futures::FutureExt;
use penstock_backend::{Edge, Offset, RECORD_BYTES_MAX};
use penstock_embedded::LogUsage;

use crate::rig::{FIRST, Rig, SECOND, TOPIC, append, edge, read_all};

#[tokio::test]
async fn a_log_trimmed_to_its_end_has_no_segment_and_keeps_its_offsets() {
    let rig = Rig::real(1);
    let log = rig.log().await;
    for text in ["a", "b", "c"] {
        append(&*log, FIRST, &[text]).await.unwrap();
    }
    for (below, segment_count) in [(0, 3), (2, 1), (3, 0)] {
        log.trim(FIRST, Offset(below)).await.unwrap();
        assert_eq!(rig.segments().len(), segment_count);
    }
    drop(log);
    let embedded = rig.open();
    assert_eq!(embedded.log_meter.usage(), LogUsage::default());
    append(&*embedded.log, FIRST, &["d"]).await.unwrap();
    assert_eq!(edge(&*embedded.log, Edge::End, FIRST).await, 4);
    assert_eq!(embedded.log_meter.usage(), LogUsage { file_bytes: 55, live_bytes: 35 });
}

#[tokio::test]
async fn a_deleted_topic_frees_its_segments_and_wakes_its_cursors() {
    let rig = Rig::real(1 << 20);
    let log = rig.log().await;
    append(&*log, FIRST, &["a"]).await.unwrap();
    let mut cursor = log.reader().unwrap().cursor(FIRST, Offset(1)).unwrap();
    let (read, deleted) = tokio::join!(cursor.next(), log.delete_topic(TOPIC.namespace));
    assert!(deleted.is_ok() && read.unwrap_err().to_string().contains("has no partition"));
    assert!(rig.segments().is_empty());
}

#[tokio::test]
async fn a_stuck_readers_records_are_copied_forward() {
    let mut rig = Rig::simulated(1, 4096);
    let log = rig.log().await;
    let mut cursor = log.reader().unwrap().cursor(SECOND, Offset(0)).unwrap();
    let stuck: Vec<_> = (0..40).map(|number| number.to_string()).collect();
    for (round, text) in (1..).zip(&stuck) {
        append(&*log, SECOND, &[text]).await.unwrap();
        append(&*log, FIRST, &[&"x".repeat(5000)]).await.unwrap();
        log.trim(FIRST, Offset(round)).await.unwrap();
        assert!(rig.segments().len() <= 6, "round {round}: {:?}", rig.segments());
    }
    for text in &stuck {
        assert_eq!(cursor.next().await.unwrap().bytes, text);
    }
    rig.power_cut(log);
    assert_eq!(read_all(&*rig.log().await, SECOND).await, stuck);
}

#[tokio::test]
async fn a_reader_that_is_only_trimmed_later_causes_no_copy() {
    let rig = Rig::simulated(1, 4096);
    let log = rig.log().await;
    for round in 1..10 {
        append(&*log, SECOND, &["small"]).await.unwrap();
        append(&*log, FIRST, &[&"x".repeat(5000)]).await.unwrap();
        let segments = rig.segments();
        log.trim(FIRST, Offset(round)).await.unwrap();
        assert_eq!(rig.segments(), segments);
        log.trim(SECOND, Offset(round)).await.unwrap();
    }
}

#[tokio::test]
async fn a_cursor_reads_recent_records_from_memory_and_older_ones_from_disk() {
    let rig = Rig::real(4 << 20);
    let log = rig.log().await;
    let records: Vec<_> = (0..80).map(|fill| Bytes::from(vec![fill; RECORD_BYTES_MAX])).collect();
    for group in records.chunks(4) {
        log.append(group.iter().map(|bytes| (FIRST, bytes.clone())).collect()).await.unwrap();
    }
    assert!(read_all(&*log, FIRST).await == records);

    rig.segments().iter().for_each(|segment| std::fs::remove_file(segment).unwrap());
    let cursor = |from| log.reader().unwrap().cursor(FIRST, Offset(from)).unwrap();
    assert!(cursor(0).next().await.unwrap_err().to_string().starts_with("cannot open"));
    assert!(cursor(79).next().now_or_never().unwrap().unwrap().bytes == records[79]);
}

#[tokio::test(flavor = "multi_thread")]
async fn cursors_miss_nothing_while_senders_trims_and_copies_race() {
    const COUNT: u64 = 600;
    let rig = Rig::simulated(1, 2048);
    let log = rig.log().await;
    let mut tasks = tokio::task::JoinSet::new();
    for (partition, padding, trim_every) in [(FIRST, 500, 2), (SECOND, 0, 150)] {
        let payload = move |number: u64| format!("{number:padding$}");
        let (sender, worker) = (log.clone(), log.clone());
        tasks.spawn(async move {
            for number in 0..COUNT {
                append(&*sender, partition, &[&payload(number)]).await.unwrap();
            }
        });
        tasks.spawn(async move {
            let mut cursor = worker.reader().unwrap().cursor(partition, Offset(0)).unwrap();
            for number in 0..COUNT {
                let record = cursor.next().await.unwrap();
                assert_eq!((record.offset, record.bytes), (Offset(number), payload(number).into()));
                if (number + 1) % trim_every == 0 {
                    worker.trim(partition, record.offset.next()).await.unwrap();
                }
            }
        });
    }
    tokio::time::timeout(Duration::from_secs(60), tasks.join_all()).await.unwrap();
    assert!(rig.segments().is_empty());
}

#[tokio::test]
async fn after_a_failed_sync_nothing_is_acknowledged_until_a_restart() {
    let rig = Rig::simulated(1, 1 << 20);
    let log = rig.log().await;
    append(&*log, FIRST, &["kept"]).await.unwrap();
    rig.faults().set_syncs_fail(true);
    append(&*log, FIRST, &["unsynced"]).await.unwrap_err();
    rig.faults().set_syncs_fail(false);
    let error = append(&*log, FIRST, &["later"]).await.unwrap_err().to_string();
    assert!(error.contains("restart Penstock"), "{error}");
    assert_eq!(read_all(&*log, FIRST).await, ["kept"]);

    drop(log);
    let log = rig.log().await;
    append(&*log, FIRST, &["restarted"]).await.unwrap();
    assert_eq!(read_all(&*log, FIRST).await, ["kept", "restarted"]);
}

#[tokio::test]
async fn a_full_disk_refuses_appends_allows_trims_and_resumes() {
    for segment_bytes in [1, 1 << 20] {
        let mut rig = Rig::simulated(1, segment_bytes);
        let log = rig.log().await;
        append(&*log, FIRST, &["trimmed"]).await.unwrap();
        append(&*log, FIRST, &["kept"]).await.unwrap();
        rig.faults().set_full(true);
        for _ in 0..3 {
            append(&*log, FIRST, &["refused"; 20]).await.unwrap_err();
        }
        log.trim(FIRST, Offset(1)).await.unwrap();
        assert_eq!(read_all(&*log, FIRST).await, ["kept"]);
        rig.faults().set_full(false);
        append(&*log, FIRST, &["resumed"]).await.unwrap();
        rig.power_cut(log);
        assert_eq!(read_all(&*rig.log().await, FIRST).await, ["kept", "resumed"]);
    }
}

#[tokio::test]
async fn a_bad_call_is_refused_whole_and_alone() {
    let rig = Rig::simulated(1, 1 << 20);
    let log = rig.log().await;
    let (missing, oversized, good) = tokio::join!(
        log.append(vec![(FIRST, "bad".into()), (TOPIC.partition(2), "bad".into())]),
        log.append(vec![(FIRST, vec![0; RECORD_BYTES_MAX + 1].into())]),
        append(&*log, FIRST, &["good"]),
    );
    assert!(missing.is_err() && oversized.is_err() && good.is_ok());
    assert!(log.trim(FIRST, Offset(2)).await.unwrap_err().to_string().contains("it ends at 1"));
    assert_eq!(read_all(&*log, FIRST).await, ["good"]);
}

#[tokio::test]
async fn closing_fails_the_cursors_that_outlive_the_log() {
    let rig = Rig::simulated(1, 1 << 20);
    let log = rig.log().await;
    let mut cursor = log.reader().unwrap().cursor(FIRST, Offset(0)).unwrap();
    let (read, ()) = tokio::join!(biased; cursor.next(), async move { drop(log) });
    assert_eq!(read.unwrap_err().to_string(), "the log is closed");
}
