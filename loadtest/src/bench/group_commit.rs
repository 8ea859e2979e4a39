//! The least that a durable server can do: append each body to a file, and answer once that is synced.

use std::fs::File;
use std::io::Write;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Result, ensure};
use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use bytes::Bytes;
use tokio::net::TcpListener;
use tokio::runtime::Runtime;
use tokio::sync::{mpsc, oneshot};

/// More than the connections of any race.
const WAITING_MAX: usize = 4096;

static SYNCED_LINES: AtomicUsize = AtomicUsize::new(0);

type Append = (Bytes, oneshot::Sender<()>);

/// Serves until the process is ended.
pub async fn serve(address: SocketAddr, path: &Path) -> Result<()> {
    ensure!(address.ip().is_loopback(), "{address} is not a loopback address");
    let (file, (appends, waiting)) = (File::create_new(path)?, mpsc::channel(WAITING_MAX));
    std::thread::spawn(move || commit(file, waiting).inspect_err(|error| eprintln!("cannot write: {error}")));
    let routes = Router::new()
        .route("/ping", get(async || ()))
        .route("/count", get(async || SYNCED_LINES.load(Ordering::Relaxed).to_string()))
        .route("/write", post(write))
        .with_state(appends);
    // The caller's runtime has one thread, and a server gets every core.
    let runtime = Box::leak(Box::new(Runtime::new()?));
    Ok(runtime.spawn(async move { axum::serve(TcpListener::bind(address).await?, routes).await }).await??)
}

async fn write(State(appends): State<mpsc::Sender<Append>>, body: Bytes) -> StatusCode {
    let (done, synced) = oneshot::channel();
    let is_synced = appends.send((body, done)).await.is_ok() && synced.await.is_ok();
    if is_synced { StatusCode::NO_CONTENT } else { StatusCode::INTERNAL_SERVER_ERROR }
}

fn commit(mut file: File, mut waiting: mpsc::Receiver<Append>) -> std::io::Result<()> {
    let (mut group, mut bytes) = (Vec::new(), Vec::new());
    while waiting.blocking_recv_many(&mut group, WAITING_MAX) > 0 {
        bytes.clear();
        group.iter().for_each(|(body, _)| bytes.extend_from_slice(body));
        file.write_all(&bytes)?;
        file.sync_data()?;
        SYNCED_LINES.fetch_add(memchr::memchr_iter(b'\n', &bytes).count(), Ordering::Relaxed);
        for (_, done) in group.drain(..) {
            done.send(()).ok();
        }
    }
    Ok(())
}
