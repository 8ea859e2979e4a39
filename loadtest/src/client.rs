//! A client for the HTTP API of a server on this machine.

use std::net::IpAddr;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use reqwest::redirect::Policy;
use reqwest::{Method, RequestBuilder, Response, StatusCode, Url};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::wait::wait_for;

/// The longest silence on a connection. A flush may take 10 s to answer.
const SILENCE_MAX: Duration = Duration::from_secs(20);
/// How long workers get to catch up before a flush or a read fails. A slow store may be minutes behind.
const CATCH_UP_MAX: Duration = Duration::from_secs(600);
const PARTITIONS_DEFAULT: u32 = 16;

#[derive(Clone, Debug)]
pub struct Client {
    http: reqwest::Client,
    url: String,
    token: Option<String>,
    /// The query parameter that picks a namespace, or a peer's database.
    place: Option<(&'static str, String)>,
}

#[derive(Debug)]
pub struct Reply {
    pub status: StatusCode,
    pub body: String,
}

impl Reply {
    pub async fn of(request: RequestBuilder) -> Result<Self> {
        let response = request.send().await?;
        Ok(Self { status: response.status(), body: response.text().await? })
    }

    pub fn json(&self) -> Result<Value> {
        serde_json::from_str(&self.body).with_context(|| format!("not JSON: {self:?}"))
    }
}

#[derive(Debug, Deserialize)]
pub struct Token {
    pub id: String,
    pub token: String,
}

#[derive(Debug, Deserialize)]
pub struct Status {
    pub lag: u64,
    pub partitions: Vec<PartitionStatus>,
}

#[derive(Debug, Deserialize)]
pub struct PartitionStatus {
    pub partition: u32,
    pub owner: Option<String>,
    pub checkpoint: u64,
    pub lag: u64,
    pub unmerged_runs: u64,
}

impl Client {
    /// Refuses any host but this one, so that a slip cannot put a real deployment under load.
    pub fn new(url: &str) -> Result<Self> {
        Self::trusting(url, None)
    }

    /// For HTTPS, `certificate` is the only one that it trusts.
    pub(crate) fn trusting(url: &str, certificate: Option<reqwest::Certificate>) -> Result<Self> {
        let parsed = Url::parse(url).with_context(|| format!("{url} is not a URL"))?;
        let host = parsed.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let loopback = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
        ensure!(loopback, "{url} is not on this machine: give a URL such as http://127.0.0.1:8080");
        let http = reqwest::Client::builder().no_proxy().redirect(Policy::none()).read_timeout(SILENCE_MAX);
        // Before the server closes an idle connection, which could meet the next request.
        let http = http.tls_certs_only(certificate).pool_idle_timeout(Duration::from_secs(15));
        Ok(Self { http: http.build()?, url: url.trim_end_matches('/').into(), token: None, place: None })
    }

    pub fn with_token(&self, token: &str) -> Self {
        Self { token: Some(token.into()), place: None, ..self.clone() }
    }

    /// Adds `?namespace=` to each request, which is how the admin token picks one.
    pub fn in_namespace(&self, namespace: &str) -> Self {
        Self { place: Some(("namespace", namespace.into())), ..self.clone() }
    }

    pub(crate) fn in_database(&self, database: &str) -> Self {
        Self { place: Some(("db", database.into())), ..self.clone() }
    }

    /// The same token and namespace at another process of the cluster.
    pub fn at(&self, url: &str) -> Result<Self> {
        Ok(Self { token: self.token.clone(), place: self.place.clone(), ..Self::new(url)? })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// Its host and port.
    pub(crate) fn address(&self) -> &str {
        self.url.rsplit('/').next().unwrap_or_default()
    }

    /// The start of a `POST /write` with this client's token, up to the value of `Content-Length`.
    pub(crate) fn write_head(&self) -> String {
        let query = self.place.as_ref().map(|(name, value)| format!("?{name}={value}")).unwrap_or_default();
        let token = self.token.as_ref().map(|token| format!("Authorization: Bearer {token}\r\n"));
        let (host, token) = (self.address(), token.unwrap_or_default());
        format!("POST /write{query} HTTP/1.1\r\nHost: {host}\r\n{token}Content-Length: ")
    }

    /// A request with this client's token and namespace. `path` may carry a query.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let mut request = self.http.request(method, format!("{}{path}", self.url));
        if let Some(token) = &self.token {
            request = request.bearer_auth(token);
        }
        if let Some(place) = &self.place {
            request = request.query(&[place]);
        }
        request
    }

    pub async fn create_namespace(&self, name: &str, partitions: u32) -> Result<()> {
        let namespace = json!({"name": name, "partitions": partitions});
        succeed(self.request(Method::POST, "/v1/namespaces").json(&namespace)).await.map(drop)
    }

    pub async fn delete_namespace(&self, name: &str) -> Result<()> {
        succeed(self.request(Method::DELETE, &format!("/v1/namespaces/{name}"))).await.map(drop)
    }

    pub async fn create_token(&self, namespace: &str, scopes: &[&str]) -> Result<Token> {
        let request = self.request(Method::POST, &format!("/v1/namespaces/{namespace}/tokens"));
        Ok(succeed(request.json(&json!({"scopes": scopes}))).await?.json().await?)
    }

    /// Makes a namespace, and returns a client whose own token may read, write and manage it.
    pub async fn create_tenant(&self, namespace: &str) -> Result<Self> {
        self.create_namespace(namespace, PARTITIONS_DEFAULT).await?;
        Ok(self.with_token(&self.create_token(namespace, &["read", "write", "manage"]).await?.token))
    }

    /// Posts `body` once, and returns whatever the server answers.
    pub async fn write(&self, path: &str, body: impl Into<reqwest::Body>) -> Result<Reply> {
        Reply::of(self.request(Method::POST, path).body(body)).await
    }

    /// Returns once all that was acknowledged is in stored runs.
    pub async fn flush(&self) -> Result<()> {
        wait_for("a flush", CATCH_UP_MAX, || async {
            let response = self.request(Method::POST, "/v1/flush").send().await?;
            if response.status() == StatusCode::SERVICE_UNAVAILABLE {
                return Ok(None);
            }
            successful(response).await.map(|_| Some(()))
        })
        .await
    }

    pub async fn status(&self) -> Result<Status> {
        Ok(self.get("/v1/status", &[]).await?.json().await?)
    }

    pub async fn count(&self) -> Result<u64> {
        let answer: Value = self.read_caught_up("/v1/aggregate", &[("fn", "count")]).await?.json().await?;
        answer["rows"][0]["count"].as_u64().with_context(|| format!("no count in {answer}"))
    }

    /// Every event that `query` selects, such as `[("device", "pump-1")]`.
    pub async fn events(&self, query: &[(&str, &str)]) -> Result<Vec<Value>> {
        let mut events = Vec::new();
        self.for_each_event(query, |line| serde_json::from_slice(line).map(|event| events.push(event)))
            .await?;
        Ok(events)
    }

    /// Streams the events that `query` selects, each as a line of JSON.
    pub(crate) async fn for_each_event(
        &self,
        query: &[(&str, &str)],
        mut visit: impl FnMut(&[u8]) -> serde_json::Result<()>,
    ) -> Result<()> {
        let mut response = self.read_caught_up("/v1/events?format=ndjson", query).await?;
        let mut unread = Vec::new();
        while let Some(chunk) = response.chunk().await.context("the export broke off")? {
            unread.extend_from_slice(&chunk);
            let mut start = 0;
            for end in memchr::memchr_iter(b'\n', &unread) {
                let line = &unread[start..end];
                visit(line).with_context(|| format!("not an event: {}", String::from_utf8_lossy(line)))?;
                start = end + 1;
            }
            unread.drain(..start);
        }
        ensure!(unread.is_empty(), "the export ends inside a line: {}", String::from_utf8_lossy(&unread));
        Ok(())
    }

    /// The sum of a metric's samples, or `None` if it has none. `selector` is its name, which may go on
    /// into the labels: `vm_rows{type="storage/`.
    pub async fn metric(&self, selector: &str) -> Result<Option<f64>> {
        Ok(sum_samples(&self.get("/metrics", &[]).await?.text().await?, selector))
    }

    pub(crate) async fn get(&self, path: &str, query: &[(&str, &str)]) -> Result<Response> {
        succeed(self.request(Method::GET, path).query(query)).await
    }

    async fn read_caught_up(&self, path: &str, query: &[(&str, &str)]) -> Result<Response> {
        wait_for("a read that is not behind", CATCH_UP_MAX, || async {
            let response = self.get(path, query).await?;
            if !response.headers().contains_key("penstock-behind") {
                return Ok(Some(response));
            }
            drop(response);
            self.flush().await.map(|()| None)
        })
        .await
    }
}

pub(crate) async fn succeed(request: RequestBuilder) -> Result<Response> {
    successful(request.send().await?).await
}

/// Unlike `error_for_status`, keeps the server's explanation.
pub(crate) async fn successful(response: Response) -> Result<Response> {
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let url = response.url().clone();
    bail!("{url} answered {status}: {:.500}", response.text().await.unwrap_or_default())
}

fn sum_samples(exposition: &str, selector: &str) -> Option<f64> {
    exposition
        .lines()
        .filter_map(|line| line.strip_prefix(selector))
        .filter(|rest| selector.contains('{') || rest.starts_with([' ', '{']))
        .filter_map(|rest| rest.rsplit(' ').next()?.parse::<f64>().ok())
        .reduce(|sum, sample| sum + sample)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn takes_loopback_urls_only() {
        for url in ["http://127.0.0.1:8080", "http://localhost:8080/", "http://[::1]:8080"] {
            assert!(Client::new(url).is_ok(), "{url}");
        }
        for url in ["http://192.0.2.1", "http://127.0.0.1.example", "http://localhost@a.example", "8080"] {
            assert!(Client::new(url).is_err(), "{url}");
        }
    }

    #[test]
    fn sums_a_metric_over_its_labels() {
        let text = "# HELP rows 9\nrows{type=\"a b\"} 1\nrows{type=\"c\"} 2e3\nrows_total 40\n";
        assert_eq!(sum_samples(text, "rows"), Some(2001.0));
        assert_eq!(sum_samples(text, "rows{type=\"a"), Some(1.0));
        assert_eq!(sum_samples(text, "rows_total"), Some(40.0));
        assert_eq!(sum_samples(text, "row"), None);
    }
}
