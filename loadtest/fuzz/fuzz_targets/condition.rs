//! Any text as a `where` filter: it never panics, and `not` never holds together with what it negates.
#![no_main]

use std::sync::LazyLock;

use libfuzzer_sys::fuzz_target;
use penstock_condition::Condition;
use penstock_event::Batch;
use penstock_event::testing::{batch_of, random_events};
use rand::SeedableRng;
use rand::rngs::StdRng;

static EVENTS: LazyLock<Batch> = LazyLock::new(|| {
    let events = (0..8).flat_map(|seed| random_events(&mut StdRng::seed_from_u64(seed), 8, 1000));
    batch_of(&events.collect::<Vec<_>>())
});

fuzz_target!(|text: &str| {
    let condition = match Condition::parse(text) {
        Ok(condition) => condition,
        Err(error) => return assert!(!error.to_string().is_empty()),
    };
    let matches = condition.matches(&EVENTS);
    assert_eq!((matches.len(), condition.concerns(&EVENTS).len()), (EVENTS.len(), EVENTS.len()));
    if let Ok(negated) = Condition::parse(&format!("not ({text})")) {
        assert!(negated.matches(&EVENTS).iter().zip(&matches).all(|(negated, plain)| !(negated & plain)));
    }
});
