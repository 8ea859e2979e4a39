//! Holds `/openapi.json` to the routes, parameters and tokens that a server really takes.

use std::collections::BTreeSet;
use std::path::Path;

use penstock_loadtest::{ADMIN_TOKEN, Client, Method, Server};
use serde_json::Value;

use crate::sender::{Expect, Sender, files_under};
use crate::start;

struct Described {
    method: Method,
    path: String,
    operation: Value,
}

async fn described(server: &Server) -> Vec<Described> {
    let document = Client::new(server.url()).unwrap().fetch("/openapi.json").await.is(200);
    let mut all = Vec::new();
    for (path, item) in document["paths"].as_object().unwrap() {
        for (method, operation) in item.as_object().unwrap() {
            let method = method.to_uppercase().parse().unwrap();
            all.push(Described { method, path: path.clone(), operation: operation.clone() });
        }
    }
    all
}

fn filled(path: &str, token: &str) -> String {
    let path = path.replace("{namespace}", "default").replace("{id}", "00").replace("{token}", token);
    path.replace("{asset}", "main.js").replace(['{', '}', '*'], "")
}

/// A router does not list its paths, so they are read from the source.
fn routed_paths() -> BTreeSet<String> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..");
    let crates = ["libs", "services"].into_iter().flat_map(|folder| root.join(folder).read_dir().unwrap());
    let mut paths = BTreeSet::new();
    for file in crates.flat_map(|entry| files_under(&entry.unwrap().path().join("src"))) {
        let source = String::from_utf8_lossy(&std::fs::read(file).unwrap()).into_owned();
        for call in source.split("#[cfg(test)]").next().unwrap().split(".route(").skip(1) {
            paths.extend(
                call.trim_start().strip_prefix('"').map(|rest| rest.split('"').next().unwrap().into()),
            );
        }
    }
    paths
}

#[tokio::test]
async fn every_route_is_described() {
    let server = start(&[]).await;
    let mut routed = BTreeSet::new();
    for path in routed_paths() {
        let reply = server.admin().request(Method::TRACE, &filled(&path, "t")).send().await.unwrap();
        let methods = reply.headers()["allow"].to_str().unwrap().split(',').map(str::trim);
        routed.extend(methods.filter(|method| *method != "HEAD").map(|method| format!("{method} {path}")));
    }
    let described = described(&server).await;
    let lines = described.iter().map(|route| format!("{} {}", route.method, route.path)).collect();
    let differing: Vec<_> = routed.symmetric_difference(&lines).collect();
    assert!(
        differing.is_empty(),
        "describe each route, and no other, in its crate's openapi module: {differing:?}"
    );
    let ids: BTreeSet<_> = described.iter().map(|route| route.operation["operationId"].as_str()).collect();
    assert_eq!(ids.len(), described.len());
}

#[tokio::test]
async fn nothing_but_the_probes_works_without_a_token() {
    let server = start(&[]).await;
    let (nobody, mut open) = (Client::new(server.url()).unwrap(), BTreeSet::new());
    for Described { method, path, operation } in described(&server).await {
        let is_open = operation["security"].as_array().unwrap().is_empty() && !path.contains("{token}");
        for client in [nobody.clone(), nobody.with_token("wrong")] {
            let status = client.call(method.clone(), &filled(&path, "wrong"), "{}").await.status;
            assert!(if is_open { status.is_success() } else { status == 401 }, "{method} {path}: {status}");
        }
        open.extend(is_open.then_some(path));
    }
    assert_eq!(
        Vec::from_iter(open),
        ["/", "/console/{asset}", "/health", "/openapi.json", "/ping", "/ready"]
    );
}

/// The refusal of an unknown parameter lists the known ones.
#[tokio::test]
async fn every_parameter_is_described() {
    let server = start(&[]).await;
    let (mut faults, mut compared) = (Vec::new(), 0);
    for Described { method, path, operation } in described(&server).await {
        let parameters = operation["parameters"].as_array().into_iter().flatten();
        let in_query: Vec<_> = parameters.filter(|parameter| parameter["in"] == "query").collect();
        let names: BTreeSet<&str> =
            in_query.iter().map(|parameter| parameter["name"].as_str().unwrap()).collect();
        let mut url = format!("{}?unheard_of=1", filled(&path, ADMIN_TOKEN));
        for parameter in in_query.iter().filter(|parameter| parameter["required"] == true) {
            let example = parameter["schema"]["examples"][0].as_str().unwrap_or("a");
            url += &format!("&{}={example}", parameter["name"].as_str().unwrap());
        }
        let reply = server.admin().call(method.clone(), &url, "{}").await.json().unwrap_or_default();
        let message = reply["message"].as_str().or(reply["error"].as_str()).unwrap_or_default();
        let Some((route, list)) = message.split_once(" takes ") else { continue };
        let known: BTreeSet<&str> = list.split(", ").filter(|name| !name.is_empty()).collect();
        // A write lists only the parameters that all writes share.
        if if route.ends_with("a write") { !known.is_subset(&names) } else { known != names } {
            faults.push(format!("{method} {path} takes {known:?}, not {names:?}"));
        }
        compared += 1;
    }
    assert!(faults.is_empty() && compared > 25, "of {compared}: {faults:#?}");
}
