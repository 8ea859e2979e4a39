//! A throwaway server with a small fleet that keeps reporting, for a first look at the console.

use std::time::Duration;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use reqwest::StatusCode;
use tokio::time::{Instant, sleep};

use crate::body::push_line_protocol;
use crate::client::Client;
use crate::server::{ADMIN_TOKEN, Launch};
use crate::trucks::{Readings, Trucks, Workload};

const TRUCKS: u64 = 60;
const HISTORY: Duration = Duration::from_secs(6 * 3600);
/// A demo that nobody stops ends after this long.
const LIFE: Duration = Duration::from_secs(24 * 3600);
const TICK: Duration = Duration::from_millis(500);
const BODY_BYTES: usize = 1 << 20;

/// What real devices get wrong, so that there are rejects to see.
const FAULTY_BODIES: [&str; 3] = [
    "readings,device=truck_13 velocity=",
    r#"{"device":"truck_7","time":"2106-02-07T06:28:15Z","velocity":61}"#,
    r#"{"serial":"A-1042","velocity":48}"#,
];

struct Fleet {
    readings: Readings,
    /// For each truck, the number of its first event that has not been sent.
    unsent: Vec<u64>,
}

impl Fleet {
    fn new() -> Self {
        let trucks = Trucks::since(Workload { devices: TRUCKS, ..Workload::default() }, HISTORY);
        Self { readings: Readings::new(trucks), unsent: (0..TRUCKS).collect() }
    }

    /// The next readings whose time has come, as line protocol; empty if there are none.
    fn due(&mut self, now: Timestamp) -> String {
        let mut body = String::new();
        for number in &mut self.unsent {
            while body.len() < BODY_BYTES {
                let reading = self.readings.get(*number);
                if i128::from(reading.time_nanos) > now.as_nanosecond() {
                    break;
                }
                push_line_protocol(&mut body, &reading.within_bounds());
                *number += TRUCKS;
            }
        }
        body
    }

    async fn catch_up(&mut self, client: &Client) -> Result<()> {
        let now = Timestamp::now();
        loop {
            let body = self.due(now);
            if body.is_empty() {
                return Ok(());
            }
            send(client, body, StatusCode::OK).await?;
        }
    }
}

async fn send(client: &Client, body: String, expected: StatusCode) -> Result<()> {
    let reply = client.write("/v1/events", body).await?;
    ensure!(reply.status == expected, "a write was answered with {}: {}", reply.status, reply.body);
    Ok(())
}

/// Dropping it stops the server and removes its data.
pub async fn demo(launch: &Launch) -> Result<()> {
    let server = launch.start().await?;
    server.explain(drive(server.admin()).await)
}

async fn drive(admin: &Client) -> Result<()> {
    let sender = admin.with_token(&admin.create_token("default", &["write"]).await?.token);
    let (mut fleet, end) = (Fleet::new(), Instant::now() + LIFE);
    println!("Sending {} of history from {TRUCKS} trucks...", humantime::format_duration(HISTORY));
    fleet.catch_up(&sender).await?;
    for body in FAULTY_BODIES {
        send(&sender, body.into(), StatusCode::BAD_REQUEST).await?;
    }
    admin.flush().await?;
    println!("\n  Console       {}/\n  Sign in with  {ADMIN_TOKEN}\n", admin.url());
    println!("Each truck reports every 10 s. Ctrl-C stops the fleet and the server, and removes the data.");
    while Instant::now() < end {
        sleep(TICK).await;
        fleet.catch_up(&sender).await?;
    }
    Ok(())
}

#[test]
fn the_fleet_sends_its_history_once_then_keeps_time() {
    let (mut fleet, start) = (Fleet::new(), Timestamp::now());
    let mut lines_until = |time| {
        let bodies = std::iter::repeat_with(|| fleet.due(time)).take_while(|body| !body.is_empty());
        bodies.inspect(|body| assert!(!body.contains("=-"))).map(|body| body.lines().count() as u64).sum()
    };
    let history: u64 = lines_until(start);
    assert!((TRUCKS * 2160..=TRUCKS * 2162).contains(&history), "{history}");
    assert_eq!(lines_until(start), 0);
    assert_eq!(lines_until(start + Duration::from_secs(60)), TRUCKS * 6);
}
