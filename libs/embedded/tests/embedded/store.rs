//! The store across restarts, power cuts and damage.

use bytes::Bytes;
use penstock_backend::{Guarded, NamespaceId, RowKey, Swap, Version};

use crate::rig::{Rig, assert_unreadable, position_of, raise_version};

fn row(key: &str) -> RowKey {
    RowKey::new(NamespaceId(7), key)
}

fn blocks() -> Vec<Bytes> {
    vec!["first block".into(), "second block".into()]
}

#[tokio::test]
async fn every_kind_of_row_outlives_a_restart() {
    let (rig, row) = (Rig::real(1), row("a"));
    let many: Vec<_> = (0..1000).map(|number| Bytes::from(number.to_string())).collect();
    let store = rig.open().store;
    store.put_cell(&row, "column", "plain".into()).await.unwrap();
    assert_eq!(store.swap_guarded(&row, Version::ABSENT, "head".into()).await.unwrap(), Swap::Applied);
    store.put_blocks(&row, many).await.unwrap();
    drop(store);

    let store = rig.open().store;
    assert_eq!(store.get_cell(&row, "column").await.unwrap().unwrap(), "plain");
    let head = Guarded { version: Version(1), value: "head".into() };
    assert_eq!(store.get_guarded(&row).await.unwrap(), Some(head));
    assert_eq!(store.get_block(&row, 999).await.unwrap().unwrap(), "999");
    store.delete_blocks(&row).await.unwrap();
    assert_eq!(rig.files("rows", ""), [rig.path("rows/incoming")]);
}

#[tokio::test]
async fn a_power_cut_at_any_step_leaves_a_row_whole_or_absent_and_no_debris() {
    let (mut rig, mut outcomes) = (Rig::simulated(1, 1), Vec::new());
    let mut store = rig.open().store;
    for attempt in 0..40 {
        let row = row(&attempt.to_string());
        rig.faults().stop_after(attempt % 10);
        let put = store.put_blocks(&row, blocks()).await.is_ok();
        let deleted = store.delete_blocks(&row).await.is_ok();
        rig.power_cut(store);

        store = rig.open().store;
        let found = [store.get_block(&row, 0).await.unwrap(), store.get_block(&row, 1).await.unwrap()];
        let found: Vec<_> = found.into_iter().flatten().collect();
        match (attempt % 10, deleted) {
            // The power went just after the put's last step.
            (7, _) => assert!(put && found == blocks()),
            (_, true) => assert!(found.is_empty()),
            _ => assert!(found.is_empty() || found == blocks()),
        }
        assert!(rig.files("rows/incoming", "").is_empty());
        outcomes.push((put, deleted));
    }
    assert!(outcomes.contains(&(false, false)) && outcomes.contains(&(true, true)));
}

#[tokio::test]
async fn a_row_that_fails_to_be_written_leaves_nothing_and_can_be_retried() {
    let (rig, row) = (Rig::simulated(1, 1), row("a"));
    let store = rig.open().store;
    for (full, syncs_fail) in [(true, false), (false, true), (false, false)] {
        assert_eq!(store.get_block(&row, 0).await.unwrap(), None);
        rig.faults().set_full(full);
        rig.faults().set_syncs_fail(syncs_fail);
        assert_eq!(store.put_blocks(&row, blocks()).await.is_err(), full || syncs_fail);
        assert!(rig.files("rows/incoming", "").is_empty());
    }
    assert_eq!(store.get_block(&row, 1).await.unwrap().unwrap(), "second block");
}

#[tokio::test]
async fn a_damaged_row_is_an_error_and_never_missing() {
    type Damage = fn(&mut Vec<u8>);
    let cases: [(&str, Damage); 5] = [
        ("block 1 fails its checksum", |bytes| {
            let position = position_of("second", bytes);
            bytes[position] ^= 1;
        }),
        ("block 1 is cut short", |bytes| bytes.truncate(bytes.len() - 1)),
        ("its table fails its checksum", |bytes| bytes[11] ^= 0x80),
        ("its table fails its checksum", Vec::clear),
        ("has format version 2", |bytes| raise_version(bytes)),
    ];
    let (rig, row) = (Rig::real(1), row("a"));
    let store = rig.open().store;
    for (expected, damage) in cases {
        store.put_blocks(&row, blocks()).await.unwrap();
        rig.edit(&rig.files("rows", "_a")[0], damage);
        assert_unreadable(store.get_block(&row, 1).await, expected);
    }
}

#[tokio::test]
async fn a_key_cannot_name_another_folder() {
    let rig = Rig::real(1);
    let store = rig.open().store;
    for key in ["", "../log/state-a", "a/b", ".hidden", &"k".repeat(201)] {
        assert_unreadable(store.put_blocks(&row(key), blocks()).await, "is not a row key");
    }
}

#[test]
fn cells_whose_creation_was_cut_short_are_made_again() {
    let rig = Rig::real(1);
    std::fs::create_dir(rig.path("cells.new")).unwrap();
    std::fs::write(rig.path("cells.new/0.jnl"), "").unwrap();
    rig.open();
    assert_eq!(rig.files("", ""), ["cells", "log", "rows"].map(|name| rig.path(name)));
}

#[test]
fn cells_of_an_unknown_format_are_refused() {
    let rig = Rig::real(1);
    rig.open();
    let database = fjall::Database::builder(rig.path("cells")).open().unwrap();
    database.keyspace("plain_v2", Default::default).unwrap();
    drop(database);
    assert_unreadable(rig.try_open(), "unknown format plain_v2");
}
