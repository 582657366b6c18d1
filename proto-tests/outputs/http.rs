use serde_json::{Value, json};

use super::eager;
use super::mock_http::{ENDLESS, MockHttp, Request};
use crate::support::process::run;
use crate::support::records::{assert_each_once, merged, numbered, numbers, padded};
use crate::support::server::{Server, folder_with, logweir, repository};
use crate::support::wait::assert_becomes;

const OK: &str = "200 OK";
const BAD: &str = "400 Bad";

fn sending_to(mock: &MockHttp, rest: &str, settings: Value) -> Server {
    Server::with_output(eager("http", merged(json!({ "url": mock.url(rest) }), &settings)))
}

fn targets(mock: &MockHttp) -> Vec<String> {
    let taken = mock.requests().into_iter().filter(|request| request.was_taken);
    taken.map(|request| request.target().to_owned()).collect()
}

#[test]
fn passing_failures_and_redirects_are_waited_out_in_order_and_under_one_key() {
    let mock = MockHttp::start(|_| "503 Down");
    let settings = json!({ "idempotency_header": "Idempotency-Key", "id_key": "id" });
    let server = sending_to(&mock, "/in", settings);
    server.send("app", &numbered(0..40));
    let failures: [fn(&Request) -> &'static str; 7] = [
        |_| "401 Who",
        |_| "403 No",
        |_| "404 Where",
        |_| "408 Slow",
        |_| "429 Busy\r\nretry-after: 0",
        |_| "302 Found\r\nlocation: /elsewhere",
        |_| "307 Moved\r\nlocation: /elsewhere",
    ];
    for failure in failures {
        mock.answer(failure);
        server.await_at_least(
            "logweir_output_failed_requests_total",
            mock.requests().len() as u64 + 2,
        );
    }
    server.send("app", &numbered(40..50));
    mock.answer(|_| ENDLESS);
    server.drain();
    assert!(numbers(&mock.documents()).into_iter().eq(0..50));
    let requests = mock.requests();
    let (last, tries) = requests.split_last().unwrap();
    let key = |request: &Request| request.headers["idempotency-key"].clone();
    assert!(tries.iter().all(|it| it.target() == "/in" && it.body == tries[0].body));
    assert!(tries.iter().all(|it| key(it) == key(&tries[0]) && key(it) != key(last)));
    assert_eq!(mock.documents()[0]["id"].as_str().unwrap().len(), 22);
    assert!(server.dead_letters().is_empty() && !server.log().contains("as scripted"));
}

#[test]
fn bad_and_oversized_records_harm_only_themselves_and_no_secret_is_repeated() {
    let mock = MockHttp::start(|request| match request.text() {
        text if text.len() > 50_000 => "413 Large",
        text if text.contains(r#"{"n":1234,"#) => BAD,
        _ => OK,
    });
    let settings = json!({ "bearer_token": "sesame1", "headers": { "X-Key": "sesame2" } });
    let server = sending_to(&mock, "/sesame3?key=sesame4", settings);
    server.send(
        "app",
        &[numbered(0..2000), padded(2000..2001, 60_000), numbered(2001..3000)].concat(),
    );
    server.drain();
    let good = (0..3000).filter(|n| ![1234, 2000].contains(n));
    assert!(numbers(&mock.documents()).into_iter().eq(good));
    assert!(mock.requests().len() < 100, "{}", mock.requests().len());
    let letters = json!(server.dead_letters()).to_string();
    assert!(letters.contains("400: as scripted") && letters.contains("413: as"), "{letters}");
    for shown in [letters, server.log(), server.get("/metrics").text()] {
        assert!(!shown.contains("sesame"), "{shown}");
    }
}

#[test]
fn a_destination_that_refuses_everything_gets_few_requests() {
    let mock = MockHttp::start(|_| BAD);
    let server = sending_to(&mock, "/", json!({}));
    server.send("app", &numbered(0..3000));
    server.drain();
    assert_eq!(server.dead_letters().len(), 3000);
    assert!(mock.requests().len() < 250, "{}", mock.requests().len());
}

#[test]
fn a_records_text_stays_in_its_place() {
    let mock = MockHttp::start(|_| OK);
    let settings = json!({ "headers": { "X-Team": "${$.h}" } });
    let server = sending_to(&mock, "/v1/${$.p}/logs?q=${$.q}&end=%20", settings);
    let records = [
        json!({ "p": "../a b?#é", "q": "x&admin=1+", "h": "pay" }),
        json!({ "p": ".." }),
        json!({ "p": "." }),
        json!({ "q": "no path" }),
        json!({ "p": "a", "h": "x\r\nauthorization: y" }),
        json!({ "p": "a", "h": "x".repeat(9000) }),
        json!({ "p": "%2e%2e", "q": "/" }),
    ];
    server.send("app", &records);
    server.drain();
    let expected = [
        "/v1/..%2Fa%20b%3F%23%C3%A9/logs?q=x%26admin%3D1%2B&end=%20",
        "/v1/%252e%252e/logs?q=%2F&end=%20",
    ];
    assert_eq!(targets(&mock), expected);
    assert_eq!((&*mock.requests()[0].headers["x-team"], server.dead_letters().len()), ("pay", 5));
}

/// The mock is the proxy, so no name is looked up.
#[test]
fn a_record_names_only_an_allowed_host() {
    let mock = MockHttp::start(|_| OK);
    let settings = json!({
        "url": "http://${$.host}/in",
        "allowed_hosts": ["*.logs.test", "one.test"],
        "proxy": mock.url(""),
    });
    let server = Server::with_output(eager("http", settings));
    let hosts = ["a.logs.test", "other.test", "other.test/.logs.test", "xlogs.test", "ONE.test"];
    server.send("app", &hosts.map(|host| json!({ "host": host })));
    server.drain();
    assert_eq!(targets(&mock), ["http://a.logs.test/in", "http://one.test/in"]);
    assert_eq!(server.dead_letters().len(), 3);
}

#[test]
fn failing_urls_hold_up_no_others_and_double_nothing() {
    let mock = MockHttp::start(|request| match request.target() {
        "/0" => "503 Down",
        "/1" => "429 Busy\r\nretry-after: 2",
        _ => OK,
    });
    let server = sending_to(&mock, "/${$.n}", json!({}));
    server.send("app", &numbered(0..1));
    server.await_at_least("logweir_output_parked_records_total", 1);
    server.send("app", &numbered(1..300));
    assert_becomes("the healthy URLs", 298, || targets(&mock).len());
    mock.answer(|_| OK);
    server.drain();
    assert_each_once(&mock.documents(), 0..300);
}

#[test]
fn a_stop_doubles_nothing_of_a_batch_that_was_partly_delivered() {
    let mock = MockHttp::start(|request| match request.text() {
        text if text.lines().count() > 4 => "413 Large",
        text if text.contains(r#""n":7"#) => "503 Down",
        _ => OK,
    });
    let mut server = sending_to(&mock, "/", json!({}));
    server.reload_with(json!({ "shutdown_grace": "200ms" }));
    server.send("app", &numbered(0..8));
    server.await_at_least("logweir_output_failed_requests_total", 1);
    server.stop();
    mock.answer(|_| OK);
    server.restart();
    server.drain();
    assert_each_once(&mock.documents(), 0..8);
}

#[test]
fn a_record_that_breaks_the_script_harms_only_itself() {
    let mock = MockHttp::start(|_| OK);
    let code = r#"function build(entries)
        local lines, team = {}, "all"
        for i, entry in ipairs(entries) do
          local n = entry.record.n
          if n == 3 then error("private " .. FLB_ENV.key) end
          while n == 5 do end
          if n == 7 then team = "a\r\nb: c" end
          if n == 9 then return nil end
          while n == 11 do lines[#lines + 1] = ("x"):rep(1e6) .. #lines end
          lines[i] = entry.text .. "\n"
        end
        return table.concat(lines), { ["X-Team"] = team }
      end"#;
    let lua = json!({ "code": code, "call": "build", "timeout": "500ms", "max_memory": "16MiB", "env": { "key": "sesame" } });
    let server = sending_to(&mock, "/", json!({ "lua": lua }));
    server.send("app", &numbered(0..500));
    server.drain();
    let good = (0..500).filter(|n| ![3, 5, 7, 9, 11].contains(n));
    assert!(numbers(&mock.documents()).into_iter().eq(good));
    assert_eq!(mock.requests()[0].headers["x-team"], "all");
    let letters = server.dead_letters();
    assert!(
        letters.len() == 5 && json!(letters).to_string().contains("private ***"),
        "{letters:?}"
    );
    assert!(!server.log().contains("private"));
}

#[test]
fn the_example_script_builds_its_envelope() {
    let mock = MockHttp::start(|_| OK);
    let lua = json!({ "script": repository().join("config/envelope.lua"), "call": "envelope", "env": { "project": "shop" } });
    let server = sending_to(&mock, "/", json!({ "lua": lua, "time_format": "none" }));
    server.send("app", &[json!({ "level": "warn", "big": u64::MAX }), json!({})]);
    server.drain();
    let body = &mock.documents()[0];
    assert_eq!(body["project"], "shop");
    assert_eq!(body["events"][0]["data"], json!({ "level": "warn", "big": u64::MAX }));
    assert_eq!([0, 1].map(|at| &body["events"][at]["severity"]), ["WARN", "INFO"]);
}

#[test]
fn unsafe_settings_are_refused_without_their_secrets() {
    for (settings, cause) in [
        (json!({ "url": "http://${$.h}/sesame" }), "allowed_hosts"),
        (json!({ "url": "http://a.test${$.h}/sesame" }), "allowed_hosts"),
        (json!({ "url": "http://a.test:${$.p}/sesame" }), "port"),
        (json!({ "url": "http://${$.u}:sesame@a.test/" }), "user"),
        (json!({ "url": "http://a.test/sesame/${oops}" }), "no template"),
        (json!({ "headers": { "Host": "${tag}" } }), "cannot choose"),
        (json!({ "headers": { "X-Key": "sesame$x" } }), "no template"),
        (json!({ "lua": { "code": "x = 1", "call": "f" } }), "no global function"),
    ] {
        let output = json!({ "http": merged(json!({ "url": "http://a.test" }), &settings) });
        let config = json!({
            "inputs": { "in": { "forward": {} } },
            "routes": { "main": [{ "to": "out" }] },
            "outputs": { "out": output },
        });
        let folder = folder_with(&[("c.yaml", &format!("{config:#}"))]);
        let error =
            run(logweir().arg("check").arg(folder.path().join("c.yaml")), "").expect_failure();
        assert!(error.contains(cause) && !error.contains("sesame"), "{error}");
    }
}

#[test]
fn convert_prints_no_secret_of_a_url_or_header() {
    let fluentd = "<source>\n@type forward\n</source>\n<match **>\n@type http\n\
        endpoint https://a.test/in/sesame-0123456789abcdef\nheaders {\"X-Key\":\"sesame\"}\n\
        <auth>\nusername a\npassword sesame\n</auth>\n</match>\n";
    let fluent_bit = "[INPUT]\n  name forward\n[OUTPUT]\n  name http\n  match *\n  \
        uri /in?key=sesame\n  header X-Key sesame\n  proxy http://a:sesame@b.test\n";
    let fluentd_variables = "<source>\n@type forward\n</source>\n<match **>\n@type http\n\
        endpoint \"https://a.test/#{ENV['KEY']}/${tag}\"\n<buffer tag>\n</buffer>\n\
        headers_from_placeholders \"x-key:${tag}%#{ENV['KEY']}\"\n</match>\n";
    let fluentd_words = "<source>\n@type forward\n</source>\n<match **>\n@type http\n\
        endpoint https://a.test/sesame1\n<buffer tag>\n</buffer>\n\
        headers_from_placeholders x-key:sesame-${tag}\n</match>\n";
    let fluent_bit_variables = "[INPUT]\n  name forward\n[OUTPUT]\n  name http\n  match *\n  \
        uri /in/${KEY}\n  header X-Key ${KEY}\n";
    for text in [fluentd, fluent_bit, fluentd_variables, fluentd_words, fluent_bit_variables] {
        let folder = folder_with(&[("c.conf", text)]);
        let file = folder.path().join("c.conf");
        let yaml =
            run(logweir().env("KEY", "sesame").arg("convert").arg(file), "").expect_success();
        assert!(yaml.contains("x-key") && !yaml.contains("sesame"), "{yaml}");
    }
}
