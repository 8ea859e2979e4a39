//! InfluxDB's routes, as its senders use them.

use penstock_loadtest::{Client, Method, Reply};
use serde_json::json;

use crate::sender::{Expect, Sender, chunked, gzip};
use crate::start;

const ROUTES: [&str; 3] =
    ["/write?db=d&rp=", "/api/v2/write?org=o&bucket=b", "/api/v3/write_lp?db=d&no_sync=true"];

#[tokio::test]
async fn each_version_takes_each_way_of_sending_a_token() {
    let server = start(&[]).await;
    let (secret, nobody) = (server.admin().writer().await, Client::new(server.url()).unwrap());
    for route in ROUTES {
        let post = || nobody.request(Method::POST, route);
        for request in [
            post().bearer_auth(&secret),
            post().basic_auth("anyone", Some(&secret)),
            post().header("authorization", format!("Token {secret}")),
            post().header("authorization", format!("Token anyone:{secret}")),
            post().query(&[("u", "anyone"), ("p", &secret)]),
        ] {
            // As Telegraf sends it.
            let body = chunked([gzip(b"m,host=pi x=1\n")].into_iter());
            Reply::of(request.header("content-encoding", "gzip").body(body)).await.unwrap().is(204);
        }
        nobody.post(route, "m,host=pi x=1").await.is(401);
    }
    nobody.post(&format!("/v1/events?p={secret}"), "m,host=pi x=1").await.is(401);
    assert_eq!(server.admin().count().await.unwrap(), 15);
}

#[tokio::test]
async fn pings_and_create_database_answer_as_clients_expect() {
    let server = start(&[]).await;
    let (admin, nobody) = (server.admin(), Client::new(server.url()).unwrap());
    for method in [Method::GET, Method::HEAD] {
        let reply = nobody.request(method, "/ping").send().await.unwrap();
        assert!(reply.status() == 204 && reply.headers().contains_key("x-influxdb-version"));
    }
    nobody.fetch("/ping?verbose=true").await.says(200, "version");
    assert_eq!(nobody.fetch("/health").await.is(200)["status"], "pass");

    let (telegraf, create) = (admin.with_token(&admin.writer().await), "q=CREATE+DATABASE+%22telegraf%22");
    assert_eq!(telegraf.post("/query", create).await.is(200), json!({"results": [{"statement_id": 0}]}));
    nobody.post("/query", create).await.is(401);
    telegraf.fetch("/query?q=SELECT+*+FROM+m").await.says(400, "InfluxQL");
}

#[tokio::test]
async fn a_bad_line_is_reported_in_each_versions_shape() {
    let server = start(&[]).await;
    let (admin, body) = (server.admin(), "m,host=pi x=1\nm,host=pi x=");
    let v1 = admin.post(ROUTES[0], body).await.is(400);
    assert!(v1["error"].as_str().unwrap().starts_with("partial write: unable to parse line 2"), "{v1}");
    assert_eq!(admin.post(ROUTES[1], body).await.is(400), json!({"code": "invalid", "message": v1["error"]}));
    let v3 = &admin.post(ROUTES[2], body).await.is(400)["data"][0];
    assert_eq!(json!([v3["line_number"], v3["original_line"]]), json!([2, "m,host=pi x="]));
    admin.post("/api/v3/write_lp?accept_partial=false", body).await.says(400, "nothing was stored");
    assert_eq!(admin.count().await.unwrap(), 3);
}

#[tokio::test]
async fn times_mean_what_their_senders_meant() {
    let server = start(&[]).await;
    for (path, time, expected) in [
        ("/write?", "1714557600123456789", "2024-05-01T10:00:00.123456789Z"),
        ("/write?", "1714557600", "2024-05-01T10:00:00Z"),
        ("/write?", "7", "1970-01-01T00:00:00.000000007Z"),
        ("/api/v2/write?", "120000000000", "1970-01-01T00:02:00Z"),
        ("/api/v3/write_lp?", "120", "1970-01-01T00:02:00Z"),
        ("/write?precision=n&", "1714557600", "1970-01-01T00:00:01.7145576Z"),
        ("/write?precision=h&", "476266", "2024-05-01T10:00:00Z"),
        ("/write?precision=u&", "-1", "1969-12-31T23:59:59.999999Z"),
        ("/api/v2/write?precision=s&", "120", "1970-01-01T00:02:00Z"),
        ("/api/v3/write_lp?precision=millisecond&", "120", "1970-01-01T00:00:00.12Z"),
        ("/api/v3/write_lp?precision=auto&", "1714557600000", "2024-05-01T10:00:00Z"),
    ] {
        let reply = server.admin().post(&format!("{path}dry_run"), format!("m,host=pi x=1 {time}")).await;
        assert_eq!(reply.is(200)["events"][0]["time"], expected, "{path} {time}");
    }
}

#[tokio::test]
async fn every_line_finds_its_device() {
    let server = start(&[]).await;
    let admin = server.admin();
    let host = "cpu,host=pi idle=1 1\ndisk,device=sda,host=pi used=2i 2\n";
    let others = "env,device=pump,host=pi temp=3 3\nweather,place=Oslo rain=4 4\npower watts=5 5";
    admin.post("/write", format!("{host}{others}")).await.is(204);
    assert_eq!(admin.stored("device").await, json!(["pi", "pi", "pump", "place=Oslo", "power"]));
    assert_eq!(
        admin.stored("tags").await,
        json!([{}, {"device": "sda"}, {"host": "pi"}, {"place": "Oslo"}, {}])
    );

    let bound = admin.with_token(&admin.secret(json!({"scopes": ["write"], "device": "pi"})).await);
    bound.post("/write", host).await.is(204);
    bound.post("/write", others).await.says(403, "pump");
}
