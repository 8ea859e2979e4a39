//! The query role: answers reads from the runs that heads name and from the tail of the log.

mod blobs;
mod commands;
mod count;
mod events;
mod follower;
mod inspect;
mod read;
mod status;

use std::sync::Arc;

use axum::Router;
use penstock_api::Node;
use penstock_backend::Result;

use crate::follower::Followers;
use crate::read::ReadCounts;

struct Query {
    node: Arc<Node>,
    followers: Arc<Followers>,
    reads: Arc<ReadCounts>,
}

pub fn router(node: Arc<Node>) -> Result<Router> {
    let query = Query { followers: Followers::start(&node)?, reads: Arc::default(), node };
    let routes =
        [events::routes, count::routes, blobs::routes, status::routes, commands::routes, inspect::routes];
    Ok(routes.into_iter().fold(Router::new(), |all, routes| all.merge(routes())).with_state(Arc::new(query)))
}
