//! What a key's name says about its value: whether it may be the device, the time, the kind or a tag.

use crate::sink::Sink;
use crate::{Format, TimeKey, WriteParams, find};

/// Of the keys that could supply something, the one of lowest rank does.
pub(crate) type Rank = u8;
pub(crate) const UNRANKED: Rank = Rank::MAX;
/// A key that a parameter names has rank 0, or 1 if it is spelled another way.
const USUAL: Rank = 2;
pub(crate) const DATETIME: Rank = USUAL;
pub(crate) const TIME_OF_DAY: Rank = USUAL + 1;
pub(crate) const DATE: Rank = USUAL + 4;
/// Added for a key that is among the tags, a field in line protocol, or in the wrapper around the records.
const AMONG_TAGS: Rank = 10;
const AMONG_FIELDS: Rank = 20;
const IN_WRAPPER: Rank = 40;

const DEVICE_KEYS: [&str; 7] = ["deviceid", "device", "deveui", "devicename", "sensorid", "host", "id"];
const TIME_KEYS: [&str; 7] = ["datetime", "time", "ts", "timestamp", "date", "receivedat", "reportedat"];

/// Whether Telegraf puts the name of a host's drive, such as `sda1`, in this measurement's tag `device`.
#[inline]
pub(crate) fn is_about_drives(measurement: &str) -> bool {
    matches!(measurement, "disk" | "hddtemp" | "smart_device" | "smart_attribute" | "docker_container_blkio")
}

/// What becomes of a value that supplies neither the device nor the time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Usage {
    Value,
    Tag,
    Kind,
    Dropped,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Role {
    pub usage: Usage,
    pub device: Rank,
    pub time: Rank,
    /// The `tags.` or `values.` that the stored name leaves out.
    pub prefix_bytes: u16,
}

impl Role {
    pub const VALUE: Self = Self { usage: Usage::Value, device: UNRANKED, time: UNRANKED, prefix_bytes: 0 };

    /// A wrapper's key gives way to a record's own, and is not a reading of each record.
    pub fn in_wrapper(self) -> Option<Self> {
        let usage = if self.usage == Usage::Value { Usage::Dropped } else { self.usage };
        let (device, time) = (self.device.saturating_add(IN_WRAPPER), self.time.saturating_add(IN_WRAPPER));
        let is_of_use = usage != Usage::Dropped || device.min(time) != UNRANKED;
        is_of_use.then_some(Self { usage, device, time, ..self })
    }
}

fn folded(name: &str) -> impl Iterator<Item = char> + Clone {
    name.chars().filter(|letter| !matches!(letter, ' ' | '_' | '-')).flat_map(char::to_lowercase)
}

/// Names match whatever their letter case, spaces, `_` and `-`.
pub(crate) fn chosen_rank(chosen: &str, name: &str) -> Option<Rank> {
    if chosen == name { Some(0) } else { folded(chosen).eq(folded(name)).then_some(1) }
}

fn usual_rank(usual: &[&str], name: &str) -> Option<Rank> {
    let (mut letters, mut len) = ([0; 10], 0);
    for byte in name.bytes().filter(|byte| !matches!(byte, b' ' | b'_' | b'-')) {
        *letters.get_mut(len)? = byte.to_ascii_lowercase();
        len += 1;
    }
    usual.iter().position(|key| key.as_bytes() == &letters[..len]).map(|index| USUAL + index as Rank)
}

#[derive(Clone, Copy)]
pub(crate) struct Keys<'a> {
    params: &'a WriteParams,
    format: Format,
    has_given_device: bool,
}

impl<'a> Keys<'a> {
    pub fn new(params: &'a WriteParams, format: Format) -> Self {
        Self { params, format, has_given_device: params.device.is_some() }
    }

    pub fn of(sink: &Sink<'a>, format: Format) -> Self {
        Self { has_given_device: sink.given_device().is_some(), ..Self::new(sink.params, format) }
    }

    /// For a dotted path in JSON, or a column of CSV.
    pub fn path_role(self, path: &str) -> Role {
        let inside = |parent: &str| path.strip_prefix(parent)?.strip_prefix('.');
        let values_key = self.params.values_key.as_deref();
        let (name, usage) = match (values_key.and_then(inside).or_else(|| inside("values")), inside("tags")) {
            (Some(name), _) => (name, Usage::Value),
            (None, Some(name)) if self.format != Format::ThingsBoard => (name, Usage::Tag),
            _ => (path, Usage::Value),
        };
        let is_top = name.len() == path.len();
        let device = self.chosen_device(path).or_else(|| match usage {
            Usage::Tag => Some(self.chosen_device(name).or_else(|| self.usual_device(name))? + AMONG_TAGS),
            _ => self.usual_device(path),
        });
        let is_kind = match &self.params.kind_key {
            Some(key) => chosen_rank(key, path).is_some(),
            None => self.format != Format::ThingsBoard && usual_rank(&["kind"], path).is_some(),
        };
        let usage = match usage {
            _ if is_kind => Usage::Kind,
            _ if self.is_tag(path) || !is_top && self.is_tag(name) => Usage::Tag,
            _ => usage,
        };
        let prefix_bytes = (path.len() - name.len()) as u16;
        Role { usage, device: device.unwrap_or(UNRANKED), time: self.time_rank(path), prefix_bytes }
    }

    /// For a tag of line protocol.
    pub fn tag_role(self, key: &str) -> Role {
        let device = self.chosen_device(key).or_else(|| self.usual_device(key)).unwrap_or(UNRANKED);
        Role { usage: Usage::Tag, device, time: self.time_rank(key), prefix_bytes: 0 }
    }

    /// For a field of line protocol. Unless it `may_be_id`, it is a reading even if it is called `id`.
    pub fn field_role(self, key: &str, may_be_id: bool) -> Role {
        let usual = || Some(self.usual_device(key).filter(|_| may_be_id)? + AMONG_FIELDS);
        let device = self.chosen_device(key).or_else(usual).unwrap_or(UNRANKED);
        let usage = if self.is_tag(key) { Usage::Tag } else { Usage::Value };
        Role { usage, device, time: self.time_rank(key), prefix_bytes: 0 }
    }

    #[inline]
    pub fn is_device_field(self, key: &str) -> bool {
        self.usual_device(key).is_some()
    }

    fn is_tag(self, name: &str) -> bool {
        self.params.tag_keys.iter().any(|key| chosen_rank(key, name).is_some())
    }

    fn chosen_device(self, name: &str) -> Option<Rank> {
        chosen_rank(self.params.device_key.as_deref()?, name)
    }

    fn usual_device(self, name: &str) -> Option<Rank> {
        match (self.has_given_device, self.format) {
            (true, Format::ThingsBoard) => None,
            // Still looked for, to be compared with the given device.
            (true, _) => usual_rank(&["device"], name),
            (false, _) if self.params.device_key.is_some() => None,
            (false, _) => usual_rank(&DEVICE_KEYS, name),
        }
    }

    pub fn time_rank(self, name: &str) -> Rank {
        let rank = match (&self.params.time_key, self.format) {
            (TimeKey::Path(path), _) => chosen_rank(path, name).or_else(|| {
                let (date, time) = path.split_once(',')?;
                chosen_rank(date, name).map(|_| DATE).or(chosen_rank(time, name).map(|_| TIME_OF_DAY))
            }),
            (TimeKey::None, _) | (_, Format::LineProtocol) => None,
            (_, Format::ThingsBoard) => (name == "ts").then_some(0),
            _ => usual_rank(&TIME_KEYS, name),
        };
        rank.unwrap_or(UNRANKED)
    }
}

/// The roles of the last record's keys, since the next one usually has the same keys in the same order.
#[derive(Default)]
pub(crate) struct RoleCache(Vec<(String, Role)>);

impl RoleCache {
    /// Call with each `index` in turn, from 0.
    #[inline]
    pub fn get(&mut self, index: usize, name: &str, role_of: impl FnOnce(&str) -> Role) -> Role {
        match self.0.get_mut(index) {
            Some((known, role)) if find::is_same(known.as_bytes(), name.as_bytes()) => return *role,
            Some((known, role)) => {
                name.clone_into(known);
                *role = role_of(name);
            }
            None => self.0.push((name.into(), role_of(name))),
        }
        self.0[index].1
    }
}
