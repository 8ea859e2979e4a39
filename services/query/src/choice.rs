//! What a read makes of its distinct events: it folds ties, then applies `where`, then keeps `fields`.

use penstock_aggregate::fold;
use penstock_api::{Params, Result};
use penstock_catalog::Namespace;
use penstock_condition::Condition;
use penstock_event::{Batch, Fields};
use penstock_runs::{Order, Piece};

/// Each is compared with every column of every block.
const FIELDS_MAX: usize = 256;

#[derive(Default)]
pub(crate) struct Choice {
    condition: Option<Condition>,
    pub fields: Fields,
    folds_ties: bool,
}

/// A parameter's names, with commas between them.
pub(crate) fn parse_list(text: &str, count_max: usize) -> Result<Vec<String>, String> {
    let names: Vec<String> = text.split(',').map(str::to_owned).collect();
    if names.len() > count_max || names.iter().any(String::is_empty) {
        return Err(format!("expected 1 to {count_max} names with commas between them"));
    }
    Ok(names)
}

impl Choice {
    /// Takes `where`, `fields` and `same_time`.
    pub fn take(params: &mut Params, namespace: &Namespace) -> Result<Self> {
        let ways = if namespace.settings.same_time_last {
            [("last", true), ("all", false)]
        } else {
            [("all", false), ("last", true)]
        };
        let unfolded = Self::take_unfolded(params)?;
        Ok(Self { folds_ties: params.take_choice("same_time", &ways)?, ..unfolded })
    }

    /// Takes `where` and `fields`.
    pub fn take_unfolded(params: &mut Params) -> Result<Self> {
        Ok(Self {
            condition: params.take_parsed("where")?,
            fields: params
                .take_with("fields", |text| parse_list(text, FIELDS_MAX))?
                .map_or(Fields::All, Fields::Only),
            folds_ties: false,
        })
    }

    pub fn keeps_every_event(&self) -> bool {
        self.condition.is_none() && self.fields == Fields::All && !self.folds_ties
    }

    /// `wanted`, and those that the condition looks at.
    pub fn fields_to_decode(&self, wanted: &Fields) -> Fields {
        let Fields::Only(wanted) = wanted else { return Fields::All };
        let tested = self.condition.iter().flat_map(Condition::fields).map(str::to_owned);
        Fields::Only(wanted.iter().cloned().chain(tested).collect())
    }

    /// Folds and filters. Events that tie must be side by side, in the order of arrival.
    pub fn narrow(&self, mut piece: Piece) -> Piece {
        let mut later_rows = piece.rows.start as u32 + 1..piece.rows.end as u32;
        if self.folds_ties && later_rows.any(|row| piece.batch.ties(row - 1, row)) {
            piece = fold(rows_of(&piece), |batch, row| batch.ties(row as u32 - 1, row as u32)).values.into();
        }
        let Some(condition) = &self.condition else { return piece };
        let matches = condition.matches(&piece.batch);
        piece.batch.keeping(|row| matches[row] && piece.rows.contains(&row)).into()
    }

    /// Keeps the fields asked for, and the events that have any of them.
    pub fn project(&self, mut batch: Batch) -> Batch {
        batch.retain_fields(&self.fields);
        let wanted = self.has_fields(&batch);
        if wanted.contains(&false) { batch.keeping(|row| wanted[row]) } else { batch }
    }

    /// For each row, whether it has a field that was asked for.
    fn has_fields(&self, batch: &Batch) -> Vec<bool> {
        let mut wanted = vec![self.fields == Fields::All; batch.len()];
        let asked = |name: &str| self.fields != Fields::All && self.fields.includes(name);
        for column in batch.columns().iter().filter(|column| asked(&column.name)) {
            (0..column.len()).for_each(|index| wanted[column.row(index) as usize] = true);
        }
        wanted
    }

    /// The rows that pass `where` and `fields`.
    pub fn passing_rows(&self, batch: &Batch) -> Vec<u32> {
        let matches = self.condition.as_ref().map(|condition| condition.matches(batch));
        let has_fields = self.has_fields(batch);
        let passes = |&row: &usize| has_fields[row] && matches.as_ref().is_none_or(|matches| matches[row]);
        (0..batch.len()).filter(passes).map(|row| row as u32).collect()
    }

    /// All three steps, for a slice in time order.
    pub fn apply(&self, slice: Batch, order: Order) -> Batch {
        if self.keeps_every_event() {
            return slice;
        }
        let by_arrival = |batch: Batch| match order {
            Order::Desc if self.folds_ties => batch.take((0..batch.len() as u32).rev().collect()),
            _ => batch,
        };
        self.project(by_arrival(rows_of(&self.narrow(by_arrival(slice).into()))))
    }
}

pub(crate) fn rows_of(piece: &Piece) -> Batch {
    piece.batch.take((piece.rows.start as u32..piece.rows.end as u32).collect())
}
