//! Sends a blob of any size in parts, in bounded memory.

use bytes::Bytes;
use object_store::path::Path;
use object_store::{MultipartUpload, ObjectStoreExt, PutPayload};
use tokio::task::JoinSet;

use super::{Blobs, failed};
use crate::{BackendError, Call, Result};

/// S3 wants at least 5 MiB in each part but the last.
pub(super) const PART_BYTES: usize = 8 * 1024 * 1024;
/// With the part that is filling, an upload holds 24 MiB.
const PARTS_IN_FLIGHT_MAX: usize = 2;
/// A folder syncs the whole file when an upload completes, so that step gets one more deadline per 128 MiB.
const PARTS_PER_COMPLETION_DEADLINE: u32 = 16;

/// A blob on its way up. Nothing is visible before [`Self::finish`]; dropping it aborts it.
pub struct Upload {
    blobs: Blobs,
    path: Path,
    filling: Vec<u8>,
    multipart: Option<Box<dyn MultipartUpload>>,
    parts_in_flight: JoinSet<Result<()>>,
    part_count: u32,
    /// Set from the start of a write until it succeeds, so that a blob with a hole can never be finished.
    failure: Option<BackendError>,
}

impl Upload {
    pub(super) fn new(blobs: Blobs, path: Path) -> Self {
        let (filling, multipart, parts_in_flight, part_count, failure) = Default::default();
        Self { blobs, path, filling, multipart, parts_in_flight, part_count, failure }
    }

    pub async fn write(&mut self, bytes: Bytes) -> Result<()> {
        self.failure.clone().map_or(Ok(()), Err)?;
        self.failure = Some(failed("write", &self.path)("an earlier write was cut short"));
        let outcome = self.fill_parts(&bytes).await;
        self.failure = outcome.clone().err();
        outcome
    }

    pub async fn finish(mut self) -> Result<()> {
        self.failure.take().map_or(Ok(()), Err)?;
        if self.multipart.is_none() {
            let bytes = std::mem::take(&mut self.filling).into();
            return self.blobs.put_at(&self.path, bytes).await;
        }
        self.send_part().await?;
        self.wait_for_parts(0).await?;

        let factor = 1 + self.part_count / PARTS_PER_COMPLETION_DEADLINE;
        let deadlines = self.blobs.deadlines.stretched(Call::BlobWrite, factor);
        if let Some(multipart) = &mut self.multipart {
            let complete = async { multipart.complete().await.map_err(failed("write", &self.path)) };
            deadlines.once(Call::BlobWrite, complete).await?;
        }
        self.multipart = None;
        Ok(())
    }

    pub async fn abort(mut self) -> Result<()> {
        self.abandon().await
    }

    async fn fill_parts(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            if self.filling.len() == PART_BYTES {
                self.send_part().await?;
                self.filling.reserve_exact(PART_BYTES);
            }
            let (fitting, rest) = bytes.split_at(bytes.len().min(PART_BYTES - self.filling.len()));
            self.filling.extend_from_slice(fitting);
            bytes = rest;
        }
        Ok(())
    }

    async fn send_part(&mut self) -> Result<()> {
        self.wait_for_parts(PARTS_IN_FLIGHT_MAX - 1).await?;
        let (deadlines, path) = (self.blobs.deadlines, self.path.clone());
        let multipart = match &mut self.multipart {
            Some(multipart) => multipart,
            unstarted => {
                let store = &self.blobs.store;
                let start = || async { store.put_multipart(&path).await.map_err(failed("write", &path)) };
                unstarted.insert(deadlines.retrying(Call::BlobWrite, start).await?)
            }
        };
        let part = multipart.put_part(PutPayload::from(std::mem::take(&mut self.filling)));
        self.part_count += 1;
        // A task of its own, so that a slow sender does not use up the part's deadline.
        self.parts_in_flight.spawn(async move {
            deadlines.once(Call::BlobWrite, async { part.await.map_err(failed("write", &path)) }).await
        });
        Ok(())
    }

    async fn wait_for_parts(&mut self, in_flight_max: usize) -> Result<()> {
        while self.parts_in_flight.len() > in_flight_max {
            if let Some(outcome) = self.parts_in_flight.join_next().await {
                outcome.map_err(failed("write", &self.path))??;
            }
        }
        Ok(())
    }

    fn abandon(&mut self) -> impl Future<Output = Result<()>> + use<> {
        let (multipart, mut parts) = (self.multipart.take(), std::mem::take(&mut self.parts_in_flight));
        let (deadlines, path) = (self.blobs.deadlines, self.path.clone());
        async move {
            let Some(mut multipart) = multipart else { return Ok(()) };
            // S3 may keep a part that lands after the abort.
            while parts.join_next().await.is_some() {}
            let abort = async { multipart.abort().await.map_err(failed("abort the upload of", &path)) };
            deadlines.once(Call::BlobWrite, abort).await
        }
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if self.multipart.is_some()
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let abort = self.abandon();
            runtime.spawn(async move {
                if let Err(error) = abort.await {
                    tracing::warn!(%error, "the parts of an abandoned upload may remain");
                }
            });
        }
    }
}
