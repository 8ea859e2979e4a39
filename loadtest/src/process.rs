//! A child process that can be signalled and measured, and does not outlive its handle.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};

use crate::client::Client;
use crate::seeded::draw_below;
use crate::wait::wait_for;

/// Long enough to make a cluster's schema, or to replay or drain a backlog, on a busy machine.
const START_OR_STOP_MAX: Duration = Duration::from_secs(120);
const LOG_TAIL_LINES: usize = 30;
/// Below the ports that Linux gives to outgoing connections, which could take a restarting server's.
const PORTS: Range<u16> = 20_000..32_000;

/// A loopback port that nothing listens on, and that this process has not handed out lately.
pub fn free_port() -> Result<u16> {
    static TRIED: AtomicU64 = AtomicU64::new(0);
    let span = PORTS.len() as u64;
    let first = draw_below(std::process::id().into(), 0, span);
    PORTS
        .map(|_| PORTS.start + ((first + TRIED.fetch_add(1, Ordering::Relaxed)) % span) as u16)
        .find(|&port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok())
        .with_context(|| format!("no loopback port in {PORTS:?} is free"))
}

#[derive(Debug)]
pub struct Process {
    child: Mutex<Child>,
    log_path: PathBuf,
}

impl Process {
    /// Appends the command's output and errors to the file at `log_path`.
    pub fn spawn(command: &mut Command, log_path: &Path) -> Result<Self> {
        let log = File::options().create(true).append(true).open(log_path)?;
        let child = command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).spawn();
        let child = child.with_context(|| format!("cannot start {}", command.get_program().display()))?;
        Ok(Self { child: Mutex::new(child), log_path: log_path.into() })
    }

    /// Waits until `GET path` succeeds. Fails, quoting the log, if the process exits first.
    pub async fn wait_until_serving(&self, client: &Client, path: &str) -> Result<()> {
        let serving = wait_for(path, START_OR_STOP_MAX, || async {
            if let Some(status) = self.exit_status()? {
                bail!("the process ended with {status}");
            }
            Ok(client.get(path, &[]).await.ok().map(drop))
        });
        self.explain(serving.await)
    }

    pub fn id(&self) -> u32 {
        self.child().id()
    }

    /// `None` while it runs.
    pub fn exit_status(&self) -> Result<Option<ExitStatus>> {
        Ok(self.child().try_wait()?)
    }

    /// Sends SIGKILL, and returns once the process is gone.
    pub fn kill(&self) -> Result<()> {
        let mut child = self.child();
        child.kill()?;
        child.wait()?;
        Ok(())
    }

    /// Sends SIGTERM, and waits for the exit.
    pub async fn terminate(&self) -> Result<ExitStatus> {
        self.signal(Signal::TERM)?;
        self.explain(wait_for("an exit", START_OR_STOP_MAX, || async { self.exit_status() }).await)
    }

    /// Sends SIGSTOP.
    pub fn freeze(&self) -> Result<()> {
        self.signal(Signal::STOP)
    }

    /// Sends SIGCONT.
    pub fn thaw(&self) -> Result<()> {
        self.signal(Signal::CONT)
    }

    pub fn rss_bytes(&self) -> Result<u64> {
        read_proc_bytes(&format!("/proc/{}/status", self.id()), "VmRSS:")
    }

    pub fn peak_rss_bytes(&self) -> Result<u64> {
        read_proc_bytes(&format!("/proc/{}/status", self.id()), "VmHWM:")
    }

    /// The far ports of its TCP connections over IPv4.
    pub fn peer_ports(&self) -> Result<BTreeSet<u16>> {
        let files = fs::read_dir(format!("/proc/{}/fd", self.id()))?;
        let targets: BTreeSet<_> = files.filter_map(|file| fs::read_link(file.ok()?.path()).ok()).collect();
        let own_port = |line: &str| {
            let fields: Vec<_> = line.split_whitespace().collect();
            let (peer, inode) = (fields.get(2)?, fields.get(9)?);
            let port = u16::from_str_radix(peer.split_once(':')?.1, 16).ok()?;
            targets.contains(Path::new(&format!("socket:[{inode}]"))).then_some(port)
        };
        Ok(fs::read_to_string("/proc/net/tcp")?.lines().filter_map(own_port).collect())
    }

    /// User and system time of all its threads.
    pub fn cpu_seconds(&self) -> Result<f64> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.id()))?;
        // The name may hold spaces, so count from its end: `utime` and `stime` are the 12th and 13th after it.
        let (_, fields) = stat.rsplit_once(')').context("no process name in /proc")?;
        let ticks: Result<u64, _> = fields.split_whitespace().skip(11).take(2).map(str::parse::<u64>).sum();
        Ok(ticks? as f64 / rustix::param::clock_ticks_per_second() as f64)
    }

    /// All that it, and any earlier process with the same log, has printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log_path).unwrap_or_default()).into_owned()
    }

    /// Adds the end of the log to an error, since the file may be gone by the time anyone looks.
    pub fn explain<T>(&self, outcome: Result<T>) -> Result<T> {
        outcome.map_err(|error| anyhow::anyhow!("{error:#}\n{}", self.log_tail()))
    }

    fn log_tail(&self) -> String {
        let log = self.log();
        let lines: Vec<_> = log.lines().collect();
        let tail = &lines[lines.len().saturating_sub(LOG_TAIL_LINES)..];
        format!("the log of process {} ends:\n{}", self.id(), tail.join("\n"))
    }

    fn signal(&self, signal: Signal) -> Result<()> {
        let mut child = self.child();
        // Once reaped, its id may belong to another process.
        if let Some(status) = child.try_wait()? {
            bail!("the process has already ended with {status}");
        }
        Ok(kill_process(Pid::from_child(&child), signal)?)
    }

    fn child(&self) -> MutexGuard<'_, Child> {
        self.child.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Err(error) = self.kill() {
            eprintln!("cannot kill process {}: {error}", self.id());
        }
        if std::thread::panicking() {
            eprintln!("{}", self.log_tail());
        }
    }
}

/// Reads a line such as `VmHWM:  1024 kB`.
pub(crate) fn read_proc_bytes(path: &str, key: &str) -> Result<u64> {
    let text = fs::read_to_string(path).with_context(|| format!("cannot read {path}"))?;
    let value = text.lines().find_map(|line| line.strip_prefix(key)?.strip_suffix("kB"));
    Ok(value.with_context(|| format!("no {key} in {path}"))?.trim().parse::<u64>()? * 1024)
}
