//! Opening a log whose files are torn, damaged, missing or too new.

use penstock_backend::Offset;

use crate::rig::{FIRST, Rig, append, assert_unreadable, position_of, raise_version, read_all};

const FRAME_HEADER_BYTES: usize = 34;

/// Three writes, of one, one and three records.
async fn written(segment_bytes: u64, crash: bool) -> Rig {
    let mut rig = Rig::simulated(1, segment_bytes);
    let log = rig.log().await;
    for group in [&["alpha"][..], &["bravo"], &["charlie", "delta", "echo"]] {
        append(&*log, FIRST, group).await.unwrap();
    }
    if crash {
        rig.power_cut(log);
    }
    rig
}

/// Flips the case bit of the byte that lies `before` bytes ahead of a record.
fn flip(rig: &Rig, segment: usize, record: &str, before: usize) {
    rig.edit(&rig.segments()[segment], |bytes| {
        let position = position_of(record, bytes) - before;
        bytes[position] ^= 0x20;
    });
}

#[tokio::test]
async fn a_tail_cut_anywhere_is_dropped_and_writing_goes_on() {
    for lost_bytes in [1, 4, 5, FRAME_HEADER_BYTES + 3] {
        let rig = written(1 << 20, true).await;
        rig.edit(&rig.segments()[0], |bytes| {
            bytes.truncate(position_of("echo", bytes) + "echo".len() - lost_bytes)
        });
        append(&*rig.log().await, FIRST, &["next"]).await.unwrap();
        assert_eq!(read_all(&*rig.log().await, FIRST).await, ["alpha", "bravo", "charlie", "delta", "next"]);
    }
}

#[tokio::test]
async fn the_zeros_ahead_of_the_last_write_go_at_a_clean_stop_and_after_a_crash() {
    for crash in [false, true] {
        let rig = written(1 << 20, crash).await;
        rig.edit(&rig.segments()[0], |bytes| assert_eq!(bytes.ends_with(&[0]), crash));
        assert_eq!(read_all(&*rig.log().await, FIRST).await, ["alpha", "bravo", "charlie", "delta", "echo"]);
        rig.edit(&rig.segments()[0], |bytes| assert!(bytes.ends_with(b"echo")));
    }
}

#[tokio::test]
async fn a_hole_in_the_last_write_is_a_tear_though_whole_frames_follow() {
    for before in [0, 1, FRAME_HEADER_BYTES] {
        let rig = written(1 << 20, true).await;
        flip(&rig, 0, "delta", before);
        assert_eq!(read_all(&*rig.log().await, FIRST).await, ["alpha", "bravo", "charlie"]);
    }
}

#[tokio::test]
async fn a_damaged_payload_is_delivered_with_all_that_follows() {
    for (segment_bytes, segment) in [(1 << 20, 0), (1, 1)] {
        let rig = written(segment_bytes, true).await;
        flip(&rig, segment, "bravo", 0);
        assert_eq!(read_all(&*rig.log().await, FIRST).await, ["alpha", "Bravo", "charlie", "delta", "echo"]);
    }
}

#[tokio::test]
async fn a_damaged_header_stops_the_open_and_nothing_is_cut() {
    for (segment_bytes, segment) in [(1 << 20, 0), (1, 1)] {
        let rig = written(segment_bytes, true).await;
        flip(&rig, segment, "bravo", 10);
        assert_unreadable(rig.try_open(), ".segment is damaged: no frame at byte");
        flip(&rig, segment, "bravo", 10);
        assert_eq!(read_all(&*rig.log().await, FIRST).await.len(), 5);
    }
}

#[tokio::test]
async fn after_a_clean_stop_the_last_write_is_not_taken_for_torn() {
    let rig = written(1 << 20, false).await;
    flip(&rig, 0, "echo", 0);
    assert_eq!(read_all(&*rig.log().await, FIRST).await, ["alpha", "bravo", "charlie", "delta", "Echo"]);
    flip(&rig, 0, "Echo", 1);
    assert_unreadable(rig.try_open(), "no frame at byte");
}

#[tokio::test]
async fn a_missing_segment_is_named_by_its_records() {
    for segment in 0..3 {
        let rig = written(1, false).await;
        rig.disk().remove(&rig.segments()[segment]).unwrap();
        assert_unreadable(rig.try_open(), &format!("no segment holds record {segment} of partition {FIRST}"));
    }
}

#[tokio::test]
async fn one_state_file_is_enough_and_none_is_not() {
    let mut rig = written(1, false).await;
    let damage = |rig: &Rig, name| rig.edit(&rig.path(name), |bytes| bytes[17] ^= 1);
    for (name, below, kept_count) in [("log/state-a", 1, 4), ("log/state-a", 2, 3), ("log/state-b", 4, 1)] {
        let log = rig.log().await;
        log.trim(FIRST, Offset(below)).await.unwrap();
        rig.power_cut(log);
        damage(&rig, name);
        assert_eq!(read_all(&*rig.open().log, FIRST).await.len(), kept_count);
    }
    damage(&rig, "log/state-a");
    damage(&rig, "log/state-b");
    assert_unreadable(rig.try_open(), "neither state-a nor state-b is intact");
}

#[tokio::test]
async fn an_unknown_version_is_refused() {
    for part in [".segment", "state-"] {
        let rig = written(1 << 20, false).await;
        rig.edit(&rig.files("log", part)[0], |bytes| raise_version(bytes));
        assert_unreadable(rig.try_open(), "has format version 2, and this Penstock reads version 1");
    }
}
