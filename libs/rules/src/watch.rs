//! One rule's view of one partition's devices. Only those that match take memory.

use foldhash::HashMap;
use penstock_catalog::{Rule, Trigger};
use penstock_condition::{Condition, ParseError};
use penstock_event::{Batch, Filter, TimeRange};
use serde::{Deserialize, Serialize};

use crate::nanos;

/// State is stored in this many pieces, so that one device's change rewrites only a part.
pub const SHARD_COUNT: usize = 16;
/// For one rule over all partitions. Holds a million matching devices whose ids have 36 bytes.
const STATE_BYTES_MAX: usize = 112 << 20;
/// A device's place in a table, without its id.
const DEVICE_BYTES: usize = 64;
/// With 1,024 partitions, a shard's even share would leave no room for chance.
const SHARD_BYTES_MIN: usize = 16 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Firing,
    Resolved,
    Test,
}

/// A device has started or stopped matching.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Alert {
    pub device: Box<str>,
    pub state: State,
    pub at: i64,
    /// When the first matching event arrived; for silence, the last event.
    pub since: i64,
    /// The event time that an erasure must cover to take this too.
    pub time: i64,
    /// The row that caused it, if it was not the passing of time.
    pub row: Option<usize>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Episode {
    since: i64,
    /// The first matching event's own time.
    time: i64,
    is_firing: bool,
}

/// What is stored of one shard.
#[derive(Default, Serialize, Deserialize)]
pub struct Episodes(HashMap<Box<str>, Episode>);

#[derive(Default)]
struct Shard {
    episodes: Episodes,
    bytes: usize,
    is_changed: bool,
}

pub struct Watch {
    pub filter: Filter,
    /// `None` for a rule about silence.
    condition: Option<Condition>,
    /// How long a device must match, or be silent.
    hold: i64,
    shards: [Shard; SHARD_COUNT],
    shard_bytes_max: usize,
    /// No waiting device is due before this.
    due: Option<i64>,
    /// Matches that found no room, for the caller to take.
    pub overflows: u64,
}

fn shard_of(device: &str) -> usize {
    crc32fast::hash(device.as_bytes()) as usize % SHARD_COUNT
}

impl Episode {
    fn alert(self, device: &str, state: State, at: i64) -> Alert {
        Alert { device: device.into(), state, at, since: self.since, time: self.time, row: None }
    }
}

impl Watch {
    pub fn new(rule: &Rule) -> Result<Self, ParseError> {
        let (condition, hold) = match &rule.trigger {
            Trigger::Where(text) => (Some(Condition::parse(text)?), rule.hold),
            Trigger::SilentFor(silence) => (None, *silence + rule.hold),
        };
        Ok(Self {
            filter: Filter { device: rule.device.clone(), kind: rule.kind.clone(), ..Filter::default() },
            condition,
            hold: nanos(hold),
            shards: Default::default(),
            shard_bytes_max: (STATE_BYTES_MAX / SHARD_COUNT / rule.starts.len()).max(SHARD_BYTES_MIN),
            due: None,
            overflows: 0,
        })
    }

    /// For a rule about silence, how long that is, in nanoseconds.
    pub fn silence(&self) -> Option<i64> {
        self.condition.is_none().then_some(self.hold)
    }

    /// When [`Watch::fire_due`] may next have something to do.
    pub fn due(&self) -> Option<i64> {
        self.due
    }

    pub fn restore(&mut self, shard: usize, episodes: Episodes) {
        let waiting = episodes.0.values().filter(|episode| !episode.is_firing);
        self.due = waiting.map(|episode| episode.since.saturating_add(self.hold)).chain(self.due).min();
        let bytes = episodes.0.keys().map(|device| DEVICE_BYTES + device.len()).sum();
        self.shards[shard] = Shard { episodes, bytes, is_changed: false };
    }

    /// The shards that changed since the last call; `None` for one that is now empty.
    pub fn take_changes(&mut self) -> impl Iterator<Item = (usize, Option<&Episodes>)> {
        self.shards.iter_mut().enumerate().filter(|(_, shard)| shard.is_changed).map(|(number, shard)| {
            shard.is_changed = false;
            shard.episodes.0.shrink_to(2 * shard.episodes.0.len());
            (number, Some(&shard.episodes).filter(|episodes| !episodes.0.is_empty()))
        })
    }

    fn get(&self, device: &str) -> Option<Episode> {
        self.shards[shard_of(device)].episodes.0.get(device).copied()
    }

    /// False if there is no room.
    fn put(&mut self, device: &str, episode: Episode) -> bool {
        let shard = &mut self.shards[shard_of(device)];
        if let Some(known) = shard.episodes.0.get_mut(device) {
            *known = episode;
        } else if shard.bytes < self.shard_bytes_max {
            shard.bytes += DEVICE_BYTES + device.len();
            shard.episodes.0.insert(device.into(), episode);
        } else {
            self.overflows += 1;
            return false;
        }
        shard.is_changed = true;
        true
    }

    fn remove(&mut self, device: &str) {
        let shard = &mut self.shards[shard_of(device)];
        if shard.episodes.0.remove(device).is_some() {
            shard.bytes -= DEVICE_BYTES + device.len();
            shard.is_changed = true;
        }
    }

    /// Judges a log record's events, in order.
    pub fn observe(&mut self, batch: &Batch, arrival: i64) -> Vec<Alert> {
        let has_state = self.shards.iter().any(|shard| shard.bytes > 0);
        let (matches, concerns) = match &self.condition {
            Some(condition) => (condition.matches(batch), condition.concerns(batch)),
            None => (vec![false; batch.len()], vec![true; batch.len()]),
        };
        let mut alerts = Vec::new();
        let first = if has_state { Some(0) } else { matches.iter().position(|&matches| matches) };
        for row in first.unwrap_or(batch.len())..batch.len() {
            let series = batch.series_of(row);
            if (matches[row] || concerns[row]) && self.filter.matches(series) {
                let event = Episode { since: arrival, time: batch.times()[row], is_firing: false };
                self.judge(series.device(), event, matches[row], row, &mut alerts);
            }
        }
        alerts
    }

    /// `event` is the episode that this event would start.
    fn judge(&mut self, device: &str, event: Episode, matches: bool, row: usize, alerts: &mut Vec<Alert>) {
        let known = self.get(device);
        let Some(mut episode) = known.or(matches.then_some(event)) else { return };
        let (arrival, due) = (event.since, episode.since.saturating_add(self.hold));
        let caused =
            |state| Alert { time: event.time, row: Some(row), ..episode.alert(device, state, arrival) };
        if !matches {
            // In a backlog, the time to fire may have come and gone between two events.
            let was_due = !episode.is_firing && arrival >= due;
            alerts.extend(was_due.then(|| episode.alert(device, State::Firing, due)));
            alerts.extend((was_due || episode.is_firing).then(|| caused(State::Resolved)));
            return self.remove(device);
        }
        if episode.is_firing {
            return;
        }
        // Readings that a gateway kept arrive together, and only their own times show how long they matched.
        if arrival >= due || event.time.saturating_sub(episode.time) >= self.hold {
            let alert = caused(State::Firing);
            episode.is_firing = true;
            alerts.extend(self.put(device, episode).then_some(alert));
        } else if known.is_none() && self.put(device, episode) {
            self.due = Some(self.due.map_or(due, |other| other.min(due)));
        }
    }

    /// Fires for up to `limit` devices that have matched long enough. All that arrived before `now` was observed.
    pub fn fire_due(&mut self, now: i64, limit: usize) -> Vec<Alert> {
        let mut alerts = Vec::new();
        if self.due.take_if(|due| *due <= now).is_none() {
            return alerts;
        }
        for shard in &mut self.shards {
            for (device, episode) in shard.episodes.0.iter_mut().filter(|(_, episode)| !episode.is_firing) {
                let due = episode.since.saturating_add(self.hold);
                if due <= now && alerts.len() < limit {
                    (episode.is_firing, shard.is_changed) = (true, true);
                    alerts.push(episode.alert(device, State::Firing, due));
                } else {
                    self.due = Some(self.due.map_or(due, |other| other.min(due)));
                }
            }
        }
        alerts
    }

    /// For a device that has been silent long enough. `None` if the rule is firing for it already.
    pub fn fire_silent(&mut self, device: &str, last_seen: i64, now: i64) -> Option<Alert> {
        let episode = Episode { since: last_seen, time: last_seen, is_firing: true };
        (self.get(device).is_none() && self.put(device, episode))
            .then(|| episode.alert(device, State::Firing, now))
    }

    /// Without a word, if the event that its episode began with is among the erased.
    pub fn forget(&mut self, device: &str, erased: TimeRange) {
        if self.get(device).is_some_and(|episode| erased.contains(episode.time)) {
            self.remove(device);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use penstock_catalog::RuleId;
    use penstock_event::{Builder, SeriesKey, Value};

    use super::State::{Firing, Resolved};
    use super::*;

    fn watch(hold: u64, partitions: usize) -> Watch {
        let rule = Rule {
            id: RuleId(1),
            name: "warm".into(),
            trigger: Trigger::Where("temp > 8".into()),
            hold: Duration::from_nanos(hold),
            device: None,
            kind: None,
            url: String::new(),
            key: [0; 32],
            created: 0,
            starts: vec![Default::default(); partitions],
        };
        Watch::new(&rule).unwrap()
    }

    /// Each event is a field, its value and its time.
    fn see(watch: &mut Watch, device: &str, arrival: i64, events: &[(&str, i64, i64)]) -> Vec<State> {
        let mut builder = Builder::default();
        for &(field, value, time) in events {
            builder.set(field, Value::Signed(value));
            builder.commit(SeriesKey::default().build(device, "env", &mut []).unwrap(), time).unwrap();
        }
        watch.observe(&builder.finish(), arrival).into_iter().map(|alert| alert.state).collect()
    }

    #[test]
    fn fires_once_and_resolves_only_on_an_event_with_the_field() {
        let watch = &mut watch(0, 1);
        assert_eq!(see(watch, "a", 1, &[("temp", 5, 1), ("temp", 9, 2), ("temp", 10, 3)]), [Firing]);
        assert_eq!(see(watch, "a", 2, &[("battery", 1, 4)]), []);
        assert_eq!(see(watch, "a", 3, &[("temp", 5, 5), ("temp", 9, 6)]), [Resolved, Firing]);
        watch.forget("a", TimeRange { first: 0, last: 5 });
        assert!(watch.get("a").is_some());
        watch.forget("a", TimeRange::ALL);
        assert_eq!(see(watch, "a", 4, &[("temp", 5, 7)]), []);
    }

    #[test]
    fn a_hold_passes_by_the_clock_by_event_times_or_inside_a_backlog() {
        let watch = &mut watch(100, 1);
        for device in ["blip", "clock", "backlog"] {
            assert_eq!(see(watch, device, 10, &[("temp", 9, 0)]), []);
        }
        assert_eq!(see(watch, "blip", 109, &[("temp", 5, 1)]), []);
        assert_eq!(see(watch, "backlog", 110, &[("temp", 5, 1)]), [Firing, Resolved]);
        assert_eq!(see(watch, "gateway", 10, &[("temp", 9, 0), ("temp", 9, 100)]), [Firing]);
        assert_eq!(watch.fire_due(109, 10), []);
        let fired = watch.fire_due(110, 10);
        assert_eq!((fired.len(), &*fired[0].device, watch.due()), (1, "clock", None));
    }

    #[test]
    fn state_is_bounded_and_what_finds_no_room_is_counted() {
        let watch = &mut watch(0, 1024);
        let fired = (0..5000).filter_map(|number| watch.fire_silent(&format!("{number:036}"), 0, 0)).count();
        assert_eq!(fired, SHARD_COUNT * SHARD_BYTES_MIN.div_ceil(DEVICE_BYTES + 36));
        assert_eq!(watch.overflows as usize, 5000 - fired);
    }
}
