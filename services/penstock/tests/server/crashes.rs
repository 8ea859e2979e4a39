//! Stops, clean and not.

use crate::start;

#[tokio::test]
async fn sigterm_stores_the_tail_and_exits_cleanly() {
    let mut server = start(&["--flush-age", "1h"]).await;
    server.admin().write("/write", "env,device=pump temp=21 1700000000").await.unwrap();
    assert_eq!(server.admin().count().await.unwrap(), 1);
    assert!(server.terminate().await.unwrap().success());
    server.restart().await.unwrap();
    assert_eq!(server.admin().status().await.unwrap().lag, 0);
    assert_eq!(server.admin().count().await.unwrap(), 1);
}
