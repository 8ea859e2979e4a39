//! `penstock import`.

use tempfile::NamedTempFile;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::command_line::{Outcome, client, pipe, readings, run};
use crate::start;

fn file_of(text: &str) -> (NamedTempFile, String) {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    let path = file.path().display().to_string();
    (file, path)
}

#[tokio::test]
async fn a_file_is_read_one_way_throughout_and_its_rejects_are_placed() {
    let server = start(&[]).await;
    // Only the last row shows that the day comes first.
    let rows: String = (0..200).map(|row| format!("01/02/2024 10:00;a;{row},5\n")).collect();
    let (_file, path) = file_of(&format!("Date Time;Sensor ID;x\n{rows}oops;a;1\n13/02/2024 10:00;a;1\n"));
    for _ in 0..2 {
        let outcome =
            run(&server, &format!("import {path} --part-bytes 500")).await.fails_with("rejected 1 record");
        assert!(outcome.notes.contains(r#"device from "Sensor ID", time from "Date Time""#), "{outcome:?}");
        assert!(
            outcome.notes.contains(&format!("{path}:202: ")) && outcome.out.contains("201 events"),
            "{outcome:?}"
        );
        let events = server.admin().events(&[]).await.unwrap();
        assert_eq!(events.len(), 201);
        // Readings that tie are read back in their order of arrival.
        for (row, event) in events[..200].iter().enumerate() {
            assert!(
                event["time"] == "2024-02-01T10:00:00Z" && event["values"]["x"] == row as f64 + 0.5,
                "{event}"
            );
        }
    }
}

#[tokio::test]
async fn a_file_that_lacks_times_or_devices_is_refused_until_they_are_given() {
    let server = start(&[]).await;
    pipe(&server, "import", r#"{"id":"a","x":1}"#).await.fails_with("--time-key none");
    pipe(&server, "import", r#"{"serial":"a","ts":1}"#).await.fails_with("--device-key");
    run(&server, "import missing.csv").await.fails_with("missing.csv");
    let tried = pipe(&server, "import --device-key serial --dry-run", r#"{"serial":"a","ts":1,"x":1}"#).await;
    assert_eq!(tried.items()[0]["device"], "a");
    assert_eq!(server.admin().count().await.unwrap(), 0);

    pipe(&server, "import --time-key none", r#"{"id":"a","x":1}"#).await.ok();
    let token = run(&server, "token create --scopes write --device b").await.ok().out;
    let bound =
        pipe(&server, &format!("import --token {}", token.trim()), "time,x\n2024-01-01,1\n").await.ok();
    assert!(bound.notes.contains(r#"device "b""#), "{bound:?}");
    assert_eq!(server.admin().count().await.unwrap(), 2);
}

#[tokio::test]
async fn what_may_be_a_mistake_is_told() {
    let server = start(&[]).await;
    for (file, warning) in [
        ("time,id,x\n", "no records"),
        (
            "time,id,x\n2024-01-01,a,1.5\n2024-01-02,a,(3.25)\n",
            r#""x" holds numbers but also text, such as "(3.25)""#,
        ),
        ("m,id=a x=1 1700000000\nm,id=a x=2\n", "1 record had no time"),
    ] {
        let outcome = pipe(&server, "import --part-bytes 25", file).await.ok();
        assert!(outcome.notes.contains(warning), "{outcome:?}");
    }
}

#[tokio::test]
async fn keys_after_a_piped_wrappers_records_reach_every_part() {
    let server = start(&[]).await;
    let records: Vec<String> = (1..=100).map(|time| format!(r#"{{"ts":{time},"x":1}}"#)).collect();
    let wrapper = format!(r#"{{"data":[{}],"device":"a","kind":"env"}}"#, records.join(","));
    pipe(&server, "import --records-key data --part-bytes 300", &wrapper).await.ok();
    assert_eq!(server.admin().events(&[("device", "a"), ("kind", "env")]).await.unwrap().len(), 100);
}

#[tokio::test]
async fn an_import_outlasts_a_restart() {
    let mut server = start(&[]).await;
    let lines = readings(20_000, 50);
    let (before, after) = lines.split_at(lines.len() / 2);
    let mut import = client(server.url(), &["import", "--part-bytes", "20KB"]).spawn().unwrap();
    import.stdin.as_mut().unwrap().write_all(before.as_bytes()).await.unwrap();
    let has_begun = || async { Ok((server.admin().count().await? > 5000).then_some(())) };
    penstock_loadtest::wait_for("the first parts", std::time::Duration::from_secs(60), has_begun)
        .await
        .unwrap();
    server.kill().unwrap();
    let mut notes = BufReader::new(import.stderr.take().unwrap()).lines();
    let restart = async {
        while !notes.next_line().await.unwrap().unwrap().contains("again") {}
        server.restart().await.unwrap();
    };
    assert!(tokio::join!(Outcome::of_child(import, after), restart).0.ok().out.contains("20,000 events"));
    assert_eq!(server.admin().count().await.unwrap(), 20_000);
}

#[tokio::test]
async fn a_small_body_limit_needs_small_parts() {
    let server = start(&["--body-bytes", "20KB"]).await;
    pipe(&server, "import", &readings(1000, 5)).await.fails_with("--part-bytes");
    pipe(&server, "import --part-bytes 10KB", &readings(1000, 5)).await.ok();
    assert_eq!(server.admin().count().await.unwrap(), 1000);
}

#[tokio::test]
async fn an_export_imports_unchanged() {
    let server = start(&[]).await;
    let line =
        |index| format!("env,device=+{index},site=a temp={index}i,code=\"{index}\",note=\"=1,2\" {index}\n");
    server.admin().write("/v1/events", (1..50).map(line).collect::<String>()).await.unwrap();
    let events = run(&server, "query").await.items();
    assert_eq!(events.len(), 49);
    for format in ["csv", "json", "ndjson"] {
        let export = run(&server, &format!("query --format {format}")).await.ok().out;
        run(&server, &format!("namespace create {format} --partitions 1")).await.ok();
        pipe(&server, &format!("import -n {format} --part-bytes 500"), &export).await.ok();
        assert_eq!(run(&server, &format!("query -n {format}")).await.items(), events, "{format}");
    }
}
