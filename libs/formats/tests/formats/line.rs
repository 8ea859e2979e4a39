use influxdb_line_protocol::{FieldValue, parse_lines};
use penstock_event::Value;
use rand::prelude::*;

use crate::{check, read};

#[test]
#[rustfmt::skip]
fn lines() {
    check(&[
        ("", "env,device=a,site=n t=21.5,n=9i,u=18446744073709551615u,b=T,s=\"x\" 1", "a/env,site=n b=true n=9 s=\"x\" t=21.5 u=18446744073709551615 1"),
        ("", "m,device=a x=1\r\n\r\n # note\r\nm,device=a x=-1.2e+2 \r\n", "a/m x=1.0 now+0 | a/m x=-120.0 now+1"),
        ("", "m,host=h,Device-ID=a x=1 1", "a/m,host=h x=1.0 1"),
        ("", "m,z=1,place=San\\ Jose x=1 1", "place=San Jose,z=1/m,place=San Jose,z=1 x=1.0 1"),
        ("", "m,site=n id=7i 1\nm,site=n id=\"a\",x=1 1\nm id=7i,x=1 1", "site=n/m,site=n id=7 1 | a/m,site=n x=1.0 1 | 7/m x=1.0 1"),
        ("", "m x=1", "!1:device"),
        ("", "m,a=1,id=x f=1 1\nm,id=y,a=1 f=1 2\nm,id=z a=1,f=1 3\nm,idx=w f=1 4", "x/m,a=1 f=1.0 1 | y/m,a=1 f=1.0 2 | z/m a=1.0 f=1.0 3 | idx=w/m,idx=w f=1.0 4"),
        ("device=a", "m,site=n x=1 1\nm device=\"a\",x=1 2", "a/m,site=n x=1.0 1 | a/m x=1.0 2"),
        ("", "m\\ 1,device=a\\,b k\\=1=\"q\\\"\\\\\\n\" 1", "a,b/m 1 k=1=\"q\\\"\\\\\\\\n\" 1"),
        ("", "m,device=a s=\"one\nm,device=b x=1\" 1", "a/m s=\"one\\nm,device=b x=1\" 1"),
        ("", "m,device=a x=bad,s=\"one\nm,device=b x=1\n\" 1", "!1:syntax"),
        ("", "m,device=a s=\"open\nm,device=b s=\"x\" 1", "b/m s=\"x\" 1 | !1:syntax"),
        ("", "m,device=a t=nan,u=-inf,v=ovf,w=NaN,x=1 1", "a/m x=1.0 1"),
        ("", "m,device=a x=1 1\nm,device=a\nm,device= x=1\nm,device=a x=\nm,device=a x=1 1x", "a/m x=1.0 1 | !2:syntax | !3:syntax | !4:syntax | !5:time"),
        ("", "m,device=a x=9223372036854775808i\nm,device=a x=1.5i\nm,device=a,k=1,k=2 x=1", "!1:syntax | !2:syntax | !3:syntax"),
        ("", "m,device=a x=-9223372036854775808i 1714557600123456789", "a/m x=-9223372036854775808 2024-05-01T10:00:00.123456789Z"),
        ("precision=ms", "m,device=a x=1 1500", "a/m x=1.0 1.5"),
        ("precision=h", "m,device=a x=1 1714557600", "!1:time"),
        ("device=b&kind=k", "m,device=a,host=h x=1 1", "b/k,device=a,host=h x=1.0 1"),
        ("device_key=host", "disk,device=sda,host=h x=1 1\ndisk,device=sda x=1 1", "h/disk,device=sda x=1.0 1 | !2:device"),
        ("", "disk,device=sda,host=h x=1 1\nenv,device=a,host=h x=1 1\ndisk,device=b x=1 1", "h/disk,device=sda x=1.0 1 | a/env,host=h x=1.0 1 | b/disk x=1.0 1"),
        ("device_key=device", "disk,device=sda,host=h x=1 1", "sda/disk,host=h x=1.0 1"),
        ("time_key=at&tag_keys=n", "m,device=a x=1,at=5i,n=2i 1", "a/m,n=2 x=1.0 5"),
        ("time_key=none", "m,device=a x=1 1", "a/m x=1.0 now+0"),
        ("", "temp=21&hum=40", "error: is not JSON, line protocol"),
    ]);
}

fn name(rng: &mut StdRng, escapes: &[&str]) -> String {
    let plain = ["a", "Z", "7", "_", "-", ".", "é", "温", "/", "\"", "'", "#", "\\n", "\\\\", "longer_name"];
    let mut piece = |_| *if rng.random_bool(0.1) { escapes } else { &plain }.choose(rng).expect("not empty");
    // The other parser refuses a name that ends in a backslash.
    std::iter::once("k").chain((0..4).map(&mut piece)).chain(["z"]).collect()
}

fn field_value(rng: &mut StdRng) -> String {
    match rng.random_range(0..8) {
        0 => format!("{}i", rng.random::<i64>() >> rng.random_range(0..64)),
        1 => format!("{}u", rng.random::<u64>() >> rng.random_range(0..64)),
        2 => ["t", "T", "true", "True", "TRUE", "f", "F", "false", "False", "FALSE"][rng.random_range(0..10)]
            .into(),
        3 => format!("\"{}\"", name(rng, &[" ", ",", "=", "\n"]).replace('"', "\\\"")),
        4 => format!("{:.3}e+{}", rng.random_range(-9.0..9.0), rng.random_range(0..300)),
        _ => format!(
            "{:.*}",
            rng.random_range(0..20),
            rng.random_range(-1.0..1.0) * 10f64.powi(rng.random_range(0..12))
        ),
    }
}

#[test]
fn agrees_with_the_influxdb_parser() {
    let rng = &mut StdRng::seed_from_u64(1);
    let escapes = ["\\ ", "\\,", "\\="];
    for _ in 0..5000 {
        let mut text = name(rng, &escapes[..2]);
        for index in 0..rng.random_range(0..4) {
            text += &format!(",{}{index}={}", name(rng, &escapes), name(rng, &escapes));
        }
        for (index, gap) in [" ", ",", ",", ","].iter().enumerate().take(rng.random_range(1..5)) {
            text += &format!("{gap}{}{index}={}", name(rng, &escapes), field_value(rng));
        }
        text += &format!(" {}", rng.random::<i64>());
        let theirs = parse_lines(&text).next().unwrap().unwrap_or_else(|error| panic!("{text}: {error}"));
        let batch = read("device=d&precision=ns&format=line", &text).unwrap().batch;
        assert_eq!(batch.times(), [theirs.timestamp.unwrap()], "{text}");
        assert_eq!(batch.series_of(0).kind(), theirs.series.measurement.as_str(), "{text}");
        let tags = theirs.series.tag_set.iter().flatten();
        let mut tags: Vec<_> = tags.map(|(key, value)| (key.as_str(), value.as_str())).collect();
        tags.sort();
        assert_eq!(batch.series_of(0).tags().collect::<Vec<_>>(), tags, "{text}");
        let mut values: Vec<_> =
            theirs.field_set.iter().map(|(key, value)| (key.as_str(), ours(value))).collect();
        values.sort_by_key(|(key, _)| *key);
        assert_eq!(batch.rows().values(0).collect::<Vec<_>>(), values, "{text}");
    }
}

fn ours<'a>(value: &'a FieldValue) -> Value<'a> {
    match value {
        FieldValue::I64(number) => Value::Signed(*number),
        FieldValue::U64(number) => Value::Unsigned(*number),
        FieldValue::F64(number) => Value::Float(*number),
        FieldValue::String(text) => Value::Text(text.as_str()),
        FieldValue::Boolean(flag) => Value::Bool(*flag),
    }
}
