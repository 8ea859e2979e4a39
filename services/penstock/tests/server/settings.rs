//! Flags, variables and the settings file.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::time::Duration;

use penstock_loadtest::{Client, Launch, Process, free_port, wait_for};

use crate::PROGRAM;
use crate::sender::{Expect, Sender};

fn with_file(folder: &tempfile::TempDir, settings: &str) -> Launch {
    let path = folder.path().join("penstock.toml");
    std::fs::write(&path, settings).unwrap();
    Launch::new(PROGRAM).args(["--config", path.to_str().unwrap()])
}

#[tokio::test]
async fn a_flag_beats_a_variable_which_beats_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let file = with_file(&folder, "body_bytes = 1024\nroles = [\"ingest\", \"worker\"]");
    let variable = file.clone().env("PENSTOCK_BODY_BYTES", "2KiB");
    let flag = variable.clone().args(["--body-bytes", "3KiB"]);
    let file_by_variable = Launch::new(PROGRAM).env("PENSTOCK_CONFIG", folder.path().join("penstock.toml"));
    for (launch, limit) in [(file, 1024), (variable, 2048), (flag, 3072), (file_by_variable, 1024)] {
        let server = launch.start().await.unwrap();
        server.admin().post("/v1/events", " ".repeat(limit)).await.is(200);
        server.admin().post("/v1/events", " ".repeat(limit + 1)).await.is(413);
        server.admin().fetch("/v1/status").await.says(404, "role");
    }
}

#[tokio::test]
async fn a_wrong_setting_stops_the_start_and_is_named() {
    let folder = tempfile::tempdir().unwrap();
    for (settings, words) in [
        ("body_bites = 2048", "\"body_bites\" is not a setting"),
        ("body_bytes = \"lots\"", "--body-bytes"),
        ("\nadmin_token = \"hunter2-hunter2-hunter2", "line 2"),
        ("tls_cert = \"cert.pem\"", "--tls-key"),
    ] {
        let server = with_file(&folder, settings).spawn().unwrap();
        let status = wait_for("an exit", Duration::from_secs(20), || async { server.exit_status() }).await;
        let log = server.log();
        assert!(!status.unwrap().success() && log.contains(words) && !log.contains("hunter2"), "{log}");
    }
}

#[tokio::test]
async fn the_first_start_makes_a_private_admin_token_and_later_ones_keep_it() {
    let folder = tempfile::tempdir().unwrap();
    let (path, mut first) = (folder.path().join("penstock-data/admin-token"), None);
    for _ in 0..2 {
        let address = format!("127.0.0.1:{}", free_port().unwrap());
        let mut command = Command::new(PROGRAM);
        command.args(["serve", "--listen", &address]).env_clear().current_dir(&folder);
        let process = Process::spawn(&mut command, &folder.path().join("log")).unwrap();
        let nobody = Client::new(&format!("http://{address}")).unwrap();
        process.wait_until_serving(&nobody, "/ready").await.unwrap();

        let token = first.get_or_insert_with(|| std::fs::read_to_string(&path).unwrap()).trim();
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        nobody.fetch("/v1/namespaces").await.is(401);
        nobody.with_token(token).fetch("/v1/namespaces").await.is(200);
        assert!(!process.log().contains(token));
    }
}
