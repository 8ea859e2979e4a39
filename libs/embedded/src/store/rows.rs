//! Write-once rows. Each is one file: an envelope that holds the table of its blocks, then the blocks.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::{Buf, BufMut, Bytes};
use parking_lot::RwLock;
use penstock_backend::{Result, RowKey};
use quick_cache::sync::Cache;

use crate::disk::{Disk, DiskFile, Doing, unless_missing};
use crate::envelope::{self, Format, damaged};

const FORMAT: Format = Format { magic: *b"PSRW", version: 1 };
/// A block's length and checksum.
const TABLE_ENTRY_BYTES: usize = 8;
/// One read of this finds the table of a row of up to 510 blocks.
const FIRST_READ_BYTES: usize = 4096;
/// A quarter of the usual limit of 1,024 descriptors.
const OPEN_ROWS_MAX: usize = 256;

/// All rows lie in one folder, so a deleted namespace leaves nothing behind.
pub struct Rows {
    disk: Arc<dyn Disk>,
    folder: PathBuf,
    /// Rows are written here and then renamed, so that none is ever seen in part.
    incoming: PathBuf,
    incoming_count: AtomicU64,
    open_rows: Cache<RowKey, Arc<OpenRow>>,
    /// Held for reading from opening a row until it is cached, so that a delete cannot slip in between.
    opening: RwLock<()>,
}

struct OpenRow {
    file: Box<dyn DiskFile>,
    path: PathBuf,
    blocks: Vec<BlockEntry>,
}

struct BlockEntry {
    position: u64,
    length: u32,
    checksum: u32,
}

impl OpenRow {
    fn block(
        &self,
        index: u32,
        read: impl FnOnce(u64, &mut [u8]) -> io::Result<()>,
    ) -> Result<Option<Bytes>> {
        let Some(entry) = self.blocks.get(index as usize) else { return Ok(None) };
        let mut block = vec![0; entry.length as usize];
        match read(entry.position, &mut block) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                return Err(damaged(&self.path, format_args!("block {index} is cut short")));
            }
            read => read.doing("read", &self.path)?,
        }
        if crc32fast::hash(&block) != entry.checksum {
            return Err(damaged(&self.path, format_args!("block {index} fails its checksum")));
        }
        Ok(Some(block.into()))
    }
}

impl Rows {
    pub fn open(folder: PathBuf, disk: Arc<dyn Disk>) -> Result<Self> {
        let incoming = folder.join("incoming");
        disk.create_folder(&incoming).doing("create", &incoming)?;
        for name in disk.list(&incoming).doing("list", &incoming)? {
            let unfinished = incoming.join(name);
            disk.remove(&unfinished).doing("remove", &unfinished)?;
        }
        let (incoming_count, opening) = Default::default();
        Ok(Self { disk, folder, incoming, incoming_count, open_rows: Cache::new(OPEN_ROWS_MAX), opening })
    }

    pub fn put(&self, row: &RowKey, blocks: &[Bytes]) -> Result<()> {
        let unfinished = self.incoming.join(self.incoming_count.fetch_add(1, Ordering::Relaxed).to_string());
        let path = self.path(row);
        let written = self.write(&unfinished, blocks).and_then(|()| self.disk.rename(&unfinished, &path));
        if written.is_err() {
            let _ = self.disk.remove(&unfinished);
        }
        written.doing("write", &path)?;
        self.settle(row)
    }

    pub fn get(&self, row: &RowKey, index: u32) -> Result<Option<Bytes>> {
        let Some(open_row) = self.open_row(row)? else { return Ok(None) };
        open_row.block(index, |position, block| open_row.file.read(position, block))
    }

    /// A sound block of an open row, if getting it takes no wait for the disk.
    pub fn get_cached(&self, row: &RowKey, index: u32) -> Option<Bytes> {
        let open_row = self.open_rows.get(row)?;
        let read = |position, block: &mut [u8]| {
            open_row.file.read_cached(position, block).then_some(()).ok_or(io::ErrorKind::WouldBlock.into())
        };
        open_row.block(index, read).ok()?
    }

    pub fn delete(&self, row: &RowKey) -> Result<()> {
        let path = self.path(row);
        unless_missing(self.disk.remove(&path)).doing("remove", &path)?;
        self.settle(row)
    }

    fn path(&self, row: &RowKey) -> PathBuf {
        self.folder.join(format!("{}_{}", row.namespace, row.key))
    }

    /// Closes the file that the row had, which frees its space, and makes the change of name durable.
    fn settle(&self, row: &RowKey) -> Result<()> {
        drop(self.opening.write());
        self.open_rows.remove(row);
        self.disk.sync_folder(&self.folder).doing("sync", &self.folder)
    }

    fn write(&self, path: &Path, blocks: &[Bytes]) -> io::Result<()> {
        let mut table = Vec::with_capacity(blocks.len() * TABLE_ENTRY_BYTES);
        for block in blocks {
            table.put_u32_le(block.len().try_into().map_err(io::Error::other)?);
            table.put_u32_le(crc32fast::hash(block));
        }
        let (file, start) = (self.disk.create(path)?, Bytes::from(FORMAT.wrap(&table)));
        let mut position = 0;
        for part in std::iter::once(&start).chain(blocks) {
            file.write(position, part)?;
            position += part.len() as u64;
        }
        file.sync()
    }

    fn open_row(&self, row: &RowKey) -> Result<Option<Arc<OpenRow>>> {
        if let Some(open_row) = self.open_rows.get(row) {
            return Ok(Some(open_row));
        }
        let (_opening, path) = (self.opening.read(), self.path(row));
        let Some(file) = unless_missing(self.disk.open(&path)).doing("open", &path)? else { return Ok(None) };
        let open_row = Arc::new(OpenRow { blocks: read_table(&*file, &path)?, file, path });
        self.open_rows.insert(row.clone(), open_row.clone());
        Ok(Some(open_row))
    }
}

fn read_table(file: &(dyn DiskFile + 'static), path: &Path) -> Result<Vec<BlockEntry>> {
    let mut start = file.read_start(FIRST_READ_BYTES).doing("read", path)?;
    if let Some(length) = envelope::length(&start).filter(|&length| length > start.len()) {
        start = file.read_start(length).doing("read", path)?;
    }
    let table = FORMAT.body(&start, path)?.ok_or_else(|| damaged(path, "its table fails its checksum"))?;
    let mut position = (envelope::PREFIX_BYTES + table.len()) as u64;
    let entry = |mut bytes: &[u8]| {
        let entry = BlockEntry { position, length: bytes.get_u32_le(), checksum: bytes.get_u32_le() };
        position += u64::from(entry.length);
        entry
    };
    Ok(table.chunks_exact(TABLE_ENTRY_BYTES).map(entry).collect())
}
