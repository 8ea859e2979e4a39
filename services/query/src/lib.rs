//! The query role: answers reads from the runs that heads name and from the tail of the log.

mod aggregate;
mod ahead;
mod arrivals;
mod backup;
mod blobs;
mod choice;
mod commands;
mod console;
mod consumers;
mod count;
mod dealer;
mod devices;
mod events;
mod export;
mod fleet;
mod follower;
mod inspect;
mod latest;
mod metrics;
mod openapi;
mod page;
mod read;
mod rejects;
mod remote_read;
mod scan;
mod spills;
mod status;
mod stream;
mod timeline;

use std::sync::{Arc, LazyLock};

use axum::{Router, middleware};
use penstock_api::Node;
use penstock_backend::Result;

use crate::follower::Followers;
pub use crate::openapi::described_routes;
use crate::read::ReadCounts;

struct Query {
    node: Arc<Node>,
    followers: Arc<Followers>,
    reads: Arc<ReadCounts>,
    hub: Arc<stream::Hub>,
    cursors: Arc<consumers::Cursors>,
}

pub fn router(node: Arc<Node>) -> Result<Router> {
    LazyLock::force(&metrics::METRICS);
    let query = Query {
        followers: Followers::start(&node)?,
        reads: Arc::default(),
        hub: stream::Hub::new(&node),
        cursors: consumers::Cursors::start(&node),
        node,
    };
    let routes = [
        events::routes,
        aggregate::routes,
        latest::routes,
        devices::routes,
        rejects::routes,
        remote_read::routes,
        blobs::routes,
        status::routes,
        commands::routes,
        inspect::routes,
        backup::routes,
        stream::routes,
        consumers::routes,
        console::routes,
    ];
    let all = routes.into_iter().fold(Router::new(), |all, routes| all.merge(routes()));
    Ok(all.route_layer(middleware::from_fn(metrics::observe)).with_state(Arc::new(query)))
}
