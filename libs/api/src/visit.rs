//! Who is asking, and what they may do.

use std::convert::Infallible;
use std::sync::{Arc, LazyLock};

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::http::{HeaderMap, StatusCode, header};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use penstock_backend::metrics;
use penstock_catalog::{DEFAULT_NAMESPACE, Namespace, Scope, Token};
use penstock_flow::Sender;
use prometheus::IntCounter;
use sha2::{Digest, Sha256};

use crate::{ApiError, Node, Params, Result};

/// A request's token and parameters, before either is checked.
pub struct Visit {
    pub secret: Option<String>,
    pub params: Params,
}

#[derive(Clone)]
pub struct Caller {
    pub namespace: Arc<Namespace>,
    /// `None` for the admin.
    pub token: Option<Arc<Token>>,
}

impl<S: Sync> FromRequestParts<S> for Visit {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(Self::of(parts))
    }
}

fn secret_in(headers: &HeaderMap) -> Option<String> {
    let (scheme, credentials) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("basic") {
        let pair = String::from_utf8(BASE64_STANDARD.decode(credentials.trim()).ok()?).ok()?;
        return pair.split_once(':').map(|(_, password)| password.to_owned());
    }
    // InfluxDB's v1 clients send `Token user:password`.
    let secret = credentials.rsplit(':').next()?.trim();
    (scheme.eq_ignore_ascii_case("bearer") || scheme.eq_ignore_ascii_case("token")).then(|| secret.to_owned())
}

pub(crate) static UNAUTHORIZED: LazyLock<IntCounter> = LazyLock::new(|| {
    metrics::counter("penstock_http_unauthorized_total", "Requests with no token, or an unknown one")
});

fn unauthorized(message: &str) -> ApiError {
    UNAUTHORIZED.inc();
    ApiError::new(StatusCode::UNAUTHORIZED, "unauthorized", message)
}

impl Visit {
    pub fn of(parts: &Parts) -> Self {
        Self {
            secret: secret_in(&parts.headers),
            params: Params::parse(parts.uri.query().unwrap_or_default()),
        }
    }

    /// `None` for the admin.
    async fn identify(&self, node: &Node) -> Result<Option<Caller>> {
        let secret = self.secret.as_deref();
        let secret =
            secret.ok_or_else(|| unauthorized("no token; send the header 'Authorization: Bearer TOKEN'"))?;
        match node.catalog.authenticate(secret).await? {
            Some((namespace, token)) => Ok(Some(Caller { namespace, token: Some(token) })),
            None if Sha256::digest(secret) == node.admin_hash => Ok(None),
            None => Err(unauthorized(
                "the token is unknown, revoked or expired; `penstock token create` makes one",
            )),
        }
    }

    /// In the token's namespace; for the admin, in the one that `?namespace=` names. Checks no scope.
    pub async fn caller(&mut self, node: &Node) -> Result<Caller> {
        let name = self.params.take("namespace");
        self.caller_in(node, name.as_deref()).await
    }

    pub async fn authorize(&mut self, node: &Node, scope: Scope) -> Result<Caller> {
        let caller = self.caller(node).await?;
        caller.require(scope).map(|()| caller)
    }

    pub async fn caller_in(&self, node: &Node, name: Option<&str>) -> Result<Caller> {
        let caller = match self.identify(node).await? {
            None => Caller {
                namespace: node.catalog.namespace(name.unwrap_or(DEFAULT_NAMESPACE)).await?,
                token: None,
            },
            Some(caller) => caller,
        };
        let own = &caller.namespace.name;
        tracing::Span::current().record("namespace", own);
        if name.is_some_and(|name| name != own) {
            return Err(ApiError::forbidden(format!("this token belongs to the namespace {own:?}")));
        }
        Ok(caller)
    }

    /// For what concerns the whole server: the admin passes, and so does a token with `or_scope`.
    pub async fn authorize_server(&self, node: &Node, or_scope: Option<Scope>) -> Result<()> {
        match (self.identify(node).await?, or_scope) {
            (None, _) => Ok(()),
            (Some(caller), Some(scope)) => caller.require(scope),
            (Some(_), None) => Err(ApiError::forbidden("this needs the admin token")),
        }
    }
}

impl From<&Caller> for Sender {
    fn from(caller: &Caller) -> Self {
        Self { namespace: caller.namespace.id, token: caller.token.as_ref().map(|token| token.id.0) }
    }
}

impl Caller {
    pub fn require(&self, scope: Scope) -> Result<()> {
        match &self.token {
            Some(token) if !token.grant.scopes.contains(&scope) => {
                Err(ApiError::forbidden(format!("this token lacks the scope {scope}")))
            }
            _ => Ok(()),
        }
    }

    pub fn bound_device(&self) -> Option<&str> {
        self.token.as_ref()?.grant.device.as_deref()
    }

    /// The device that a request is about: the one that it names, else the one that its token is bound to.
    pub fn device(&self, named: Option<String>) -> Result<Option<String>> {
        match (self.bound_device(), named) {
            (Some(bound), Some(named)) if bound != named => {
                Err(ApiError::forbidden(format!("this token is for the device {bound:?}, not {named:?}")))
            }
            (bound, named) => Ok(named.or(bound.map(str::to_owned))),
        }
    }

    /// For what shows or changes more than one device.
    pub fn require_whole_namespace(&self) -> Result<()> {
        match self.bound_device() {
            Some(device) => Err(ApiError::forbidden(format!("this token is only for the device {device:?}"))),
            None => Ok(()),
        }
    }
}
