use crate::{check, read, summary};

#[test]
#[rustfmt::skip]
fn layouts() {
    check(&[
        ("", "time,device,t\r\n1,007,21.5\r\n\r\n,,\r\n2,b,", "007 t=21.5 1 | b 2"),
        ("", "\u{feff}sep=;\nts;id;t\n1;a;2", "a t=2 1"),
        ("", "Export version=2\nDate,2024-05-01\n\nts\tid\tt\r1\ta\t2\r", "a t=2 1"),
        ("", "ts|id|kind|tags.site|t\n1|a|env|n|2", "a/env,site=n t=2 1"),
        ("device=a", "\"date\",\"t\"\n\"1\",\"2024-05-01 10:00:00\",2\n\"2\",\"2024-05-02\",3", "a t=2 2024-05-01T10:00:00Z | a t=3 2024-05-02T00:00:00Z"),
        ("device=a", ",ts,t,t,\n0,1,2,3,4", "a column_5=4 t=2 t_4=3 1"),
        ("device=a", "ts,t\n1,2,\n2,3,", "a t=2 1 | a t=3 2"),
        ("device=a", "date,t\n2024-05-01,21,5\n2024-05-02,22,5", "!2:syntax | !3:syntax"),
        ("device=a", "ts,s\n1,\"a,\"\"b\"\"\nc\"\n2,\"open\n3,\"x\"\n4\n# end", "a s=\"a,\\\"b\\\"\\nc\" 1 | a s=\"x\" 3 | !4:syntax | !6:syntax"),
        ("device=a", "ts,t,h\n1,2,3\nts,t,h\n2,3,4\nts,h,t\n3,4,5", "a h=3 t=2 1 | a h=4 t=3 2 | !5:syntax | !6:syntax"),
        ("", "time,ts,device_id,id\n,1,a,x\n2,1,,x", "!2:time | !3:device"),
        ("device=a&time_key=Tag,Uhr", "Tag;Uhr;t\n13.05.2024;10:00;2", "a t=2 2024-05-13T10:00:00Z"),
        ("device=a&time_key=none", "t,h\n1,2", "a h=2 t=1 now+0"),
        ("device=a&time_key=none", "1,2\n3,4", "error: no header"),
        ("device=a", "when,t\n1,2", "error: \"when\", \"t\"; name it with time_key"),
        ("", "ts,t\n1,2", "error: --device-key"),
        ("device=a", "time,t\n45413.5,2", "error: count of days"),
        ("device=a&format=csv", "time,t,h2024-05-01,2,32024-05-02,3,4", "error: --data-binary"),
        ("device=a", "time,t\n", ""),
    ]);
}

#[test]
#[rustfmt::skip]
fn cells() {
    check(&[
        ("device=a", "ts,a,b,c,d,e,f,g\n1,007,26011e05,1e3,+2,TRUE,nan,9007199254740993", "a a=\"007\" b=\"26011e05\" c=1000.0 d=2 e=true g=9007199254740993 1"),
        ("device=a", "ts;a;b\n1;-8,5;1,234\n2;-7;1.234,5", "a a=-8.5 b=1.234 1 | a a=-7 b=1234.5 2"),
        ("device=a", "ts;a\n1;1.234\n2;1.234,5", "a a=1234 1 | a a=1234.5 2"),
        ("device=a", "ts;a;b\n1;1.234;2,5", "error: set decimal"),
        ("device=a", "ts,a\n1,\"1,234\"", "error: set decimal"),
        ("device=a", "ts,a,b,c\n1,\"1,234\",2.5,\"1,2\"", "a a=1234 b=2.5 c=\"1,2\" 1"),
        ("device=a&decimal=comma", "ts;a;b;c\n1,5;1.234;192.168.100.200;1.2.3", "a a=1234 b=\"192.168.100.200\" c=\"1.2.3\" 1.5"),
    ]);
}

#[test]
#[rustfmt::skip]
fn date_orders() {
    check(&[
        ("device=a", "date,t\n01/02/2024,1\n13/02/2024,2", "a t=1 2024-02-01T00:00:00Z | a t=2 2024-02-13T00:00:00Z"),
        ("device=a", "date,t\n01/02/2024,1\n02/13/2024,2", "a t=1 2024-01-02T00:00:00Z | a t=2 2024-02-13T00:00:00Z"),
        ("device=a", "date,t\n01/02/2024,1", "!2:time"),
        ("device=a&date_order=mdy", "date,t\n01/02/2024,1\n13/02/2024,2", "a t=1 2024-01-02T00:00:00Z | !3:time"),
    ]);
}

#[test]
fn encodings() {
    let utf16: Vec<u8> = "\u{feff}ts\tid\t°C\n1\té\t2".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for body in [&utf16[..], b"ts,id,\xb0C\n1,\xe9,2"] {
        assert_eq!(summary(&read("", body).unwrap(), 0), ["é °C=2 1"]);
    }
    assert_eq!(summary(&read("", b"ts,id\n1,\xc3\xa9\n2,\xff").unwrap(), 0), ["é 1", "!3:syntax"]);
}
