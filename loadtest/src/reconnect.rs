//! A fleet whose devices each have a token, and post one event on a fresh TLS connection.

use std::cell::{Cell, RefCell};
use std::io;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Args;
use futures::{StreamExt, TryStreamExt, stream};
use hdrhistogram::Histogram;
use indicatif::HumanCount;
use serde::Deserialize;
use serde_json::json;
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::client::Resumption;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName};
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use crate::client::succeed;
use crate::seeded::draw_below;
use crate::trucks::{DEVICE_PREFIX, at_least_one};
use crate::{
    Client, Latency, Launch, Ledger, Method, Server, Token, Trucks, Workload, fresh_namespace, raw, verify,
};

/// Few enough to be made within the client's deadline on a slow store.
const TOKENS_A_REQUEST: u64 = 2500;
const ATTEMPT_MAX: Duration = Duration::from_secs(30);
const DELIVERY_MAX: Duration = Duration::from_secs(180);
const RETRY_MILLIS_MAX: u64 = 1000;

#[derive(Args)]
pub struct Reconnect {
    #[arg(long, default_value_t = 50_000, value_parser = at_least_one)]
    devices: u64,
    /// Devices that are connecting at any moment
    #[arg(long, default_value_t = 1000, value_parser = at_least_one)]
    connections: u64,
}

struct Fleet {
    address: String,
    tls: TlsConnector,
    trucks: Trucks,
    /// For each device, the start of a request with its token.
    heads: Vec<String>,
    connections: usize,
}

impl Reconnect {
    pub async fn run(&self, launch: Launch) -> Result<()> {
        raw::allow_many_connections()?;
        let folder = TempDir::with_prefix("penstock-tls-")?;
        let (certificate, key) = (folder.path().join("cert.pem"), folder.path().join("key.pem"));
        let tls = make_certificate(&certificate, &key)?;
        let mut server = launch.tls(&certificate, &key).start().await?;
        let outcome = self.measure(&mut server, tls).await;
        server.explain(outcome)
    }

    async fn measure(&self, server: &mut Server, tls: TlsConnector) -> Result<()> {
        let (namespace, devices) = (fresh_namespace(), self.devices);
        let tenant = server.admin().create_tenant(&namespace).await?;
        let started = Instant::now();
        let heads = self.make_tokens(&tenant, &namespace).await?;
        println!("tokens    {} made in {:.1} s", HumanCount(devices), started.elapsed().as_secs_f64());
        let trucks =
            Trucks::new(Workload { devices, events_per_request: 1, ..Workload::default() }, 2 * devices)?;
        let fleet = Fleet {
            address: tenant.address().into(),
            tls,
            trucks,
            heads,
            connections: self.connections as usize,
        };

        let cpu_before = server.cpu_seconds()?;
        println!("connect   {}", fleet.post(0).await?);
        let micros = (server.cpu_seconds()? - cpu_before) * 1e6 / devices as f64;
        println!(
            "server    {micros:.0} us of CPU a device, at most {} MB",
            server.peak_rss_bytes()? / 1_000_000
        );

        server.kill()?;
        let killed = Instant::now();
        let restart = async { server.restart().await.map(|()| killed.elapsed().as_secs_f64()) };
        let (ready, wave) = tokio::try_join!(restart, fleet.post(1))?;
        let recovered = killed.elapsed().as_secs_f64();
        println!("reconnect {wave}");
        println!(
            "recovery  ready {ready:.1} s after the kill; every device acknowledged after {recovered:.1} s"
        );

        tenant.flush().await?;
        let verdict =
            verify(&tenant, &trucks, &Ledger { sent: 0..2 * devices, unacknowledged: Vec::new() }).await?;
        println!("{verdict}");
        verdict.ensure_intact()
    }

    async fn make_tokens(&self, tenant: &Client, namespace: &str) -> Result<Vec<String>> {
        #[derive(Deserialize)]
        struct Made {
            tokens: Vec<Token>,
        }
        let mut heads = Vec::new();
        for first in (0..self.devices).step_by(TOKENS_A_REQUEST as usize) {
            let trucks = first..self.devices.min(first + TOKENS_A_REQUEST);
            let devices = Vec::from_iter(trucks.map(|truck| format!("{DEVICE_PREFIX}{truck}")));
            let request = tenant.request(Method::POST, &format!("/v1/namespaces/{namespace}/tokens"));
            let made: Made = succeed(request.json(&json!({"scopes": ["write"], "devices": devices})))
                .await?
                .json()
                .await?;
            heads.extend(made.tokens.iter().map(|made| tenant.with_token(&made.token).write_head()));
        }
        ensure!(
            heads.len() as u64 == self.devices,
            "the server made {} tokens, not {}",
            heads.len(),
            self.devices
        );
        Ok(heads)
    }
}

impl Fleet {
    /// Every device posts its event of `turn`, until that is acknowledged. Gives the figures as a line.
    async fn post(&self, turn: u64) -> Result<String> {
        let (devices, started) = (self.heads.len() as u64, Instant::now());
        let (retries, micros) = (Cell::new(0), RefCell::new(Histogram::<u64>::new(3)?));
        let posts = self.heads.iter().zip(self.trucks.bodies(turn * devices..(turn + 1) * devices));
        let last_cause = RefCell::new(String::new());
        let (retries, micros, last_cause) = (&retries, &micros, &last_cause);
        let deliveries = stream::iter(posts).map(|(head, body)| async move {
            let (mut request, due) = (Vec::new(), Instant::now());
            raw::fill_request(&mut request, head, &body.bytes);
            while let Err(error) = self.attempt(&request).await {
                if !error.is::<io::Error>() || due.elapsed() > DELIVERY_MAX {
                    return Err(error);
                }
                last_cause.replace(format!(", the last after: {error:#}"));
                retries.set(retries.get() + 1);
                sleep(Duration::from_millis(draw_below(turn, retries.get(), RETRY_MILLIS_MAX))).await;
            }
            Ok(micros.borrow_mut().record(due.elapsed().as_micros() as u64)?)
        });
        raw::fairly(deliveries.buffer_unordered(self.connections).try_collect::<()>()).await?;
        let seconds = started.elapsed().as_secs_f64();
        let Latency { p50_ms, p99_ms, .. } = Latency::of(&micros.borrow());
        let [devices, rate, retries] =
            [devices, (devices as f64 / seconds) as u64, retries.get()].map(HumanCount);
        Ok(format!(
            "{devices} devices in {seconds:.1} s, {rate} a second; p50 {p50_ms:.0}, p99 {p99_ms:.0} ms; {retries} retries{}",
            last_cause.borrow()
        ))
    }

    /// Fails with an `io::Error` if it is worth another try.
    async fn attempt(&self, request: &[u8]) -> Result<()> {
        let attempt = async {
            let plain = TcpStream::connect(&self.address).await?;
            plain.set_nodelay(true)?;
            // A reset leaves no port in TIME_WAIT, of which a fleet on one address would run out.
            plain.set_zero_linger()?;
            let name = ServerName::from(plain.peer_addr()?.ip());
            let (mut stream, mut reply) = (self.tls.connect(name, plain).await?, Vec::with_capacity(1024));
            match raw::exchange(&mut stream, request, &mut reply).await? {
                true => Ok(()),
                false => Err(anyhow!(io::Error::other(String::from_utf8_lossy(&reply).replace("\r\n", " ")))),
            }
        };
        timeout(ATTEMPT_MAX, attempt).await.map_err(io::Error::from)?
    }
}

/// Writes a self-signed certificate and its key, and gives a client that trusts it and resumes no session.
fn make_certificate(certificate: &Path, key: &Path) -> Result<TlsConnector> {
    let options = "req -x509 -nodes -days 1 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=loadtest \
                   -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE -out";
    let made =
        Command::new("openssl").args(options.split(' ')).arg(certificate).arg("-keyout").arg(key).output();
    let made = made.context("cannot run openssl")?;
    ensure!(made.status.success(), "openssl: {}", String::from_utf8_lossy(&made.stderr));
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(certificate)?)?;
    let mut config = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(roots)
        .with_no_client_auth();
    config.resumption = Resumption::disabled();
    Ok(Arc::new(config).into())
}
