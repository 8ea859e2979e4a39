//! A webhook receiver on loopback.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use aws_lc_rs::hmac;
use axum::http::{HeaderMap, StatusCode};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use penstock_loadtest::{Client, Method, Reply};
use serde_json::Value;
use tokio::sync::mpsc;

pub const PATIENCE: Duration = Duration::from_secs(60);
pub const NEVER_ANSWER: u16 = 0;

pub struct Hook {
    headers: HeaderMap,
    pub body: String,
    pub json: Value,
}

impl Hook {
    pub fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }

    pub fn says(&self) -> String {
        format!("{} {}", self.json["device"].as_str().unwrap(), self.json["state"].as_str().unwrap())
    }

    pub fn assert_signed_with(&self, secret: &str) {
        let key = BASE64_STANDARD.decode(secret.strip_prefix("whsec_").unwrap()).unwrap();
        let signed = [self.header("webhook-id"), self.header("webhook-timestamp"), &self.body].join(".");
        let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), signed.as_bytes());
        assert_eq!(self.header("webhook-signature"), format!("v1,{}", BASE64_STANDARD.encode(tag)));
    }
}

pub struct Receiver {
    pub url: String,
    status: Arc<AtomicU16>,
    hooks: mpsc::UnboundedReceiver<Hook>,
}

impl Receiver {
    pub async fn start(status: u16) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/hook", listener.local_addr().unwrap());
        let (status, (sender, hooks)) = (Arc::new(AtomicU16::new(status)), mpsc::unbounded_channel());
        let answer = status.clone();
        let receive = move |headers: HeaderMap, body: String| async move {
            let status = answer.load(Ordering::SeqCst);
            let _ = sender.send(Hook { headers, json: serde_json::from_str(&body).unwrap(), body });
            match StatusCode::from_u16(status) {
                Ok(status) => (status, [("location", "/elsewhere")]),
                Err(_) => std::future::pending().await,
            }
        };
        tokio::spawn(axum::serve(listener, axum::Router::new().fallback(receive)).into_future());
        Self { url, status, hooks }
    }

    pub fn answer(&self, status: u16) {
        self.status.store(status, Ordering::SeqCst);
    }

    pub async fn next(&mut self) -> Hook {
        tokio::time::timeout(PATIENCE, self.hooks.recv()).await.expect("a webhook").unwrap()
    }

    /// Passes over repeats of `last`.
    pub async fn after(&mut self, last: &Hook) -> Hook {
        loop {
            let hook = self.next().await;
            if hook.header("webhook-id") != last.header("webhook-id") {
                return hook;
            }
        }
    }

    /// Gives the rule's secret.
    pub async fn add_rule(&self, client: &Client, mut rule: Value) -> String {
        rule["url"] = self.url.as_str().into();
        let made = Reply::of(client.request(Method::POST, "/v1/rules").json(&rule)).await.unwrap();
        assert_eq!(made.status, 201, "{made:?}");
        made.json().unwrap()["secret"].as_str().unwrap().into()
    }
}
