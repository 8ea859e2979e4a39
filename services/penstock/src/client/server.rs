//! Finds the server and a token for it, and makes requests.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use backon::{ExponentialBuilder, Retryable};
use clap::Args;
use penstock_api::parse_duration;
use penstock_catalog::DEFAULT_NAMESPACE;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue, RETRY_AFTER};
use reqwest::{Certificate, Client, Method, RequestBuilder, Response, StatusCode, Url, redirect};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::output::note;
use crate::admin_token::{self, DEFAULT_DATA};

const CONNECT_MAX: Duration = Duration::from_secs(10);
/// Long enough for a busy moment, and short enough for someone who is waiting.
const READ_RETRIES_FOR: Duration = Duration::from_secs(10);

#[derive(Args)]
#[command(next_help_heading = "Server")]
pub(crate) struct ServerFlags {
    #[arg(long, global = true, env = "PENSTOCK_URL", default_value = "http://127.0.0.1:8080")]
    #[arg(hide_env_values = true)]
    url: String,
    /// Prefer the variable, which `ps` does not show. Else PENSTOCK_ADMIN_TOKEN, else the data folder's
    #[arg(long, global = true, env = "PENSTOCK_TOKEN", hide_env_values = true)]
    token: Option<String>,
    /// [default: the token's own; for the admin token, default]
    #[arg(long, short, global = true, env = "PENSTOCK_NAMESPACE", value_name = "NAME")]
    namespace: Option<String>,
    /// The data folder of a server on this machine, which holds its admin token
    #[arg(long, global = true, env = "PENSTOCK_DATA", value_name = "DIR", default_value = DEFAULT_DATA)]
    data: PathBuf,
    /// The PEM certificates of a private authority, to trust in place of the system's
    #[arg(long, global = true, env = "PENSTOCK_CA_CERT", value_name = "FILE")]
    ca_cert: Option<PathBuf>,
    /// How long the server may take to answer, or pause in an answer
    #[arg(long, global = true, env = "PENSTOCK_TIMEOUT", value_name = "TIME", default_value = "2m")]
    #[arg(value_parser = parse_duration)]
    timeout: Duration,
}

fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

/// A variable that is set to nothing counts as unset.
fn given(text: Option<String>) -> Option<String> {
    text.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty())
}

impl ServerFlags {
    pub(super) fn server(self) -> Result<Server> {
        let url = Url::parse(&self.url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url =
            url.filter(|url| url.password().is_none() && url.username().is_empty() && url.query().is_none());
        let url = url.context("--url must look like http://127.0.0.1:8080 or https://HOST")?;
        let own_token = given(self.token.clone());
        let is_admin = own_token.is_none();
        let token = own_token.map_or_else(|| self.admin_token(&url), Ok)?;
        let mut bearer = HeaderValue::try_from(format!("Bearer {token}"))
            .context("the token has characters that no token has; copy it again")?;
        bearer.set_sensitive(true);

        let mut http = Client::builder()
            .default_headers(HeaderMap::from_iter([(AUTHORIZATION, bearer)]))
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_MAX.min(self.timeout))
            .read_timeout(self.timeout)
            // Before the server closes an idle connection, which could meet the request after a prompt.
            .pool_idle_timeout(Duration::from_secs(15));
        if is_loopback(&url) {
            http = http.no_proxy();
        }
        if let Some(path) = &self.ca_cert {
            let pem = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
            let roots = Certificate::from_pem_bundle(&pem).unwrap_or_default();
            ensure!(!roots.is_empty(), "{} holds no PEM certificate", path.display());
            http = http.tls_certs_only(roots);
        } else if url.scheme() == "http" {
            // The system's authorities take time to load, and a small image has none.
            http = http.tls_certs_only([]);
        }
        let (http, namespace) = (http.build()?, given(self.namespace));
        Ok(Server { http, url, namespace, is_admin, heard: Arc::default() })
    }

    fn admin_token(&self, url: &Url) -> Result<String> {
        if let Some(token) = given(std::env::var("PENSTOCK_ADMIN_TOKEN").ok()) {
            return Ok(token);
        }
        ensure!(
            is_loopback(url),
            "no token for {url}; set PENSTOCK_TOKEN (a data folder's admin token is sent only to this machine)"
        );
        given(admin_token::read(&self.data)?).with_context(|| {
            let folder = self.data.display();
            format!(
                "no token: {folder} holds none; set PENSTOCK_TOKEN, or name the server's folder with --data"
            )
        })
    }
}

/// Why a request came to nothing.
#[derive(Debug, thiserror::Error)]
pub(super) enum Failure {
    #[error("cannot connect to {url} ({cause}); {}", advise(cause).unwrap_or("start `penstock serve`, or check --url"))]
    Unreachable { url: Url, cause: String },
    #[error("no answer from {url} ({cause}); {}", advise(cause).unwrap_or("see the server's log, or raise --timeout"))]
    Unanswered { url: Url, cause: String },
    #[error("{}", explain(*status, body))]
    Refused { status: StatusCode, body: Value, retry_after: Option<Duration> },
}

/// The libraries report these mistakes with TLS only as text.
fn advise(cause: &str) -> Option<&'static str> {
    let advice = [
        ("CaUsedAsEndEntity", "make the server's certificate with `-addext basicConstraints=CA:FALSE`"),
        ("UnknownIssuer", "name the certificate's authority with --ca-cert"),
        ("certificate", "check the certificate's names and dates against --url and the clock"),
        ("invalid HTTP version", "the server may need an https:// URL"),
        ("corrupt message", "the server may need an http:// URL"),
    ];
    advice.into_iter().find(|(sign, _)| cause.contains(sign)).map(|(_, advice)| advice)
}

fn explain(status: StatusCode, body: &Value) -> String {
    match body["message"].as_str() {
        Some(message) => format!("{message} (HTTP {})", status.as_u16()),
        None => format!("the server answered {status}; check that --url names a Penstock server"),
    }
}

impl Failure {
    pub fn code(&self) -> Option<&str> {
        if let Self::Refused { body, .. } = self { body["error"].as_str() } else { None }
    }

    fn retry_after(&self) -> Option<Duration> {
        if let Self::Refused { retry_after, .. } = self { *retry_after } else { None }
    }
}

#[derive(Default)]
struct Heard {
    anything: AtomicBool,
    behind: AtomicBool,
}

#[derive(Clone)]
pub(super) struct Server {
    http: Client,
    url: Url,
    namespace: Option<String>,
    is_admin: bool,
    heard: Arc<Heard>,
}

impl Server {
    /// To `/v1/` and then `path`, for a route that takes no `?namespace=`.
    pub fn global(&self, method: Method, path: &[&str]) -> Result<RequestBuilder> {
        let mut url = format!("{}/v1", self.url.as_str().trim_end_matches('/'));
        for part in path {
            if matches!(*part, "" | "." | "..") {
                bail!("{part:?} cannot be a name in a URL");
            }
            // `Url::path_segments_mut` drops tabs and line ends, which would name another device.
            url.push('/');
            url += &form_urlencoded::byte_serialize(part.as_bytes()).collect::<String>().replace('+', "%20");
        }
        Ok(self.http.request(method, url))
    }

    /// The same, in the chosen namespace.
    pub fn request(&self, method: Method, path: &[&str]) -> Result<RequestBuilder> {
        Ok(self.global(method, path)?.query(&[("namespace", &self.namespace)]))
    }

    pub fn get(&self, path: &[&str]) -> Result<RequestBuilder> {
        self.request(Method::GET, path)
    }

    /// The name of the namespace that requests go to.
    pub async fn namespace(&self) -> Result<String> {
        match &self.namespace {
            Some(name) => Ok(name.clone()),
            None if self.is_admin => Ok(DEFAULT_NAMESPACE.into()),
            None => {
                let status: Value = self.fetch(self.get(&["status"])?).await?;
                Ok(status["namespace"].as_str().context("name the namespace with --namespace")?.into())
            }
        }
    }

    /// Sends once. Any status but a success is a failure.
    pub async fn send(&self, request: RequestBuilder) -> Result<Response, Failure> {
        let response = request.send().await.map_err(|error| self.unanswered(error))?;
        self.heard.anything.store(true, Ordering::Relaxed);
        let seconds = |name: &str| response.headers().get(name)?.to_str().ok()?.parse::<u64>().ok();
        if let Some(behind) = seconds("penstock-behind")
            && !self.heard.behind.swap(true, Ordering::Relaxed)
        {
            note(format_args!(
                "warning: the workers are {behind} s behind, so recent events may be missing; see `penstock status`"
            ));
        }
        let (status, retry_after) =
            (response.status(), seconds(RETRY_AFTER.as_str()).map(Duration::from_secs));
        if status.is_success() {
            return Ok(response);
        }
        let body = response.bytes().await.map_err(|error| self.unanswered(error))?;
        Err(Failure::Refused { status, body: serde_json::from_slice(&body).unwrap_or_default(), retry_after })
    }

    pub fn unanswered(&self, error: reqwest::Error) -> Failure {
        let (url, is_connect) = (self.url.clone(), error.is_connect());
        let cause = anyhow::Error::from(error).root_cause().to_string();
        if is_connect { Failure::Unreachable { url, cause } } else { Failure::Unanswered { url, cause } }
    }

    /// Repeats an attempt that is safe to repeat, while its failure may pass and `patience` lasts.
    pub async fn persist<T, F: Future<Output = Result<T, Failure>>>(
        &self,
        patience: Duration,
        attempt: impl FnMut() -> F,
        on_retry: impl FnMut(&Failure, Duration),
    ) -> Result<T, Failure> {
        let began = Instant::now();
        let pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(100))
            .with_max_delay(Duration::from_secs(5))
            .with_jitter()
            .without_max_times();
        attempt
            .retry(pauses)
            .when(|failure| self.may_pass(failure) && began.elapsed() < patience)
            .adjust(|failure, pause| failure.retry_after().map(|asked| asked.min(patience)).max(pause))
            .notify(on_retry)
            .await
    }

    fn may_pass(&self, failure: &Failure) -> bool {
        match failure {
            // A server that has never answered is more likely a wrong address than a restart.
            Failure::Unreachable { .. } => self.heard.anything.load(Ordering::Relaxed),
            Failure::Unanswered { .. } => true,
            Failure::Refused { status, .. } => {
                matches!(status.as_u16(), 408 | 429 | 502..=504) && failure.code() != Some("over_quota")
            }
        }
    }

    /// Begins a read, and asks again for a while if the server is busy.
    pub async fn open(&self, request: RequestBuilder) -> Result<Response> {
        Ok(self.persist(READ_RETRIES_FOR, || self.send(again(&request)), |_, _| {}).await?)
    }

    /// A read's whole reply.
    pub async fn fetch<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T> {
        self.json(self.open(request).await?).await
    }

    /// Makes a change, once, and gives the reply.
    pub async fn change(&self, request: RequestBuilder) -> Result<Value> {
        self.json(self.send(request).await?).await
    }

    async fn json<T: DeserializeOwned>(&self, response: Response) -> Result<T> {
        let body = response.bytes().await.map_err(|error| self.unanswered(error))?;
        serde_json::from_slice(&body)
            .context("cannot read the reply; check that --url names a Penstock server")
    }
}

pub(super) fn again(request: &RequestBuilder) -> RequestBuilder {
    request.try_clone().expect("requests are well formed, and their bodies are in memory")
}

/// A body that holds the members that were given.
pub(super) fn without_nulls(mut body: Value) -> Value {
    if let Some(members) = body.as_object_mut() {
        members.retain(|_, value| !value.is_null());
    }
    body
}
