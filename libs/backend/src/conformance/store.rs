//! The contract of [`Store`].

use bytes::Bytes;
use futures::future::join_all;

use super::{new_namespace, noise, text};
use crate::{CELL_BYTES_MAX, Guarded, RowKey, Store, Swap, Version};

pub async fn store(store: &dyn Store) {
    run_cases!(
        store,
        [
            what_was_never_written_is_absent_and_can_be_deleted,
            a_cell_holds_its_last_value,
            cells_written_together_are_all_there,
            keys_and_values_reach_their_limits,
            cells_page_in_byte_order,
            a_long_row_fills_its_pages,
            deleted_cells_can_be_written_again,
            a_swap_needs_the_current_version,
            racing_swaps_have_one_winner,
            a_deleted_guarded_cell_starts_over,
            blocks_read_back_by_index,
            writing_blocks_can_be_repeated,
            a_row_of_blocks_reaches_its_limit,
            deleting_a_row_spares_its_neighbours,
            kinds_of_row_do_not_share_keys,
        ]
    );
}

fn new_row() -> RowKey {
    RowKey::new(new_namespace(), "07_20270101T000000Z_7-1.a")
}

async fn columns(store: &dyn Store, row: &RowKey, after: &str, limit: usize) -> Vec<String> {
    store.page_cells(row, after, limit).await.unwrap().into_iter().map(|(column, _)| column).collect()
}

/// The values of a key as a plain cell, a guarded cell and a block.
async fn read_each_kind(store: &dyn Store, row: &RowKey) -> [Option<Bytes>; 3] {
    [
        store.get_cell(row, "column").await.unwrap(),
        store.get_guarded(row).await.unwrap().map(|guarded| guarded.value),
        store.get_block(row, 0).await.unwrap(),
    ]
}

async fn write_each_kind(store: &dyn Store, row: &RowKey) -> [Option<Bytes>; 3] {
    let values = ["plain", "guarded", "block"].map(|kind| text(format!("{kind} {row}")));
    store.put_cell(row, "column", values[0].clone()).await.unwrap();
    assert_eq!(store.swap_guarded(row, Version::ABSENT, values[1].clone()).await.unwrap(), Swap::Applied);
    store.put_blocks(row, vec![values[2].clone()]).await.unwrap();
    values.map(Some)
}

async fn delete_each_kind(store: &dyn Store, row: &RowKey) {
    store.delete_cells(row).await.unwrap();
    store.delete_guarded(row).await.unwrap();
    store.delete_blocks(row).await.unwrap();
}

async fn what_was_never_written_is_absent_and_can_be_deleted(store: &dyn Store) {
    let row = new_row();
    assert_eq!(read_each_kind(store, &row).await, [None, None, None]);
    assert_eq!(store.page_cells(&row, "", 10).await.unwrap(), []);
    store.delete_cell(&row, "column").await.unwrap();
    delete_each_kind(store, &row).await;
}

async fn a_cell_holds_its_last_value(store: &dyn Store) {
    let row = new_row();
    for value in ["z", "a", "", "m"] {
        store.put_cell(&row, "column", text(value)).await.unwrap();
        assert_eq!(store.get_cell(&row, "column").await.unwrap(), Some(text(value)));
        assert_eq!(store.page_cells(&row, "", 10).await.unwrap(), [("column".to_owned(), text(value))]);
    }
    assert_eq!(store.get_cell(&row, "col").await.unwrap(), None);
}

async fn cells_written_together_are_all_there(store: &dyn Store) {
    let (row, cell) = (new_row(), |number| (format!("{number:03}"), noise(number, 100)));
    let cells: Vec<(String, Bytes)> = (0..256).map(cell).collect();
    store.put_cells(&row, cells.clone()).await.unwrap();
    assert_eq!(store.all_cells(&row).await.unwrap(), cells);
    for limit in [1, 32, 33, 100, 246] {
        assert_eq!(store.page_cells(&row, "009", limit).await.unwrap(), cells[10..][..limit], "{limit}");
    }
}

async fn keys_and_values_reach_their_limits(store: &dyn Store) {
    let row = RowKey::new(new_namespace(), "k".repeat(200));
    let written = write_each_kind(store, &row).await;
    assert_eq!(read_each_kind(store, &row).await, written);
    let (column, value) = ("c".repeat(200), noise(1, CELL_BYTES_MAX));
    store.put_cell(&row, &column, value.clone()).await.unwrap();
    assert!(store.get_cell(&row, &column).await.unwrap() == Some(value));
    delete_each_kind(store, &row).await;
}

async fn cells_page_in_byte_order(store: &dyn Store) {
    let row = new_row();
    let sorted = ["'; --", "10", "9", "B", "a", "a\0", "a/b", "ab", "é", "😀"];
    for column in sorted.iter().rev() {
        store.put_cell(&row, column, text(column)).await.unwrap();
    }
    let cells = sorted.map(|column| (column.to_owned(), text(column)));
    assert_eq!(store.page_cells(&row, "", 100).await.unwrap(), cells);
    assert_eq!(columns(store, &row, "", 3).await, sorted[..3]);
    assert_eq!(columns(store, &row, "a", 2).await, sorted[5..7]);
    assert_eq!(columns(store, &row, "b", 5).await, sorted[8..]);
    assert!(columns(store, &row, "😀", 5).await.is_empty());
}

async fn a_long_row_fills_its_pages(store: &dyn Store) {
    let row = new_row();
    let all: Vec<_> = (0..120).map(|number| format!("{number:03}")).collect();
    for column in &all {
        store.put_cell(&row, column, noise(2, 16 * 1024)).await.unwrap();
    }
    for column in &all[..10] {
        store.delete_cell(&row, column).await.unwrap();
    }
    assert_eq!(columns(store, &row, "", 100).await, all[10..110]);
    assert_eq!(columns(store, &row, &all[109], 100).await, all[110..]);
    store.delete_cells(&row).await.unwrap();
}

async fn deleted_cells_can_be_written_again(store: &dyn Store) {
    let row = new_row();
    for _ in 0..2 {
        for column in ["a", "b", "c"] {
            store.put_cell(&row, column, text(column)).await.unwrap();
        }
        assert_eq!(columns(store, &row, "", 10).await, ["a", "b", "c"]);
        store.delete_cell(&row, "b").await.unwrap();
        assert_eq!(store.get_cell(&row, "b").await.unwrap(), None);
        assert_eq!(columns(store, &row, "", 10).await, ["a", "c"]);
        store.delete_cells(&row).await.unwrap();
        assert!(columns(store, &row, "", 10).await.is_empty());
    }
}

async fn a_swap_needs_the_current_version(store: &dyn Store) {
    let row = new_row();
    assert_eq!(store.swap_guarded(&row, Version(1), text("early")).await.unwrap(), Swap::Conflict);
    assert_eq!(store.get_guarded(&row).await.unwrap(), None);
    for (current, value) in [(Version::ABSENT, "first"), (Version(1), ""), (Version(2), "third")] {
        assert_eq!(store.swap_guarded(&row, current, text(value)).await.unwrap(), Swap::Applied);
        for wrong in [Version::ABSENT, current, current.next().next()] {
            assert_eq!(store.swap_guarded(&row, wrong, text("wrong")).await.unwrap(), Swap::Conflict);
        }
        let expected = Guarded { version: current.next(), value: text(value) };
        assert_eq!(store.get_guarded(&row).await.unwrap(), Some(expected));
    }
}

async fn racing_swaps_have_one_winner(store: &dyn Store) {
    let row = new_row();
    for current in (0..3).map(Version) {
        let outcomes = join_all((0..4).map(|racer| store.swap_guarded(&row, current, text(racer)))).await;
        let cell = store.get_guarded(&row).await.unwrap().expect("a racer won");
        assert_eq!(cell.version, current.next());
        // Contention may leave a racer with an error, which says nothing of who won.
        for (racer, outcome) in outcomes.into_iter().enumerate() {
            if let Ok(swap) = outcome {
                assert_eq!(swap == Swap::Applied, cell.value == text(racer), "racer {racer}, {cell:?}");
            }
        }
    }
}

async fn a_deleted_guarded_cell_starts_over(store: &dyn Store) {
    let row = new_row();
    for value in ["first", "second"] {
        assert_eq!(store.swap_guarded(&row, Version::ABSENT, text(value)).await.unwrap(), Swap::Applied);
        let expected = Guarded { version: Version(1), value: text(value) };
        assert_eq!(store.get_guarded(&row).await.unwrap(), Some(expected));
        store.delete_guarded(&row).await.unwrap();
        assert_eq!(store.get_guarded(&row).await.unwrap(), None);
        assert_eq!(store.swap_guarded(&row, Version(1), text("late")).await.unwrap(), Swap::Conflict);
    }
}

async fn expect_blocks(store: &dyn Store, row: &RowKey, blocks: &[Bytes]) {
    for (index, block) in blocks.iter().enumerate().rev() {
        assert!(store.get_block(row, index as u32).await.unwrap().as_ref() == Some(block), "block {index}");
    }
    assert_eq!(store.get_block(row, blocks.len() as u32).await.unwrap(), None);
}

async fn blocks_read_back_by_index(store: &dyn Store) {
    let row = new_row();
    let blocks = vec![text("first"), Bytes::new(), noise(3, 70_000), text("last")];
    assert_eq!(store.get_block(&row, 0).await.unwrap(), None);
    store.put_blocks(&row, blocks.clone()).await.unwrap();
    expect_blocks(store, &row, &blocks).await;
    assert_eq!(store.get_block(&row, u32::MAX).await.unwrap(), None);
    store.delete_blocks(&row).await.unwrap();
    for index in 0..4 {
        assert_eq!(store.get_block(&row, index).await.unwrap(), None);
    }
}

async fn writing_blocks_can_be_repeated(store: &dyn Store) {
    let row = new_row();
    let blocks: Vec<_> = (0..4).map(|seed| noise(seed, 10_000)).collect();
    for outcome in join_all((0..3).map(|_| store.put_blocks(&row, blocks.clone()))).await {
        outcome.unwrap();
    }
    let (again, ()) =
        tokio::join!(store.put_blocks(&row, blocks.clone()), expect_blocks(store, &row, &blocks));
    again.unwrap();
    expect_blocks(store, &row, &blocks).await;
}

async fn a_row_of_blocks_reaches_its_limit(store: &dyn Store) {
    let row = new_row();
    let blocks: Vec<_> = (0..128).map(|seed| noise(seed, 64 * 1024)).collect();
    store.put_blocks(&row, blocks.clone()).await.unwrap();
    expect_blocks(store, &row, &blocks).await;
    store.delete_blocks(&row).await.unwrap();
}

async fn deleting_a_row_spares_its_neighbours(store: &dyn Store) {
    let namespace = new_namespace();
    let deleted = RowKey::new(namespace, "row");
    write_each_kind(store, &deleted).await;
    let mut neighbours = Vec::new();
    for (namespace, key) in
        [(namespace, "ro"), (namespace, "row.tmp"), (namespace, "rowc"), (new_namespace(), "row")]
    {
        let row = RowKey::new(namespace, key);
        neighbours.push((write_each_kind(store, &row).await, row));
    }
    assert_eq!(columns(store, &deleted, "", 10).await, ["column"]);
    delete_each_kind(store, &deleted).await;
    assert_eq!(read_each_kind(store, &deleted).await, [None, None, None]);
    for (written, row) in neighbours {
        assert_eq!(read_each_kind(store, &row).await, written);
    }
}

async fn kinds_of_row_do_not_share_keys(store: &dyn Store) {
    let row = new_row();
    let [plain, guarded, block] = write_each_kind(store, &row).await;
    assert_eq!(read_each_kind(store, &row).await, [plain, guarded.clone(), block.clone()]);
    store.delete_cells(&row).await.unwrap();
    assert_eq!(read_each_kind(store, &row).await, [None, guarded, block.clone()]);
    store.delete_guarded(&row).await.unwrap();
    assert_eq!(read_each_kind(store, &row).await, [None, None, block]);
}
