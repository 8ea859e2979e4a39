//! The file operations of the log and the rows, behind a trait so that tests can make them fail.

#[cfg(feature = "testing")]
mod simulated;

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use penstock_backend::{BackendError, Result, folders};

#[cfg(feature = "testing")]
pub use self::simulated::SimulatedDisk;

/// Creating, renaming and removing a file are durable only once its folder is synced.
pub trait Disk: Send + Sync {
    /// Creates a folder and its parents, where missing. Durable on return.
    fn create_folder(&self, folder: &Path) -> io::Result<()>;
    fn sync_folder(&self, folder: &Path) -> io::Result<()>;
    /// The names in a folder, in any order.
    fn list(&self, folder: &Path) -> io::Result<Vec<String>>;
    /// Opens an empty file, in place of any that has the name.
    fn create(&self, path: &Path) -> io::Result<Box<dyn DiskFile>>;
    fn open(&self, path: &Path) -> io::Result<Box<dyn DiskFile>>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove(&self, path: &Path) -> io::Result<()>;
}

/// Writing and truncating are durable only once the file is synced.
pub trait DiskFile: Send + Sync {
    fn length(&self) -> io::Result<u64>;
    /// Fills all of `buffer`, or fails.
    fn read(&self, position: u64, buffer: &mut [u8]) -> io::Result<()>;
    /// After an error, any part may have been written.
    fn write(&self, position: u64, bytes: &[u8]) -> io::Result<()>;
    fn truncate(&self, length: u64) -> io::Result<()>;
    fn sync(&self) -> io::Result<()>;
    /// A hint that this much of its start will not be read soon.
    fn uncache(&self, _length: u64) {}
    /// Fills all of `buffer` from the kernel's cache, with no wait for the disk, or gives false.
    fn read_cached(&self, _position: u64, _buffer: &mut [u8]) -> bool {
        false
    }
}

impl dyn DiskFile {
    /// The first `length_max` bytes, or all that there are.
    pub fn read_start(&self, length_max: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.length()?.min(length_max as u64) as usize];
        self.read(0, &mut bytes)?;
        Ok(bytes)
    }
}

pub struct SystemDisk;

impl Disk for SystemDisk {
    fn create_folder(&self, folder: &Path) -> io::Result<()> {
        folders::create(folder, 0o700)
    }

    fn sync_folder(&self, folder: &Path) -> io::Result<()> {
        folders::sync(folder)
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<String>> {
        fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(File::options().read(true).write(true).create(true).truncate(true).open(path)?))
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn DiskFile>> {
        Ok(Box::new(File::options().read(true).write(true).open(path)?))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }
}

impl DiskFile for File {
    fn length(&self) -> io::Result<u64> {
        Ok(self.metadata()?.len())
    }

    fn read(&self, position: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.read_exact_at(buffer, position)
    }

    fn write(&self, position: u64, bytes: &[u8]) -> io::Result<()> {
        self.write_all_at(bytes, position)
    }

    fn truncate(&self, length: u64) -> io::Result<()> {
        self.set_len(length)
    }

    fn sync(&self) -> io::Result<()> {
        self.sync_data()
    }

    #[cfg(target_os = "linux")]
    fn uncache(&self, length: u64) {
        let _ =
            rustix::fs::fadvise(self, 0, std::num::NonZero::new(length.max(1)), rustix::fs::Advice::DontNeed);
    }

    #[cfg(target_os = "linux")]
    fn read_cached(&self, position: u64, buffer: &mut [u8]) -> bool {
        let (length, buffers) = (buffer.len(), &mut [io::IoSliceMut::new(buffer)]);
        rustix::io::preadv2(self, buffers, position, rustix::io::ReadWriteFlags::NOWAIT) == Ok(length)
    }
}

pub(crate) trait Doing<T> {
    /// Names the action and the file in an error.
    fn doing(self, verb: &str, path: &Path) -> Result<T>;
}

impl<T> Doing<T> for io::Result<T> {
    fn doing(self, verb: &str, path: &Path) -> Result<T> {
        self.map_err(|cause| BackendError::unavailable(format_args!("{verb} {}", path.display()), cause))
    }
}

pub(crate) fn unless_missing<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}
