//! A data folder that can be opened again and again, and shorthands for the log.

use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use penstock_backend::{BackendError, Edge, Log, NamespaceId, Offset, PartitionId, Result, Topic};
use penstock_embedded::{Disk, Embedded, Settings, SimulatedDisk, SystemDisk};
use tempfile::TempDir;

pub const TOPIC: Topic = Topic { namespace: NamespaceId(7), partition_count: 2 };
pub const FIRST: PartitionId = PartitionId { namespace: TOPIC.namespace, number: 0 };
pub const SECOND: PartitionId = PartitionId { namespace: TOPIC.namespace, number: 1 };

pub struct Rig {
    folder: TempDir,
    settings: Settings,
    simulated: Option<Arc<SimulatedDisk>>,
}

impl Rig {
    pub fn real(segment_bytes: u64) -> Self {
        Self { folder: tempfile::tempdir().unwrap(), settings: Settings { segment_bytes }, simulated: None }
    }

    pub fn simulated(seed: u64, segment_bytes: u64) -> Self {
        Self { simulated: Some(SimulatedDisk::new(seed)), ..Self::real(segment_bytes) }
    }

    pub fn faults(&self) -> &SimulatedDisk {
        self.simulated.as_ref().unwrap()
    }

    pub fn disk(&self) -> Arc<dyn Disk> {
        self.simulated.clone().map_or(Arc::new(SystemDisk), |simulated| simulated)
    }

    pub fn try_open(&self) -> Result<Embedded> {
        Embedded::open(self.folder.path(), self.settings, self.disk())
    }

    pub fn open(&self) -> Embedded {
        self.try_open().unwrap()
    }

    /// A log that has [`TOPIC`].
    pub async fn log(&self) -> Arc<dyn Log> {
        let log = self.open().log;
        log.create_topic(TOPIC).await.unwrap();
        log
    }

    /// Takes what was open, which is dropped only after the cut.
    pub fn power_cut<T>(&mut self, _open: T) {
        self.simulated = Some(self.faults().power_cut());
    }

    pub fn path(&self, inside: &str) -> PathBuf {
        self.folder.path().join(inside)
    }

    /// The files in a folder that have `part` in their names, sorted.
    pub fn files(&self, folder: &str, part: &str) -> Vec<PathBuf> {
        let mut names = self.disk().list(&self.path(folder)).unwrap();
        names.sort();
        names.iter().filter(|name| name.contains(part)).map(|name| self.path(folder).join(name)).collect()
    }

    pub fn segments(&self) -> Vec<PathBuf> {
        self.files("log", ".segment")
    }

    pub fn edit(&self, path: &std::path::Path, change: impl FnOnce(&mut Vec<u8>)) {
        let file = self.disk().open(path).unwrap();
        let mut bytes = file.read_start(usize::MAX).unwrap();
        change(&mut bytes);
        file.truncate(0).and_then(|()| file.write(0, &bytes)).and_then(|()| file.sync()).unwrap();
    }
}

pub fn position_of(text: &str, bytes: &[u8]) -> usize {
    bytes.windows(text.len()).position(|window| window == text.as_bytes()).unwrap()
}

/// Rewrites a file's envelope, checksum and all, as the next version would.
pub fn raise_version(bytes: &mut [u8]) {
    bytes[4] += 1;
    let length = u32::from_le_bytes(bytes[8..12].try_into().unwrap()) as usize;
    let checksum = crc32fast::hash(&[&bytes[..12], &bytes[16..16 + length]].concat());
    bytes[12..16].copy_from_slice(&checksum.to_le_bytes());
}

#[track_caller]
pub fn assert_unreadable<T>(outcome: Result<T>, expected: &str) {
    let error = outcome.err().expect("an error");
    assert!(matches!(&error, BackendError::Unreadable(message) if message.contains(expected)), "{error:?}");
}

pub async fn append(log: &dyn Log, partition: PartitionId, texts: &[&str]) -> Result<()> {
    log.append(texts.iter().map(|text| (partition, Bytes::from(text.to_string()))).collect()).await
}

pub async fn edge(log: &dyn Log, edge: Edge, partition: PartitionId) -> u64 {
    log.offsets(edge, &[partition]).await.unwrap()[0].0
}

/// Every record that is kept, checked to have consecutive offsets.
pub async fn read_all(log: &dyn Log, partition: PartitionId) -> Vec<Bytes> {
    let mut cursor = log.reader().unwrap().cursor(partition, Offset(0)).unwrap();
    let mut records = Vec::new();
    for offset in edge(log, Edge::Start, partition).await..edge(log, Edge::End, partition).await {
        let record = cursor.next().await.unwrap();
        assert_eq!(record.offset, Offset(offset));
        records.push(record.bytes);
    }
    records
}
