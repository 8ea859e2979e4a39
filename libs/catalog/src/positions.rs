//! How far the log's other readers have durably read. Workers trim no further, within a bound.

use penstock_backend::{BackendError, NamespaceId, Offset, RowKey};
use penstock_codec::{decode_metadata, encode_metadata};
use serde::{Deserialize, Serialize};

use crate::Catalog;

type Result<T> = std::result::Result<T, BackendError>;

const CONSUMER_PREFIX: &str = "consumer/";

/// Where a reader goes on in one partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Bookmark {
    pub partition: u16,
    pub next: Offset,
    /// How many rows of the record at `next` are already read.
    pub rows_read: u32,
}

impl Bookmark {
    pub fn before(partition: u16, next: Offset) -> Self {
        Self { partition, next, rows_read: 0 }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum LogReader<'a> {
    Consumer(&'a str),
    /// All the rules of one partition.
    Rules(u16),
}

impl LogReader<'_> {
    fn column(self) -> String {
        match self {
            Self::Consumer(name) => format!("{CONSUMER_PREFIX}{name}"),
            Self::Rules(partition) => format!("rules/{partition}"),
        }
    }
}

/// A cell for each reader, with a bookmark for each partition that it reads.
pub(crate) fn row(namespace: NamespaceId) -> RowKey {
    RowKey::new(namespace, "positions")
}

impl Catalog {
    pub async fn put_position(
        &self,
        namespace: NamespaceId,
        reader: LogReader<'_>,
        bookmarks: &[Bookmark],
    ) -> Result<()> {
        self.store.put_cell(&row(namespace), &reader.column(), encode_metadata(&bookmarks)).await
    }

    pub async fn delete_position(&self, namespace: NamespaceId, reader: LogReader<'_>) -> Result<()> {
        self.store.delete_cell(&row(namespace), &reader.column()).await
    }

    pub async fn position(
        &self,
        namespace: NamespaceId,
        reader: LogReader<'_>,
    ) -> Result<Option<Vec<Bookmark>>> {
        let row = row(namespace);
        let cell = self.store.get_cell(&row, &reader.column()).await?;
        cell.map(|bytes| decode_metadata(&bytes).map_err(|error| error.at(&row))).transpose()
    }

    async fn all_bookmarks(&self, namespace: NamespaceId) -> Result<Vec<(String, Vec<Bookmark>)>> {
        let row = row(namespace);
        let cells = self.store.all_cells(&row).await?.into_iter();
        cells
            .map(|(reader, bytes)| Ok((reader, decode_metadata(&bytes).map_err(|error| error.at(&row))?)))
            .collect()
    }

    /// Every reader, with the next record that it wants from each of its partitions.
    pub async fn positions(&self, namespace: NamespaceId) -> Result<Vec<(String, Vec<(u16, Offset)>)>> {
        let wanted = |marks: Vec<Bookmark>| marks.iter().map(|mark| (mark.partition, mark.next)).collect();
        let all = self.all_bookmarks(namespace).await?.into_iter();
        Ok(all.map(|(reader, marks)| (reader, wanted(marks))).collect())
    }

    /// In the order of their names.
    pub async fn consumers(&self, namespace: NamespaceId) -> Result<Vec<(String, Vec<Bookmark>)>> {
        let named =
            |(column, marks): (String, _)| Some((column.strip_prefix(CONSUMER_PREFIX)?.into(), marks));
        Ok(self.all_bookmarks(namespace).await?.into_iter().filter_map(named).collect())
    }
}
