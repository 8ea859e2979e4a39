//! The embedded backends against their contract, a model, and disks that fail.

#![expect(clippy::unwrap_used, reason = "these are tests")]

mod damage;
mod log;
mod model;
mod rig;
mod store;

use std::sync::Arc;

use penstock_backend::conformance;
use penstock_backend::faults::{Faults, Faulty};
use penstock_embedded::{Embedded, Settings, SystemDisk};

use crate::rig::Rig;

#[tokio::test]
async fn the_log_conforms() {
    let rig = Rig::real(1 << 20);
    conformance::log(&*rig.open().log).await;
}

#[tokio::test]
async fn the_log_conforms_with_a_segment_for_each_write() {
    conformance::log(&*Rig::simulated(1, 1).open().log).await;
}

#[tokio::test]
async fn the_leases_conform() {
    let rig = Rig::real(1 << 20);
    let embedded = rig.open();
    conformance::leases(&*embedded.log, &*embedded.leases).await;
}

#[tokio::test]
async fn the_store_conforms() {
    conformance::store(&*Rig::real(1 << 20).open().store).await;
}

#[tokio::test]
async fn the_fault_wrapper_passes_every_call_through() {
    let (rig, faults) = (Rig::simulated(1, 1 << 20), Faults::new(1));
    let embedded = rig.open();
    conformance::log(&*Faulty::new(embedded.log, faults.clone())).await;
    conformance::store(&*Faulty::new(embedded.store, faults)).await;
}

#[test]
fn a_folder_is_refused_until_its_last_handle_is_dropped() {
    let folder = tempfile::tempdir().unwrap();
    let open = || Embedded::open(&folder.path().join("new/data"), Settings::default(), Arc::new(SystemDisk));
    let Embedded { log, store, .. } = open().unwrap();
    drop(log);
    let error = open().err().unwrap().to_string();
    assert!(error.contains("new/data is in use by another Penstock process"), "{error}");
    drop(store);
    open().unwrap();
}
