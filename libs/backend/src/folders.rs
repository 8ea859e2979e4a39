//! Makes changes to folders outlast a power cut.

use std::fs::{DirBuilder, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

/// Makes `folder` and its missing parents with `mode`, and syncs every folder that gains a name.
pub fn create(folder: &Path, mode: u32) -> io::Result<()> {
    let folder = std::path::absolute(folder)?;
    let missing_count = folder.ancestors().take_while(|ancestor| !ancestor.exists()).count();
    DirBuilder::new().recursive(true).mode(mode).create(&folder)?;
    folder.ancestors().take(missing_count + 1).try_for_each(sync)
}

pub fn sync(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

/// Syncs `folder`, or if a removal took that too, the nearest one above it.
pub(crate) fn sync_nearest(folder: &Path) -> io::Result<()> {
    let is_gone = |outcome: &io::Result<()>| outcome.as_ref().is_err_and(|e| e.kind() == ErrorKind::NotFound);
    folder.ancestors().map(sync).find(|outcome| !is_gone(outcome)).unwrap_or(Ok(()))
}
