//! Statistics of fields by time and label, and folds of several events into one. Works on sorted batches, and does
//! no IO.

mod fold;
mod function;
mod percentiles;
mod summary;
mod table;

pub use fold::{Folded, fold};
pub use function::{Answer, Function};
pub use table::{Label, Question, Row, Table, TooLarge};
