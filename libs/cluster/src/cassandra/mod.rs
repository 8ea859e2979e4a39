//! The store on Cassandra, in CQL that ScyllaDB takes too.

mod connection;
mod schema;
mod store;

pub use connection::Cassandra;
pub use store::CassandraStore;
