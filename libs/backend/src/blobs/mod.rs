//! Object storage: a folder or a bucket, with a prefix for each namespace.

mod upload;

use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt};

pub use self::upload::Upload;
use crate::{BackendError, Call, Deadlines, NamespaceId, Result, folders};

/// What a download holds, and reads within one deadline.
const RANGE_BYTES: u64 = 4 * 1024 * 1024;
/// Few enough to delete within one deadline from a folder, which takes them one by one.
const DELETES_PER_CALL: usize = 100;

/// Keys are made by Penstock from `[a-z0-9/-]`. Writes and deletes are durable on return, and a blob is seen whole
/// or not at all.
#[derive(Clone)]
pub struct Blobs {
    store: Arc<dyn ObjectStore>,
    prefix: Path,
    folder: Option<PathBuf>,
    deadlines: Deadlines,
}

impl Blobs {
    pub fn new(store: Arc<dyn ObjectStore>, deadlines: Deadlines) -> Self {
        Self { store, prefix: Path::default(), folder: None, deadlines }
    }

    /// Makes `dir` if it is missing.
    pub fn folder(dir: &std::path::Path, deadlines: Deadlines) -> Result<Self> {
        let doing = format!("keep blobs in {}", dir.display());
        if !dir.is_dir() {
            folders::create(dir, 0o777).map_err(|error| BackendError::unavailable(&doing, error))?;
        }
        let store = LocalFileSystem::new_with_prefix(dir)
            .map_err(|error| BackendError::unavailable(&doing, error))?
            .with_fsync(true)
            .with_automatic_cleanup(true);
        Ok(Self { folder: Some(dir.to_owned()), ..Self::new(Arc::new(store), deadlines) })
    }

    /// The blobs under `prefix`, which is whole path segments: `a` does not cover `ab`.
    pub fn within(&self, prefix: &str) -> Self {
        Self { prefix: joined(&self.prefix, prefix), ..self.clone() }
    }

    pub async fn put(&self, namespace: NamespaceId, key: &str, bytes: Bytes) -> Result<()> {
        self.put_at(&self.path(namespace, key), bytes).await
    }

    /// Holds the whole blob in memory: use [`Self::download`] for one that may be large.
    pub async fn get(&self, namespace: NamespaceId, key: &str) -> Result<Option<Bytes>> {
        let path = self.path(namespace, key);
        let read = || async {
            let bytes = async { self.store.get(&path).await?.bytes().await };
            found(bytes.await).map_err(failed("read", &path))
        };
        self.deadlines.retrying(Call::BlobRead, read).await
    }

    pub fn upload(&self, namespace: NamespaceId, key: &str) -> Upload {
        Upload::new(self.clone(), self.path(namespace, key))
    }

    /// The blob's size and bytes. Each range is asked for only when it is wanted, so a slow consumer meets no
    /// deadline. The stream ends in an error if the blob is deleted or replaced meanwhile.
    pub async fn download(
        &self,
        namespace: NamespaceId,
        key: &str,
    ) -> Result<Option<(u64, BoxStream<'static, Result<Bytes>>)>> {
        let path = self.path(namespace, key);
        let head = || async { found(self.store.head(&path).await).map_err(failed("read", &path)) };
        let Some(blob) = self.deadlines.retrying(Call::BlobRead, head).await? else { return Ok(None) };
        let size = blob.size;
        let ranges = stream::try_unfold((self.clone(), blob, 0), |(blobs, blob, start)| async move {
            if start >= blob.size {
                return Ok(None);
            }
            let bytes = blobs.deadlines.retrying(Call::BlobRead, || blobs.read_range(&blob, start)).await?;
            Ok(Some((bytes, (blobs, blob, start + RANGE_BYTES))))
        });
        Ok(Some((size, ranges.boxed())))
    }

    /// Each key under `folder` with when it was last written, in nanoseconds since 1970, in no order.
    pub fn list(&self, namespace: NamespaceId, folder: &str) -> BoxStream<'static, Result<(String, i64)>> {
        let (root, folder) = (self.path(namespace, ""), self.path(namespace, folder));
        let start = (self.store.list(Some(&folder)), self.deadlines, folder);
        let blobs = stream::try_unfold(start, |(mut listing, deadlines, folder)| async move {
            let next = async { listing.try_next().await.map_err(failed("list", &folder)) };
            Ok(deadlines.once(Call::BlobRead, next).await?.map(|blob| (blob, (listing, deadlines, folder))))
        });
        let describe = move |blob: ObjectMeta| {
            let key = blob.location.as_ref()[root.as_ref().len() + 1..].to_owned();
            (key, blob.last_modified.timestamp_nanos_opt().unwrap_or(i64::MAX))
        };
        blobs.map_ok(describe).boxed()
    }

    /// Deleting what does not exist succeeds.
    pub async fn delete(&self, namespace: NamespaceId, key: &str) -> Result<()> {
        let paths = [self.path(namespace, key)];
        let delete = || async {
            self.delete_paths(&paths).await?;
            self.sync_deletes(&paths[0]).await
        };
        self.deadlines.retrying(Call::BlobWrite, delete).await
    }

    /// Deletes what crashes left of uploads straight into `folder`, if last written before `before`, in nanoseconds
    /// since 1970. No listing shows these. In a bucket they are left to its lifecycle rules.
    pub async fn delete_unfinished(&self, namespace: NamespaceId, folder: &str, before: i64) -> Result<()> {
        let Some(root) = &self.folder else { return Ok(()) };
        let path = self.path(namespace, folder);
        let before = std::time::UNIX_EPOCH + std::time::Duration::from_nanos(before.max(0) as u64);
        let delete = async {
            let mut entries = tokio::fs::read_dir(root.join(path.as_ref())).await?;
            while let Some(entry) = entries.next_entry().await? {
                // `object_store` 0.14 writes to `NAME#NUMBER`, and renames that.
                if entry.file_name().as_encoded_bytes().contains(&b'#')
                    && entry.metadata().await?.modified()? < before
                {
                    tokio::fs::remove_file(entry.path()).await?;
                }
            }
            Ok::<_, std::io::Error>(())
        };
        let unless_missing = async {
            match delete.await {
                Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
                    Err(failed("delete", &path)(error))
                }
                _ => self.sync_deletes(&path).await,
            }
        };
        self.deadlines.once(Call::BlobWrite, unless_missing).await
    }

    pub async fn delete_namespace(&self, namespace: NamespaceId) -> Result<()> {
        self.within(&namespace.to_string()).delete_all().await
    }

    /// Deletes everything under this prefix.
    pub async fn delete_all(&self) -> Result<()> {
        loop {
            let paths = self.deadlines.retrying(Call::BlobRead, || self.some_paths(DELETES_PER_CALL)).await?;
            if paths.is_empty() {
                return self.deadlines.retrying(Call::BlobWrite, || self.delete_debris()).await;
            }
            self.deadlines.retrying(Call::BlobWrite, || self.delete_paths(&paths)).await?;
        }
    }

    /// Fails if the storage cannot be reached, or refuses our keys.
    pub async fn check(&self) -> Result<()> {
        self.deadlines.once(Call::BlobRead, self.some_paths(1)).await.map(drop)
    }

    fn path(&self, namespace: NamespaceId, key: &str) -> Path {
        joined(&self.prefix, &format!("{namespace}/{key}"))
    }

    async fn put_at(&self, path: &Path, bytes: Bytes) -> Result<()> {
        let write = || async {
            self.store.put(path, bytes.clone().into()).await.map(drop).map_err(failed("write", path))
        };
        self.deadlines.retrying(Call::BlobWrite, write).await
    }

    async fn read_range(&self, blob: &ObjectMeta, start: u64) -> Result<Bytes> {
        let options = GetOptions::new()
            .with_range(Some(start..blob.size.min(start + RANGE_BYTES)))
            .with_if_match(blob.e_tag.clone());
        let bytes = async { self.store.get_opts(&blob.location, options).await?.bytes().await };
        bytes.await.map_err(failed("read", &blob.location))
    }

    async fn some_paths(&self, limit: usize) -> Result<Vec<Path>> {
        let paths = self.store.list(Some(&self.prefix)).take(limit).map_ok(|blob| blob.location);
        paths.try_collect().await.map_err(failed("list", &self.prefix))
    }

    async fn delete_paths(&self, paths: &[Path]) -> Result<()> {
        let owned: Vec<_> = paths.iter().cloned().map(Ok).collect();
        let mut outcomes = self.store.delete_stream(stream::iter(owned).boxed());
        while let Some(outcome) = outcomes.next().await {
            found(outcome).map_err(failed("delete", &self.prefix))?;
        }
        Ok(())
    }

    /// In a folder, an upload that a crash cut short leaves a file that no listing shows.
    async fn delete_debris(&self) -> Result<()> {
        let Some(folder) = &self.folder else { return Ok(()) };
        match tokio::fs::remove_dir_all(folder.join(self.prefix.as_ref())).await {
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
                Err(failed("delete", &self.prefix)(error))
            }
            _ => self.sync_deletes(&self.prefix).await,
        }
    }

    /// Of `path`, or in it. `object_store` 0.14 syncs no delete even `with_fsync`, so a power cut could bring an
    /// erased blob back.
    async fn sync_deletes(&self, path: &Path) -> Result<()> {
        let Some(root) = &self.folder else { return Ok(()) };
        let changed = root.join(path.as_ref());
        let synced = tokio::task::spawn_blocking(move || folders::sync_nearest(&changed)).await;
        synced.map_err(failed("delete", path))?.map_err(failed("delete", path))
    }
}

fn joined(prefix: &Path, rest: &str) -> Path {
    prefix.parts().chain(Path::from(rest).parts()).collect()
}

fn found<T>(outcome: object_store::Result<T>) -> object_store::Result<Option<T>> {
    match outcome {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        other => other.map(Some),
    }
}

fn failed<E: std::fmt::Display>(verb: &str, path: &Path) -> impl FnOnce(E) -> BackendError {
    move |error| BackendError::unavailable(format_args!("{verb} {path} in object storage"), error)
}

#[cfg(test)]
mod tests {
    use super::upload::PART_BYTES;
    use super::*;

    const ONE: NamespaceId = NamespaceId(1);
    const TWO: NamespaceId = NamespaceId(2);

    fn folder() -> (tempfile::TempDir, Blobs) {
        let dir = tempfile::tempdir().unwrap();
        let blobs = Blobs::folder(&dir.path().join("blobs"), Deadlines::default()).unwrap();
        (dir, blobs)
    }

    fn file_count(dir: &std::path::Path) -> usize {
        let paths = std::fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
        paths.map(|path| if path.is_dir() { file_count(&path) } else { 1 }).sum()
    }

    #[tokio::test]
    async fn a_blob_of_any_size_comes_back_as_it_went_up() {
        let (_dir, blobs) = folder();
        let pattern: Vec<u8> = (0..251).collect();
        let all = Bytes::from(pattern.repeat(4 * PART_BYTES / pattern.len()));
        for size in [0, 1, PART_BYTES, PART_BYTES + 1, 3 * PART_BYTES + 17] {
            let mut upload = blobs.upload(ONE, "a/b");
            for chunk in all[..size].chunks(1_000_003) {
                upload.write(all.slice_ref(chunk)).await.unwrap();
            }
            upload.finish().await.unwrap();
            let (size_found, ranges) = blobs.download(ONE, "a/b").await.unwrap().unwrap();
            assert_eq!(size_found, size as u64);
            assert!(ranges.try_collect::<Vec<_>>().await.unwrap().concat() == all[..size]);
        }
    }

    #[tokio::test]
    async fn an_aborted_upload_leaves_nothing() {
        let (dir, blobs) = folder();
        let mut upload = blobs.upload(ONE, "a");
        upload.write(vec![0; PART_BYTES + 1].into()).await.unwrap();
        assert_eq!(file_count(dir.path()), 1);
        assert!(blobs.download(ONE, "a").await.unwrap().is_none());
        upload.abort().await.unwrap();
        assert_eq!(file_count(dir.path()), 0);
    }

    #[tokio::test]
    async fn a_dropped_upload_is_aborted() {
        let (dir, blobs) = folder();
        let mut upload = blobs.upload(ONE, "a");
        upload.write(vec![0; PART_BYTES + 1].into()).await.unwrap();
        assert_eq!(file_count(dir.path()), 1);
        drop(upload);
        let emptied = async {
            while file_count(dir.path()) > 0 {
                tokio::task::yield_now().await;
            }
        };
        tokio::time::timeout(std::time::Duration::from_secs(60), emptied).await.unwrap();
    }

    #[tokio::test]
    async fn a_download_fails_if_its_blob_is_replaced() {
        let (_dir, blobs) = folder();
        blobs.put(ONE, "a", "old".into()).await.unwrap();
        let (_, mut ranges) = blobs.download(ONE, "a").await.unwrap().unwrap();
        blobs.put(ONE, "a", "newer".into()).await.unwrap();
        ranges.next().await.unwrap().unwrap_err();
    }

    #[tokio::test]
    async fn deletes_stay_within_their_key_namespace_and_prefix() {
        let (dir, blobs) = folder();
        let (short, long) = (blobs.within("dev"), blobs.within("dev-2"));
        for (blobs, namespace, key) in
            [(&short, ONE, "a"), (&short, ONE, "b"), (&short, TWO, "a"), (&long, ONE, "a")]
        {
            blobs.put(namespace, key, key.into()).await.unwrap();
        }
        for _ in 0..2 {
            short.delete(ONE, "a").await.unwrap();
        }
        assert_eq!(short.get(ONE, "a").await.unwrap(), None);
        assert_eq!(file_count(dir.path()), 3);

        std::fs::write(dir.path().join(format!("blobs/dev/{ONE}/c#1")), "cut short by a crash").unwrap();
        short.delete_namespace(ONE).await.unwrap();
        assert_eq!(file_count(dir.path()), 2);
        short.delete_all().await.unwrap();
        assert_eq!(file_count(dir.path()), 1);
        assert_eq!(long.get(ONE, "a").await.unwrap().unwrap(), "a");
    }
}
