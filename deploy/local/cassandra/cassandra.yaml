cluster_name: local
num_tokens: 1
partitioner: org.apache.cassandra.dht.Murmur3Partitioner
endpoint_snitch: SimpleSnitch
listen_address: 127.0.0.1
rpc_address: 127.0.0.1
storage_port: 7000
native_transport_port: 9042
seed_provider:
  - class_name: org.apache.cassandra.locator.SimpleSeedProvider
    parameters: [{seeds: "127.0.0.1:7000"}]

# The default acknowledges a write up to 10 s before it is synced.
commitlog_sync: batch
paxos_variant: v2
# The default keeps a copy of every table that is dropped.
auto_snapshot: false
