use penstock_event::TimeRange;
use penstock_formats::time::{parse_bound, rfc3339};
use penstock_formats::{Context, WriteParams, decode};

use crate::{CONTEXT, NOW, params, read};

#[test]
fn written_times() {
    for (query, text, expected) in [
        ("", "2024-05-01T12:00:00.5+02:00", "2024-05-01T10:00:00.5Z"),
        ("", "2024/5/1 10:00 UTC", "2024-05-01T10:00:00Z"),
        ("", "2024-05-01 10:00:00,25 -0130", "2024-05-01T11:30:00.25Z"),
        ("", "20240501T100000Z", "2024-05-01T10:00:00Z"),
        ("", "20240501100000", "2024-05-01T10:00:00Z"),
        ("", "5/13/24 12:05 AM", "2024-05-13T00:05:00Z"),
        ("", "1-May-24 1:00:00 PM", "2024-05-01T13:00:00Z"),
        ("", "May 1, 2024", "2024-05-01T00:00:00Z"),
        ("", "Wed, 01 May 2024 10:00:00 GMT", "2024-05-01T10:00:00Z"),
        ("", "2016-12-31T23:59:60Z", "2016-12-31T23:59:59Z"),
        ("", "1714557600123", "2024-05-01T10:00:00.123Z"),
        ("", "1714557600123456", "2024-05-01T10:00:00.123456Z"),
        ("", "1.714557600123e9", "2024-05-01T10:00:00.123Z"),
        ("", "-1.5", "1969-12-31T23:59:58.5Z"),
        ("precision=us", "1714557600", "1970-01-01T00:28:34.5576Z"),
        ("tz=Europe/Paris", "2024-05-01 12:00", "2024-05-01T10:00:00Z"),
        ("tz=Europe/Paris", "2024-10-27 02:30", "2024-10-27T00:30:00Z"),
        ("tz= 02:00", "2024-05-01 12:00Z", "2024-05-01T12:00:00Z"),
        ("date_order=ymd", "24-05-01", "2024-05-01T00:00:00Z"),
        ("", "24-05-01", "rejected"),
        ("", "2024-02-30", "rejected"),
        ("", "2024-05-01 10:00 CST", "rejected"),
        ("", "10:00:00", "rejected"),
        ("", "9999-01-01", "rejected"),
    ] {
        let batch = read(query, format!(r#"{{"id":1,"time":"{text}"}}"#)).unwrap().batch;
        assert_eq!(
            batch.times().first().map_or("rejected".into(), |&time| rfc3339(time)),
            expected,
            "{text}"
        );
    }
}

#[test]
fn bounds() {
    for (text, expected) in [
        ("now", "2027-01-01T12:00:00Z"),
        ("-1h", "2027-01-01T11:00:00Z"),
        ("now-7d", "2026-12-25T12:00:00Z"),
        (" 30m", "2027-01-01T12:30:00Z"),
        ("2024-05-01", "2024-05-01T00:00:00Z"),
        ("2024-05-01T12:00:00 02:00", "2024-05-01T10:00:00Z"),
        ("1714557600", "2024-05-01T10:00:00Z"),
        ("9999-12-31", "2262-04-11T23:47:16.854775807Z"),
        ("1h", "refused"),
        ("", "refused"),
    ] {
        assert_eq!(parse_bound(text, NOW).map_or("refused".into(), rfc3339), expected, "{text}");
    }
}

#[test]
fn a_time_outside_the_allowed_range_says_which_end() {
    let context = Context { allowed: TimeRange { first: 10, last: 20 }, ..CONTEXT };
    let body = b"m,id=a x=1 9\nm,id=a x=1 10\nm,id=a x=1 20\nm,id=a x=1 21";
    let decoded = decode(body, None, &params("precision=ns"), &context).unwrap();
    assert_eq!(decoded.batch.times(), [10, 20]);
    assert!(
        decoded.rejects[0].message.contains("retention") && decoded.rejects[1].message.contains("future")
    );
}

#[test]
fn parameters_name_what_is_wrong_and_can_be_sent_on() {
    for (name, value) in
        [("devise", "a"), ("precision", "days"), ("tz", "UTC+2"), ("tz", "Mars"), ("device", "")]
    {
        assert!(WriteParams::default().set(name, value).unwrap_err().to_string().contains(name));
    }
    let pairs = params("device=a&device_key=b&precision=u&tz=Asia/Tokyo&delimiter=;&dry_run=").pairs();
    let query: Vec<String> = pairs.iter().map(|(name, value)| format!("{name}={value}")).collect();
    assert_eq!(query.join("&"), "device_key=b&precision=us&tz=Asia/Tokyo&delimiter=semicolon&dry_run=true");
    assert!(WriteParams::NAMES.iter().all(|(name, _)| *name == "device" || params("").set(name, "").is_ok()));
}
