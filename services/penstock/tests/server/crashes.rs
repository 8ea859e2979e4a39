//! Stops, clean and not.

use penstock_loadtest::{Crashes, Launch, crash};

use crate::{PROGRAM, start};

#[tokio::test]
async fn sigterm_stores_the_tail_and_exits_cleanly() {
    let mut server = start(&["--flush-age", "1h"]).await;
    server.admin().write("/write", "env,device=pump temp=21 1700000000").await.unwrap();
    // Once the worker has the partition, a count waits for its tail, and does not read the log by itself.
    server.admin().flush().await.unwrap();
    server.admin().write("/write", "env,device=pump temp=22 1700000001").await.unwrap();
    assert_eq!(server.admin().count().await.unwrap(), 2);
    assert!(server.terminate().await.unwrap().success());
    server.restart().await.unwrap();
    assert_eq!(server.admin().status().await.unwrap().lag, 0);
    assert_eq!(server.admin().count().await.unwrap(), 2);
}

#[tokio::test]
async fn kills_under_load_lose_and_double_nothing() {
    let mut crashes = Crashes { rounds: 4, ..Crashes::default() };
    crashes.pace.rate = Some(10_000);
    let launch = Launch::new(PROGRAM).args(["--flush-age", "50ms", "--merge-runs", "2"]);
    crash(&launch, crashes).await.unwrap().ensure_passed().unwrap();
}
