//! A loopback TCP proxy that can be made slow and lossy.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bytes::{Bytes, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tokio_util::task::AbortOnDropHandle;

use crate::seeded::{draw, draw_below};

const CHUNK_BYTES: usize = 64 * 1024;
/// For each direction of a connection.
const CHUNKS_IN_FLIGHT: usize = 64;
/// To a program, a lost packet is a pause until TCP sends it again.
const RETRANSMISSION: Duration = Duration::from_millis(300);

/// The default is a perfect link.
#[derive(Clone, Copy, Debug, Default)]
pub struct Quality {
    /// Each way.
    pub delay: Duration,
    pub stalls_per_mille: u64,
    /// Chunks that are dropped with their connection. One from the server is an answer lost after its work was done.
    pub cuts_per_mille: u64,
}

/// Dropping it closes its connections.
pub struct Proxy {
    pub address: SocketAddr,
    link: Arc<Link>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Default)]
struct Link {
    quality: watch::Sender<Quality>,
    bytes: AtomicU64,
    cuts: AtomicU64,
}

impl Proxy {
    /// Listens on `port`, or on any if that is 0.
    pub async fn start(port: u16, server: SocketAddr, seed: u64) -> Result<Self> {
        ensure!(server.ip().is_loopback(), "{server} is not on this machine");
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await;
        let listener = listener.with_context(|| format!("cannot listen on port {port} for a proxy"))?;
        let (address, link) = (listener.local_addr()?, Arc::<Link>::default());
        let task = tokio::spawn(link.clone().accept(listener, server, seed));
        Ok(Self { address, link, _task: AbortOnDropHandle::new(task) })
    }

    pub fn set(&self, quality: Quality) {
        self.link.quality.send_replace(quality);
    }

    pub fn bytes(&self) -> u64 {
        self.link.bytes.load(Ordering::Relaxed)
    }

    pub fn cuts(&self) -> u64 {
        self.link.cuts.load(Ordering::Relaxed)
    }
}

impl Link {
    async fn accept(self: Arc<Self>, listener: TcpListener, server: SocketAddr, seed: u64) {
        let mut connections = JoinSet::new();
        for number in 0.. {
            let Ok((client, _)) = listener.accept().await else { return };
            connections.spawn(self.clone().connect(client, server, draw(seed, number)));
            while connections.try_join_next().is_some() {}
        }
    }

    async fn connect(self: Arc<Self>, mut client: TcpStream, server: SocketAddr, seed: u64) -> Result<()> {
        let mut server = TcpStream::connect(server).await?;
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        let up = self.carry(from_client, to_server, draw(seed, 0));
        tokio::try_join!(up, self.carry(from_server, to_client, draw(seed, 1))).map(drop)
    }

    async fn carry(&self, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>, seed: u64) -> Result<()> {
        let (sender, mut in_flight) = mpsc::channel::<(Instant, Bytes)>(CHUNKS_IN_FLIGHT);
        let read = async move {
            for number in 0.. {
                let mut chunk = BytesMut::with_capacity(CHUNK_BYTES);
                if from.read_buf(&mut chunk).await? == 0 {
                    break;
                }
                let delay = self.delay_of(draw_below(seed, number, 1000)).context("cut")?;
                self.bytes.fetch_add(chunk.len() as u64, Ordering::Relaxed);
                sender.send((Instant::now() + delay, chunk.freeze())).await?;
            }
            anyhow::Ok(())
        };
        let write = async {
            while let Some((due, chunk)) = in_flight.recv().await {
                sleep_until(due).await;
                to.write_all(&chunk).await?;
            }
            Ok(to.shutdown().await?)
        };
        tokio::try_join!(read, write).map(drop)
    }

    /// `None` for a chunk that is lost with its connection. `luck` is below 1,000.
    fn delay_of(&self, luck: u64) -> Option<Duration> {
        let quality = *self.quality.borrow();
        let Some(luck) = luck.checked_sub(quality.cuts_per_mille) else {
            self.cuts.fetch_add(1, Ordering::Relaxed);
            return None;
        };
        Some(quality.delay + if luck < quality.stalls_per_mille { RETRANSMISSION } else { Duration::ZERO })
    }
}
