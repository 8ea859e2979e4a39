//! Any body, under any parameters: it never panics, and what a read would return can be written back.
#![no_main]

use std::io::Cursor;

use libfuzzer_sys::fuzz_target;
use penstock_event::testing::{distinct_by_time, events_of};
use penstock_event::{Batch, TimeRange};
use penstock_formats::{Context, JsonEvents, Splitter, WriteParams, decode};

const CONTEXT: Context = Context { now: 1_798_804_800_000_000_000, allowed: TimeRange::ALL, device: None };
const CONTENT_TYPES: [&str; 5] =
    ["application/json", "text/csv", "application/senml+json", "application/senml+cbor", "text/plain"];
const PARAMS: &str = "format=json format=line format=csv format=senml format=cbor format=thingsboard device=a \
    device_key=a.b time_key=none time_key=t time_key=a,b precision=s precision=h precision=ns tz=Europe/Paris \
    tz=-09:30 date_order=dmy date_order=mdy date_order=ymd kind=k kind_key=k tag_keys=x,y values_key=v \
    records_key=r records_key=r.a delimiter=semicolon delimiter=space decimal=comma decimal=point";

fuzz_target!(|input: &[u8]| {
    let Some(([first, second, third, content_type, part_bytes], body)) = input.split_first_chunk() else {
        return;
    };
    let mut params = WriteParams::default();
    for choice in [first, second, third] {
        if let Some((name, value)) =
            PARAMS.split(' ').nth(usize::from(choice % 64)).and_then(|pair| pair.split_once('='))
        {
            params.set(name, value).unwrap();
        }
    }
    let context = Context { device: (*content_type >= 128).then_some("a"), ..CONTEXT };
    let content_type = CONTENT_TYPES.get(usize::from(content_type % 16)).copied();
    if let Ok(decoded) = decode(body, content_type, &params, &context) {
        assert!(decoded.rejects.iter().all(|reject| reject.record > 0 && !reject.message.is_empty()));
        if decoded.spills.is_empty() && !decoded.batch.is_empty() {
            check_written_back(&decoded.batch);
        }
    }
    if *part_bytes < 64
        && let Ok(splitter) = Splitter::seekable(Cursor::new(body), &params, usize::from(*part_bytes) + 1)
    {
        let params = splitter.plan().params.clone();
        splitter.map_while(Result::ok).for_each(|part| drop(decode(&part.body, None, &params, &context)));
    }
});

fn json_of(batch: &Batch) -> String {
    let (mut writer, mut out) = (JsonEvents::new(batch), Vec::new());
    for row in 0..batch.len() {
        let start = out.len();
        writer.write(&mut out, row, &|_| None);
        serde_json::from_slice::<serde::de::IgnoredAny>(&out[start..]).unwrap();
        out.push(b'\n');
    }
    String::from_utf8(out).unwrap()
}

fn check_written_back(batch: &Batch) {
    let json = json_of(batch);
    let again = decode(json.as_bytes(), None, &WriteParams::default(), &CONTEXT).unwrap();
    assert_eq!(json_of(&again.batch), json, "{:?}", again.rejects);
    // An event that differed in any value would not fold into its original.
    let events = events_of(batch);
    let both = [events_of(&again.batch), events.clone()].concat();
    assert_eq!(distinct_by_time(&both), distinct_by_time(&events));
}
