//! Events in columns, and their keys.
//!
//! One [`Batch`] type serves every stage. Decoders fill it through a [`Builder`]; partitioning, sorting, merging,
//! filtering and paging only choose its rows.
//!
//! ```
//! use penstock_event::{Builder, SeriesKey, Value};
//!
//! let (mut builder, mut key) = (Builder::default(), SeriesKey::default());
//! for temp in [Value::Signed(19), Value::Float(19.0), Value::Float(21.5)] {
//!     builder.set("temp", temp);
//!     builder.commit(key.build("pump-1", "env", &mut [("site", "north")])?, 1_000)?;
//! }
//! // 19 and 19.0 are one reading; 21.5 at the same time is another.
//! assert_eq!(builder.finish().rows_by_series().len(), 2);
//! # Ok::<(), penstock_event::EventError>(())
//! ```

mod batch;
mod builder;
mod column;
mod dictionary;
mod error;
mod filter;
mod gather;
mod keys;
mod order;
mod series;
mod slice;
mod spill;
#[cfg(feature = "testing")]
pub mod testing;
mod texts;
mod value;

pub use batch::{Batch, NANOS_PER_MILLI, Rows};
pub use builder::{Builder, EVENT_BYTES_MAX, FIELD_NAME_BYTES_MAX};
pub use column::Column;
pub use error::EventError;
pub use filter::{Fields, Filter, NameTest, TimeRange};
pub use gather::Selection;
pub use keys::{DeviceKey, bucket_of};
pub use series::{DEFAULT_KIND, NAME_BYTES_MAX, SERIES_BYTES_MAX, Series, SeriesKey, UNKNOWN_DEVICE};
pub use slice::Slice;
pub use spill::{
    BLOB_ID_FIELD, BLOB_KIND, BLOB_NAME_TAG, DEVICES_FOLDER, Spill, blob_key, object_folders, spill_key,
    spill_time,
};
pub use texts::{Texts, is_same_name};
pub use value::{Value, ValueType};
