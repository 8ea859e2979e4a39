//! Reads a namespace back and compares it, value for value, with what a load sent.

use std::collections::BTreeMap;
use std::fmt;

use anyhow::{Result, ensure};
use indicatif::HumanCount;
use serde::Deserialize;

use crate::client::Client;
use crate::progress;
use crate::report::Ledger;
use crate::trucks::{FIELDS, KIND, Reading, Readings, Trucks};

/// For each kind of fault: enough to see a pattern in.
const EXAMPLES_MAX: u64 = 3;

#[derive(Clone, Debug, Default)]
pub struct Verdict {
    pub sent: u64,
    pub acknowledged: u64,
    /// Events that the export returned.
    pub read: u64,
    /// Events according to the count query.
    pub counted: u64,
    /// Acknowledged events of which no exact copy came back.
    pub lost: u64,
    /// Exact copies beyond the first.
    pub doubled: u64,
    /// Events that came back but were never sent in that form.
    pub altered: u64,
    pub examples: Vec<String>,
}

impl Verdict {
    pub fn ensure_intact(&self) -> Result<()> {
        let faults = self.lost + self.doubled + self.altered;
        let examples = self.examples.join("\n");
        ensure!(faults == 0, "what was read back is not what was sent:\n{self}\n{examples}");
        ensure!(self.counted == self.read, "a count gives {} events, an export {}", self.counted, self.read);
        Ok(())
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let [sent, acknowledged, read, lost, doubled, altered] =
            [self.sent, self.acknowledged, self.read, self.lost, self.doubled, self.altered].map(HumanCount);
        write!(f, "events    {sent} sent, {acknowledged} acknowledged, {read} read back: ")?;
        write!(f, "{lost} lost, {doubled} doubled, {altered} altered")
    }
}

/// Checks a namespace that holds this one load and nothing else. An event that was sent but not
/// acknowledged may be there, once. It does not flush, so it can check reads of unflushed events too.
pub async fn verify(client: &Client, trucks: &Trucks, ledger: &Ledger) -> Result<Verdict> {
    let mut comparison = Comparison::new(trucks, ledger);
    let bar = progress::bar("verifying", Some(ledger.sent_count()));
    let comparing = client.for_each_event(&[], |line| {
        bar.inc(1);
        comparison.add(line)
    });
    comparing.await?;
    Ok(Verdict { counted: client.count().await?, ..comparison.finish() })
}

#[derive(Deserialize)]
struct StoredEvent<'a> {
    device: &'a str,
    kind: &'a str,
    time: &'a str,
    #[serde(default)]
    tags: BTreeMap<&'a str, &'a str>,
    values: BTreeMap<&'a str, serde_json::Value>,
}

impl StoredEvent<'_> {
    fn holds(&self, reading: &Reading) -> bool {
        let value_of = |name| self.values.get(name).and_then(serde_json::Value::as_f64);
        // Dividing two exact floats rounds as parsing the printed decimal does, so equality is the right test.
        let values_match = FIELDS.iter().zip(reading.units).all(|(field, units)| {
            value_of(field.name) == Some(units as f64 / 10u64.pow(field.decimals) as f64)
        });
        self.kind == KIND
            && values_match
            && reading.tags.iter().all(|(name, value)| self.tags.get(name) == Some(value))
            && (self.tags.len(), self.values.len()) == (reading.tags.len(), FIELDS.len())
    }
}

/// Makes each expected event again as it is needed, and keeps one bit for each that was sent.
struct Comparison<'a> {
    trucks: &'a Trucks,
    ledger: &'a Ledger,
    readings: Readings,
    seen: Vec<u64>,
    verdict: Verdict,
}

impl<'a> Comparison<'a> {
    fn new(trucks: &'a Trucks, ledger: &'a Ledger) -> Self {
        let (sent, acknowledged) = (ledger.sent_count(), ledger.acknowledged_count());
        let verdict = Verdict { sent, acknowledged, ..Verdict::default() };
        let seen = vec![0; ledger.sent.end.div_ceil(64) as usize];
        Self { trucks, ledger, readings: Readings::new(*trucks), seen, verdict }
    }

    fn add(&mut self, line: &[u8]) -> serde_json::Result<()> {
        let number = self.number_of_exact_copy(&serde_json::from_slice(line)?);
        let Verdict { read, doubled, altered, examples, .. } = &mut self.verdict;
        let text = || String::from_utf8_lossy(line);
        *read += 1;
        match number.map(bit_of) {
            None => note(altered, examples, || format!("altered: {}", text())),
            Some((word, bit)) if self.seen[word] & bit != 0 => {
                note(doubled, examples, || format!("doubled: {}", text()))
            }
            Some((word, bit)) => self.seen[word] |= bit,
        }
        Ok(())
    }

    fn number_of_exact_copy(&mut self, event: &StoredEvent) -> Option<u64> {
        let number = self.trucks.number_of(event.device, event.time.parse().ok()?)?;
        (self.ledger.sent.contains(&number) && event.holds(&self.readings.get(number))).then_some(number)
    }

    fn finish(mut self) -> Verdict {
        let Verdict { lost, examples, .. } = &mut self.verdict;
        for number in self.ledger.acknowledged() {
            let (word, bit) = bit_of(number);
            if self.seen[word] & bit == 0 {
                note(lost, examples, || format!("lost: event {number}, {:?}", self.readings.get(number)));
            }
        }
        self.verdict
    }
}

fn bit_of(number: u64) -> (usize, u64) {
    ((number / 64) as usize, 1 << (number % 64))
}

fn note(faults: &mut u64, examples: &mut Vec<String>, describe: impl FnOnce() -> String) {
    *faults += 1;
    if *faults <= EXAMPLES_MAX {
        examples.push(describe());
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{Format, Workload};

    /// Lost, doubled and altered, once `tamper` has had the 200 events sent, of which 190..200 went unanswered.
    fn faults(tamper: impl FnOnce(&mut Vec<Value>, Value)) -> (u64, u64, u64) {
        let workload = Workload { devices: 7, events_per_request: 1, format: Format::Ndjson, seed: 5 };
        let trucks = Trucks::new(workload, 201).unwrap();
        let ledger = Ledger { sent: 0..200, unacknowledged: vec![190..195, 195..200] };
        let mut events: Vec<Value> =
            trucks.bodies(0..201).map(|body| serde_json::from_slice(&body.bytes).unwrap()).collect();
        let never_sent = events.pop().unwrap();
        tamper(&mut events, never_sent);

        let mut comparison = Comparison::new(&trucks, &ledger);
        for event in events {
            comparison.add(event.to_string().as_bytes()).unwrap();
        }
        let verdict = comparison.finish();
        (verdict.lost, verdict.doubled, verdict.altered)
    }

    #[test]
    fn counts_missing_repeated_and_invented_events() {
        assert_eq!(faults(|_, _| ()), (0, 0, 0));
        assert_eq!(faults(|events, _| events.reverse()), (0, 0, 0));
        assert_eq!(faults(|events, _| events.truncate(190)), (0, 0, 0));
        assert_eq!(faults(|events, _| events.truncate(188)), (2, 0, 0));
        assert_eq!(faults(|events, _| events.push(events[3].clone())), (0, 1, 0));
        assert_eq!(faults(|events, _| events.push(events[195].clone())), (0, 1, 0));
        assert_eq!(faults(|events, never_sent| events.push(never_sent)), (0, 0, 1));
    }

    #[test]
    fn any_change_to_an_event_is_found() {
        let changes: [fn(&mut Value); 9] = [
            |event| event["device"] = json!("truck_01"),
            |event| event["kind"] = json!("telemetry"),
            |event| event["tags"]["fleet"] = json!("Centre"),
            |event| event["tags"]["extra"] = json!("x"),
            |event| event["values"]["extra"] = json!(1),
            |event| event["values"]["grade"] = json!(event["values"]["grade"].to_string()),
            |event| {
                event["values"]["latitude"] = json!(event["values"]["latitude"].as_f64().unwrap().next_up())
            },
            |event| drop(event["values"].as_object_mut().unwrap().remove("heading")),
            |event| event["time"] = json!(event["time"].as_str().unwrap().replace('Z', "001Z")),
        ];
        for (case, change) in changes.into_iter().enumerate() {
            assert_eq!(faults(|events, _| change(&mut events[8])), (1, 0, 1), "case {case}");
        }
    }

    #[test]
    fn a_whole_number_may_come_back_as_a_float() {
        let as_float = |value: &mut Value| *value = json!(value.as_f64().unwrap());
        assert_eq!(faults(|events, _| as_float(&mut events[8]["values"]["elevation"])), (0, 0, 0));
    }
}
