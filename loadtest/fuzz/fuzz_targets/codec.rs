//! Any bytes under a correct checksum: decoding never panics, and what decodes encodes to the same events.
#![no_main]

use libfuzzer_sys::fuzz_target;
use penstock_codec::{Effort, Record, RecordBody, Stream, decode_block, encode_block, encode_records};
use penstock_event::testing::{batch_of, events_of, random_events};
use penstock_event::{Batch, Fields, Filter, TimeRange};
use rand::SeedableRng;
use rand::rngs::StdRng;

/// A few bytes can stand for a million rows, and comparing those would take most of the time.
const COMPARED_ROWS_MAX: usize = 2000;

fuzz_target!(|input: &[u8]| {
    let Some((&[mode, seed], rest)) = input.split_first_chunk() else { return };
    let mut bytes = if mode & 1 == 0 { rest.to_vec() } else { patched(mode & 2 == 0, seed, rest) };
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());

    if let Ok(Record { body: RecordBody::Rows(_, batch), .. }) = Record::decode(&bytes) {
        check_encoded_again(&batch);
    }
    let filter = Filter {
        device: (mode & 4 != 0).then(|| "pump-0".into()),
        kind: (mode & 8 != 0).then(|| "env".into()),
        time: if mode & 16 == 0 { TimeRange::ALL } else { TimeRange { first: 0, last: 50_000 } },
        ..Filter::default()
    };
    let fields = if mode & 32 == 0 { Fields::All } else { Fields::Only(vec!["field0".into()]) };
    if let Ok(batch) = decode_block(&bytes, &filter, &fields) {
        check_encoded_again(&batch);
    }
});

/// A sound block or record without its checksum, changed at a few places: chance alone seldom makes one.
fn patched(is_block: bool, seed: u8, patches: &[u8]) -> Vec<u8> {
    let batch =
        batch_of(&random_events(&mut StdRng::seed_from_u64(seed.into()), usize::from(seed) / 4, 1000));
    let mut bytes = Vec::new();
    if is_block {
        bytes.extend(encode_block(&batch, Effort::Small));
    } else {
        encode_records(Stream::Events, (&batch).into(), 7, &mut |record| bytes.extend(record));
    }
    bytes.truncate(bytes.len() - 4);
    for &[low, high, value] in patches.as_chunks().0 {
        let at = usize::from(u16::from_le_bytes([low, high])) % bytes.len();
        bytes[at] = value;
    }
    bytes
}

fn check_encoded_again(batch: &Batch) {
    if batch.len() <= COMPARED_ROWS_MAX {
        let again = decode_block(&encode_block(batch, Effort::Fast), &Filter::default(), &Fields::All).unwrap();
        assert_eq!(events_of(&again), events_of(batch));
    }
}
