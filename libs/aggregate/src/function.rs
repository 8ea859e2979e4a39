//! What can be asked of a group's values, and what comes back.

use std::str::FromStr;

use penstock_condition::Number;
use penstock_event::Value;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Function {
    Count,
    Min,
    Max,
    Mean,
    Sum,
    First,
    Last,
    /// From 0 to 1.
    Quantile(f64),
}

pub enum Answer<'a> {
    /// The group has no numbers, or their sum is past the range of a float.
    None,
    Number(Number),
    /// With the device and the time of its event, under which a spilled value is kept.
    Reading {
        value: Value<'a>,
        device: &'a str,
        time: i64,
    },
}

impl FromStr for Function {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let percent = name.strip_prefix('p').and_then(|digits| digits.parse::<f64>().ok());
        Ok(match (name, percent) {
            ("count", _) => Self::Count,
            ("min", _) => Self::Min,
            ("max", _) => Self::Max,
            ("mean", _) => Self::Mean,
            ("sum", _) => Self::Sum,
            ("first", _) => Self::First,
            ("last", _) => Self::Last,
            ("median", _) => Self::Quantile(0.5),
            (_, Some(percent @ 0.0..=100.0)) => Self::Quantile(percent / 100.0),
            _ => {
                let names =
                    "count, min, max, mean, sum, first, last, median, or a percentile from p0 to p100";
                return Err(format!("{name:?} is not a function; expected {names}"));
            }
        })
    }
}
