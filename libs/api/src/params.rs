//! A request's query string. Each parameter is taken by name, and any that is left over is an error.

use std::fmt::Display;
use std::str::FromStr;
use std::time::Duration;

use crate::{ApiError, Result};

#[derive(Default)]
pub struct Params {
    pairs: Vec<(String, String)>,
    known: Vec<&'static str>,
}

impl Params {
    pub fn parse(query: &str) -> Self {
        Self { pairs: form_urlencoded::parse(query.as_bytes()).into_owned().collect(), known: Vec::new() }
    }

    /// As if the request had given it.
    pub fn add(&mut self, name: &str, value: &str) {
        self.pairs.push((name.into(), value.into()));
    }

    pub fn discard(&mut self, names: &[&str]) {
        self.pairs.retain(|(given, _)| !names.contains(&given.as_str()));
    }

    pub fn take(&mut self, name: &'static str) -> Option<String> {
        self.known.push(name);
        let place = self.pairs.iter().position(|(given, _)| given == name)?;
        Some(self.pairs.remove(place).1)
    }

    pub fn take_with<T, E: Display>(
        &mut self,
        name: &'static str,
        parse: impl FnOnce(&str) -> Result<T, E>,
    ) -> Result<Option<T>> {
        let parsed = |text: String| {
            parse(&text).map_err(|error| ApiError::invalid(format!("{name}={text:?}: {error}")))
        };
        self.take(name).map(parsed).transpose()
    }

    pub fn take_parsed<T: FromStr<Err: Display>>(&mut self, name: &'static str) -> Result<Option<T>> {
        self.take_with(name, str::parse)
    }

    /// The first choice is the default.
    pub fn take_choice<T: Copy>(&mut self, name: &'static str, choices: &[(&str, T)]) -> Result<T> {
        let choose = |text: &str| {
            let chosen = choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text));
            let words = || choices.iter().map(|(word, _)| *word).collect::<Vec<_>>().join(", ");
            chosen.map(|(_, value)| *value).ok_or_else(|| format!("expected one of {}", words()))
        };
        Ok(self.take_with(name, choose)?.unwrap_or(choices[0].1))
    }

    /// `limit`, from 1 to `max`.
    pub fn take_limit(&mut self, max: usize) -> Result<Option<usize>> {
        self.take_with("limit", |text| {
            text.parse()
                .ok()
                .filter(|limit| (1..=max).contains(limit))
                .ok_or(format!("expected a number from 1 to {max}"))
        })
    }

    /// All that have not been taken, for a caller that checks their names itself.
    pub fn into_pairs(self) -> Vec<(String, String)> {
        self.pairs
    }

    pub fn finish(self) -> Result<()> {
        match self.pairs.first() {
            None => Ok(()),
            Some((name, _)) if self.known.contains(&name.as_str()) => {
                Err(ApiError::invalid(format!("the parameter {name:?} is given twice")))
            }
            Some((name, _)) => Err(ApiError::invalid(format!(
                "unknown parameter {name:?}; this route takes {}",
                self.known.join(", ")
            ))),
        }
    }
}

/// Such as `90s`, `5m` or `30d`; never zero.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    match humantime::parse_duration(text) {
        Ok(duration) if duration.is_zero() || i64::try_from(duration.as_nanos()).is_err() => {
            Err("expected a duration above zero and under 292 years".into())
        }
        parsed => parsed.map_err(|error| format!("{error}; expected a duration such as 90s, 5m or 30d")),
    }
}
