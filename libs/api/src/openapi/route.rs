//! The description of one method on one path.

use std::collections::BTreeMap;

use penstock_catalog::{DEFAULT_NAMESPACE, Scope};
use serde_json::{Value, json};
use utoipa::PartialSchema;
use utoipa::openapi::path::{OperationBuilder, ParameterBuilder, ParameterIn};
use utoipa::openapi::request_body::RequestBodyBuilder;
use utoipa::openapi::schema::ObjectBuilder;
use utoipa::openapi::security::SecurityRequirement;
use utoipa::openapi::{Content, HttpMethod, Paths, Ref, RefOr, Required, Response, Schema, Type};

use super::shape::{shape_of, shape_of_any};
use super::{BASIC, BEARER, ERROR_SCHEMA, INFLUX_PASSWORD};

const JSON: &str = "application/json";

#[derive(Clone, Copy)]
pub enum Access {
    Open,
    AnyToken,
    Scope(Scope),
    Admin,
    /// With the scope `write`, as ThingsBoard's devices send it.
    TokenInPath,
}

/// What a query parameter takes.
#[derive(Clone, Copy)]
pub enum Input<'a> {
    Text,
    /// Text of this form.
    Like(&'static str),
    /// A whole number from 1.
    Count,
    Flag,
    OneOf(&'a [&'a str]),
}

impl Input<'_> {
    fn schema(self) -> RefOr<Schema> {
        let of_type = |own: Type| ObjectBuilder::new().schema_type(own);
        match self {
            Self::Text => of_type(Type::String),
            Self::Like(example) => of_type(Type::String).examples([example]),
            Self::Count => of_type(Type::Integer).minimum(Some(1)),
            Self::Flag => of_type(Type::Boolean),
            Self::OneOf(words) => of_type(Type::String).enum_values(Some(words.iter().copied())),
        }
        .into()
    }
}

pub struct Route {
    method: HttpMethod,
    path: &'static str,
    operation: OperationBuilder,
    body: Option<RequestBodyBuilder>,
    replies: BTreeMap<u16, Response>,
    error: RefOr<Schema>,
}

fn security(scheme: &str, roles: &[String]) -> SecurityRequirement {
    SecurityRequirement::new(scheme, roles)
}

impl Route {
    /// `line` is such as `GET /v1/events`, and `id` names the call in generated clients.
    pub fn new(line: &'static str, id: &str, access: Access, summary: &str) -> Self {
        let (method, path) = match line.split_once(' ') {
            Some(("GET", path)) => (HttpMethod::Get, path),
            Some(("POST", path)) => (HttpMethod::Post, path),
            Some(("PUT", path)) => (HttpMethod::Put, path),
            Some(("PATCH", path)) => (HttpMethod::Patch, path),
            Some(("DELETE", path)) => (HttpMethod::Delete, path),
            _ => panic!("{line:?} is not a method and a path"),
        };
        let (needs, roles) = match access {
            Access::Open => ("no token".into(), None),
            Access::TokenInPath => ("a token with the scope `write`, in the path".into(), None),
            Access::AnyToken => ("a token".into(), Some(vec![])),
            Access::Scope(scope) => (format!("the scope `{scope}`"), Some(vec![scope.to_string()])),
            Access::Admin => ("the admin token".into(), Some(vec!["admin".into()])),
        };
        let mut operation = OperationBuilder::new()
            .operation_id(Some(id))
            .summary(Some(summary))
            .description(Some(format!("Needs {needs}.")))
            .securities(Some(
                roles.iter().flat_map(|roles| [security(BEARER, roles), security(BASIC, roles)]),
            ));
        for name in path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}')) {
            let input = if name == "namespace" { Input::Like(DEFAULT_NAMESPACE) } else { Input::Text };
            let parameter = ParameterBuilder::new().name(name).parameter_in(ParameterIn::Path);
            operation = operation.parameter(parameter.required(Required::True).schema(Some(input.schema())));
        }
        let error = Ref::from_schema_name(ERROR_SCHEMA).into();
        Self { method, path, operation, body: None, replies: BTreeMap::new(), error }
    }

    fn parameter(mut self, name: &str, input: Input, required: Required, help: &str) -> Self {
        let parameter =
            ParameterBuilder::new().name(name).parameter_in(ParameterIn::Query).required(required);
        self.operation =
            self.operation.parameter(parameter.schema(Some(input.schema())).description(Some(help)));
        self
    }

    pub fn query(self, name: &str, input: Input, help: &str) -> Self {
        self.parameter(name, input, Required::False, help)
    }

    pub fn required_query(self, name: &str, input: Input, help: &str) -> Self {
        self.parameter(name, input, Required::True, help)
    }

    pub fn in_namespace(self) -> Self {
        self.query("namespace", Input::Like(DEFAULT_NAMESPACE), "Which one the admin token acts in")
    }

    pub fn paged(self) -> Self {
        self.query("limit", Input::Count, "The most to return").query(
            "cursor",
            Input::Text,
            "The last page's `next`",
        )
    }

    /// Takes InfluxDB's `p`, and answers errors in the shape of `error`.
    pub fn as_influx(mut self, error: &Value) -> Self {
        self.operation = self.operation.security(security(INFLUX_PASSWORD, &[]));
        Self { error: shape_of(error), ..self }
    }

    fn takes(mut self, media_type: &str, schema: Option<RefOr<Schema>>) -> Self {
        let body = self.body.unwrap_or_default().required(Some(Required::True));
        self.body = Some(body.content(media_type, Content::new(schema)));
        self
    }

    pub(crate) fn takes_type<T: PartialSchema>(self) -> Self {
        self.takes(JSON, Some(T::schema()))
    }

    /// In an example, null is any value, a key that ends in `?` may be null or absent, and `*` is every key.
    pub fn takes_json(self, example: &Value) -> Self {
        self.takes(JSON, Some(shape_of(example)))
    }

    pub fn takes_one_of(self, examples: &[&Value]) -> Self {
        self.takes(JSON, Some(shape_of_any(examples)))
    }

    pub fn takes_text(self, media_type: &str, example: &str) -> Self {
        self.takes(media_type, Some(shape_of(&json!(example))))
    }

    pub fn takes_bytes(self, media_type: &str) -> Self {
        self.takes(media_type, None)
    }

    /// A reply with no body, unless another call gives it one.
    pub fn answers(mut self, status: u16, meaning: &str) -> Self {
        self.replies.entry(status).or_default().description = meaning.into();
        self
    }

    fn gives(mut self, status: u16, media_type: &str, schema: Option<RefOr<Schema>>) -> Self {
        let reply = self.replies.entry(status).or_insert_with(|| Response::new("Success"));
        reply.content.insert(media_type.into(), RefOr::T(Content::new(schema)));
        self
    }

    pub fn gives_json(self, status: u16, example: &Value) -> Self {
        self.gives(status, JSON, Some(shape_of(example)))
    }

    pub fn gives_one_of(self, status: u16, examples: &[&Value]) -> Self {
        self.gives(status, JSON, Some(shape_of_any(examples)))
    }

    /// What a 200 may hold that is not one JSON value.
    pub fn gives_media(self, media_types: &[&str]) -> Self {
        media_types.iter().fold(self, |route, media_type| route.gives(200, media_type, None))
    }

    pub(super) fn add_to(self, paths: &mut Paths) {
        let mut failure =
            Response::new("An error. After 429 or 503, send again once `Retry-After` has passed.");
        failure.content.insert(JSON.into(), RefOr::T(Content::new(Some(self.error))));
        let mut operation =
            self.operation.request_body(self.body.map(|body| body.build())).response("default", failure);
        for (status, reply) in self.replies {
            operation = operation.response(status.to_string(), reply);
        }
        paths.add_path_operation(self.path, vec![self.method], operation);
    }
}
