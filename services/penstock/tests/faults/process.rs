//! One running process, and a client for it.

use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::http::{Request, Response, StatusCode};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use penstock::{Backends, Listener, Role, Settings};
use penstock_api::Node;
use penstock_backend::faults::{Faults, Faulty};
use penstock_backend::{Leases, Random};
use penstock_embedded::SoleLeases;
use serde_json::Value;
use tokio_util::task::AbortOnDropHandle;

use crate::link::Link;
use crate::world::{NAMESPACE, World};

pub const ADMIN_TOKEN: &str = "the-admin-token-of-the-fault-tests";

/// Dropping it is a crash. Each worker believes that it holds every lease.
pub struct Process {
    pub node: Arc<Node>,
    pub link: Link,
    pub faults: Arc<Faults>,
    pub leases: Arc<SoleLeases>,
    router: Router,
    _running: AbortOnDropHandle<()>,
}

#[derive(Debug)]
pub struct Reply {
    pub status: StatusCode,
    pub is_behind: bool,
    /// `None` if it broke off.
    pub body: Option<String>,
}

impl Reply {
    pub async fn of(response: Response<Body>) -> Self {
        let (status, is_behind) = (response.status(), response.headers().contains_key("penstock-behind"));
        let body = axum::body::to_bytes(response.into_body(), usize::MAX).await.ok();
        Self { status, is_behind, body: body.map(|bytes| String::from_utf8(bytes.into()).unwrap()) }
    }

    pub fn is_whole(&self) -> bool {
        self.status.is_success() && !self.is_behind && self.body.is_some()
    }

    #[track_caller]
    pub fn text(self) -> String {
        assert!(self.is_whole(), "{self:?}");
        self.body.unwrap()
    }
}

/// The value of `field` in each line of an export.
pub fn numbers_of(export: &str, field: &str) -> Vec<i64> {
    let number = |line| serde_json::from_str::<Value>(line).unwrap()["values"][field].as_i64().unwrap();
    export.lines().map(number).collect()
}

impl Process {
    pub async fn start(world: &World, roles: &[Role]) -> anyhow::Result<Self> {
        let (link, faults) = (world.link(), Faults::new(world.seeded.next_u64()));
        let leases = Arc::new(SoleLeases::default());
        let backends = Backends {
            log: Faulty::new(Arc::new(link.clone()), faults.clone()),
            leases: roles.contains(&Role::Worker).then(|| leases.clone() as Arc<dyn Leases>),
            store: Faulty::new(Arc::new(link.clone()), faults.clone()),
            blobs: world.blobs.clone(),
            clock: world.seeded.clone(),
            random: world.seeded.clone(),
            are_shared: false,
        };
        let settings = Settings {
            roles: roles.to_vec(),
            instance: format!("process-{:x}", world.seeded.next_u64()),
            admin_token: ADMIN_TOKEN.into(),
            memory_bytes: 384 << 20,
            deadlines: Default::default(),
            ingest: Default::default(),
            worker: world.settings.clone(),
        };
        let process = penstock::Process::start(backends, settings).await?;
        let (node, router) = (process.node.clone(), process.router());
        let running = tokio::spawn(process.run(Listener::bind(([127, 0, 0, 1], 0).into(), 1)?));
        Ok(Self { node, link, faults, leases, router, _running: AbortOnDropHandle::new(running) })
    }

    /// `request` is a method and a path, such as `POST /v1/flush`.
    pub async fn send_as(&self, token: &str, request: &str, body: &str) -> Response<Body> {
        let (method, path) = request.split_once(' ').unwrap();
        let request =
            Request::builder().method(method).uri(path).header("authorization", format!("Bearer {token}"));
        let request = request.header("content-length", body.len()).body(Body::from(body.to_owned())).unwrap();
        TowerToHyperService::new(self.router.clone()).call(request).await.unwrap()
    }

    /// As the admin, in [`NAMESPACE`] unless the request names one.
    pub async fn open(&self, request: &str, body: &str) -> Response<Body> {
        let namespace = match (request.contains("namespace"), request.contains('?')) {
            (true, _) => String::new(),
            (false, true) => format!("&namespace={NAMESPACE}"),
            (false, false) => format!("?namespace={NAMESPACE}"),
        };
        self.send_as(ADMIN_TOKEN, &format!("{request}{namespace}"), body).await
    }

    pub async fn send(&self, request: &str, body: &str) -> Reply {
        Reply::of(self.open(request, body).await).await
    }

    pub async fn ask(&self, request: &str) -> String {
        self.send(request, "").await.text()
    }

    pub async fn try_write(&self, lines: &str) -> Reply {
        self.send("POST /v1/events?precision=ns", lines).await
    }

    pub async fn write(&self, lines: &str) {
        self.try_write(lines).await.text();
    }

    /// One event of the device `pump` for each number, with that as its time and as its field `n`.
    pub async fn write_numbers(&self, numbers: impl IntoIterator<Item = i64>) {
        let line = |number| format!("env,device=pump n={number}i {number}\n");
        self.write(&numbers.into_iter().map(line).collect::<String>()).await;
    }

    pub async fn numbers(&self) -> Vec<i64> {
        numbers_of(&self.ask("GET /v1/events?format=ndjson").await, "n")
    }

    pub async fn count(&self) -> u64 {
        let answer: Value = serde_json::from_str(&self.ask("GET /v1/aggregate?fn=count").await).unwrap();
        answer["rows"][0]["count"].as_u64().unwrap()
    }

    pub async fn flush(&self) {
        self.ask("POST /v1/flush").await;
    }

    pub async fn compact(&self) {
        self.ask("POST /v1/compact").await;
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Its detached tasks may live on for a while.
        self.link.cut_after(0);
    }
}
