use penstock_backend::RECORD_BYTES_MAX;
use penstock_codec::{
    DecodeError, Effort, Record, RecordBody, Stream, decode_block, encode_block, encode_records,
};
use penstock_event::testing::{Event, Reading, batch_of, events_of, random_events};
use penstock_event::{Fields, Filter, TimeRange};
use rand::distr::{Alphanumeric, SampleString};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

fn decode_all(bytes: &[u8]) -> Result<Vec<Event>, DecodeError> {
    decode_block(bytes, &Filter::default(), &Fields::All).map(|batch| events_of(&batch))
}

fn reseal(bytes: &mut [u8]) {
    let (sealed, checksum) = bytes.split_at_mut(bytes.len() - 4);
    checksum.copy_from_slice(&crc32fast::hash(sealed).to_le_bytes());
}

fn readings(values: impl Iterator<Item = Reading>) -> Vec<Event> {
    let event = |(index, value)| Event {
        series: "pump\0env".into(),
        time: index as i64 * 10_000_000_000,
        values: vec![("temp".into(), value)],
    };
    values.enumerate().map(event).collect()
}

#[test]
fn a_slice_makes_the_record_of_its_own_rows() {
    for seed in 0..100 {
        let batch = batch_of(&random_events(&mut StdRng::seed_from_u64(seed), 200, 1000));
        let (sorted, pieces) = batch.take_pieces(batch.rows_by_partition(4));
        for (rows, alone) in pieces.into_iter().zip(batch.gather(&batch.rows_by_partition(4))) {
            let mut bodies = Vec::new();
            let mut keep = |bytes: bytes::Bytes| bodies.push(Record::decode(&bytes).unwrap().body);
            encode_records(Stream::Events, sorted.slice(rows), 7, &mut keep);
            let [RecordBody::Rows(_, read)] = bodies.as_slice() else { panic!("seed {seed}: {bodies:?}") };
            assert_eq!(events_of(read), events_of(&alone), "seed {seed}");
        }
    }
}

#[test]
fn any_part_of_a_block_reads_back_exactly() {
    for seed in 0..300 {
        let mut rng = StdRng::seed_from_u64(seed);
        let step = [1, 1000, 1_000_000_000, i64::MAX / 200][seed as usize % 4];
        let count = rng.random_range(0..700);
        let mut batch = batch_of(&random_events(&mut rng, count, step));
        if rng.random() {
            batch = batch.take(batch.sorted_rows());
        }
        let block = encode_block(&batch, Effort::Small);
        assert_eq!(decode_all(&block).unwrap(), events_of(&batch), "seed {seed}");

        let filter = Filter {
            device: rng.random::<bool>().then(|| "pump-0".into()),
            device_min: None,
            kind: rng.random::<bool>().then(|| "env".into()),
            time: TimeRange {
                first: rng.random_range(-20..20) * step,
                last: rng.random_range(0..200) * step,
            },
        };
        let fields = Fields::Only(vec!["field0".into(), "level".into()]);
        let mut expected = batch.filtered(&filter);
        expected.retain_fields(&fields);
        assert_eq!(
            events_of(&decode_block(&block, &filter, &fields).unwrap()),
            events_of(&expected),
            "seed {seed}"
        );
    }
}

#[test]
fn a_drifting_decimal_takes_about_a_byte_despite_a_few_odd_values() {
    let (mut rng, mut tenths) = (StdRng::seed_from_u64(1), 0);
    let events = readings((0..5000).map(|index| {
        tenths += rng.random_range(-50..=50);
        Reading::Float(if index % 500 == 0 { -0.0 } else { f64::from(tenths) / 10.0 }.to_bits())
    }));
    let block = encode_block(&batch_of(&events), Effort::Small);
    assert!(block.len() < 5200, "{} bytes", block.len());
    assert_eq!(decode_all(&block).unwrap(), events);
    let filter =
        Filter { time: TimeRange { first: events[499].time, last: events[501].time }, ..Filter::default() };
    assert_eq!(events_of(&decode_block(&block, &filter, &Fields::All).unwrap()), events[499..=501]);
}

#[test]
fn records_stay_inside_the_limit_and_in_order() {
    let mut rng = StdRng::seed_from_u64(2);
    let events = readings((0..9).map(|_| Reading::Text(Alphanumeric.sample_string(&mut rng, 60_000))));
    let mut found = Vec::new();
    encode_records(Stream::Events, (&batch_of(&events)).into(), 7, &mut |bytes| {
        assert!(bytes.len() <= RECORD_BYTES_MAX);
        let Record { arrival: 7, body: RecordBody::Rows(Stream::Events, batch) } =
            Record::decode(&bytes).unwrap()
        else {
            panic!("not the events");
        };
        found.extend(events_of(&batch));
    });
    assert_eq!(found, events);
}

#[test]
fn damage_is_told_from_a_newer_version_and_never_panics() {
    let mut rng = StdRng::seed_from_u64(3);
    for _ in 0..3000 {
        let mut block = encode_block(&batch_of(&random_events(&mut rng, 20, 1000)), Effort::Small).to_vec();
        let at = rng.random_range(0..block.len() - 4);
        block[at] ^= rng.random_range(1..=255u8);
        assert_eq!(decode_all(&block), Err(DecodeError::Corrupt("wrong checksum")));
        reseal(&mut block);
        let outcome = decode_all(&block);
        assert!(at != 0 || matches!(outcome, Err(DecodeError::Newer { .. })), "{outcome:?}");
    }
}
