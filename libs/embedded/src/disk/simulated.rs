//! A disk in memory that fails on demand and forgets what was not synced.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use super::{Disk, DiskFile};

/// Far below a real sector, so that small tests meet tears inside a header.
const SECTOR_BYTES: usize = 32;

pub struct SimulatedDisk(Arc<Mutex<Machine>>);

type Entries = BTreeMap<PathBuf, Arc<Mutex<Content>>>;

struct Machine {
    random: StdRng,
    entries: Entries,
    entries_synced: Entries,
    /// `None` while no cut is planned.
    operations_left: Option<u64>,
    full: bool,
    syncs_fail: bool,
}

#[derive(Default)]
struct Content {
    bytes: Vec<u8>,
    synced: Vec<u8>,
    /// The two are equal before this.
    changed_from: usize,
}

impl SimulatedDisk {
    pub fn new(seed: u64) -> Arc<Self> {
        Self::holding(Entries::new(), seed)
    }

    fn holding(entries: Entries, seed: u64) -> Arc<Self> {
        Arc::new(Self(Arc::new(Mutex::new(Machine {
            random: StdRng::seed_from_u64(seed),
            entries_synced: entries.clone(),
            entries,
            operations_left: None,
            full: false,
            syncs_fail: false,
        }))))
    }

    /// Returns the disk as the next boot finds it: each sector, length and folder entry that was not synced
    /// is kept or lost by the seed. This disk fails every call from now on, so its users cannot tidy up.
    #[must_use = "reopen on the returned disk"]
    pub fn power_cut(&self) -> Arc<Self> {
        let Machine { random, entries, entries_synced, operations_left, .. } = &mut *self.0.lock();
        *operations_left = Some(0);
        let mut survivors = Entries::new();
        for path in entries.keys().chain(entries_synced.keys()).collect::<BTreeSet<_>>() {
            let folder = if random.random() { &*entries } else { &*entries_synced };
            if let Some(content) = folder.get(path) {
                survivors.insert(path.clone(), Arc::new(Mutex::new(content.lock().torn(random))));
            }
        }
        Self::holding(survivors, random.random())
    }

    /// Fails every call after this many more, so that a [`power_cut`](Self::power_cut) can land mid-step.
    pub fn stop_after(&self, operations: u64) {
        self.0.lock().operations_left = Some(operations);
    }

    /// True once it fails every call.
    pub fn has_stopped(&self) -> bool {
        self.0.lock().operations_left == Some(0)
    }

    /// On a full disk, a write that would lengthen a file lands in part and fails.
    pub fn set_full(&self, full: bool) {
        self.0.lock().full = full;
    }

    pub fn set_syncs_fail(&self, syncs_fail: bool) {
        self.0.lock().syncs_fail = syncs_fail;
    }
}

impl Content {
    fn torn(&self, random: &mut StdRng) -> Self {
        let (old, new) = (self.synced.len(), self.bytes.len());
        let length = [old, new, random.random_range(old.min(new)..=old.max(new))][random.random_range(0..3)];
        let landing_chance = [0.0, 0.5, 0.95, 1.0][random.random_range(0..4)];
        let mut bytes = self.synced.clone();
        bytes.resize(length, 0);
        for (sector, written) in bytes.chunks_mut(SECTOR_BYTES).zip(self.bytes.chunks(SECTOR_BYTES)) {
            if random.random_bool(landing_chance) {
                let shared = sector.len().min(written.len());
                sector[..shared].copy_from_slice(&written[..shared]);
            }
        }
        Self { synced: bytes.clone(), changed_from: bytes.len(), bytes }
    }

    fn resize(&mut self, length: usize) {
        self.bytes.resize(length, 0);
        self.changed_from = self.changed_from.min(length);
    }
}

fn operate(machine: &Mutex<Machine>) -> io::Result<MutexGuard<'_, Machine>> {
    let mut machine = machine.lock();
    if let Some(left) = &mut machine.operations_left {
        *left = left.checked_sub(1).ok_or_else(|| io::Error::other("the simulated disk has no power"))?;
    }
    Ok(machine)
}

fn operate_sync(machine: &Mutex<Machine>) -> io::Result<MutexGuard<'_, Machine>> {
    let machine = operate(machine)?;
    if machine.syncs_fail { Err(io::Error::other("the simulated disk failed to sync")) } else { Ok(machine) }
}

impl Disk for SimulatedDisk {
    fn create_folder(&self, _folder: &Path) -> io::Result<()> {
        operate(&self.0).map(drop)
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        let Machine { entries, entries_synced, .. } = &mut *operate_sync(&self.0)?;
        entries_synced.retain(|path, _| path.parent() != Some(folder));
        let inside = entries.iter().filter(|(path, _)| path.parent() == Some(folder));
        entries_synced.extend(inside.map(|(path, content)| (path.clone(), content.clone())));
        Ok(())
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        let machine = operate(&self.0)?;
        let inside = machine.entries.keys().filter(|path| path.parent() == Some(folder));
        Ok(inside.filter_map(|path| Some(path.file_name()?.to_str()?.to_owned())).collect())
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        let content = operate(&self.0)?.entries.entry(path.to_owned()).or_default().clone();
        content.lock().resize(0);
        Ok(Box::new(SimulatedFile { machine: self.0.clone(), content }))
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        let content = operate(&self.0)?.entries.get(path).ok_or(ErrorKind::NotFound)?.clone();
        Ok(Box::new(SimulatedFile { machine: self.0.clone(), content }))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut machine = operate(&self.0)?;
        let content = machine.entries.remove(from).ok_or(ErrorKind::NotFound)?;
        machine.entries.insert(to.to_owned(), content);
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        operate(&self.0)?.entries.remove(path).ok_or(ErrorKind::NotFound)?;
        Ok(())
    }
}

struct SimulatedFile {
    machine: Arc<Mutex<Machine>>,
    content: Arc<Mutex<Content>>,
}

impl DiskFile for SimulatedFile {
    fn length(&self) -> io::Result<u64> {
        let _machine = operate(&self.machine)?;
        Ok(self.content.lock().bytes.len() as u64)
    }

    fn read(&self, position: u64, buffer: &mut [u8]) -> io::Result<()> {
        let _machine = operate(&self.machine)?;
        let range = position as usize..position as usize + buffer.len();
        buffer.copy_from_slice(self.content.lock().bytes.get(range).ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write(&self, position: u64, bytes: &[u8]) -> io::Result<()> {
        let mut machine = operate(&self.machine)?;
        let (mut content, start) = (self.content.lock(), position as usize);
        let refused = machine.full && start + bytes.len() > content.bytes.len();
        let landed = if refused { machine.random.random_range(0..bytes.len().max(1)) } else { bytes.len() };
        let length = content.bytes.len().max(start + landed);
        content.resize(length);
        content.bytes[start..start + landed].copy_from_slice(&bytes[..landed]);
        content.changed_from = content.changed_from.min(start);
        if refused { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn truncate(&self, length: u64) -> io::Result<()> {
        let _machine = operate(&self.machine)?;
        self.content.lock().resize(length as usize);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let _machine = operate_sync(&self.machine)?;
        let Content { bytes, synced, changed_from } = &mut *self.content.lock();
        synced.truncate(*changed_from);
        synced.extend_from_slice(&bytes[*changed_from..]);
        *changed_from = bytes.len();
        Ok(())
    }
}
