use std::io::Cursor;

use penstock_formats::{PART_BYTES, SplitError, Splitter, decode};

use crate::{CONTEXT, params, read, summary};

#[test]
fn parts_of_any_size_read_as_the_whole_file_does() {
    let rows = |row: &dyn Fn(usize) -> String| (1..=12).map(row).collect::<String>();
    let or_bad = |index, text: &'static str| if index == 7 { "oops" } else { text };
    let objects = rows(&|index| format!("{{\"ts\":{index},\"s\":\"],é\",\"x\":{}}},\n", or_bad(index, "1")));
    let csv = "Title\r\ndate;id;s;x\r\n".to_owned()
        + &rows(&|index| {
            format!("{}/02/{};a;\"b\r\nc\";1,{}\r\n", index + 1, or_bad(index, "2024"), 2000 / index)
        });
    let files = [
        (
            "",
            rows(&|index| format!("m,id=a s=\"b\nm,id=b x=1\n\",x={} {index}\r\n", or_bad(index, "1")))
                .into_bytes(),
        ),
        ("", rows(&|index| format!("{{\"id\":1,\"ts\":{index}{}\r\n", or_bad(index, "}"))).into_bytes()),
        ("", rows(&|index| format!("{{\n  \"id\": 1,\n  \"ts\": {index}\n}}\n")).into_bytes()),
        ("device=a", format!("[{objects}{{\"ts\":99}}]").into_bytes()),
        ("device=a", format!("[{objects}").into_bytes()),
        (
            "records_key=r.all",
            format!("{{\"id\":\"a\",\"r\":{{\"all\":[{objects}],\"n\":[1]}}}}\n").repeat(2).into_bytes(),
        ),
        (
            "records_key=r.all&tag_keys=site",
            ["a", "b"]
                .map(|id| format!("{{\"r\":{{\"all\":[{objects}]}},\"id\":\"{id}\",\"site\":\"{id}\"}}\n"))
                .concat()
                .into_bytes(),
        ),
        (
            "",
            format!(
                "[{{\"bn\":\"p\",\"bt\":1.7e9}},{}]",
                rows(&|index| format!(
                    "{{\"t\":{index},\"v\":1,\"{}\":1}},",
                    if index == 7 { "x_" } else { "x" }
                ))
            )
            .into_bytes(),
        ),
        ("", format!("\u{feff}{csv}").encode_utf16().flat_map(u16::to_be_bytes).collect()),
        ("", csv.into_bytes()),
        ("", crate::senml::CBOR.to_vec()),
    ];
    for (query, file) in files {
        let mut expected = summary(&read(query, &file).unwrap(), 0);
        expected.sort();
        assert!(expected.len() >= 3);
        for part_bytes in (1..150).chain([PART_BYTES]) {
            let input = if part_bytes % 10 == 0 { crate::limits::gzip(&file) } else { file.clone() };
            let splitter = Splitter::seekable(Cursor::new(&input), &params(query), part_bytes).unwrap();
            let (params, mut found, mut input_bytes) = (splitter.plan().params.clone(), Vec::new(), 0);
            for part in splitter.map(Result::unwrap) {
                assert!(part.body.len() < 2 * part_bytes + 200);
                found.extend(summary(
                    &decode(&part.body, None, &params, &CONTEXT).unwrap(),
                    part.record_offset,
                ));
                input_bytes = part.input_bytes;
            }
            found.sort();
            assert_eq!((found, input_bytes), (expected.clone(), input.len() as u64), "parts of {part_bytes}");
        }
    }
}

#[test]
fn a_stream_fails_on_keys_that_its_earlier_parts_lacked() {
    let file = format!(r#"{{"id":"a","r":[{}],"kind":"env"}}"#, [r#"{"ts":1}"#; 9].join(","));
    for part_bytes in 20..file.len() - 20 {
        let last = Splitter::new(file.as_bytes(), &params("records_key=r"), part_bytes).unwrap().last();
        assert!(matches!(last, Some(Err(SplitError::KeysAfterRecords))), "parts of {part_bytes}");
    }
}

#[test]
fn the_plan_says_what_was_found() {
    let plan =
        |file: &str| Splitter::new(file.as_bytes(), &params(""), 40).map(|splitter| splitter.plan().clone());
    let keyed = plan("Date,Time,DevEUI\n2024-05-01,10:00,a").unwrap();
    assert_eq!((keyed.device_key.as_deref(), keyed.time_key.as_deref()), (Some("DevEUI"), Some("Date,Time")));
    assert!(
        !keyed.lacks_time && plan("{\"id\":1}").unwrap().lacks_time && plan("m,id=1 x=1").unwrap().lacks_time
    );
    assert!(plan("{\"sn\":1,\"ts\":1}").unwrap().no_device.unwrap().contains("--device-key"));
    assert!(plan("id,x\na,1").unwrap_err().to_string().contains("--time-key"));
    let late_proof = format!("date,id\n{}13/02/2024,a\n", "01/02/2024,a\n".repeat(9));
    assert!(matches!(plan(&late_proof), Err(SplitError::DateOrder)));
}
