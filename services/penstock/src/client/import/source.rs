//! Opens a file or standard input, and reads its parts ahead of the requests.

use std::fs::File;
use std::io::{self, Seek};
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use futures::{Stream, stream};
use penstock_formats::{Part, SplitError, Splitter, WriteParams};
use tokio::task::spawn_blocking;

pub(super) struct Source {
    file: File,
    /// `None` for a pipe.
    pub bytes: Option<u64>,
}

impl Source {
    pub fn open(path: &Path) -> Result<Self> {
        let file = if path == "-" {
            io::stdin().as_fd().try_clone_to_owned().map(File::from)
        } else {
            File::open(path)
        };
        let mut file = file.context("cannot open it")?;
        let metadata = file.metadata()?;
        ensure!(
            !metadata.is_dir(),
            "it is a folder; name the files in it, as in {}",
            path.join("*").display()
        );
        // A shell may have read some of standard input already.
        let is_whole_file = metadata.is_file() && file.stream_position()? == 0;
        Ok(Self { file, bytes: is_whole_file.then_some(metadata.len()) })
    }

    /// Blocks while it reads as far as it must to decide how to read the rest.
    pub fn split(mut self, params: &WriteParams, part_bytes: usize) -> Result<Splitter<'static>> {
        if self.bytes.is_some() {
            return Ok(Splitter::seekable(self.file, params, part_bytes)?);
        }
        if params.records_key.is_none() {
            return Ok(Splitter::new(self.file, params, part_bytes)?);
        }
        // A wrapper's last keys apply to its first records, and a pipe cannot be read twice.
        let mut copy = tempfile::tempfile().context("cannot make a temporary file; set TMPDIR")?;
        io::copy(&mut self.file, &mut copy).context("cannot copy it to a temporary file; set TMPDIR")?;
        copy.rewind()?;
        Ok(Splitter::seekable(copy, params, part_bytes)?)
    }
}

pub(super) fn parts(splitter: Splitter<'static>) -> impl Stream<Item = Result<Part, SplitError>> {
    let (sender, mut receiver) = tokio::sync::mpsc::channel(1);
    spawn_blocking(move || splitter.map(|part| sender.blocking_send(part)).all(|sent| sent.is_ok()));
    stream::poll_fn(move |context| receiver.poll_recv(context))
}
