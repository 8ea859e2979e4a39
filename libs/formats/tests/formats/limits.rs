use std::io::Write;

use penstock_formats::{Encoding, InflateError, JsonEvents, inflate};

use crate::{read, summary};

#[test]
fn deep_nesting_and_bad_bytes_cost_one_record() {
    let deep = format!("{{\"x\":{}{}}}\n{{\"ts\":1}}", "[".repeat(10_000), "]".repeat(10_000));
    for (body, expected) in [
        (deep.as_bytes(), ["a 1", "!1:limit"]),
        (b"{\"s\":\"\xff\"}\n{\"ts\":1}", ["a 1", "!1:syntax"]),
        (b"m x=1 1\nm,k=\xff x=1 2", ["a/m x=1.0 1", "!2:syntax"]),
    ] {
        assert_eq!(summary(&read("device=a", body).unwrap(), 0), expected);
    }
}

#[test]
fn a_noisy_device_leaves_room_for_other_rejects() {
    let others: String = (0..2000).map(|device| format!("m,device={device} x=?\n")).collect();
    let decoded = read("", format!("m,device=noisy x={}\n", "?".repeat(2000)).repeat(500) + &others).unwrap();
    let noisy = decoded.rejects.iter().filter(|reject| reject.device.as_deref() == Some("noisy"));
    assert_eq!((decoded.rejected, decoded.rejects.len(), noisy.count()), (2500, 1000, 100));
    assert!(decoded.rejects.iter().all(|reject| reject.raw.len() <= 1024 && reject.message.len() < 300));
}

#[test]
fn names_cannot_take_far_more_memory_than_the_body() {
    let fields: String = (0..100).map(|field| format!("\"{field}\":1,")).collect();
    let prefixed: String = (0..500).map(|record| format!("{{\"{record:0900}\":{{{fields}}}}}\n")).collect();
    let tiny: String = (0..50_000).map(|device| format!("{{\"id\":{device}}}")).collect();
    for (query, body) in [("device=a".into(), prefixed), (format!("kind={}", "k".repeat(1000)), tiny)] {
        let decoded = read(&query, &body).unwrap();
        assert!(decoded.batch.memory_bytes() < (17 << 20) + 10 * body.len());
        assert_eq!(decoded.rejects[0].reason, "limit");
    }
}

#[test]
fn a_spilled_text_is_written_back_whole() {
    let text = "x".repeat(100_000);
    let decoded = read("device=a", format!(r#"{{"s":"{text}"}}"#)).unwrap();
    let mut out = Vec::new();
    JsonEvents::new(&decoded.batch).write(&mut out, 0, &|_| Some(&decoded.spills[0].text));
    assert!(out.ends_with(format!(r#"{{"s":"{text}"}}}}"#).as_bytes()));
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).expect("a vector takes every write")
}

#[test]
fn inflating_joins_members_and_stops_at_the_limit() {
    let zstd = |bytes: &[u8]| zstd::encode_all(bytes, 1).unwrap();
    for (header, body) in
        [("GZIP", [gzip(b"ab"), gzip(b"cd")].concat()), ("zstd", [zstd(b"ab"), zstd(b"cd")].concat())]
    {
        let encoding = Encoding::parse(header).unwrap();
        assert_eq!(inflate(&body, encoding, 4).unwrap(), b"abcd");
        assert_eq!(inflate(&body, encoding, 3), Err(InflateError::TooLarge));
        assert!(matches!(inflate(&body[..body.len() - 1], encoding, 4), Err(InflateError::Invalid(_))));
    }
    assert_eq!(Encoding::parse("br"), None);
}
