use crate::{check, read, summary};

#[test]
#[rustfmt::skip]
fn json() {
    check(&[
        ("", r#"[{"bn":"p:","bt":1714557600.001,"bu":"A","n":"i","v":1.2},{"n":"u","u":"V","t":-5,"v":120}]"#, "p:,unit=A i=1.2 2024-05-01T10:00:00.001Z | p:,unit=V u=120 2024-05-01T09:59:55.001Z"),
        ("", r#"[{"bn":"p","bv":10,"bs":1},{"v":1,"s":2,"t":-60},{"n":"s","vs":"on"}]"#, "p value=11 value.sum=3 2027-01-01T11:59:00Z | p s=\"on\" now+0"),
        ("device=a", r#"[{"n":"t","v":nan},{"bn":"in/","n":"t","vb":true}]"#, "a now+0 | a,base_name=in/ t=true now+1"),
        ("", r#"[{"n":"t","v":1}]"#, "!1:device"),
        ("", r#"[{"bn":"p","n":"t","v":1,"x_":1},{"n":"t","v":1,"vs":"x"},{"n":"t","v":2,"x":1}]"#, "p t=2 now+0 | !1:syntax | !2:syntax"),
        ("", r#"[{"bn":"p","bver":11,"v":1},{"v":2}]"#, "!1:syntax | !2:syntax"),
        ("", r#"[{"bn":"p","v":1},{"bn":q,"v":2},{"v":3}]"#, "p value=1 now+0 | !2:syntax | !3:syntax"),
        ("device=a", r#"[{"bt":1,"temp":2}]"#, "!1:syntax"),
        ("device=a", r#"[{"n":3,"temp":2}]"#, "a n=3 temp=2 now+0"),
    ]);
}

/// Three records: a half-precision float, a decimal fraction and bytes.
pub const CBOR: &[u8] = b"\x83\xa4\x21\x61p\x22\x1a\x66\x32\x12\xa0\x00\x61a\x02\xf9\x3e\x00\
    \xa3\x00\x61b\x06\x20\x02\xc4\x82\x21\x19\x6a\xb3\xbf\x00\x61c\x08\x42\xfb\xff\xff";

#[test]
fn cbor() {
    let expected = [
        "p a=1.5 2024-05-01T10:00:00Z",
        "p b=273.15 2024-05-01T09:59:59Z",
        "p c=\"-_8\" 2024-05-01T10:00:00Z",
    ];
    assert_eq!(summary(&read("", CBOR).unwrap(), 0), expected);
    assert!(read("", &CBOR[..20]).unwrap_err().to_string().contains("not SenML CBOR"));
}
