//! Making, listing, changing and deleting namespaces.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::get;
use bytesize::ByteSize;
use penstock_catalog::{DEFAULT_PARTITIONS, Namespace, NamespaceSettings};
use penstock_formats::time::rfc3339;
use serde_json::{Map, Value, json};

use crate::{ApiError, JsonBody, Node, PathParts, Result, Visit, json_response, parse_duration};

pub(crate) fn routes() -> Router<Arc<Node>> {
    Router::new()
        .route("/v1/namespaces", get(list).post(create))
        .route("/v1/namespaces/{namespace}", get(show).patch(change).delete(delete))
}

fn describe(namespace: &Namespace) -> Value {
    let settings = &namespace.settings;
    // In days at most, since humantime's months and years are not whole days.
    let spell = |duration: Duration| match duration.as_nanos() % 86_400_000_000_000 {
        0 => format!("{}d", duration.as_secs() / 86_400),
        _ => humantime::format_duration(duration).to_string(),
    };
    json!({
        "name": namespace.name,
        "id": namespace.id.to_string(),
        "partitions": namespace.partition_count,
        "created": rfc3339(namespace.created),
        "retention": settings.retention.map(spell),
        "max_future": spell(settings.max_future),
        "same_time": if settings.same_time_last { "last" } else { "all" },
        "rate_limit": settings.rate_limit,
        "storage_quota": settings.storage_quota,
        "reads_max": settings.reads_max,
    })
}

/// Null or `"none"` puts a setting back to its default.
fn apply(settings: &mut NamespaceSettings, changes: &Map<String, Value>) -> Result<()> {
    for (name, value) in changes {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let given = Some(text.as_str()).filter(|text| !value.is_null() && *text != "none");
        set(settings, name, given).map_err(|error| ApiError::invalid(format!("{name}={text:?}: {error}")))?;
    }
    Ok(())
}

fn set(settings: &mut NamespaceSettings, name: &str, given: Option<&str>) -> Result<(), String> {
    let count = |text: &str| {
        text.parse().ok().filter(|&count: &u32| count > 0).ok_or("expected a whole number above 0")
    };
    match (name, given) {
        ("retention", _) => settings.retention = given.map(parse_duration).transpose()?,
        ("max_future", Some(text)) => settings.max_future = parse_duration(text)?,
        ("max_future", None) => settings.max_future = NamespaceSettings::default().max_future,
        ("same_time", None | Some("all" | "last")) => settings.same_time_last = given == Some("last"),
        ("same_time", _) => return Err("expected all or last".into()),
        ("rate_limit", _) => settings.rate_limit = given.map(count).transpose()?,
        ("reads_max", _) => settings.reads_max = given.map(count).transpose()?,
        ("storage_quota", _) => {
            settings.storage_quota = given.map(str::parse::<ByteSize>).transpose()?.map(|size| size.as_u64());
        }
        ("name" | "partitions", _) => return Err("this is fixed when the namespace is made".into()),
        _ => {
            let names = "retention, max_future, same_time, rate_limit, storage_quota and reads_max";
            return Err(format!("no such setting; there are {names}"));
        }
    }
    Ok(())
}

async fn list(State(node): State<Arc<Node>>, visit: Visit) -> Result<Response> {
    visit.authorize_server(&node, None).await?;
    visit.params.finish()?;
    node.catalog.refresh().await?;
    let namespaces: Vec<Value> =
        node.catalog.snapshot().namespaces().map(|namespace| describe(namespace)).collect();
    Ok(json_response(StatusCode::OK, &json!({"namespaces": namespaces})))
}

async fn create(State(node): State<Arc<Node>>, visit: Visit, body: Body) -> Result<Response> {
    visit.authorize_server(&node, None).await?;
    visit.params.finish()?;
    let mut fields: Map<String, Value> = JsonBody::read(body).await?;
    let Some(Value::String(name)) = fields.remove("name") else {
        return Err(ApiError::invalid(r#"the body needs a name, as in {"name":"ada"}"#));
    };
    let partitions =
        fields.remove("partitions").map_or(Some(DEFAULT_PARTITIONS.into()), |count| count.as_u64());
    let partitions =
        partitions.ok_or_else(|| ApiError::invalid("partitions must be a whole number, such as 16"))?;
    let mut settings = NamespaceSettings::default();
    apply(&mut settings, &fields)?;
    let namespace = node.catalog.create_namespace(&name, partitions, settings).await?;
    tracing::info!(namespace = name, id = %namespace.id, partitions, "made a namespace");
    Ok(json_response(StatusCode::CREATED, &describe(&namespace)))
}

async fn show(
    State(node): State<Arc<Node>>,
    PathParts(name): PathParts<String>,
    visit: Visit,
) -> Result<Response> {
    let caller = visit.caller_in(&node, Some(&name)).await?;
    visit.params.finish()?;
    Ok(json_response(StatusCode::OK, &describe(&caller.namespace)))
}

async fn change(
    State(node): State<Arc<Node>>,
    PathParts(name): PathParts<String>,
    visit: Visit,
    body: Body,
) -> Result<Response> {
    visit.authorize_server(&node, None).await?;
    visit.params.finish()?;
    let changes: Map<String, Value> = JsonBody::read(body).await?;
    apply(&mut NamespaceSettings::default(), &changes)?;
    let namespace = node.catalog.change_settings(&name, |settings| drop(apply(settings, &changes))).await?;
    Ok(json_response(StatusCode::OK, &describe(&namespace)))
}

async fn delete(
    State(node): State<Arc<Node>>,
    PathParts(name): PathParts<String>,
    visit: Visit,
) -> Result<StatusCode> {
    visit.authorize_server(&node, None).await?;
    visit.params.finish()?;
    node.catalog.delete_namespace(&name).await?;
    tracing::info!(namespace = name, "deleted a namespace");
    Ok(StatusCode::NO_CONTENT)
}
