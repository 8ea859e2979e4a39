//! Which series a query's matchers choose, and how little must be read to find them.

use std::sync::Arc;

use penstock_aggregate::Function;
use penstock_api::{ApiError, Result};
use penstock_event::{Batch, Fields, NameTest};
use regex::{Regex, RegexBuilder};
use regex_syntax::hir::literal::Extractor;

use super::names::{DEVICE, FLEET, Labels, METRIC, labels_of, spelled};
use super::wire::LabelMatcher;

const MATCHERS_MAX: usize = 64;
/// Compiled. Room for a list of some thousand devices.
const PATTERN_BYTES_MAX: usize = 2 << 20;
/// Prometheus asks us for its own series too, on every alert and panel. Looking would cost a scan each time.
const SCRAPED_PREFIXES: [&str; 4] = ["penstock_", "prometheus_", "scrape_", "ALERTS"];

enum Test {
    Equal(String),
    Pattern(Regex),
}

struct Matcher {
    label: String,
    test: Test,
    is_negated: bool,
}

pub struct Selector {
    of_metric: Vec<Matcher>,
    of_series: Vec<Matcher>,
    /// With its name.
    pub fleet: Option<(Function, String)>,
}

impl Matcher {
    fn parse(LabelMatcher { operator, name, value }: LabelMatcher) -> Result<Self> {
        let test = match operator {
            0 | 1 => Test::Equal(value),
            2 | 3 => {
                let pattern =
                    RegexBuilder::new(&format!("^(?s:{value})$")).size_limit(PATTERN_BYTES_MAX).build();
                Test::Pattern(
                    pattern.map_err(|error| ApiError::invalid(format!("the label {name:?}: {error}")))?,
                )
            }
            _ => return Err(ApiError::invalid(format!("the label {name:?} has an unknown kind of matcher"))),
        };
        Ok(Self { label: name, test, is_negated: operator % 2 == 1 })
    }

    fn passes(&self, value: &str) -> bool {
        self.is_negated
            != match &self.test {
                Test::Equal(wanted) => value == wanted,
                Test::Pattern(pattern) => pattern.is_match(value),
            }
    }

    /// All that may pass, if that is a short list, as in `a|b`.
    fn values(&self) -> Option<Vec<String>> {
        match &self.test {
            _ if self.is_negated => None,
            Test::Equal(wanted) => Some(vec![wanted.clone()]),
            Test::Pattern(pattern) => {
                let found = Extractor::new().extract(&regex_syntax::parse(pattern.as_str()).ok()?);
                let literals = found.literals().filter(|_| found.is_exact())?;
                let mut values: Vec<_> = literals
                    .iter()
                    .map(|literal| String::from_utf8_lossy(literal.as_bytes()).into())
                    .collect();
                values.sort_unstable();
                values.dedup();
                Some(values)
            }
        }
    }
}

impl Selector {
    pub fn parse(matchers: Vec<LabelMatcher>) -> Result<Self> {
        if matchers.len() > MATCHERS_MAX {
            return Err(ApiError::invalid(format!("a selector has at most {MATCHERS_MAX} matchers")));
        }
        let mut selector = Self { of_metric: Vec::new(), of_series: Vec::new(), fleet: None };
        for matcher in matchers {
            match matcher.name.as_str() {
                METRIC => selector.of_metric.push(Matcher::parse(matcher)?),
                FLEET if matcher.operator == 0 => {
                    selector.fleet = Some((matcher.value.parse().map_err(ApiError::invalid)?, matcher.value));
                }
                FLEET => {
                    return Err(ApiError::invalid(format!("expected one function, as in {FLEET}=\"mean\"")));
                }
                _ => selector.of_series.push(Matcher::parse(matcher)?),
            }
        }
        Ok(selector)
    }

    fn metrics(&self) -> Option<Vec<String>> {
        self.of_metric.iter().find_map(Matcher::values)
    }

    pub fn is_for_prometheus_alone(&self) -> bool {
        let is_scraped = |name: &String| {
            !name.contains('_') || SCRAPED_PREFIXES.iter().any(|start| name.starts_with(start))
        };
        self.metrics().is_some_and(|names| names.iter().all(is_scraped))
    }

    /// `None` if they cannot be listed.
    pub fn devices(&self) -> Option<Vec<String>> {
        self.of_series.iter().filter(|matcher| matcher.label == DEVICE).find_map(Matcher::values)
    }

    /// At least those that match.
    pub fn fields(&self) -> Fields {
        let Some(metrics) = self.metrics() else { return Fields::All };
        let ends_one = move |field: &str| {
            let end = format!("_{}", spelled(field));
            metrics.iter().any(|metric| metric.ends_with(&end))
        };
        Fields::Passing(NameTest(Arc::new(ends_one)))
    }

    pub fn takes_metric(&self, name: &str) -> bool {
        self.of_metric.iter().all(|matcher| matcher.passes(name))
    }

    fn takes_labels(&self, labels: &Labels) -> bool {
        self.of_series
            .iter()
            .all(|matcher| matcher.passes(labels.get(&matcher.label).map_or("", String::as_str)))
    }

    /// For each series of `batch`, whether its labels match. `None` if all do.
    pub fn takes_series(&self, batch: &Batch) -> Option<Vec<bool>> {
        let takes = |series| self.takes_labels(&labels_of(series));
        (!self.of_series.is_empty()).then(|| batch.all_series().map(takes).collect())
    }
}
