//! Why an event cannot be stored.

use crate::{EVENT_BYTES_MAX, FIELD_NAME_BYTES_MAX, NAME_BYTES_MAX, SERIES_BYTES_MAX};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EventError {
    #[error("the {0} is empty")]
    EmptyName(&'static str),
    #[error("the {what} is {bytes} bytes long; the limit is {NAME_BYTES_MAX}")]
    LongName { what: &'static str, bytes: usize },
    #[error("the device, the kind or a tag contains a NUL character")]
    Nul,
    #[error("tag {0:?} is given twice")]
    RepeatedTag(String),
    #[error("the device, kind and tags take {0} bytes together; the limit is {SERIES_BYTES_MAX}")]
    LongSeries(usize),
    #[error("a field name is {0} bytes long; the limit is {FIELD_NAME_BYTES_MAX}")]
    LongFieldName(usize),
    #[error(
        "the event has {0} fields or more, which is too many: their names and 80 bytes for each may take \
         {EVENT_BYTES_MAX} bytes"
    )]
    TooManyFields(usize),
}
