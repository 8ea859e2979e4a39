//! Deployments that share the servers.

use futures::TryStreamExt;
use penstock_loadtest::{Method, StatusCode};

use crate::{Sandbox, backends_of, call, get, namespace_id, new_deployment, send, write};

const BLOB: &str = "/v1/devices/pump/blobs/manual";

#[tokio::test]
async fn environments_with_the_same_names_stay_apart_and_one_is_deleted_whole() {
    let (doomed, spared) = (Sandbox::new().await, new_deployment());
    let roles = "ingest,worker,query";
    let servers = [doomed.start(roles).await.unwrap(), spared.start(roles).await.unwrap()];
    let mut clients = Vec::new();
    for (server, owner) in servers.iter().zip(["doomed", "spared"]) {
        let client = server.admin().create_tenant("ada").await.unwrap();
        write(&client, &format!("env,device=pump owner=\"{owner}\" 1700000000")).await;
        call(&client, Method::PUT, BLOB, owner).await;
        client.flush().await.unwrap();
        clients.push(client);
    }
    let sees_only_its_own = async |at: usize, owner: &str| {
        let events = clients[at].events(&[("kind", "env")]).await.unwrap();
        assert_eq!(Vec::from_iter(events.iter().map(|event| &event["values"]["owner"])), [owner]);
        assert_eq!(get(&clients[at], BLOB).await.body, owner);
    };
    sees_only_its_own(0, "doomed").await;
    sees_only_its_own(1, "spared").await;
    let trespass = send(&clients[0].at(servers[1].url()).unwrap(), Method::GET, "/v1/events", "").await;
    assert_eq!(trespass.status, StatusCode::UNAUTHORIZED);

    let (namespace, blobs) =
        (namespace_id(servers[0].admin(), "ada").await, backends_of(&doomed).await.blobs);
    let blob_count = async || blobs.list(namespace, "devices").try_collect::<Vec<_>>().await.unwrap().len();
    assert_eq!(blob_count().await, 1);
    assert!(doomed.exists().unwrap());
    assert!(servers[0].terminate().await.unwrap().success());
    doomed.delete().unwrap();
    // Any topic, group or keyspace would keep it in the list.
    assert!(!doomed.exists().unwrap());
    assert_eq!(blob_count().await, 0);

    assert!(spared.exists().unwrap());
    sees_only_its_own(1, "spared").await;
    servers[1].terminate().await.unwrap();
    drop(spared);
}
