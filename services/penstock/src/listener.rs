//! Accepts connections, and gives each its deadlines. `axum::serve` has no header timeout, cap or bounded drain.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use anyhow::{Context, Result};
use axum::Router;
use axum::body::{Body, HttpBody};
use futures::{StreamExt, TryFutureExt};
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use penstock_backend::metrics;
use prometheus::IntGauge;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_util::sync::CancellationToken;

/// Requests in progress get this long at shutdown: more than a write can take, less than an export may.
const DRAIN: Duration = Duration::from_secs(10);
const LINGER: Duration = Duration::from_secs(2);
/// Outside the memory budget, so it bounds what a connection can hold.
const BUFFER_BYTES_MAX: usize = 256 * 1024;
/// Much less, since sending headers takes no token.
const HEADER_BYTES_MAX: usize = 32 * 1024;
/// A fleet that reconnects after an outage comes all at once. The kernel caps this at `somaxconn`.
const BACKLOG: u32 = 16_384;

static CONNECTIONS: LazyLock<IntGauge> =
    LazyLock::new(|| metrics::gauge("penstock_http_connections", "Open connections"));

pub struct Listener {
    socket: TcpListener,
    tls: Option<TlsAcceptor>,
    connections_max: usize,
    patience: Duration,
}

impl Listener {
    pub fn bind(address: SocketAddr, connections_max: usize) -> Result<Self> {
        let bind = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            socket.listen(BACKLOG)
        };
        let socket =
            bind().with_context(|| format!("cannot listen on {address}; choose another with --listen"))?;
        Ok(Self {
            socket,
            tls: None,
            connections_max,
            patience: penstock_ingest::Settings::default().stall_max,
        })
    }

    /// For a handshake, for a request's headers (and so for an idle connection), and for a reader to take more.
    pub fn with_patience(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    pub fn with_tls(self, cert: &Path, key: &Path) -> Result<Self> {
        let chain = CertificateDer::pem_file_iter(cert).and_then(Iterator::collect);
        let chain = chain.with_context(|| format!("cannot read PEM certificates from {}", cert.display()))?;
        let key = PrivateKeyDer::from_pem_file(key)
            .with_context(|| format!("cannot read a PEM key from {}", key.display()))?;
        let config = ServerConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_single_cert(chain, key);
        let config = config.context("cannot use --tls-cert with --tls-key")?;
        Ok(Self { tls: Some(Arc::new(config).into()), ..self })
    }

    pub fn url(&self) -> Result<String> {
        Ok(format!("http{}://{}", if self.tls.is_some() { "s" } else { "" }, self.socket.local_addr()?))
    }

    /// Once `draining` is cancelled: takes no more requests, and returns when those in progress are answered.
    pub(crate) async fn serve(self, router: Router, draining: CancellationToken) {
        let (places, mut connections) = (Arc::new(Semaphore::new(self.connections_max)), JoinSet::new());
        // At the cap, new connections wait in the kernel's backlog.
        let accept = async || (places.clone().acquire_owned().await, self.socket.accept().await);
        while let Some((place, accepted)) = draining.run_until_cancelled(accept()).await {
            while connections.try_join_next().is_some() {}
            match accepted {
                Ok((stream, _)) => {
                    let connection = serve_connection(
                        stream,
                        self.tls.clone(),
                        router.clone(),
                        self.patience,
                        draining.child_token(),
                    );
                    connections.spawn(async move {
                        CONNECTIONS.inc();
                        let _ = connection.await;
                        CONNECTIONS.dec();
                        drop(place);
                    });
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot accept a connection");
                    tokio::time::sleep(Duration::from_millis(200)).await;
                }
            }
        }
        drop(self.socket);
        let _ = timeout(DRAIN, async { while connections.join_next().await.is_some() {} }).await;
    }
}

async fn serve_connection(
    stream: TcpStream,
    tls: Option<TlsAcceptor>,
    router: Router,
    patience: Duration,
    draining: CancellationToken,
) -> Result<()> {
    stream.set_nodelay(true)?;
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(&stream).set_tcp_user_timeout(Some(patience))?;
    match tls {
        None => serve_http(stream, router, patience, draining).await,
        Some(tls) => {
            Box::pin(async {
                serve_http(timeout(patience, tls.accept(stream)).await??, router, patience, draining).await
            })
            .await
        }
    }
}

async fn serve_http(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    router: Router,
    patience: Duration,
    draining: CancellationToken,
) -> Result<()> {
    {
        let mut http = http1::Builder::new();
        // Some devices close their side as soon as they have sent, and their events must still be stored.
        http.timer(TokioTimer::new())
            .header_read_timeout(patience)
            .half_close(true)
            .max_header_size(HEADER_BYTES_MAX)
            .max_buf_size(BUFFER_BYTES_MAX);
        let routes = TowerToHyperService::new(router);
        let service = service_fn(move |request| routes.call(request).map_ok(|reply| reply.map(taking_turns)));
        let mut connection = std::pin::pin!(http.serve_connection(TokioIo::new(&mut stream), service));
        match draining.run_until_cancelled(connection.as_mut()).await {
            Some(outcome) => outcome?,
            None => {
                connection.as_mut().graceful_shutdown();
                return Ok(connection.await?);
            }
        }
    }
    // Closing on a body that is still arriving would reset the connection before the sender reads its refusal.
    let linger = async {
        stream.shutdown().await?;
        tokio::io::copy(&mut stream.take(64 << 20), &mut tokio::io::sink()).await
    };
    timeout(LINGER, Box::pin(linger)).await??;
    Ok(())
}

/// An export to a fast reader always has a next chunk, and would keep its thread from other requests.
fn taking_turns(body: Body) -> Body {
    if body.size_hint().exact().is_some() {
        return body;
    }
    Body::from_stream(body.into_data_stream().then(async |chunk| {
        tokio::task::yield_now().await;
        chunk
    }))
}
