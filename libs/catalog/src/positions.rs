//! How far the log's other readers have durably read. Workers trim no further, within a bound.

use penstock_backend::{BackendError, NamespaceId, Offset, RowKey};
use penstock_codec::{decode_metadata, encode_metadata};

use crate::Catalog;

type Result<T> = std::result::Result<T, BackendError>;

/// A cell for each reader: the partitions that it reads, each with its next offset.
pub(crate) fn row(namespace: NamespaceId) -> RowKey {
    RowKey::new(namespace, "positions")
}

impl Catalog {
    pub async fn put_position(
        &self,
        namespace: NamespaceId,
        reader: &str,
        next: &[(u16, Offset)],
    ) -> Result<()> {
        self.store.put_cell(&row(namespace), reader, encode_metadata(&next)).await
    }

    pub async fn delete_position(&self, namespace: NamespaceId, reader: &str) -> Result<()> {
        self.store.delete_cell(&row(namespace), reader).await
    }

    pub async fn positions(&self, namespace: NamespaceId) -> Result<Vec<(String, Vec<(u16, Offset)>)>> {
        let row = row(namespace);
        let cells = self.store.all_cells(&row).await?.into_iter();
        cells
            .map(|(reader, bytes)| Ok((reader, decode_metadata(&bytes).map_err(|error| error.at(&row))?)))
            .collect()
    }
}
