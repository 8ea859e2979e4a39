//! The backends that a test's processes share, and ways to look inside them.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::TryStreamExt;
use penstock::Role;
use penstock_backend::{
    Blobs, Clock, Deadlines, Edge, Log, Offset, PartitionId, Random, RowKey, Store, Topic,
};
use penstock_catalog::Catalog;
use penstock_embedded::{Disk, Embedded, SimulatedDisk};
use penstock_flow::Budget;
use penstock_runs::{Head, RunStore};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use tempfile::TempDir;
use tokio::time::Instant;

use crate::link::Link;
use crate::process::Process;

pub const NAMESPACE: &str = "plant";
pub const ALL_ROLES: &[Role] = &[Role::Ingest, Role::Worker, Role::Query];
/// In the year 2100, so that every blob, which bears the real time, is old enough to be swept.
const START_NANOS: i64 = 4_102_444_800_000_000_000;

pub struct Seeded {
    began: Instant,
    random: Mutex<StdRng>,
}

impl Clock for Seeded {
    fn now(&self) -> i64 {
        START_NANOS + self.began.elapsed().as_nanos() as i64
    }
}

impl Random for Seeded {
    fn next_u64(&self) -> u64 {
        self.random.lock().unwrap().random()
    }
}

pub struct World {
    /// For the processes started from now on.
    pub settings: penstock_worker::Settings,
    pub seeded: Arc<Seeded>,
    pub disk: Arc<SimulatedDisk>,
    pub blobs: Blobs,
    /// That of [`NAMESPACE`].
    pub topic: Topic,
    segment_bytes: u64,
    /// `None` only during a power cut.
    backends: Option<Arc<Embedded>>,
    folder: TempDir,
}

pub async fn pass(seconds: u64) {
    tokio::time::sleep(Duration::from_secs(seconds)).await;
}

impl World {
    /// Has one partition.
    pub async fn new() -> Self {
        Self::with(0, 1, 1 << 20).await
    }

    pub async fn with(seed: u64, partition_count: u64, segment_bytes: u64) -> Self {
        // The cells are real files, and syncing them to a disk would take most of a test's time.
        let folder = tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap();
        let seeded =
            Arc::new(Seeded { began: Instant::now(), random: Mutex::new(StdRng::seed_from_u64(seed)) });
        let disk = SimulatedDisk::new(seed);
        let backends = open(&folder, segment_bytes, &disk);
        let link = Arc::new(Link::new(&backends));
        let catalog = Catalog::open(link.clone(), link, seeded.clone(), seeded.clone()).await.unwrap();
        let namespace = catalog.create_namespace(NAMESPACE, partition_count, Default::default()).await;
        Self {
            settings: penstock_worker::Settings {
                flush_age: Duration::from_secs(4),
                trim_delay: Duration::from_secs(2),
                run_grace: Duration::from_secs(10),
                ..Default::default()
            },
            blobs: Blobs::folder(&folder.path().join("blobs"), Deadlines::default()).unwrap(),
            topic: namespace.unwrap().topic(),
            backends: Some(backends),
            seeded,
            disk,
            segment_bytes,
            folder,
        }
    }

    pub async fn start(&self, roles: &[Role]) -> Process {
        Process::start(self, roles).await.unwrap()
    }

    /// Loses what was not synced. The processes that were running can reach nothing any more.
    pub fn power_cut(&mut self) {
        self.disk = self.disk.power_cut();
        self.backends = None;
        self.backends = Some(open(&self.folder, self.segment_bytes, &self.disk));
    }

    /// A new one, with no faults.
    pub fn link(&self) -> Link {
        Link::new(self.backends.as_ref().unwrap())
    }

    pub fn runs(&self) -> Arc<RunStore> {
        RunStore::new(Arc::new(self.link()), Budget::new(1 << 30))
    }

    pub fn partition(&self) -> PartitionId {
        self.topic.partition(0)
    }

    pub async fn head(&self) -> Head {
        self.runs().head(self.partition()).await.unwrap()
    }

    pub async fn edge(&self, edge: Edge, partition: PartitionId) -> Offset {
        self.link().offsets(edge, &[partition]).await.unwrap()[0]
    }

    pub async fn append(&self, record: impl Into<bytes::Bytes>) {
        self.link().append(vec![(self.partition(), record.into())]).await.unwrap();
    }

    pub async fn blob_keys(&self, folder: &str) -> Vec<String> {
        self.blobs.list(self.topic.namespace, folder).map_ok(|(key, _)| key).try_collect().await.unwrap()
    }

    pub fn row_path(&self, key: &str) -> PathBuf {
        self.folder.path().join(format!("rows/{}_{key}", self.topic.namespace))
    }

    /// The files of the log and the rows.
    pub fn files(&self) -> Vec<PathBuf> {
        let folders = ["log", "rows", "rows/incoming"].map(|name| self.folder.path().join(name));
        let inside =
            |folder: PathBuf| self.disk.list(&folder).unwrap().into_iter().map(move |name| folder.join(name));
        folders.into_iter().flat_map(inside).collect()
    }

    pub fn stored_rows(&self) -> BTreeSet<String> {
        let names = self.disk.list(&self.folder.path().join("rows")).unwrap();
        let prefix = format!("{}_", self.topic.namespace);
        names.iter().filter_map(|name| name.strip_prefix(&prefix).map(str::to_owned)).collect()
    }

    /// Finds a trim that came too soon, without needing a crash just after it.
    pub async fn assert_log_holds_all_unstored(&self) {
        for partition in self.topic.partitions() {
            let start = self.edge(Edge::Start, partition).await;
            assert!(start <= self.runs().head(partition).await.unwrap().checkpoint.offset);
        }
    }

    pub async fn assert_only_named_rows(&self) {
        let (runs, mut named) = (self.runs(), BTreeSet::new());
        for partition in self.topic.partitions() {
            let head = runs.head(partition).await.unwrap();
            named.extend(head.row_keys(&runs.archive(partition.namespace, &head).await.unwrap()));
        }
        assert_eq!(self.stored_rows(), named, "the store's rows, and those that the heads name");
    }

    /// Waits until every partition's log is empty, and checks that nothing else is left over.
    pub async fn assert_goes_idle(&self, process: &Process) {
        let deadline = Instant::now() + Duration::from_secs(120);
        for partition in self.topic.partitions() {
            while self.edge(Edge::Start, partition).await < self.edge(Edge::End, partition).await
                || process.node.live_tails.get(partition).is_some()
            {
                assert!(Instant::now() < deadline, "partition {partition} never goes idle");
                pass(1).await;
            }
            let notes = RowKey::new(partition.namespace, format!("{0:02}_notes_{0}", partition.number));
            assert_eq!(self.link().all_cells(&notes).await.unwrap(), []);
        }
        self.assert_only_named_rows().await;
    }
}

fn open(folder: &TempDir, segment_bytes: u64, disk: &Arc<SimulatedDisk>) -> Arc<Embedded> {
    Arc::new(
        Embedded::open(folder.path(), penstock_embedded::Settings { segment_bytes }, disk.clone()).unwrap(),
    )
}
