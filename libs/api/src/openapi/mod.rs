//! `/openapi.json`. Each crate describes its own routes, and tests hold the descriptions to what a server does.

mod route;
mod shape;
mod shared;

use axum::Router;
use axum::body::Bytes;
use axum::http::header;
use axum::routing::get;
use serde_json::json;
use utoipa::openapi::security::{ApiKey, ApiKeyValue, Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{ComponentsBuilder, InfoBuilder, OpenApi, OpenApiBuilder, Paths};

pub use self::route::{Access, Input, Route};
use self::shape::shape_of;

const BEARER: &str = "bearer";
const BASIC: &str = "basic";
const INFLUX_PASSWORD: &str = "influx_password";
const ERROR_SCHEMA: &str = "Error";

/// Serves the document, with the routes of every role: a cluster's processes share one address.
pub fn router(of_roles: impl IntoIterator<Item = Vec<Route>>) -> Router {
    let routes = of_roles.into_iter().flatten().chain(shared::routes());
    let json = Bytes::from(document(routes).to_json().expect("the document is plain data"));
    Router::new()
        .route("/openapi.json", get(async move || ([(header::CONTENT_TYPE, "application/json")], json)))
}

fn document(routes: impl Iterator<Item = Route>) -> OpenApi {
    let mut paths = Paths::new();
    routes.for_each(|route| route.add_to(&mut paths));
    let mut basic = Http::new(HttpAuthScheme::Basic);
    basic.description = Some("The token as the password, with any user name".into());
    let password = ApiKeyValue::with_description("p", "The token, as InfluxDB's v1 clients send it");
    let error = json!({"error": "invalid", "message": "what was wrong, and what to do"});
    let components = ComponentsBuilder::new()
        .security_scheme(BEARER, SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)))
        .security_scheme(BASIC, SecurityScheme::Http(basic))
        .security_scheme(INFLUX_PASSWORD, SecurityScheme::ApiKey(ApiKey::Query(password)))
        .schema(ERROR_SCHEMA, shape_of(&error));
    let info = InfoBuilder::new()
        .title("Penstock")
        .version(env!("CARGO_PKG_VERSION"))
        .description(Some("An IoT telemetry pipeline that never loses an acknowledged event."));
    OpenApiBuilder::new().info(info).paths(paths).components(Some(components.build())).build()
}
