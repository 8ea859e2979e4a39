//! A test binary of its own, since the limit that stands in for a full disk holds for the whole process.
#![allow(clippy::unwrap_used)]

use std::sync::Arc;

use penstock_backend::{NamespaceId, RowKey, Swap, Version};
use penstock_embedded::{Embedded, Settings, SystemDisk};
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

#[tokio::test]
async fn cells_take_writes_again_once_a_full_disk_has_room() {
    let folder = tempfile::tempdir().unwrap();
    let open = || Embedded::open(folder.path(), Settings::default(), Arc::new(SystemDisk)).unwrap().store;
    let (store, [row, head]) = (open(), ["notes", "head"].map(|key| RowKey::new(NamespaceId(1), key)));
    store.put_cell(&row, "before", "1".into()).await.unwrap();

    let _not_fatal = signal(SignalKind::from_raw(Signal::XFSZ.as_raw())).unwrap();
    let roomy = getrlimit(Resource::Fsize);
    setrlimit(Resource::Fsize, Rlimit { current: Some(4096), ..roomy }).unwrap();
    let incompressible = (0..100_000).map(|_| rand::random::<u8>()).collect();
    let swapped = store.swap_guarded(&head, Version::ABSENT, incompressible).await;
    let written = store.put_cell(&row, "during", "2".into()).await;
    let read = store.get_cell(&row, "before").await;
    setrlimit(Resource::Fsize, roomy).unwrap();
    assert!(swapped.is_err() && written.is_err());
    assert_eq!(read.unwrap().unwrap(), "1");

    store.put_cell(&row, "after", "3".into()).await.unwrap();
    let version = store.get_guarded(&head).await.unwrap().map_or(Version::ABSENT, |cell| cell.version);
    assert_eq!(store.swap_guarded(&head, version, "4".into()).await.unwrap(), Swap::Applied);
    drop(store);
    let store = open();
    let cells = store.all_cells(&row).await.unwrap();
    assert_eq!(cells, [("after".into(), "3".into()), ("before".into(), "1".into())]);
    assert_eq!(store.get_guarded(&head).await.unwrap().unwrap().value, "4");
}
