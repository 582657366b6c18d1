//! The status page, in a real browser.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::environment::service;
use crate::support::http::Client;
use crate::support::mock_bulk::{MockBulk, Reply};
use crate::support::process::Process;
use crate::support::server::{Server, repository};
use crate::support::wait::wait_for;

const MARKUP: &str = "<img src=x onerror=alert(1)>";

struct Browser {
    process: Process,
    read: usize,
}

impl Browser {
    fn open(server: &Server) -> Option<Self> {
        service("CHROMIUM").and(service("NODE_PATH"))?;
        let mut node = Command::new("node");
        node.arg(repository().join("proto-tests/clients/status_page.js"));
        node.arg(format!("http://{}/", server.http_address()));
        Some(Self { process: Process::spawn(&mut node), read: 0 })
    }

    /// What the page shows after `order`. `meanwhile` is called again and again.
    fn look(&mut self, order: Value, mut meanwhile: impl FnMut()) -> Value {
        self.process.feed(&format!("{order}\n"));
        let line = wait_for("the browser", || {
            assert!(!self.process.has_ended(), "the browser has ended");
            meanwhile();
            Some(self.process.lines_from(self.read)).filter(|line| !line.is_empty())
        });
        self.read += line.len();
        serde_json::from_str(&line).unwrap()
    }
}

fn column(rows: &Value, position: usize) -> Vec<&str> {
    rows.as_array().unwrap().iter().map(|row| row[position].as_str().unwrap()).collect()
}

#[test]
fn the_page_follows_traffic_an_outage_a_reload_and_the_end() {
    let bulk = MockBulk::start();
    let mut server = Server::start(json!({
        "routes": { "main": [
            { "match": "app.**", "volume": { "labels": { "team": "$.team" } } },
            { "to": "out" },
        ] },
        "outputs": { "out": bulk.output(json!({})) },
    }));
    let Some(mut browser) = Browser::open(&server) else { return };
    let record = |team: &str| json!({ "team": team, "log": "confidential" });
    let mut records = vec![record("shop"); 9];
    records.push(record(&format!("{MARKUP}\u{202e}")));
    let traffic = || server.send("app.a", &records);

    let page = browser.look(json!({ "wait": ["#streams td:nth-child(3)", "[1-9].*B/s"] }), traffic);
    let parts = ["forward", "otlp", "main", "main.volume", "main.to", "out"];
    assert_eq!((column(&page["parts"], 0), &page["ways"]), (parts.to_vec(), &json!(3)));
    let rates = column(&page["parts"], 2);
    assert!(rates[1] == "0/s" && !["0/s", "…"].contains(&rates[3]), "{rates:?}");
    assert_eq!(column(&page["streams"], 0), ["team=shop", &format!("team={MARKUP}\\u{{202e}}")]);
    assert_eq!((&page["lines"], &page["images"]), (&json!(2), &json!(0)));
    assert_eq!(page["scale"][0], "0 B/s");

    bulk.answer(|_| Reply::Whole(503, "confidential"));
    let order =
        json!({ "wait": ["#verdict", "out: failing"], "scheme": "dark", "unit": "records" });
    let dark = browser.look(order, traffic);
    assert_ne!(dark["background"], page["background"]);
    assert_eq!(dark["scale"][0], "0/s");
    assert_ne!(dark["outputs"][0][3], "0");
    assert!(column(&dark["outputs"], 6)[0].starts_with("server_error, "), "{}", dark["outputs"]);
    assert!(!format!("{dark}{}", server.get("/status.json").text()).contains("confidential"));

    bulk.recover();
    server.reload_with(json!({ "routes": { "main": [{ "name": "ship", "to": "out" }] } }));
    let page = browser.look(json!({ "wait": ["#no-streams:visible", "Add a volume step"] }), || ());
    browser.look(json!({ "wait": ["#diagram .part", "^ship"] }), || ());
    assert_eq!(page["errors"], json!([]));
    let own = format!("GET http://{}/", server.http_address());
    let requests = page["requests"].as_array().unwrap();
    assert!(requests.iter().all(|it| it.as_str().unwrap().starts_with(&own)), "{requests:?}");

    server.stop();
    browser.look(json!({ "wait": ["#verdict", "no answer from the server since"] }), || ());
    browser.process.finish().expect_success();
}

#[test]
fn among_many_outputs_the_ailing_one_comes_first() {
    let down = MockBulk::down();
    let mut outputs: serde_json::Map<_, _> =
        (0..20).map(|n| (format!("idle{n}"), json!({ "stdout": {} }))).collect();
    let mut steps: Vec<_> = outputs.keys().map(|it| json!({ "match": it, "to": it })).collect();
    steps.push(json!({ "to": "out" }));
    let mut last = down.output(json!({}));
    last["on_error"] = "main".into();
    outputs.insert("out".to_owned(), last);
    let server = Server::start(json!({ "routes": { "main": steps }, "outputs": outputs }));
    let Some(mut browser) = Browser::open(&server) else { return };
    server.send("a", &[json!({})]);

    let page = browser.look(json!({ "wait": ["#verdict", "out: failing"] }), || ());
    assert_eq!(column(&page["outputs"], 0)[0], "out");
    assert_eq!(column(&page["parts"], 0), ["forward", "otlp", "main", "main.to.21", "out"]);
    assert_eq!(page["parts"][4][1], "else → main");
    let page = browser.look(json!({ "click": "#all-parts", "select": "#outputs bdi" }), || ());
    assert_eq!(column(&page["parts"], 0).len(), 3 + 21 + 21);

    assert!(!page["html"].as_str().unwrap().contains("class=\"notice warn\">"));
    server.rewrite(json!({ "routes": { "main": [] } }));
    server.tool(&["reload"]).expect_failure();
    let page = browser.look(json!({ "wait": ["#refused:visible", "was refused"] }), || ());
    assert_eq!((&page["selected"], &page["errors"]), (&json!("out"), &json!([])));
    assert!(server.tool(&["top", "--interval", "0.1"]).expect_success().contains("was refused"));
}

#[test]
fn the_figures_count_each_step_and_show_no_setting() {
    let server = Server::with_route(json!([
        { "match": "a", "grep": { "drop": { "field": "n", "equals": "hush" } } },
        { "to": "out" },
    ]));
    server.send("a", &[json!({ "n": "hush" }), json!({ "n": 1 }), json!({ "n": 2 })]);
    let figures = server.get("/status.json");
    let pipeline = &figures.json()["pipeline"];
    assert_eq!(pipeline["inputs"][0], json!({ "name": "forward", "route": "main", "records": 3 }));
    let steps = &pipeline["routes"][0]["steps"];
    assert_eq!((&steps[0]["records"], &steps[1]["records"]), (&json!(3), &json!(2)));
    assert!(!figures.text().contains("hush"));

    for path in ["/", "/status.json", "/status/page.js"] {
        let policy = server.get(path).header("content-security-policy").map(str::to_owned).unwrap();
        assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"));
        let url = format!("http://{}{path}", server.http_address());
        assert_eq!(Client::plain().request("POST", &url, &[], b"").unwrap().status, 405);
    }
}
