//! The schema of a body that is written as plain JSON, with no type to derive one from.

use serde_json::Value;
use utoipa::openapi::schema::{AnyOfBuilder, ArrayBuilder, ObjectBuilder, SchemaType};
use utoipa::openapi::{RefOr, Schema, Type};

/// The schema that `example` stands for. In it, null is any value, a key that ends in `?` may be null or absent,
/// and the key `*` is every key.
pub(super) fn shape_of(example: &Value) -> RefOr<Schema> {
    shape(example, false)
}

pub(super) fn shape_of_any(examples: &[&Value]) -> RefOr<Schema> {
    examples.iter().fold(AnyOfBuilder::new(), |any, example| any.item(shape_of(example))).into()
}

fn shape(example: &Value, may_be_null: bool) -> RefOr<Schema> {
    let of_type = |own: Type| if may_be_null { SchemaType::from_iter([own, Type::Null]) } else { own.into() };
    let scalar = |own| ObjectBuilder::new().schema_type(of_type(own)).examples([example.clone()]).into();
    match example {
        Value::Null => ObjectBuilder::new().schema_type(SchemaType::AnyValue).into(),
        Value::Bool(_) => scalar(Type::Boolean),
        Value::Number(number) if number.is_f64() => scalar(Type::Number),
        Value::Number(_) => scalar(Type::Integer),
        Value::String(_) => scalar(Type::String),
        Value::Array(items) => {
            let item = shape_of(items.first().unwrap_or(&Value::Null));
            ArrayBuilder::new().schema_type(of_type(Type::Array)).items(item).into()
        }
        Value::Object(members) => {
            let mut object = ObjectBuilder::new().schema_type(of_type(Type::Object));
            for (key, member) in members {
                object = match key.strip_suffix('?') {
                    Some(optional) => object.property(optional, shape(member, true)),
                    None if key == "*" => object.additional_properties(Some(shape_of(member))),
                    None => object.property(key, shape_of(member)).required(key),
                };
            }
            object.into()
        }
    }
}
