//! The client commands, as a script runs them.

use std::process::Stdio;

use penstock_loadtest::{ADMIN_TOKEN, Server, free_port};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};

use crate::{PROGRAM, start};

/// With none of the caller's variables, and every stream piped.
pub fn client(url: &str, args: &[&str]) -> Command {
    let mut command = Command::new(PROGRAM);
    command.args(args).env_clear().env("PENSTOCK_URL", url).env("PENSTOCK_ADMIN_TOKEN", ADMIN_TOKEN);
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    command
}

#[derive(Debug)]
pub struct Outcome {
    code: Option<i32>,
    pub out: String,
    pub notes: String,
}

impl Outcome {
    pub async fn of(command: &mut Command, input: &str) -> Self {
        Self::of_child(command.spawn().unwrap(), input).await
    }

    pub async fn of_child(mut child: Child, input: &str) -> Self {
        let mut stdin = child.stdin.take().unwrap();
        let feed = async move { stdin.write_all(input.as_bytes()).await };
        let output = tokio::join!(child.wait_with_output(), feed).0.unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Self { code: output.status.code(), out: text(&output.stdout), notes: text(&output.stderr) }
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.code, Some(0), "{self:?}");
        self
    }

    #[track_caller]
    pub fn fails_with(self, part: &str) -> Self {
        assert!(self.code == Some(1) && self.notes.contains(part), "expected {part:?}: {self:?}");
        self
    }

    #[track_caller]
    pub fn items(self) -> Vec<Value> {
        self.ok().out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

/// `line` is split at each space.
pub async fn run(server: &Server, line: &str) -> Outcome {
    pipe(server, line, "").await
}

pub async fn pipe(server: &Server, line: &str, input: &str) -> Outcome {
    Outcome::of(&mut client(server.url(), &line.split(' ').collect::<Vec<_>>()), input).await
}

/// A reading a second, from as many devices in turn.
pub fn readings(count: usize, device_count: usize) -> String {
    let line =
        |index| format!("env,device=d{} temp={index}i {}\n", index % device_count, 1_700_000_000 + index);
    (0..count).map(line).collect()
}

#[tokio::test]
async fn a_namespace_is_made_changed_and_deleted_only_when_told() {
    let server = start(&[]).await;
    assert_eq!(run(&server, "namespace create ada --partitions 2").await.items()[0]["partitions"], 2);
    run(&server, "namespace create ada").await.fails_with("HTTP 409");
    run(&server, "namespace set ada --retention 30d").await.fails_with("--yes");
    run(&server, "namespace set ada --retention 30d --yes").await.ok();
    run(&server, "namespace set ada --retention 60d --rate-limit 5").await.ok();
    run(&server, "namespace delete ada").await.fails_with("--yes");
    let listed = run(&server, "namespace list").await.items();
    let ada = listed.iter().find(|namespace| namespace["name"] == "ada").unwrap();
    assert_eq!((&ada["retention"], &ada["rate_limit"]), (&json!("60d"), &json!(5)));
    run(&server, "namespace delete ada --yes").await.ok();
    assert_eq!(run(&server, "namespace list").await.items().len(), 1);
}

#[tokio::test]
async fn a_manager_makes_rotates_and_revokes_its_namespaces_tokens() {
    let server = start(&[]).await;
    run(&server, "namespace create ada").await.ok();
    let manager = run(&server, "token create -n ada --scopes manage").await.ok().out;
    let manage = async |line: &str| run(&server, &format!("token {line} --token {}", manager.trim())).await;
    let made =
        manage("create --scopes write --device p --default kind=env --rate-limit 9 --format json").await;
    let id = made.items()[0]["id"].as_str().unwrap().to_owned();
    let rotated = manage(&format!("rotate {id} --overlap 1h")).await.ok().out;
    let sender = server.admin().with_token(rotated.trim());
    assert_eq!(sender.write("/v1/events", r#"{"temp":1}"#).await.unwrap().status, 200);
    assert_eq!(run(&server, "query -n ada").await.items()[0]["kind"], "env");
    assert_eq!(manage(&format!("set {id} --rate-limit none")).await.items()[0]["rate_limit"], Value::Null);
    manage(&format!("revoke {id}")).await.ok();
    assert_eq!(manage("list --device p").await.items()[0]["rate_limit"], 9);
    assert_eq!(manage("revoke --device p").await.ok().out, "Revoked 1 token.\n");
    manage("revoke --device p").await.fails_with("no token");
    assert_eq!(sender.write("/v1/events", r#"{"temp":1}"#).await.unwrap().status, 401);
}

#[tokio::test]
async fn a_fleet_gets_tokens_in_several_requests_and_lists_them_in_pages() {
    let server = start(&[]).await;
    let ids: String = (0..10_050).map(|number| format!("+33{number}\r\n")).collect();
    let made = pipe(&server, "token create --scopes write --devices -", &format!("\u{feff}{ids}\r\n+330"))
        .await
        .ok();
    let devices = made.out.lines().map(|row| row.split(',').next().unwrap());
    assert!(devices.eq(["device"].into_iter().chain(ids.lines())));
    assert_eq!(run(&server, "token list").await.items().len(), 10_050);
    let cut = run(&server, "token list --limit 1000").await;
    assert!(cut.notes.contains("--limit") && cut.items().len() == 1000);
}

#[tokio::test]
async fn the_data_folders_token_goes_only_to_this_machine() {
    let server = start(&[]).await;
    let folder = tempfile::tempdir().unwrap();
    let status = async |url: &str| {
        let mut command = client(url, &["status"]);
        Outcome::of(command.env_remove("PENSTOCK_ADMIN_TOKEN").env("PENSTOCK_DATA", folder.path()), "").await
    };
    status(server.url()).await.fails_with("--data");
    std::fs::write(folder.path().join("admin-token"), format!("{ADMIN_TOKEN}\n")).unwrap();
    assert_eq!(status(server.url()).await.items()[0]["namespace"], "default");
    // This reaches the same server, but is no loopback address.
    status(&server.url().replace("127.0.0.1", "0.0.0.0")).await.fails_with("only to this machine");
}

#[tokio::test]
async fn a_server_that_is_away_or_silent_ends_the_command() {
    let away = format!("http://127.0.0.1:{}", free_port().unwrap());
    Outcome::of(&mut client(&away, &["query"]), "").await.fails_with("penstock serve");
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", silent.local_addr().unwrap());
    Outcome::of(&mut client(&url, &["compact", "--timeout", "100ms"]), "").await.fails_with("--timeout");
}

#[tokio::test]
async fn a_table_shows_control_characters_and_says_when_it_was_cut() {
    let server = start(&[]).await;
    let event = json!({"device": "a\u{1b}[2J", "time": 1, "no\u{9b}te": "x\ny"});
    server.admin().write("/v1/events", event.to_string()).await.unwrap();
    server.admin().write("/v1/events", readings(1000, 3)).await.unwrap();
    let table = run(&server, "query --format table").await.ok();
    assert!(
        [r"a\u001b[2J", r"no\u009bte", r"x\ny"].iter().all(|text| table.out.contains(text)),
        "{:.300}",
        table.out
    );
    assert!(table.out.lines().count() == 1001 && table.notes.contains("--limit"));
    let whole = run(&server, "query --format json --limit 1001").await.ok();
    assert_eq!((serde_json::from_str::<Vec<Value>>(&whole.out).unwrap().len(), &*whole.notes), (1001, ""));
    assert_eq!(run(&server, "query --from -1h").await.ok().out, "");
}

#[tokio::test]
async fn a_closed_pipe_is_no_failure_but_a_broken_export_is() {
    let server = start(&[]).await;
    // More than the sockets and the pipe between the two can hold.
    let note = "x".repeat(1000);
    let lines = readings(25_000, 10).replace("i ", &format!("i,note=\"{note}\" "));
    assert_eq!(server.admin().write("/v1/events", lines).await.unwrap().status, 200);
    let begin = async || {
        let mut child = client(server.url(), &["query"]).spawn().unwrap();
        child.stdout.as_mut().unwrap().read_u8().await.unwrap();
        child
    };
    let mut unread = begin().await;
    drop(unread.stdout.take());
    assert_eq!(Outcome::of_child(unread, "").await.ok().notes, "");
    let broken = begin().await;
    server.kill().unwrap();
    Outcome { out: String::new(), ..Outcome::of_child(broken, "").await }.fails_with("incomplete");
}

#[tokio::test]
async fn delete_erases_exactly_the_named_device_and_compact_removes_it() {
    let server = start(&[]).await;
    let events = ["a/b+ c", "a/b+\t c"].map(|device| json!({"device": device, "time": 1, "x": 1}));
    server.admin().write("/v1/events", json!(events).to_string()).await.unwrap();
    let delete = async |args: &[&str]| Outcome::of(client(server.url(), &["delete"]).args(args), "y\n").await;
    delete(&["a/b+\t c"]).await.fails_with("--yes");
    assert_eq!(run(&server, "aggregate").await.items(), [json!({"count": 2})]);
    assert!(delete(&["a/b+ d", "--yes"]).await.ok().out.starts_with("There were no events"));
    assert!(delete(&["a/b+\t c", "--yes"]).await.ok().out.starts_with("Erased"));
    run(&server, "compact").await.ok();
    let mut stored = Vec::new();
    for row in run(&server, "inspect").await.items().iter().filter(|row| row["holds"] == "events") {
        stored.extend(run(&server, &format!("inspect {}", row["key"].as_str().unwrap())).await.items());
    }
    assert_eq!(stored.iter().map(|event| &event["device"]).collect::<Vec<_>>(), ["a/b+ c"]);
    assert!(run(&server, "status --format table").await.ok().out.contains("Limited by"));
}

#[tokio::test]
async fn reads_pass_their_flags_on() {
    let server = start(&[]).await;
    server.admin().write("/v1/events", readings(2400, 1200) + "env,device=d1 temp=oops\n").await.unwrap();
    assert_eq!(run(&server, "devices").await.items().len(), 1200);
    assert_eq!(run(&server, "devices --prefix d119").await.items().len(), 11);
    assert_eq!(run(&server, "latest").await.items().len(), 1200);
    assert!(run(&server, "latest -d d7 --format table").await.ok().out.contains("temp   1207"));
    assert_eq!(run(&server, "latest --format csv").await.ok().out.lines().count(), 1201);
    assert_eq!(
        run(&server, "aggregate --fn max --fields temp --by device -d d7").await.items()[0]["max"],
        1207
    );
    assert_eq!(run(&server, "rejects --reason syntax").await.items()[0]["record"], 2401);
    let csv = run(&server, "query --where temp>2396 --format csv --limit 2").await.ok();
    assert!(csv.out.lines().count() == 3 && csv.notes.contains("--limit"), "{csv:?}");

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("all.parquet");
    run(&server, &format!("query --where temp> -o {}", path.display())).await.fails_with("HTTP 400");
    assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    run(&server, &format!("query -o {}", path.display())).await.ok();
    assert!(std::fs::read(path).unwrap().ends_with(b"PAR1"));
}

#[tokio::test]
async fn tail_prints_what_arrives() {
    let server = start(&[]).await;
    let mut tail =
        client(server.url(), &["tail", "-d", "d1", "--limit", "2", "--format", "table"]).spawn().unwrap();
    let mut notes = BufReader::new(tail.stderr.take().unwrap()).lines();
    assert!(notes.next_line().await.unwrap().unwrap().starts_with("Waiting"));
    server.admin().write("/v1/events", readings(6, 2)).await.unwrap();
    let expected = "2023-11-14T22:13:21Z  d1  env  temp=1\n2023-11-14T22:13:23Z  d1  env  temp=3\n";
    assert_eq!(Outcome::of_child(tail, "").await.ok().out, expected);
}

#[tokio::test]
async fn a_consumer_is_made_listed_and_deleted() {
    let server = start(&[]).await;
    server.admin().write("/v1/events", readings(1, 1)).await.unwrap();
    run(&server, "consumer create billing --start oldest").await.ok();
    assert_eq!(run(&server, "consumer list --format csv").await.ok().out, "name,lag\nbilling,1\n");
    run(&server, "consumer delete billing").await.fails_with("--yes");
    run(&server, "consumer delete billing --yes").await.ok();
    assert_eq!(run(&server, "consumer list --format json").await.ok().out, "[]\n");
}

#[tokio::test]
async fn a_rule_is_made_tested_and_deleted() {
    let server = start(&[]).await;
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let hook = format!("http://{}", listener.local_addr().unwrap());
    let receiver = axum::Router::new().route("/up", axum::routing::post(async || ()));
    tokio::spawn(axum::serve(listener, receiver).into_future());
    let made = run(&server, &format!("rule create warm --where temp>8 --for 5m --webhook {hook}/up")).await;
    assert!(made.ok().out.starts_with("whsec_"));
    run(&server, &format!("rule create quiet --silent-for 10m --webhook {hook}/gone")).await.ok();
    run(&server, "rule test warm").await.ok();
    run(&server, "rule test quiet").await.fails_with("404");
    run(&server, "rule delete quiet").await.ok();
    let rules = run(&server, "rule list").await.items();
    assert_eq!(rules.iter().map(|rule| &rule["for"]).collect::<Vec<_>>(), ["5m"]);
}

#[tokio::test]
async fn completions_know_the_generated_flags() {
    let script = Outcome::of(&mut client("", &["completions", "bash"]), "").await.ok().out;
    assert!(script.contains("--device-key") && script.contains("--silent-for"));
}
