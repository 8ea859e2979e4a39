//! Who is sending how much.

use foldhash::HashMap;
use penstock_backend::NamespaceId;
use serde::{Deserialize, Serialize};

/// The weight of the latest tick in a rate, which so follows the last few seconds.
const SMOOTHING: f32 = 0.3;
/// Below this many events a second, a sender is forgotten.
const RATE_MIN: f32 = 0.1;
/// Equal senders never measure quite equal, and all of them must count as heavy.
const SHARE_TOLERANCE: f32 = 0.8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Sender {
    pub namespace: NamespaceId,
    /// `None` for the admin.
    pub token: Option<u64>,
}

#[derive(Default)]
struct Meter {
    rate: f32,
    since_tick: f32,
    last_request: usize,
}

impl Meter {
    /// Counts this tick's events at once, so that a flood is heavy from its first requests.
    fn load(&self) -> f32 {
        self.rate + SMOOTHING * self.since_tick
    }

    /// False once it is idle.
    fn tick(&mut self) -> bool {
        self.rate += SMOOTHING * (std::mem::take(&mut self.since_tick) - self.rate);
        self.rate >= RATE_MIN
    }
}

#[derive(Default)]
pub(crate) struct Senders(HashMap<NamespaceId, (Meter, HashMap<Option<u64>, Meter>)>);

impl Senders {
    pub fn count(&mut self, sender: Sender, events: usize) {
        let (total, tokens) = self.0.entry(sender.namespace).or_default();
        total.since_tick += events as f32;
        let own = tokens.entry(sender.token).or_default();
        (own.since_tick, own.last_request) = (own.since_tick + events as f32, events);
    }

    /// Its body is not read, so it counts as the last one did. Else a refused flood would fade from the rates, and
    /// a quiet sender take its place as the heaviest.
    pub fn count_refused(&mut self, sender: Sender) {
        if let Some(own) = self.0.get(&sender.namespace).and_then(|(_, tokens)| tokens.get(&sender.token)) {
            self.count(sender, own.last_request);
        }
    }

    /// In events a second.
    pub fn load_of(&self, namespace: NamespaceId) -> f32 {
        self.0.get(&namespace).map_or(0.0, |(total, _)| total.load())
    }

    /// Called once a second. Gives the heaviest few of each namespace.
    pub fn tick(&mut self, count: usize) -> Vec<(Sender, f32)> {
        let mut heaviest = Vec::new();
        self.0.retain(|&namespace, (total, tokens)| {
            tokens.retain(|_, meter| meter.tick());
            let mut rates: Vec<_> =
                tokens.iter().map(|(&token, meter)| (Sender { namespace, token }, meter.rate)).collect();
            if rates.len() > count {
                rates.select_nth_unstable_by(count, |left, right| right.1.total_cmp(&left.1));
            }
            heaviest.extend(rates.into_iter().take(count));
            total.tick()
        });
        heaviest
    }

    /// Shares are split among the namespaces that `compete`, and then among a namespace's tokens, so that a flood
    /// cannot hide behind many tokens.
    pub fn is_above_fair_share(&self, sender: Sender, compete: impl Fn(NamespaceId) -> bool) -> bool {
        let Some((total, tokens)) = self.0.get(&sender.namespace) else { return false };
        let rivals = self.0.iter().filter(|(namespace, _)| compete(**namespace));
        let (count, sum) =
            rivals.fold((0.0, 0.0), |(count, sum), (_, (meter, _))| (count + 1.0, sum + meter.load()));
        let own = tokens.get(&sender.token).map_or(0.0, Meter::load);
        total.load() * count >= SHARE_TOLERANCE * sum
            && own * tokens.len() as f32 >= SHARE_TOLERANCE * total.load()
    }
}
