//! Short forms of the requests that the tests of writing share.

use std::path::{Path, PathBuf};

use penstock_loadtest::{Client, Method, Reply};
use serde_json::{Value, json};

pub const TOKENS: &str = "/v1/namespaces/default/tokens";
/// 2024-05-01T10:00:00Z.
pub const SECONDS: u64 = 1_714_557_600;

pub trait Sender {
    async fn call(&self, method: Method, path: &str, body: impl Into<reqwest::Body>) -> Reply;

    async fn post(&self, path: &str, body: impl Into<reqwest::Body>) -> Reply {
        self.call(Method::POST, path, body).await
    }

    async fn fetch(&self, path: &str) -> Reply {
        self.call(Method::GET, path, "").await
    }

    /// The secret of a new token of the namespace `default`.
    async fn secret(&self, grant: Value) -> String {
        self.post(TOKENS, grant.to_string()).await.is(201)["token"].as_str().unwrap().into()
    }

    async fn writer(&self) -> String {
        self.secret(json!({"scopes": ["write"]})).await
    }

    /// A member of each item of a reply's list.
    async fn column(&self, path: &str, list: &str, member: &str) -> Value {
        let reply = self.fetch(path).await.is(200);
        reply[list].as_array().unwrap().iter().map(|item| item[member].clone()).collect()
    }

    async fn stored(&self, member: &str) -> Value {
        self.column("/v1/events", "events", member).await
    }
}

impl Sender for Client {
    async fn call(&self, method: Method, path: &str, body: impl Into<reqwest::Body>) -> Reply {
        Reply::of(self.request(method, path).body(body)).await.unwrap()
    }
}

pub trait Expect {
    /// Asserts the status, and gives the body: null if it is not JSON.
    fn is(&self, status: u16) -> Value;
    fn says(&self, status: u16, words: &str) -> Value;
}

impl Expect for Reply {
    #[track_caller]
    fn is(&self, status: u16) -> Value {
        self.says(status, "")
    }

    #[track_caller]
    fn says(&self, status: u16, words: &str) -> Value {
        assert!(self.status == status && self.body.contains(words), "wanted {status} {words:?}: {self:?}");
        self.json().unwrap_or_default()
    }
}

pub fn gzip(body: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
    std::io::Write::write_all(&mut encoder, body).unwrap();
    encoder.finish().unwrap()
}

/// A body of no stated length, which goes in chunks.
pub fn chunked(chunks: impl Iterator<Item = Vec<u8>> + Send + 'static) -> reqwest::Body {
    reqwest::Body::wrap_stream(futures::stream::iter(chunks.map(Ok::<_, std::io::Error>)))
}

/// With every byte escaped, for a path or a query.
pub fn escaped(text: &str) -> String {
    text.bytes().map(|byte| format!("%{byte:02X}")).collect()
}

pub fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }).collect()
}
