//! One try at delivering a webhook, signed as Standard Webhooks says.

use std::error::Error;
use std::sync::LazyLock;
use std::time::Duration;

use aws_lc_rs::hmac;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use penstock_catalog::Rule;
use reqwest::redirect::Policy;
use reqwest::{Client, ClientBuilder, Url};

use crate::Webhook;

/// The least that the standard recommends.
const DEADLINE: Duration = Duration::from_secs(15);
const URL_BYTES_MAX: usize = 2048;
/// An answer is read only so that its connection can be used again.
const ANSWER_BYTES_MAX: usize = 64 << 10;

/// The status, or why there was none. That never shows the URL, which may hold a token.
pub type Answer = Result<u16, String>;

/// Apart from the other, so that plain HTTP works on a system that has no certificates.
static PLAIN: LazyLock<Result<Client, String>> =
    LazyLock::new(|| build(Client::builder().tls_certs_only([])));
static SECURE: LazyLock<Result<Client, String>> = LazyLock::new(|| build(Client::builder()));

fn build(builder: ClientBuilder) -> Result<Client, String> {
    let builder = builder.no_proxy().redirect(Policy::none()).timeout(DEADLINE);
    builder.user_agent(concat!("penstock/", env!("CARGO_PKG_VERSION"))).build().map_err(explain)
}

fn explain(error: reqwest::Error) -> String {
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

pub fn check_url(text: &str) -> Result<Url, String> {
    let is_web = |url: &Url| matches!(url.scheme(), "http" | "https") && text.len() <= URL_BYTES_MAX;
    let expected = || format!("expected an http:// or https:// URL of up to {URL_BYTES_MAX} bytes");
    Url::parse(text).ok().filter(is_web).ok_or_else(expected)
}

/// The key, as receivers' libraries take it.
pub fn secret_of(rule: &Rule) -> String {
    format!("whsec_{}", BASE64_STANDARD.encode(rule.key))
}

fn sign(key: &[u8], id: &str, seconds: i64, body: &str) -> String {
    let tag =
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), format!("{id}.{seconds}.{body}").as_bytes());
    format!("v1,{}", BASE64_STANDARD.encode(tag))
}

/// Signs afresh, since receivers refuse an old timestamp.
pub async fn send(rule: &Rule, webhook: &Webhook, now: i64) -> Answer {
    let (url, id, seconds) = (check_url(&rule.url)?, webhook.id(rule), now / 1_000_000_000);
    let client = if url.scheme() == "https" { &SECURE } else { &PLAIN };
    let request = (client.as_ref().map_err(String::clone)?.post(url))
        .header("content-type", "application/json")
        .header("webhook-signature", sign(&rule.key, &id, seconds, &webhook.body))
        .header("webhook-id", id)
        .header("webhook-timestamp", seconds)
        .body(webhook.body.clone());
    let (mut response, mut read) = (request.send().await.map_err(explain)?, 0);
    while read < ANSWER_BYTES_MAX
        && let Ok(Some(chunk)) = response.chunk().await
    {
        read += chunk.len();
    }
    Ok(response.status().as_u16())
}

#[test]
fn signs_as_the_standards_own_libraries_do() {
    let key = BASE64_STANDARD.decode("MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw").unwrap();
    let signature = sign(&key, "msg_p5jXN8AQM9LWM0D4loKWxJek", 1614265330, r#"{"test": 2432232314}"#);
    assert_eq!(signature, "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=");
}
