//! Rows that the head does not name. They wait out a grace, since readers of older heads may still want them.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::notes::Noted;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Origin {
    /// By a merge of this owner.
    Replaced,
    /// Found in a note. Its write may still be on the way.
    Abandoned,
}

struct Entry {
    origin: Origin,
    queued: Instant,
    waited_before: Duration,
}

impl Entry {
    fn waited(&self) -> Duration {
        self.waited_before + self.queued.elapsed()
    }
}

#[derive(Default)]
pub(crate) struct Garbage(BTreeMap<String, Entry>);

impl Garbage {
    pub fn add(&mut self, Noted { key, waited }: Noted, origin: Origin) {
        self.0.entry(key).or_insert(Entry { origin, queued: Instant::now(), waited_before: waited });
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn to_note(&self) -> Vec<Noted> {
        self.0.iter().map(|(key, entry)| Noted { key: key.clone(), waited: entry.waited() }).collect()
    }

    pub fn take_due(&mut self, grace: Duration) -> Vec<String> {
        self.0.extract_if(.., |_, entry| entry.waited() >= grace).map(|(key, _)| key).collect()
    }

    /// Abandoned rows stay queued too, so that a write that lands after this is still deleted.
    pub fn take_all(&mut self) -> Vec<String> {
        let keys = self.0.keys().cloned().collect();
        self.0.retain(|_, entry| entry.origin == Origin::Abandoned);
        keys
    }
}
