//! An environment's keyspace: making it, checking its version, listing and dropping it.

use std::collections::BTreeSet;

use futures::TryStreamExt;
use penstock_backend::{BackendError, Result};
use scylla::policies::load_balancing::{NodeIdentifier, SingleTargetLoadBalancingPolicy};
use scylla::statement::Statement;

use super::Cassandra;
use super::connection::failed;
use crate::settings::COPIES_DEFAULT;
use crate::{Environment, misconfigured};

const SCHEMA_VERSION: i32 = 1;

const TABLES: [&str; 4] = [
    "cells (namespace bigint, row_key text, name text, value blob, PRIMARY KEY ((namespace, row_key), name))",
    "guarded (namespace bigint, row_key text, version bigint, value blob, PRIMARY KEY ((namespace, row_key)))",
    // Blocks come compressed. The empty map is the one way to say so that both servers take.
    "blocks (namespace bigint, row_key text, position int, value blob, \
     PRIMARY KEY ((namespace, row_key), position)) WITH compression = {}",
    "schema_version (id int PRIMARY KEY, version int)",
];

impl Cassandra {
    /// Changes nothing if the schema is there, so a running deployment needs no right to.
    pub(super) async fn ensure_schema(&self, keyspace: &str) -> Result<()> {
        let mut version = self.schema_version(keyspace).await?;
        if version.is_none() {
            self.create_schema(keyspace).await?;
            version = self.schema_version(keyspace).await?;
        }
        match version {
            Some(SCHEMA_VERSION) => Ok(()),
            Some(other) => Err(BackendError::Unreadable(format!(
                "keyspace {keyspace} has schema version {other}, and this Penstock knows only version \
                 {SCHEMA_VERSION}; run the release that made it, or a later one"
            ))),
            None => Err(failed(format!("make keyspace {keyspace}"))("it was deleted meanwhile")),
        }
    }

    pub async fn environments(&self) -> Result<Vec<Environment>> {
        let doing = "list keyspaces";
        let query = "SELECT keyspace_name FROM system_schema.keyspaces";
        let pages = self.session().await.query_iter(query, ()).await.map_err(failed(doing))?;
        let rows = pages.rows_stream::<(String,)>().map_err(failed(doing))?;
        let names: Vec<_> = rows.try_collect().await.map_err(failed(doing))?;
        Ok(names.iter().filter_map(|(name,)| Environment::of_keyspace(name)).collect())
    }

    pub async fn delete_environment(&self, environment: &Environment) -> Result<()> {
        self.change_schema(format!("DROP KEYSPACE IF EXISTS {}", environment.keyspace())).await
    }

    async fn schema_version(&self, keyspace: &str) -> Result<Option<i32>> {
        let doing = format!("read the schema version of {keyspace}");
        let session = self.session().await;
        let query = "SELECT table_name FROM system_schema.tables \
                     WHERE keyspace_name = ? AND table_name = 'schema_version'";
        let tables = session.query_unpaged(query, (keyspace,)).await.map_err(failed(&doing))?;
        if tables.into_rows_result().map_err(failed(&doing))?.rows_num() == 0 {
            return Ok(None);
        }
        let query = format!("SELECT version FROM {keyspace}.schema_version WHERE id = 0");
        let mut versions = session.query_unpaged(query.as_str(), ()).await;
        if versions.is_err() {
            // Another process may have made the table a moment ago, with some nodes yet to hear of it.
            session.await_schema_agreement().await.map_err(failed(&doing))?;
            versions = session.query_unpaged(query, ()).await;
        }
        let rows = versions.map_err(failed(&doing))?.into_rows_result().map_err(failed(&doing))?;
        Ok(rows.maybe_first_row::<(i32,)>().map_err(failed(&doing))?.map(|(version,)| version))
    }

    async fn create_schema(&self, keyspace: &str) -> Result<()> {
        let (datacenter, node_count) = self.local_datacenter().await?;
        let copies = self.settings.replication.map_or(node_count.min(COPIES_DEFAULT), usize::from);
        // Cassandra would only warn, and then fail every write.
        if copies > node_count {
            return Err(misconfigured(format!(
                "cannot keep {copies} copies on {node_count} Cassandra node(s); add nodes or lower the replication"
            )));
        }
        self.change_schema(format!(
            "CREATE KEYSPACE IF NOT EXISTS {keyspace} \
             WITH replication = {{'class': 'NetworkTopologyStrategy', '{}': {copies}}}",
            datacenter.replace('\'', "''")
        ))
        .await?;
        for table in TABLES {
            self.change_schema(format!("CREATE TABLE IF NOT EXISTS {keyspace}.{table}")).await?;
        }
        // A statement that found its table already made did not wait for the other nodes.
        let session = self.session().await;
        session.await_schema_agreement().await.map_err(failed("agree on the schema"))?;
        session.refresh_metadata().await.map_err(failed("read the schema"))?;
        // Written last, so it vouches for the tables. As its own timestamp, it never hides a later version.
        let record = format!(
            "INSERT INTO {keyspace}.schema_version (id, version) VALUES (0, {SCHEMA_VERSION}) \
             USING TIMESTAMP {SCHEMA_VERSION}"
        );
        session.query_unpaged(record, ()).await.map(drop).map_err(failed("record the schema version"))
    }

    /// Two nodes that make one table at once give it two ids, which splits the schema. So every process sends
    /// its changes to the same node, which takes them in turn.
    async fn change_schema(&self, cql: String) -> Result<()> {
        let session = self.session().await;
        let state = session.get_cluster_state();
        let connected = state.get_nodes_info().iter().filter(|node| node.is_connected());
        let mut statement = Statement::new(&cql);
        statement.set_load_balancing_policy(
            connected
                .min_by_key(|node| node.host_id)
                .map(|node| SingleTargetLoadBalancingPolicy::new(NodeIdentifier::HostId(node.host_id), None)),
        );
        session.query_unpaged(statement, ()).await.map(drop).map_err(failed(format!("run `{cql}`")))
    }

    /// Its name and how many nodes it has, whether they are up or not.
    pub(super) async fn local_datacenter(&self) -> Result<(String, usize)> {
        let state = self.session().await.get_cluster_state();
        let of_nodes: Vec<_> =
            state.get_nodes_info().iter().filter_map(|node| node.datacenter.as_deref()).collect();
        let known = Vec::from_iter(of_nodes.iter().copied().collect::<BTreeSet<_>>());
        let local = match (self.settings.cassandra.datacenter.as_deref(), &known[..]) {
            (Some(named), _) if known.contains(&named) => named,
            (None, [only]) => only,
            _ => {
                let known = known.join(", ");
                return Err(misconfigured(format!("set the Cassandra datacenter to one of these: {known}")));
            }
        };
        Ok((local.to_owned(), of_nodes.iter().filter(|name| **name == local).count()))
    }
}
