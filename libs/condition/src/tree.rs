//! A parsed condition.

use penstock_event::Series;

use crate::Number;

#[derive(Clone, Debug)]
pub(crate) enum Expression {
    Any(Vec<Expression>),
    All(Vec<Expression>),
    Not(Box<Expression>),
    Test(Name, Test),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Name {
    Device,
    Kind,
    Tag(String),
    Field(String),
    /// The field, or the tag in an event that has no such field.
    Either(String),
}

#[derive(Clone, Debug)]
pub(crate) enum Test {
    Exists,
    IsOneOf(Vec<Literal>),
    Below(Number),
    Above(Number),
}

#[derive(Clone, Debug)]
pub(crate) enum Literal {
    Number(Number),
    Bool(bool),
    /// With the hash that stands for it where it is spilled.
    Text {
        text: String,
        hash: String,
    },
}

impl Expression {
    pub fn negated(self) -> Self {
        Self::Not(Box::new(self))
    }

    pub fn collect_names(&self, names: &mut Vec<Name>) {
        match self {
            Self::Any(parts) | Self::All(parts) => parts.iter().for_each(|part| part.collect_names(names)),
            Self::Not(inner) => inner.collect_names(names),
            Self::Test(name, _) if names.contains(name) => {}
            Self::Test(name, _) => names.push(name.clone()),
        }
    }
}

impl Name {
    pub fn field(&self) -> Option<&str> {
        match self {
            Self::Field(name) | Self::Either(name) => Some(name),
            _ => None,
        }
    }

    pub fn in_series<'a>(&self, series: Series<'a>) -> Option<&'a str> {
        match self {
            Self::Device => Some(series.device()),
            Self::Kind => Some(series.kind()),
            Self::Tag(name) | Self::Either(name) => {
                series.tags().find(|(key, _)| key == name).map(|(_, value)| value)
            }
            Self::Field(_) => None,
        }
    }
}
