//! Remote read, message by message. `tests/tools` puts a real Prometheus in front of it.

#[path = "../../../query/src/remote_read/wire.rs"]
mod wire;

use penstock_loadtest::{Client, Method};
use prost::Message;
use serde_json::json;

use self::wire::{LabelMatcher, ReadRequest, ReadResponse, Selection};
use crate::sender::{Expect, Sender};
use crate::start;

const ROUTE: &str = "/v1/prometheus/read";
/// On a whole minute, in milliseconds.
const START: i64 = 1_714_557_600_000;

/// `matchers` is such as `__name__ = env_temp; device =~ a|b`.
fn request(matchers: &str) -> Vec<u8> {
    let matcher = |text: &str| {
        let [name, sign, value] = text.trim().splitn(3, ' ').collect::<Vec<_>>()[..] else {
            panic!("{text}")
        };
        let operator = ["=", "!=", "=~", "!~"].iter().position(|known| *known == sign).unwrap() as i32;
        LabelMatcher { operator, name: name.into(), value: value.into() }
    };
    let query = Selection {
        first: START,
        last: START + 60_000,
        matchers: matchers.split(';').map(matcher).collect(),
    };
    snap::raw::Encoder::new().compress_vec(&ReadRequest { queries: vec![query] }.encode_to_vec()).unwrap()
}

/// A line for each series: its labels' values, then `MILLISECOND:VALUE` for each sample.
async fn select(client: &Client, matchers: &str) -> Vec<String> {
    let reply = client.request(Method::POST, ROUTE).body(request(matchers)).send().await.unwrap();
    let bytes = reply.error_for_status().unwrap().bytes().await.unwrap();
    let mut answer =
        ReadResponse::decode(&*snap::raw::Decoder::new().decompress_vec(&bytes).unwrap()).unwrap();
    let line = |series: wire::TimeSeries| {
        let labels = series.labels.iter().map(|label| format!("{}={}", label.name, label.value));
        let samples = series.samples.iter().map(|sample| format!("{}:{}", sample.time - START, sample.value));
        labels.chain(samples).collect::<Vec<_>>().join(" ").replace("__name__=", "")
    };
    answer.results.remove(0).series.into_iter().map(line).collect()
}

async fn write(client: &Client, lines: &[(&str, i64)]) {
    let body: String = lines.iter().map(|(line, millis)| format!("{line} {}\n", START + millis)).collect();
    client.post("/v1/events?precision=ms", body).await.is(200);
}

#[tokio::test]
async fn numbers_come_back_under_their_kind_and_field() {
    let server = start(&[]).await;
    let client = server.admin();
    write(
        client,
        &[("env,device=a,site=north temp=1.5,on=true,note=\"text\"", 0), ("env,device=b temp=7", 5)],
    )
    .await;
    client.flush().await.unwrap();
    let later = [
        ("env,device=a,site=north temp=2i", 10),
        ("env,device=a,site=north temp=3", 10),
        ("env,device=a,site=north temp=9", 60_001),
        ("1st,device=c,site.name=x,__fleet__=y motor.rpm=900i,温度=20", 0),
    ];
    write(client, &later).await;
    let (a, b) = ("env_temp device=a site=north 0:1.5 10:3", "env_temp device=b 5:7");
    let odd = |name, value| format!("{name} device=c site_name=x tag___fleet__=y 0:{value}");
    for (matchers, expected) in [
        ("__name__ = env_temp", vec![a, b]),
        ("__name__ = env_temp; device =~ (b|a|nobody)", vec![a, b]),
        ("__name__ = env_temp; device !~ a", vec![b]),
        ("__name__ = env_temp; site != north", vec![b]),
        ("__name__ = env_temp; site =~ nor", vec![]),
        ("__name__ =~ env_.*; device = a", vec!["env_on device=a site=north 0:1", a]),
        ("__name__ = _1st_motor_rpm", vec![&odd("_1st_motor_rpm", 900)]),
        ("__name__ = _1st_u6e29u5ea6", vec![&odd("_1st_u6e29u5ea6", 20)]),
        ("__name__ = env_temp; __fleet__ = max", vec!["__fleet__=max env_temp 0:7 60000:9"]),
        (
            "__name__ = env_temp; __fleet__ = count; site = north",
            vec!["__fleet__=count env_temp 0:3 60000:1"],
        ),
    ] {
        assert_eq!(select(client, matchers).await, expected, "{matchers}");
    }

    let bound = client.with_token(&client.secret(json!({"scopes": ["read"], "device": "b"})).await);
    assert_eq!(select(&bound, "__name__ = env_temp").await, [b]);
    bound.post(ROUTE, request("device = a")).await.is(403);
}

#[tokio::test]
async fn what_cannot_be_answered_says_why() {
    let server = start(&[]).await;
    let client = server.admin();
    let lines: Vec<_> = (0..10_001).map(|number| format!("env,device=d{number} temp=1")).collect();
    write(client, &Vec::from_iter(lines.iter().map(|line| (line.as_str(), 0)))).await;
    write(client, &[("env,device=a a.b=1,a_b=2", 0)]).await;
    for (body, words) in [
        (request("__name__ = env_temp"), "over 10000 series"),
        (request("__name__ = env_a_b"), "are both env_a_b"),
        (request("device =~ ("), "unclosed group"),
        (request("__fleet__ = most"), "is not a function"),
        (b"{}".to_vec(), "expected a remote read request"),
    ] {
        client.post(ROUTE, body).await.says(400, words);
    }
    assert_eq!(
        select(client, "__name__ = env_temp; __fleet__ = sum").await,
        ["__fleet__=sum env_temp 0:10001"]
    );
}
