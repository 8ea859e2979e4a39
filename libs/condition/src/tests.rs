use penstock_event::{Batch, Builder, SeriesKey, Value};

use crate::Condition;

/// Events 0 to 5.
fn events() -> Batch {
    let (mut builder, mut key) = (Builder::default(), SeriesKey::default());
    let mut add = |device, tags: &[(&str, &str)], values: &[(&str, Value)]| {
        values.iter().for_each(|(name, value)| builder.set(name, *value));
        builder.commit(key.build(device, "env", &mut tags.to_vec()).unwrap(), 0).unwrap();
    };
    add("pump-1", &[("site", "north"), ("floor", "2")], &[("temp", Value::Float(30.5))]);
    add("pump-1", &[("site", "north")], &[("temp", Value::Signed(30)), ("site", Value::Text("a\"b"))]);
    add("pump-2", &[("site", "south")], &[("on", Value::Bool(true)), ("odd name", Value::Float(-0.0))]);
    add("pump-2", &[], &[("temp", Value::Text("error")), ("big", Value::Signed((1 << 53) + 1))]);
    add("17", &[], &[("big", Value::Unsigned(u64::MAX)), ("device", Value::Text("pump-1"))]);
    add("17", &[], &[("big", Value::Float(9007199254740992.0)), ("motor.rpm", Value::Float(-1.5))]);
    builder.finish()
}

fn rows(flags: Vec<bool>) -> Vec<usize> {
    (0..flags.len()).filter(|&row| flags[row]).collect()
}

#[test]
fn conditions_choose_their_rows() {
    let cases: &[(&str, &[usize])] = &[
        ("temp > 30", &[0]),
        ("temp>=30.0", &[0, 1]),
        ("temp <= 3e1", &[1]),
        ("not temp > 30", &[1]),
        ("temp != 30", &[0, 3]),
        ("temp == 'error'", &[3]),
        ("temp not exists", &[2, 4, 5]),
        ("site = \"north\"", &[0]),
        ("tags.site = \"north\"", &[0, 1]),
        (r#"site = "a\"b""#, &[1]),
        ("floor = 2 AND floor < 2.5", &[0]),
        ("on = true or temp > 30 and site = 'south'", &[2]),
        ("(on = true or temp > 30) and not (site = 'south')", &[0]),
        ("device in ('pump-2', 17) and kind = 'env'", &[2, 3, 4, 5]),
        ("device not in ('pump-2', 17)", &[0, 1]),
        ("values.device = 'pump-1'", &[4]),
        ("`odd name` = 0 and values.`odd name` >= 0", &[2]),
        ("motor.rpm < -1", &[5]),
        ("big > 9007199254740992", &[3, 4]),
        ("big < 9007199254740993", &[5]),
        ("big = 18446744073709551615", &[4]),
        ("big < 18446744073709551616.0 and big > -1e300", &[3, 4, 5]),
    ];
    for (text, expected) in cases {
        assert_eq!(rows(Condition::parse(text).unwrap().matches(&events())), *expected, "{text}");
    }
}

#[test]
fn only_rows_with_a_named_field_are_concerned() {
    let concerned = |text| rows(Condition::parse(text).unwrap().concerns(&events()));
    assert_eq!(concerned("temp > 8 and kind = 'env' and tags.site = 'south'"), [0, 1, 3]);
    assert_eq!(concerned("site = 'north'"), [0, 1, 2]);
    assert_eq!(concerned("kind = 'alarm'").len(), 6);
    let condition = Condition::parse("a = 1 or tags.b = 1 or values.c = 1 or a = 2 or kind = 1").unwrap();
    assert_eq!(condition.fields().collect::<Vec<_>>(), ["a", "c"]);
}

#[test]
fn a_spilled_text_is_compared_by_its_hash() {
    let (mut builder, text) = (Builder::default(), "x".repeat(1000));
    (0..100).for_each(|field| builder.set(&format!("f{field:02}"), Value::Text(&text)));
    builder.commit(SeriesKey::default().build("pump", "env", &mut []).unwrap(), 0).unwrap();
    let batch = builder.finish();
    assert!(matches!(batch.rows().values(0).next(), Some(("f00", Value::SpilledText(_)))));
    assert_eq!(Condition::parse(&format!("f00 = '{text}'")).unwrap().matches(&batch), [true]);
    assert_eq!(Condition::parse("f00 = 'x'").unwrap().matches(&batch), [false]);
}

#[test]
fn an_error_points_at_the_place() {
    let cases = [
        ("", "at column 1 (the end): expected a name"),
        ("é > and", "at column 5 (\"and\"): expected a number"),
        ("site = north", "at column 8 (\"north\"): expected a number, true, false or a text"),
        ("site = 'north", "at column 8 (\"'north\"): this quote is not closed"),
        ("(a = 1 or b = 2", "at column 16 (the end): expected ')'"),
        ("a = 1 && b = 2", "at column 7 (\"&& b = 2\"): expected 'and', 'or' or the end"),
        ("a ~ 1", "at column 3 (\"~ 1\"): expected =, !="),
        ("30 < a", "at column 1 (\"30 < a\"): expected a name"),
        ("a = 1e999", "at column 5"),
        ("a = '\\é'", "at column 7"),
        ("time > 5", "times are chosen with from and to"),
        (&"(".repeat(4000), "nests at most 32 deep"),
        (&"not ".repeat(1000), "nests at most 32 deep"),
        (&"a = 1 or ".repeat(1000), "at most 4096 bytes"),
    ];
    for (text, expected) in cases {
        let message = Condition::parse(text).unwrap_err().to_string();
        assert!(message.contains(expected), "{text}: {message}");
    }
}
