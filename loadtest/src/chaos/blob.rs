//! A large blob goes up and comes back, and the process holds little of it at a time.

use std::convert::Infallible;
use std::time::Instant;

use anyhow::{Result, ensure};
use bytes::Bytes;
use reqwest::Method;

use super::{Chaos, Deployment, Outcome, PATIENCE, Timing};
use crate::client::{Client, successful};
use crate::seeded::draw;

const MB: u64 = 1_000_000;
const GROWTH_MB_MAX: u64 = 100;
const PATH: &str = "/v1/devices/camera/blobs/video.bin";

pub(super) async fn round_trip(chaos: &Chaos, deployment: &Deployment) -> Result<Outcome> {
    let server = deployment.start("ingest,query").await?;
    let noise: Bytes = (0..MB / 8).flat_map(|position| draw(chaos.seed, position).to_le_bytes()).collect();
    // Numbered, so that parts that are swapped or repeated show.
    let megabytes =
        (0..chaos.blob_mb).map(move |number| Bytes::from([&number.to_le_bytes(), &noise[8..]].concat()));
    let outcome = async {
        let (peak_before, began) = (server.peak_rss_bytes()?, Instant::now());
        let body =
            reqwest::Body::wrap_stream(futures::stream::iter(megabytes.clone().map(Ok::<_, Infallible>)));
        // The usual client takes a long upload for a silent server.
        let patient = reqwest::Client::builder().no_proxy().timeout(PATIENCE).build()?;
        successful(patient.execute(server.admin().request(Method::PUT, PATH).body(body).build()?).await?)
            .await?;
        let up = Timing { what: "to send the blob", took: began.elapsed(), target: None };
        compare(server.admin(), megabytes).await?;
        let down = Timing { what: "to fetch it", took: began.elapsed() - up.took, target: None };

        let grown_mb = server.peak_rss_bytes()?.saturating_sub(peak_before) / MB;
        ensure!(grown_mb < GROWTH_MB_MAX, "the process grew by {grown_mb} MB; the limit is {GROWTH_MB_MAX}");
        let note = format!("{} MB came back identical, and the process grew by {grown_mb} MB", chaos.blob_mb);
        Ok(Outcome { verdict: None, timings: vec![up, down], notes: vec![note] })
    };
    server.explain(outcome.await)
}

async fn compare(client: &Client, mut expected: impl Iterator<Item = Bytes>) -> Result<()> {
    let (mut response, mut due, mut position) = (client.get(PATH, &[]).await?, Bytes::new(), 0);
    while let Some(mut chunk) = response.chunk().await? {
        while !chunk.is_empty() {
            if due.is_empty() {
                due = expected.next().unwrap_or_default();
            }
            let length = chunk.len().min(due.len());
            let is_same = length > 0 && chunk.split_to(length) == due.split_to(length);
            ensure!(is_same, "the blob came back changed after byte {position}");
            position += length;
        }
    }
    ensure!(due.is_empty() && expected.next().is_none(), "the blob came back cut short, at byte {position}");
    Ok(())
}
