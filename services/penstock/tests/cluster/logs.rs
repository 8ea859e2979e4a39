//! The processes' logs tell one story.

use futures::future::join_all;
use penstock_loadtest::chaos::{Proxy, Quality};
use penstock_loadtest::{ADMIN_TOKEN, Cluster, Method, Reply, Server};
use serde_json::Value;

use crate::{Sandbox, eventually, get, write};

const CUT: Quality = Quality { delay: std::time::Duration::ZERO, stalls_per_mille: 0, cuts_per_mille: 1000 };

fn lines(server: &Server, has: impl Fn(&Value) -> bool) -> Vec<Value> {
    let log = server.log();
    assert!(!log.contains(ADMIN_TOKEN));
    let whole_lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    whole_lines.map(|line| serde_json::from_str(line).expect(line)).filter(has).collect()
}

async fn send_as(server: &Server, id: &str) -> u16 {
    let request = server.admin().request(Method::POST, "/v1/events").header("x-request-id", id);
    // Too long for a record, so the write needs object storage.
    let body = format!("env,device=pump-1 note=\"{}\" 1700000001", "x".repeat(70_000));
    Reply::of(request.body(body)).await.unwrap().status.as_u16()
}

#[tokio::test]
async fn a_failed_write_can_be_followed_to_its_resend_and_its_worker() {
    let sandbox = Sandbox::new().await;
    let store_link = Proxy::start(0, sandbox.cluster.cassandra.parse().unwrap(), 1).await.unwrap();
    let s3 = sandbox.cluster.s3_endpoint.trim_start_matches("http://").parse().unwrap();
    let s3_link = Proxy::start(0, s3, 2).await.unwrap();
    let s3_route = Cluster { s3_endpoint: format!("http://{}", s3_link.address), ..sandbox.cluster.clone() };
    let route = Cluster { cassandra: store_link.address.to_string(), ..sandbox.cluster.clone() };
    let start = async |roles: &str, name: &str, route: &Cluster, flag: &str| {
        let flags = ["--log-format=json", "--instance", name, flag];
        sandbox.launch_through(route, roles).args(flags).start().await.unwrap()
    };
    let sound =
        start("ingest,query", "sound", &sandbox.cluster, "--log-filter=warn,penstock_api=debug").await;
    let (failing, worker) = tokio::join!(
        start("ingest", "failing", &s3_route, "--deadline=blob.write=1s"),
        start("worker", "cut-off", &route, "--flush-age=100ms"),
    );
    write(sound.admin(), "env,device=pump-1 temp=1 1700000000").await;
    sound.admin().flush().await.unwrap();
    store_link.set(CUT);
    s3_link.set(CUT);

    assert_eq!([send_as(&failing, "write-7").await, send_as(&sound, "write-7").await], [503, 200]);
    let is_the_write = |line: &Value| line["request_id"] == "write-7";
    let [refusal] = &lines(&failing, is_the_write)[..] else { panic!("{}", failing.log()) };
    let [resend] = &lines(&sound, is_the_write)[..] else { panic!("{}", sound.log()) };
    assert!(refusal["error"].as_str().unwrap().contains("blob"), "{refusal}");
    assert_eq!(
        [&refusal["role"], &refusal["instance"], &refusal["namespace"]],
        ["ingest", "failing", "default"]
    );
    assert_eq!([&refusal["status"], &resend["status"]], [503, 200]);
    assert!(resend["partition"].is_u64());
    let is_its_partition = |line: &Value| {
        ["namespace", "partition"].iter().all(|key| line[key] == resend[key])
            && line["role"] == "worker"
            && line["error"].is_string()
    };
    eventually("the worker's complaint", async || !lines(&worker, is_its_partition).is_empty()).await;

    let statuses = join_all((0..100).map(|_| send_as(&failing, "flood"))).await;
    assert_eq!(statuses, [503; 100]);
    let logged = lines(&failing, |line| line["request_id"] == "flood").len();
    assert!((1..=60).contains(&logged), "{logged} lines");

    store_link.set(Quality::default());
    sound.admin().flush().await.unwrap();
    assert_eq!(get(sound.admin(), "/v1/events").await.json().unwrap()["events"].as_array().unwrap().len(), 2);
}
