use penstock_event::testing::{batch_of, distinct_by_time, events_of, random_events};
use penstock_event::{Builder, DeviceKey, EventError, Series, Value};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

const PUMP: &str = "pump\0env";

#[test]
fn appending_and_sorting_agree_with_the_model() {
    for seed in 0..200 {
        let mut rng = StdRng::seed_from_u64(seed);
        let (mut builder, mut arrivals) = (Builder::default(), Vec::new());
        for _ in 0..4 {
            let events = random_events(&mut rng, 60, [1, 977, i64::MAX / 200][seed as usize % 3]);
            let rows = rng.random_range(0..20)..rng.random_range(20..=60);
            builder.append_range(&batch_of(&events), rows.clone());
            arrivals.extend_from_slice(&events[rows]);
        }
        let batch = builder.finish();
        assert_eq!(events_of(&batch), arrivals, "seed {seed}");
        assert_eq!(events_of(&batch.take(batch.rows_by_time())), distinct_by_time(&arrivals), "seed {seed}");
    }
}

#[test]
fn series_that_were_listed_apart_are_joined_with_their_last_arrival() {
    for seed in 0..200 {
        let mut rng = StdRng::seed_from_u64(seed);
        let (mut apart, mut together) = (Builder::default(), Builder::default());
        for _ in 0..4 {
            let mut batch = batch_of(&random_events(&mut rng, 60, 1));
            batch.stamp_arrival(rng.random_range(0..i64::MAX));
            let (sorted, pieces) = batch.take_pieces(batch.rows_by_partition(2));
            apart.append_apart(sorted.slice(pieces[1].clone()));
            together.append_range(&sorted, pieces[1].clone());
        }
        let [joined, expected] = [apart.finish().with_series_joined(), together.finish()]
            .map(|batch| batch.take(batch.rows_by_time()));
        assert_eq!(events_of(&joined), events_of(&expected), "seed {seed}");
        assert_eq!(joined.arrivals(), expected.arrivals(), "seed {seed}");
    }
}

#[test]
fn partitions_keep_the_order_of_arrival_when_cut_to_size() {
    for seed in 0..50 {
        let events = random_events(&mut StdRng::seed_from_u64(seed), 300, 1);
        let batch = batch_of(&events);
        let pieces = batch.gather_within(batch.rows_by_partition(4), 2000);
        assert!(pieces.iter().all(|(_, piece)| !piece.is_empty() && piece.len() <= 2000 / 12 + 1));
        for partition in 0..4 {
            let found =
                pieces.iter().filter(|piece| piece.0 == partition).flat_map(|piece| events_of(&piece.1));
            let mut expected = events.clone();
            expected.retain(|event| {
                DeviceKey::of(Series::from_key(&event.series).device()).partition(4) == partition as u16
            });
            assert_eq!(found.collect::<Vec<_>>(), expected, "seed {seed}");
        }
    }
}

#[test]
fn the_last_value_for_a_name_wins_and_a_discarded_event_leaves_nothing() {
    let mut builder = Builder::default();
    builder.set("lost", Value::Bool(true));
    builder.discard();
    builder.set("state", Value::Signed(1));
    builder.set("state", Value::Text("on"));
    builder.commit(Series::from_key(PUMP), 0).unwrap();
    assert_eq!(builder.batch().rows().values(0).collect::<Vec<_>>(), [("state", Value::Text("on"))]);
}

#[test]
fn an_event_spills_the_same_values_in_any_order() {
    let (large, mut builder) = ("x".repeat(40_000), Builder::default());
    for names in [["a", "b"], ["b", "a"]] {
        names.iter().for_each(|name| builder.set(name, Value::Text(&large)));
        builder.commit(Series::from_key(PUMP), 0).unwrap();
    }
    assert_eq!(builder.take_spills().iter().map(|spill| &spill.text).collect::<Vec<_>>(), [&large, &large]);
    assert_eq!(builder.finish().rows_by_series().len(), 1);
}

#[test]
fn an_event_too_wide_for_a_record_is_refused() {
    let mut builder = Builder::default();
    (0..5000).for_each(|field| builder.set(&format!("f{field}"), Value::Signed(1)));
    assert!(matches!(builder.commit(Series::from_key(PUMP), 0), Err(EventError::TooManyFields(_))));
    builder.set(&"n".repeat(1025), Value::Signed(1));
    assert_eq!(builder.commit(Series::from_key(PUMP), 0), Err(EventError::LongFieldName(1025)));
    assert!(builder.finish().columns().is_empty());
}
