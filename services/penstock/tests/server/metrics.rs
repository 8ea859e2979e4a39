//! What `GET /metrics` says of namespaces and their partitions.

use std::time::Duration;

use penstock_loadtest::{Client, wait_for};

use crate::sender::{Expect, Sender};
use crate::start;

async fn wait_for_sum(admin: &Client, selector: &str, sum: f64) {
    let has_sum = || async { Ok((admin.metric(selector).await? == Some(sum)).then_some(())) };
    wait_for(selector, Duration::from_secs(30), has_sum).await.unwrap();
}

#[tokio::test]
async fn partitions_show_while_active_and_a_deleted_namespace_leaves_no_series() {
    let server = start(&["--flush-age=1h", "--instance=only"]).await;
    let admin = server.admin();
    admin.create_namespace("ada", 4).await.unwrap();
    let ada = admin.in_namespace("ada");
    ada.post("/v1/events", r#"{"device":"pump-1","temp":21.5}"#).await.is(200);
    ada.fetch("/v1/devices/pump-1/blobs/none").await.is(404);
    wait_for_sum(admin, "penstock_partition_lag_records", 1.0).await;

    ada.flush().await.unwrap();
    wait_for_sum(admin, "penstock_partition_lag_records", 0.0).await;
    wait_for_sum(admin, "penstock_partition_lag_seconds", 0.0).await;
    wait_for_sum(admin, "penstock_partition_events_stored_total", 1.0).await;
    let text = admin.fetch("/metrics").await.body;
    let skews = text.lines().filter(|line| line.starts_with("penstock_partition_skew_ratio"));
    assert!(skews.map(|line| line.rsplit(' ').next()).any(|skew| skew == Some("4")), "{text}");
    assert!(text.contains(r#"owner="only""#) && !text.contains("pump-1"), "{text}");
    assert!(!text.contains(r#"namespace="default",partition"#), "{text}");
    assert!(text.lines().all(|line| line.starts_with('#') || line.contains(r#"environment="embedded""#)));

    admin.delete_namespace("ada").await.unwrap();
    let text = admin.fetch("/metrics").await.body;
    assert!(!text.contains(r#""ada""#), "{text}");
}
