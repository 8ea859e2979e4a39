//! Making, listing, testing and deleting rules. Only the admin may, since a rule makes the server call a URL.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::{get, post};
use penstock_backend::Edge;
use penstock_catalog::{Namespace, Rule, RuleId, Trigger};
use penstock_event::{DEFAULT_KIND, SeriesKey};
use penstock_formats::time::rfc3339;
use penstock_rules::{Watch, Webhook, check_url, secret_of, send};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::{ApiError, JsonBody, Node, PathParts, Result, Visit, json_response, parse_duration};

/// Workers look for silence at most ten times a second.
const SILENCE_MIN: Duration = Duration::from_secs(1);

pub(crate) fn routes() -> Router<Arc<Node>> {
    Router::new()
        .route("/v1/rules", get(list).post(create))
        .route("/v1/rules/{name}", get(show).delete(delete))
        .route("/v1/rules/{name}/test", post(test))
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct NewRule {
    name: String,
    r#where: Option<String>,
    silent_for: Option<String>,
    r#for: Option<String>,
    url: String,
    device: Option<String>,
    kind: Option<String>,
}

impl NewRule {
    fn trigger(&self) -> Result<Trigger> {
        match (&self.r#where, &self.silent_for) {
            (Some(condition), None) => Ok(Trigger::Where(condition.clone())),
            (None, Some(text)) => match parse_duration(text).map_err(invalid("silent_for"))? {
                silence if silence < SILENCE_MIN => Err(ApiError::invalid("silent_for is 1s at least")),
                silence => Ok(Trigger::SilentFor(silence)),
            },
            _ => Err(ApiError::invalid(r#"a rule needs either "where" or "silent_for", and not both"#)),
        }
    }

    fn hold(&self) -> Result<Duration> {
        match self.r#for.as_deref() {
            None | Some("0" | "0s") => Ok(Duration::ZERO),
            Some(text) => parse_duration(text).map_err(invalid("for")),
        }
    }
}

fn invalid<E: std::fmt::Display>(field: &str) -> impl Fn(E) -> ApiError {
    move |error| ApiError::invalid(format!("{field}: {error}"))
}

fn describe(rule: &Rule) -> Value {
    let spell = |duration| humantime::format_duration(duration).to_string();
    let (condition, silence) = match &rule.trigger {
        Trigger::Where(condition) => (Some(condition), None),
        Trigger::SilentFor(silence) => (None, Some(spell(*silence))),
    };
    json!({
        "name": rule.name,
        "where": condition,
        "silent_for": silence,
        "for": (!rule.hold.is_zero()).then(|| spell(rule.hold)),
        "device": rule.device,
        "kind": rule.kind,
        "url": rule.url,
        "created": rfc3339(rule.created),
    })
}

async fn authorize(node: &Node, mut visit: Visit) -> Result<Arc<Namespace>> {
    visit.authorize_server(node, None).await?;
    let caller = visit.caller(node).await?;
    visit.params.finish().map(|()| caller.namespace)
}

async fn create(State(node): State<Arc<Node>>, visit: Visit, body: Body) -> Result<Response> {
    let namespace = authorize(&node, visit).await?;
    let new: NewRule = JsonBody::read(body).await?;
    check_url(&new.url).map_err(invalid("url"))?;
    let (device, kind) =
        (new.device.as_deref().unwrap_or("any"), new.kind.as_deref().unwrap_or(DEFAULT_KIND));
    SeriesKey::default().build(device, kind, &mut []).map_err(ApiError::invalid)?;
    let words = [(); 4].map(|()| node.random.next_u64().to_le_bytes());
    let partitions: Vec<_> = namespace.topic().partitions().collect();
    let rule = Rule {
        id: RuleId(node.random.next_u64()),
        trigger: new.trigger()?,
        hold: new.hold()?,
        name: new.name,
        device: new.device,
        kind: new.kind,
        url: new.url,
        key: std::array::from_fn(|index| words[index / 8][index % 8]),
        created: node.clock.now(),
        starts: node.log.offsets(Edge::End, &partitions).await?,
    };
    Watch::new(&rule).map_err(invalid("where"))?;
    node.catalog.create_rule(&namespace, &rule).await?;
    tracing::info!(namespace = namespace.name, rule = rule.name, "made a rule");
    let mut described = describe(&rule);
    described["secret"] = secret_of(&rule).into();
    Ok(json_response(StatusCode::CREATED, &described))
}

async fn list(State(node): State<Arc<Node>>, visit: Visit) -> Result<Response> {
    let rules = node.catalog.rules(authorize(&node, visit).await?.id).await?;
    Ok(json_response(StatusCode::OK, &json!({"rules": rules.iter().map(describe).collect::<Value>()})))
}

async fn show(
    State(node): State<Arc<Node>>,
    PathParts(name): PathParts<String>,
    visit: Visit,
) -> Result<Response> {
    let rule = node.catalog.rule(authorize(&node, visit).await?.id, &name).await?;
    Ok(json_response(StatusCode::OK, &describe(&rule)))
}

async fn delete(
    State(node): State<Arc<Node>>,
    PathParts(name): PathParts<String>,
    visit: Visit,
) -> Result<StatusCode> {
    let namespace = authorize(&node, visit).await?;
    node.catalog.delete_rule(&namespace, &name).await?;
    tracing::info!(namespace = namespace.name, rule = name, "deleted a rule");
    Ok(StatusCode::NO_CONTENT)
}

async fn test(
    State(node): State<Arc<Node>>,
    PathParts(name): PathParts<String>,
    visit: Visit,
) -> Result<Response> {
    let namespace = authorize(&node, visit).await?;
    let (rule, now) = (node.catalog.rule(namespace.id, &name).await?, node.clock.now());
    let webhook = Webhook::test(&namespace.name, &rule, now);
    let answer = send(&rule, &webhook, now).await;
    let report = json!({
        "id": webhook.id(&rule),
        "delivered": matches!(answer, Ok(200..300)),
        "status": answer.as_ref().ok(),
        "error": answer.as_ref().err(),
    });
    Ok(json_response(StatusCode::OK, &report))
}
