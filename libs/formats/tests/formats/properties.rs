use penstock_event::testing::{batch_of, distinct_by_time, events_of, random_events};
use penstock_formats::{JsonEvents, Splitter};
use rand::prelude::*;

use crate::{params, read, summary};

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

/// Lines like an earlier one take a quicker way, which a line alone never does.
#[test]
fn a_line_among_many_like_it_is_read_as_it_is_alone() {
    let models = [
        "m,device=pump-1,site=north t=21.5,n=3i,rpm=-900 1714557600000000000",
        "m,site=é,host=a,floor=a-value-of-well-over-thirty-two-bytes t=0.125,bad=nan  1714557600",
        "m t=1,t=2,n=-0 1714557600000",
        "m t=1 1714557600",
    ];
    let changes =
        ["", "7", "0", "-", ".", "i", "e3", ",", "=", "\\", " ", "\t", "\0", "é", "#", "99999999999999999"];
    let (rng, long) = (&mut StdRng::seed_from_u64(4), "x".repeat(1100));
    for _ in 0..400 {
        let (model, query) =
            (models.choose(rng).unwrap(), ["", "device=pump-1", "kind=k&precision=ns"].choose(rng).unwrap());
        let query = format!("format=line&{query}");
        let mut lines = vec![model.to_string(); 100];
        for line in lines.iter_mut().skip(12).step_by(rng.random_range(3..80)) {
            let at = line.floor_char_boundary(rng.random_range(0..=line.len()));
            let end = line.ceil_char_boundary(at + rng.random_range(0..2));
            let change = if rng.random_ratio(1, 30) { &long } else { *changes.choose(rng).unwrap() };
            line.replace_range(at..end, change);
        }
        // Arrival times count up within a body.
        let outcomes = |body: &str, offset| {
            let outcomes = summary(&read(&query, body).unwrap(), offset).into_iter();
            outcomes.map(|outcome| outcome.split("now+").next().unwrap().to_owned())
        };
        let mut alone: Vec<String> =
            (0..).zip(&lines).flat_map(|(offset, line)| outcomes(line, offset)).collect();
        alone.sort_by_key(|outcome| outcome.starts_with('!'));
        let body = lines.join(["\n", "\r\n", "\r"].choose(rng).unwrap());
        assert_eq!(outcomes(&body, 0).collect::<Vec<_>>(), alone, "{query} {body}");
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
