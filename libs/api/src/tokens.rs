//! Making, listing, changing, rotating and revoking a namespace's tokens.

use std::collections::BTreeMap;
use std::num::NonZeroU32;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::{get, post};
use penstock_catalog::{Grant, Scope, Token, TokenId};
use penstock_event::{DEFAULT_KIND, SeriesKey};
use penstock_formats::WriteParams;
use penstock_formats::time::rfc3339;
use serde::Deserialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use crate::{ApiError, Caller, JsonBody, Node, PathParts, Result, Visit, json_response, parse_duration};

const DEVICES_AT_ONCE_MAX: usize = 10_000;
const PAGE_TOKENS_MAX: usize = 10_000;
/// Every process holds every token, and one request may repeat these for 10,000 devices.
const DETAIL_BYTES_MAX: usize = 1024;

pub(crate) fn routes() -> Router<Arc<Node>> {
    Router::new()
        .route("/v1/namespaces/{namespace}/tokens", get(list).post(create).delete(revoke_for_device))
        .route("/v1/namespaces/{namespace}/tokens/{id}", get(show).patch(change).delete(revoke))
        .route("/v1/namespaces/{namespace}/tokens/{id}/rotate", post(rotate))
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct NewToken {
    /// Some of `read`, `write`, `manage` and `metrics`.
    #[schema(value_type = Vec<String>, min_items = 1, examples(json!(["write"])))]
    scopes: Vec<Scope>,
    name: Option<String>,
    device: Option<String>,
    /// Makes one token for each.
    devices: Option<Vec<String>>,
    /// Write parameters, for senders that cannot add any.
    #[serde(default)]
    defaults: BTreeMap<String, String>,
    /// Events a second.
    #[schema(value_type = Option<u32>, minimum = 1)]
    rate_limit: Option<NonZeroU32>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Change {
    /// Must be given; null lifts the limit.
    #[serde(deserialize_with = "Option::deserialize")]
    #[schema(value_type = Option<u32>, minimum = 1, required)]
    rate_limit: Option<NonZeroU32>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Rotation {
    /// How long the old token goes on working.
    #[schema(examples("24h"))]
    overlap: Option<String>,
}

fn describe(token: &Token) -> Value {
    let grant = &token.grant;
    json!({
        "id": token.id.to_string(),
        "name": grant.name,
        "scopes": grant.scopes,
        "device": grant.device,
        "defaults": grant.defaults.iter().cloned().collect::<BTreeMap<_, _>>(),
        "rate_limit": grant.rate_limit,
        "created": rfc3339(token.created),
        "expires": grant.expires.map(rfc3339),
    })
}

fn reveal((token, secret): &(Token, String)) -> Value {
    let mut described = describe(token);
    described["token"] = secret.as_str().into();
    described
}

async fn manager(node: &Node, visit: &Visit, namespace: &str) -> Result<Caller> {
    let caller = visit.caller_in(node, Some(namespace)).await?;
    caller.require(Scope::Manage).and(caller.require_whole_namespace()).map(|()| caller)
}

fn check_may_grant(caller: &Caller, scopes: &[Scope]) -> Result<()> {
    match caller.token.is_some() && scopes.contains(&Scope::Metrics) {
        true => Err(ApiError::forbidden("only the admin token grants the scope metrics")),
        false => Ok(()),
    }
}

fn parse_id(id: &str) -> Result<TokenId> {
    // Not echoed, since it may be a secret given by mistake.
    id.parse()
        .map_err(|_| ApiError::not_found("a token's id is 16 hex digits; `penstock token list` shows them"))
}

impl NewToken {
    fn into_grants(self) -> Result<Vec<Grant>> {
        if self.scopes.is_empty() {
            return Err(ApiError::invalid("scopes is empty; give some of read, write, manage and metrics"));
        }
        let details = self.defaults.values().chain(&self.name);
        if details.map(String::len).sum::<usize>() > DETAIL_BYTES_MAX || self.scopes.len() > 4 {
            return Err(ApiError::invalid(format!(
                "the name, scopes and defaults may take {DETAIL_BYTES_MAX} bytes"
            )));
        }
        let (defaults, mut params) = (Vec::from_iter(self.defaults), WriteParams::default());
        params.set_all(&defaults).map_err(|error| ApiError::invalid(format!("in defaults: {error}")))?;
        if params.dry_run {
            return Err(ApiError::invalid(
                "dry_run cannot be a default: senders would be told 200 for events that are not stored",
            ));
        }
        if params.device.is_some() && (self.device.is_some() || self.devices.is_some()) {
            return Err(ApiError::invalid("a token that is bound to a device needs no device in defaults"));
        }
        let devices = match (self.device, self.devices) {
            (device, None) => vec![device],
            (None, Some(devices)) if devices.len() <= DEVICES_AT_ONCE_MAX => {
                devices.into_iter().map(Some).collect()
            }
            _ => {
                return Err(ApiError::invalid(format!(
                    "give device, or up to {DEVICES_AT_ONCE_MAX} devices, not both"
                )));
            }
        };
        for device in devices.iter().flatten() {
            SeriesKey::default().build(device, DEFAULT_KIND, &mut []).map_err(ApiError::invalid)?;
        }
        let rate_limit = self.rate_limit.map(u32::from);
        let shared = Grant { name: self.name, scopes: self.scopes, defaults, rate_limit, ..Grant::default() };
        Ok(devices.into_iter().map(|device| Grant { device, ..shared.clone() }).collect())
    }
}

async fn create(
    State(node): State<Arc<Node>>,
    PathParts(namespace): PathParts<String>,
    visit: Visit,
    body: Body,
) -> Result<Response> {
    let caller = manager(&node, &visit, &namespace).await?;
    visit.params.finish()?;
    let request: NewToken = JsonBody::read(body).await?;
    check_may_grant(&caller, &request.scopes)?;
    let is_bulk = request.devices.is_some();
    let issued = node.catalog.create_tokens(caller.namespace.id, request.into_grants()?).await?;
    let reply = if is_bulk {
        json!({"tokens": issued.iter().map(reveal).collect::<Value>()})
    } else {
        reveal(&issued[0])
    };
    Ok(json_response(StatusCode::CREATED, &reply))
}

async fn tokens_of_device(node: &Node, caller: &Caller, device: &str) -> Result<Vec<Token>> {
    let mut tokens = Vec::new();
    let keep = |token: Token| tokens.extend((token.grant.device.as_deref() == Some(device)).then_some(token));
    node.catalog.visit_tokens(caller.namespace.id, keep).await?;
    Ok(tokens)
}

async fn list(
    State(node): State<Arc<Node>>,
    PathParts(namespace): PathParts<String>,
    mut visit: Visit,
) -> Result<Response> {
    let caller = manager(&node, &visit, &namespace).await?;
    let (device, after) = (visit.params.take("device"), visit.params.take_parsed("cursor")?);
    let limit = visit.params.take_limit(PAGE_TOKENS_MAX)?.unwrap_or(1000);
    visit.params.finish()?;
    let tokens = match &device {
        Some(device) => tokens_of_device(&node, &caller, device).await?,
        None => node.catalog.page_tokens(caller.namespace.id, after, limit).await?,
    };
    let next = tokens.get(limit - 1).filter(|_| device.is_none()).map(|token| token.id.to_string());
    Ok(json_response(
        StatusCode::OK,
        &json!({"tokens": tokens.iter().map(describe).collect::<Value>(), "next": next}),
    ))
}

type TokenPath = PathParts<(String, String)>;

async fn managed_token(
    node: &Node,
    visit: Visit,
    PathParts((namespace, id)): TokenPath,
) -> Result<(Caller, Token)> {
    let caller = manager(node, &visit, &namespace).await?;
    visit.params.finish()?;
    let token = node.catalog.token(caller.namespace.id, parse_id(&id)?).await?;
    Ok((caller, token))
}

async fn show(State(node): State<Arc<Node>>, path: TokenPath, visit: Visit) -> Result<Response> {
    Ok(json_response(StatusCode::OK, &describe(&managed_token(&node, visit, path).await?.1)))
}

async fn change(
    State(node): State<Arc<Node>>,
    path: TokenPath,
    visit: Visit,
    body: Body,
) -> Result<Response> {
    let (caller, mut token) = managed_token(&node, visit, path).await?;
    token.grant.rate_limit = JsonBody::read::<Change>(body).await?.rate_limit.map(u32::from);
    node.catalog.replace_token(caller.namespace.id, token.clone()).await?;
    Ok(json_response(StatusCode::OK, &describe(&token)))
}

async fn rotate(
    State(node): State<Arc<Node>>,
    path: TokenPath,
    visit: Visit,
    body: Body,
) -> Result<Response> {
    let (caller, mut old) = managed_token(&node, visit, path).await?;
    check_may_grant(&caller, &old.grant.scopes)?;
    let overlap = JsonBody::read::<Rotation>(body).await?.overlap;
    let overlap = parse_duration(overlap.as_deref().unwrap_or("24h")).map_err(ApiError::invalid)?;
    let grant = Grant { expires: None, ..old.grant.clone() };
    let issued = node.catalog.create_tokens(caller.namespace.id, vec![grant]).await?;
    let expires = node.clock.now().saturating_add(overlap.as_nanos() as i64);
    old.grant.expires = Some(old.grant.expires.map_or(expires, |sooner| sooner.min(expires)));
    node.catalog.replace_token(caller.namespace.id, old).await?;
    Ok(json_response(StatusCode::CREATED, &reveal(&issued[0])))
}

async fn revoke(
    State(node): State<Arc<Node>>,
    PathParts((namespace, id)): TokenPath,
    visit: Visit,
) -> Result<StatusCode> {
    let (caller, id) = (manager(&node, &visit, &namespace).await?, parse_id(&id)?);
    visit.params.finish()?;
    let existed = node.catalog.token(caller.namespace.id, id).await;
    node.catalog.revoke_tokens(caller.namespace.id, &[id]).await?;
    Ok(existed.map(|_| StatusCode::NO_CONTENT)?)
}

async fn revoke_for_device(
    State(node): State<Arc<Node>>,
    PathParts(namespace): PathParts<String>,
    mut visit: Visit,
) -> Result<Response> {
    let caller = manager(&node, &visit, &namespace).await?;
    let device = visit
        .params
        .take("device")
        .ok_or_else(|| ApiError::invalid("give a token's id in the path, or ?device="))?;
    visit.params.finish()?;
    let ids: Vec<TokenId> =
        tokens_of_device(&node, &caller, &device).await?.iter().map(|token| token.id).collect();
    node.catalog.revoke_tokens(caller.namespace.id, &ids).await?;
    Ok(json_response(StatusCode::OK, &json!({"revoked": ids.len()})))
}
