//! Joins neighbouring rows into one, a column at a time.

use penstock_event::{Batch, Column, Texts, ValueType};

#[derive(Clone, Default)]
pub struct Folded {
    /// A row for each group, at the time of its last.
    pub values: Batch,
    /// The same rows and names, with the time of each value in its place. `None` if that is always the row's.
    pub value_times: Option<Batch>,
}

/// `joins` says whether a row is in the group of the one before it, which must be of the same series. Of a
/// group's values for one name, the last wins.
pub fn fold(batch: Batch, joins: impl Fn(&Batch, usize) -> bool) -> Folded {
    let (mut group_of, mut numbers, mut times) = (Vec::with_capacity(batch.len()), Vec::new(), Vec::new());
    for row in 0..batch.len() {
        if row == 0 || !joins(&batch, row) {
            numbers.push(batch.series_numbers()[row]);
            times.push(0);
        }
        group_of.push(numbers.len() as u32 - 1);
        times[numbers.len() - 1] = batch.times()[row];
    }
    let with = |columns| {
        let (keys, arrivals) = (batch.series_keys().clone(), batch.arrivals().to_vec());
        Batch::from_parts(keys, arrivals, numbers.clone(), times.clone(), columns)
    };
    if numbers.len() == batch.len() && batch.columns().iter().all(|column| batch.is_dense(column)) {
        return Folded { values: batch, value_times: None };
    }
    let mut sorted: Vec<&Column> = batch.columns().iter().collect();
    sorted.sort_unstable_by_key(|column| &column.name);
    let (mut value_columns, mut time_columns) = (Vec::new(), Vec::new());
    for named in sorted.chunk_by(|left, right| left.name == right.name) {
        let winners = winners(named, &group_of);
        let groups = |cells: &[Cell]| cells.iter().map(|cell| group_of[cell.row as usize]).collect();
        let words = winners.iter().map(|cell| batch.times()[cell.row as usize] as u64).collect();
        let name = &named[0].name;
        time_columns.push(Column::from_parts(
            name,
            ValueType::Signed,
            groups(&winners),
            words,
            Texts::default(),
        ));
        for (place, column) in named.iter().enumerate() {
            let own: Vec<Cell> = winners.iter().copied().filter(|cell| cell.column == place).collect();
            let (mut words, mut texts) = (Vec::new(), Texts::default());
            match column.value_type.is_textual() {
                true => own.iter().for_each(|cell| texts.push(column.texts().get(cell.index))),
                false => words.extend(own.iter().map(|cell| column.words()[cell.index])),
            }
            if !own.is_empty() {
                value_columns.push(Column::from_parts(name, column.value_type, groups(&own), words, texts));
            }
        }
    }
    Folded { values: with(value_columns), value_times: Some(with(time_columns)) }
}

#[derive(Clone, Copy)]
struct Cell {
    row: u32,
    column: usize,
    index: usize,
}

/// Each group's last value among the columns of one name.
fn winners(named: &[&Column], group_of: &[u32]) -> Vec<Cell> {
    let mut cells = Vec::new();
    for (place, column) in named.iter().enumerate() {
        cells.extend((0..column.len()).map(|index| Cell { row: column.row(index), column: place, index }));
    }
    cells.sort_by_key(|cell| cell.row);
    let groups = cells.chunk_by(|left, right| group_of[left.row as usize] == group_of[right.row as usize]);
    groups.filter_map(|group| group.last().copied()).collect()
}
