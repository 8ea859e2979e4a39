use penstock_event::testing::{batch_of, distinct_by_time, events_of, random_events};
use penstock_formats::{JsonEvents, Splitter};
use rand::prelude::*;

use crate::{params, read};

#[test]
fn what_a_read_returns_can_be_written_back() {
    for seed in 0..100 {
        let events =
            distinct_by_time(&random_events(&mut StdRng::seed_from_u64(seed), 50, 12_345_678_901_234_567));
        let write = |batch| {
            let (mut writer, mut out) = (JsonEvents::new(&batch), Vec::new());
            for row in 0..batch.len() {
                let start = out.len();
                writer.write(&mut out, row, &|_| None);
                serde_json::from_slice::<serde_json::Value>(&out[start..]).unwrap();
                out.push(b'\n');
            }
            out
        };
        let json = write(batch_of(&events));
        let batch = read("", &json).unwrap().batch;
        // An event that differed in any value would not fold into its original.
        assert_eq!(distinct_by_time(&[events_of(&batch), events.clone()].concat()), events, "seed {seed}");
        assert_eq!(write(batch), json, "seed {seed}");
    }
}

#[test]
fn floats_are_read_as_the_standard_library_reads_them() {
    let rng = &mut StdRng::seed_from_u64(2);
    for _ in 0..2000 {
        let text = format!(
            "{:.*}",
            rng.random_range(1..22),
            rng.random_range(-1.0..1.0) * 10f64.powi(rng.random_range(0..18))
        );
        for body in [format!("m x={text}"), format!("{{\"x\":{text}}}"), format!("ts,x\n1,{text}")] {
            let batch = read("device=a", &body).unwrap().batch;
            assert_eq!(batch.columns()[0].words(), [text.parse::<f64>().unwrap().to_bits()], "{body}");
        }
    }
}

#[test]
fn damaged_bodies_never_panic() {
    let samples: [&[u8]; 7] = [
        "m\\ é,device=a,k=v s=\"é\\\"\n\",x=1.5,n=2i 1714557600\nm,k=v x=nan\r\n".as_bytes(),
        "{\"id\":\"é\\u00e9\",\"time\":\"2024-05-01T10:00:00.5+02:00\",\"tags\":{\"a\":1}}\n{\"id\":1,\"l\":[1,{\"b\":2e3}]}".as_bytes(),
        b"{\"id\":\"a\",\n \"r\":[{\"ts\":1.5e9,\"x\":1},{\"date\":\"1-May-24\",\"time\":\"1:00 PM\"}]}",
        "Title\n\"Date\";id;é\n13/01/2024 10:00;\"a\"\"\n\";−1.234,5\n01/02/24;b;1,234\n".as_bytes(),
        b"ts,id,x\r\n\"1\",1714557600,a,1.234\r\n\"2\",20240501,a,007\r\n",
        b"[{\"bn\":\"p\",\"bt\":1.7e9,\"bv\":1,\"n\":\"t\",\"v\":1},{\"t\":-5,\"s\":2.5}]",
        crate::senml::CBOR,
    ];
    let queries = [
        "",
        "",
        "device=a",
        "records_key=r",
        "time_key=none&tag_keys=x",
        "precision=h",
        "format=csv",
        "format=line",
        "format=thingsboard",
        "format=senml",
        "format=cbor",
    ];
    let rng = &mut StdRng::seed_from_u64(3);
    for _ in 0..10_000 {
        let mut body = samples.choose(rng).unwrap().to_vec();
        for _ in 0..rng.random_range(1..6) {
            let at = rng.random_range(0..=body.len());
            let source = samples.choose(rng).unwrap();
            let from = rng.random_range(0..source.len());
            match rng.random_range(0..8) {
                0 => body.truncate(at),
                1 => body.insert(at, rng.random()),
                2 | 3 => drop(body.drain(at..body.len().min(at + 2))),
                _ => drop(body.splice(at..at, source[from..].iter().copied().take(rng.random_range(1..6)))),
            }
        }
        let query = queries.choose(rng).unwrap();
        if let Ok(decoded) = read(query, &body) {
            assert!(decoded.rejects.iter().all(|reject| reject.record > 0 && !reject.message.is_empty()));
        }
        if let Ok(splitter) = Splitter::new(&body[..], &params(query), rng.random_range(1..60)) {
            assert!(splitter.take(1000).count() < 1000, "{body:?}");
        }
    }
}
