//! Turns the blob URL and the S3 settings into object storage.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::{ClientOptions, RetryConfig};
use penstock_backend::{BackendError, Blobs, Call, Result};

use crate::{Secret, Settings, misconfigured};

/// Leaves time within a deadline to try another of S3's addresses.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// The client's own retries are all that a part of an upload gets.
const RETRIES_MAX: usize = 3;

/// Makes no request.
pub fn open(settings: &Settings) -> Result<Blobs> {
    let url = &settings.blobs_url;
    if let Some(dir) = url.strip_prefix("file://").filter(|dir| dir.starts_with('/')) {
        return Blobs::folder(Path::new(dir), settings.deadlines);
    }
    let (bucket, prefix) = bucket_and_prefix(url).ok_or_else(|| {
        misconfigured(
            "the blob URL must be s3://BUCKET, s3://BUCKET/PREFIX or file:///DIR, with only letters, digits \
             and ._- in a bucket and its prefix",
        )
    })?;
    let store = s3_builder(settings)?.with_bucket_name(bucket).build();
    let store = store.map_err(|error| misconfigured(format!("cannot use {url}: {error}")))?;
    Ok(Blobs::new(Arc::new(store), settings.deadlines).within(prefix))
}

pub async fn check(blobs: &Blobs, settings: &Settings) -> Result<()> {
    let url = &settings.blobs_url;
    let endpoint = settings.s3.endpoint.as_ref().filter(|_| url.starts_with("s3:"));
    let at = endpoint.map(|endpoint| format!(" at {endpoint}")).unwrap_or_default();
    blobs
        .check()
        .await
        .map_err(|error| BackendError::unavailable(format!("reach object storage {url}{at}"), error))
}

fn bucket_and_prefix(url: &str) -> Option<(&str, &str)> {
    let path = url.strip_prefix("s3://")?;
    let (bucket, prefix) = path.split_once('/').unwrap_or((path, ""));
    let plain = path.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-/".contains(&byte));
    (plain && !bucket.is_empty()).then_some((bucket, prefix))
}

fn s3_builder(settings: &Settings) -> Result<AmazonS3Builder> {
    let s3 = &settings.s3;
    let key_id = s3.access_key_id.as_deref().filter(|key| !key.is_empty());
    let secret_key = s3.secret_access_key.as_ref().map(Secret::expose).filter(|key| !key.is_empty());
    let mut builder = match (key_id, secret_key) {
        (Some(id), Some(secret)) => {
            AmazonS3Builder::new().with_access_key_id(id).with_secret_access_key(secret)
        }
        (None, None) if s3.ambient_credentials => AmazonS3Builder::from_env(),
        // Left alone, the client would go on to ask the instance-metadata address.
        _ => {
            return Err(misconfigured(
                "S3 needs keys: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or switch on ambient \
                 credentials to use this machine's own identity",
            ));
        }
    };
    if let Some(endpoint) = s3.endpoint.as_ref().filter(|url| url.starts_with("http:") && !s3.allow_http) {
        return Err(misconfigured(format!(
            "{endpoint} is not encrypted: use https, or set AWS_ALLOW_HTTP=true"
        )));
    }
    for (key, value) in [
        // This key outranks any endpoint that the client has taken from the environment.
        (AmazonS3ConfigKey::S3Endpoint, s3.endpoint.as_deref()),
        (AmazonS3ConfigKey::Region, s3.region.as_deref()),
        (AmazonS3ConfigKey::Token, s3.session_token.as_ref().map(Secret::expose)),
    ] {
        if let Some(value) = value {
            builder = builder.with_config(key, value);
        }
    }
    // `Blobs` puts a deadline around every request.
    let client = ClientOptions::new()
        .with_allow_http(s3.allow_http)
        .with_connect_timeout(CONNECT_TIMEOUT)
        .with_timeout_disabled();
    let retry_timeout = settings.deadlines.of(Call::BlobWrite);
    let retry = RetryConfig { max_retries: RETRIES_MAX, retry_timeout, ..RetryConfig::default() };
    Ok(builder.with_client_options(client).with_retry(retry))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn s3_without_both_keys_is_refused() {
        for (id, secret) in [(None, None), (Some("dev"), None), (None, Some("dev")), (Some(""), Some(""))] {
            let mut settings = Settings::default();
            settings.s3.access_key_id = id.map(Into::into);
            settings.s3.secret_access_key = secret.map(Into::into);
            assert!(s3_builder(&settings).unwrap_err().to_string().contains("AWS_ACCESS_KEY_ID"));
        }
    }

    #[test]
    fn a_url_gives_a_bucket_and_a_prefix() {
        assert_eq!(bucket_and_prefix("s3://data"), Some(("data", "")));
        assert_eq!(bucket_and_prefix("s3://data/iot/v1"), Some(("data", "iot/v1")));
        for url in ["", "data", "s3://", "s3:///iot", "s3://key:secret@data", "gs://data", "file://relative"]
        {
            assert_eq!(bucket_and_prefix(url), None, "{url}");
        }
    }
}
