use penstock_formats::{Context, decode};

use crate::{CONTEXT, check, params, read};

#[test]
#[rustfmt::skip]
fn values() {
    check(&[
        ("device=a", r#"{"t":21.5,"motor":{"rpm":900},"s":"007","n":null,"l":[1, {"a": nan}, "\n"]}"#, r#"a l=[1,{"a":null},"\n"] motor.rpm=900 s="007" t=21.5 now+0"#),
        ("device=a", r#"{"i":9007199254740993,"u":18446744073709551615,"f":18446744073709551616}"#, "a f=1.8446744073709552e+19 i=9007199254740993 u=18446744073709551615 now+0"),
        ("device=a", r#"{"a":nan,"b":-inf,"c":NaN,"d":ovf,"e":-Infinity,"f":1}"#, "a f=1 now+0"),
        ("device=a", r#"{"\u00e9":"\ud83d\ude00","x":1,"x":2,}"#, r#"a x=2 é="😀" now+0"#),
        ("device=a", "{temperature:42}", "a temperature=42 now+0"),
        ("device=a", "{\"x\":01}\n{\"x\":1e999}\n{\"x\":\"\\ud83d\"}\n{\"x\":21,5}", "!1:syntax | !2:syntax | !3:syntax | !4:syntax"),
        ("", "", ""),
    ]);
}

#[test]
#[rustfmt::skip]
fn keys() {
    check(&[
        ("", r#"{"id":7,"deviceName":"n","devEUI":"e","_date":"2020-01-01","_timestamp":5}"#, r#"e _date="2020-01-01" deviceName="n" id=7 5"#),
        ("", r#"{"id":42,"Date":"2024-05-01","Time":"10:00:01"}"#, "42 2024-05-01T10:00:01Z"),
        ("", r#"{"id":42,"date":"2024-05-01","time":1230}"#, "!1:time"),
        ("", r#"{"device":"a","kind":"k","time":1,"tags":{"device_id":"t"},"values":{"time":2,"id":3}}"#, "a/k,device_id=t id=3 time=2 1"),
        ("", r#"{"tags":{"host":"h","n":1},"x":1,"ts":1714557600.123456789}"#, "h,n=1 x=1 2024-05-01T10:00:00.123456789Z"),
        ("", r#"{"device":{"battery":3},"host":"h","time":"soon"}"#, "!1:time"),
        ("device=b", r#"{"device":"a","host":"h","ts":1}"#, r#"b device="a" host="h" 1"#),
        ("device_key=a.b&time_key=at&tag_keys=c,Site", r#"{"a":{"b":"d"},"at":1,"ts":2,"c":3,"site":"n"}"#, "d,c=3,site=n ts=2 1"),
        ("device=a&time_key=at", r#"{"ts":2}"#, "!1:time"),
        ("device=a&time_key=none", r#"{"ts":2}"#, "a ts=2 now+0"),
        ("", r#"{"events":[{"device":"a","time":1,"values":{"x":1}}],"next":"AQ"} {"events":[],"next":null} {"events":[],"position":"AQ","gaps":[]}"#, "a x=1 1"),
        ("device=a", r#"{"events":[{"device":"door"}]} {"events":[],"x":1}"#, r#"a events=[{"device":"door"}] now+0 | a events=[] x=1 now+1"#),
        ("device=a&records_key=rwos", r#"{"rows":[{"x":1}]} {"x":[1]}"#, "a x=[1] now+0 | !1:syntax"),
        ("records_key=r.all", r#"{"r":{"all":[{"ts":1,"id":"own"},7,{"ts":2}]},"device":"a","page":1}"#, "own 1 | a 2 | !2:syntax"),
    ]);
}

#[test]
#[rustfmt::skip]
fn a_bad_record_costs_only_itself() {
    check(&[
        ("device=a", "{\"ts\":1}\n{\"ts\":\n{\"ts\":3}\n\n[INFO] ready\n{\"ts\":6}{\"ts\":7}", "a 1 | a 3 | a 6 | a 7 | !2:syntax | !5:syntax"),
        ("device=a", "// note\n[\n {\n  \"ts\": 1\n }\n]", "a 1 | !1:syntax"),
        ("device=a", "// note\n[{\"ts\":1}]", "a 1 | !1:syntax"),
        ("device=a", "s\":1}\n{\"ts\":2}", "a 2 | !1:syntax"),
        ("device=a", r#"[{"ts":1},{"ts":oops,"l":[{"ts":9}]},3,{"ts":4}]"#, "a 1 | a 4 | !2:syntax | !3:syntax"),
        ("device=a", r#"[{"ts":1},{"ts":2"#, "a 1 | !2:syntax"),
        ("device=a", r#"[{"ts":1}"#, "a 1 | !2:syntax"),
        ("device=a", "{\n \"x\": oops,\n \"l\": [\n  {\"ts\":9}\n ]\n}\n{\"ts\":2}", "a 2 | !1:syntax"),
    ]);
}

#[test]
#[rustfmt::skip]
fn other_systems() {
    check(&[
        ("format=thingsboard&device=a", r#"[{"ts":5,"values":{"t":"21.5","id":"007"}},{"ts":5,"device":"x"}]"#, r#"a id="007" t=21.5 5 | a device="x" ts=5 now+0"#),
        ("records_key=metrics&kind_key=name&values_key=fields&device_key=tags.host", r#"{"metrics":[{"name":"disk","tags":{"host":"pi","device":"sda"},"fields":{"used":2},"timestamp":1}]}"#, "pi/disk,device=sda used=2 1"),
        ("records_key=metrics&kind_key=name&values_key=fields&device_key=tags.host", r#"{"name":"env","tags":{"host":"pi"},"fields":{"t":2},"timestamp":1}"#, "pi/env t=2 1"),
        ("device_key=end_device_ids.device_id&values_key=uplink_message.decoded_payload", r#"{"end_device_ids":{"device_id":"w"},"received_at":"2024-05-01T10:00:00.123456789Z","uplink_message":{"f_cnt":7,"decoded_payload":{"t":2}}}"#, "w t=2 uplink_message.f_cnt=7 2024-05-01T10:00:00.123456789Z"),
        ("device_key=deviceInfo.devEui&values_key=object", r#"{"time":"2024-05-01T10:00:00.123+00:00","deviceInfo":{"devEui":"a1"},"fCnt":7,"object":{"t":2}}"#, "a1 fCnt=7 t=2 2024-05-01T10:00:00.123Z"),
    ]);
}

#[test]
fn a_missing_device_lists_the_keys_and_the_fix() {
    let reject = &read("", r#"{"dev_addr":"26","rssi":-55}"#).unwrap().rejects[0];
    assert!(reject.message.contains(r#""dev_addr", "rssi""#) && reject.message.contains("--device-key"));
    assert_eq!(reject.raw, r#"{"dev_addr":"26","rssi":-55}"#);
}

#[test]
fn a_bound_token_cannot_name_another_device() {
    let context = Context { device: Some("own"), ..CONTEXT };
    for (query, body, expected) in [
        ("", r#"{"device":"own","x":1}"#, None),
        ("", r#"{"device_id":"b","host":"b"}"#, None),
        ("", r#"{"Device":"b"}"#, Some("b")),
        ("", "m,device=b x=1", Some("b")),
        ("", "time,device\n1,b", Some("b")),
        ("device_key=sn", r#"{"sn":"b"}"#, Some("b")),
        ("device=b", r#"{"x":1}"#, Some("b")),
    ] {
        let decoded = decode(body.as_bytes(), None, &params(query), &context).unwrap();
        assert_eq!(decoded.other_device.as_deref(), expected, "{body}");
        assert!(expected.is_some() || decoded.batch.series_of(0).device() == "own");
    }
}
