//! Signals and measurements, on ordinary child processes.

use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use penstock_loadtest::{Client, Process, free_port, wait_for};
use tempfile::TempDir;

const SIGTERM: i32 = 15;

fn shell(script: &str) -> Result<(Process, TempDir)> {
    let folder = TempDir::new()?;
    Ok((Process::spawn(Command::new("sh").args(["-c", script]), &folder.path().join("log"))?, folder))
}

async fn wait_until(what: &str, holds: impl Fn() -> Result<bool>) -> Result<()> {
    wait_for(what, Duration::from_secs(20), || async { Ok(holds()?.then_some(())) }).await
}

#[tokio::test]
async fn a_busy_process_is_measured_frozen_thawed_and_terminated() -> Result<()> {
    let (process, _folder) = shell("while :; do :; done")?;
    wait_until("some CPU use", || Ok(process.cpu_seconds()? > 0.0)).await?;
    assert!(process.peak_rss_bytes()? > 100_000);

    process.freeze()?;
    let status_path = format!("/proc/{}/status", process.id());
    wait_until("it to stop", || Ok(std::fs::read_to_string(&status_path)?.contains("(stopped)"))).await?;
    let frozen_at = process.cpu_seconds()?;
    process.thaw()?;
    wait_until("more CPU use", || Ok(process.cpu_seconds()? > frozen_at)).await?;

    assert_eq!(process.terminate().await?.signal(), Some(SIGTERM));
    assert!(process.freeze().is_err());
    Ok(())
}

#[test]
fn dropping_the_handle_ends_the_process() -> Result<()> {
    let (process, _folder) = shell("exec sleep 60")?;
    let proc_path = format!("/proc/{}", process.id());
    assert!(Path::new(&proc_path).exists());
    drop(process);
    assert!(!Path::new(&proc_path).exists());
    Ok(())
}

#[tokio::test]
async fn a_failed_start_quotes_the_log() -> Result<()> {
    let (process, _folder) = shell("echo 'no such flag' >&2; exit 2")?;
    let client = Client::new(&format!("http://127.0.0.1:{}", free_port()?))?;
    let message = process.wait_until_serving(&client, "/ready").await.unwrap_err().to_string();
    assert!(message.contains("exit status: 2") && message.contains("no such flag"), "{message}");
    Ok(())
}
