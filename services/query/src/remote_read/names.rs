//! Our names, spelled with the few characters that Prometheus allows.

use std::collections::BTreeMap;
use std::fmt::Write;

use penstock_event::Series;

pub const METRIC: &str = "__name__";
pub const DEVICE: &str = "device";
/// Asks for one function over all the devices that match.
pub const FLEET: &str = "__fleet__";

pub type Labels = BTreeMap<String, String>;

/// Other scripts become code points: as `_`, all their names of one length would be the same.
pub fn spelled(name: &str) -> String {
    let mut out = String::with_capacity(name.len());
    for letter in name.chars() {
        match letter {
            _ if letter.is_ascii_alphanumeric() => out.push(letter),
            _ if letter.is_ascii() => out.push('_'),
            _ => drop(write!(out, "u{:04x}", u32::from(letter))),
        }
    }
    out
}

fn starting_well(name: String) -> String {
    if name.starts_with(|first: char| first.is_ascii_digit()) { format!("_{name}") } else { name }
}

pub fn metric_name(kind: &str, field: &str) -> String {
    starting_well(spelled(&format!("{kind}_{field}")))
}

/// An empty value is no label to Prometheus.
pub fn labels_of(series: Series<'_>) -> Labels {
    let mut labels = Labels::from([(DEVICE.into(), series.device().into())]);
    for (key, value) in series.tags().filter(|(_, value)| !value.is_empty()) {
        let mut name = starting_well(spelled(key));
        while name.is_empty() || name.starts_with("__") || labels.contains_key(&name) {
            name.insert_str(0, "tag_");
        }
        labels.insert(name, value.into());
    }
    labels
}
