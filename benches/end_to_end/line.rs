//! The text that containers write: JSON, access logs and plain lines.

use fastrand::Rng;
use jiff::Timestamp;
use serde_json::json;

/// What a container mostly writes.
#[derive(Clone, Copy)]
pub enum Style {
    Json,
    Access,
    Plain,
}

const METHODS: &[&str] = &["GET", "GET", "GET", "GET", "POST", "POST", "PUT", "DELETE"];
const STATUSES: &[u16] = &[200, 200, 200, 200, 200, 201, 204, 302, 304, 404, 429, 503];
const NOUNS: &[&str] =
    &["order", "cart", "user", "invoice", "session", "product", "shipment", "token", "review"];
const AGENTS: &[&str] = &[
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) AppleWebKit/537.36 (KHTML, like Gecko) \
     Chrome/131.0.0.0 Safari/537.36",
    "Mozilla/5.0 (iPhone; CPU iPhone OS 18_1 like Mac OS X) AppleWebKit/605.1.15 Mobile/15E148",
    "Mozilla/5.0 (X11; Linux x86_64; rv:133.0) Gecko/20100101 Firefox/133.0",
    "kube-probe/1.31",
    "Go-http-client/2.0",
    "okhttp/4.12.0",
];
const FOREIGN: &[&str] = &[
    "Zoë Müller",
    "São Paulo",
    "Łódź Fabryczna",
    "Санкт-Петербург",
    "東京都渋谷区",
    "crème brûlée 🍮",
];

pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

pub fn generate(rng: &mut Rng, style: Style, time: Timestamp) -> String {
    // Libraries and runtimes write plain text into any container's log.
    match if rng.u8(..20) == 0 { Style::Plain } else { style } {
        Style::Json => json(rng, time),
        Style::Access => access(rng, time),
        Style::Plain => plain(rng, time),
    }
}

/// A line of this style that has little but `message`.
pub fn with_message(style: Style, message: String) -> String {
    match style {
        Style::Json => json!({ "level": "info", "msg": message }).to_string(),
        Style::Access | Style::Plain => message,
    }
}

fn json(rng: &mut Rng, time: Timestamp) -> String {
    let mut line = json!({
        "level": level(rng).to_lowercase(),
        "ts": time.as_millisecond(),
        "caller": format!("{}/handler.go:{}", pick(rng, NOUNS), rng.u16(20..600)),
        "msg": message(rng),
    });
    if rng.bool() {
        line["trace_id"] = format!("{:032x}", rng.u128(..)).into();
    }
    if rng.bool() {
        line["duration_ms"] = (f64::from(rng.u32(50..900_000)) / 1000.0).into();
        line["cached"] = rng.bool().into();
    }
    if rng.u8(..4) == 0 {
        line["http"] = json!({
            "method": pick(rng, METHODS),
            "path": path(rng),
            "status": pick(rng, STATUSES),
        });
    }
    line.to_string()
}

fn access(rng: &mut Rng, time: Timestamp) -> String {
    let referer = match rng.u8(..3) {
        0 => format!("https://shop.example.com/{}s", pick(rng, NOUNS)),
        _ => "-".to_owned(),
    };
    format!(
        r#"{} - - [{}] "{} {} HTTP/1.1" {} {} "{referer}" "{}""#,
        address(rng),
        time.strftime("%d/%b/%Y:%H:%M:%S +0000"),
        pick(rng, METHODS),
        path(rng),
        pick(rng, STATUSES),
        rng.u32(..60_000),
        pick(rng, AGENTS),
    )
}

fn plain(rng: &mut Rng, time: Timestamp) -> String {
    let level = level(rng);
    let mut line = format!(
        "{time:.3} {level:5} [worker-{}] com.example.{}.Service - {}",
        rng.u8(1..33),
        pick(rng, NOUNS),
        message(rng),
    );
    if level == "ERROR" {
        line += "\njava.lang.IllegalStateException: the request was abandoned";
        for _ in 0..rng.u8(2..30) {
            let (package, noun, number) = (pick(rng, NOUNS), pick(rng, NOUNS), rng.u16(20..900));
            line += &format!("\n\tat com.example.{package}.Store.{noun}(Store.java:{number})");
        }
    }
    line
}

fn level(rng: &mut Rng) -> &'static str {
    match rng.u8(..100) {
        0..4 => "ERROR",
        4..13 => "WARN",
        13..28 => "DEBUG",
        _ => "INFO",
    }
}

pub fn message(rng: &mut Rng) -> String {
    let (noun, id, millis) = (pick(rng, NOUNS), rng.u32(..10_000_000), rng.u16(1..3000));
    match rng.u8(..12) {
        0 => "health check passed".to_owned(),
        1 => format!("{noun} {id} updated for {}", pick(rng, FOREIGN)),
        2 => format!(r#"cache miss for key "{noun}:{id}", loading from the database"#),
        3 => format!(
            r#"slow query ({millis} ms): SELECT id, state FROM "{noun}s" WHERE owner_id = {id} LIMIT 50"#
        ),
        4 => format!("dial tcp {}:5432: i/o timeout, retrying", address(rng)),
        5 => format!("committed offset {id} for partition {} of topic {noun}-events", rng.u8(..48)),
        6 | 7 => format!("published {noun}.changed, id={}", uuid(rng)),
        8 | 9 => format!("{} {} took {millis} ms", pick(rng, METHODS), path(rng)),
        _ => format!("processed {noun} {id} in {millis} ms"),
    }
}

pub fn path(rng: &mut Rng) -> String {
    let noun = pick(rng, NOUNS);
    match rng.u8(..4) {
        0 => format!("/api/v2/{noun}s?page={}&limit=50", rng.u8(1..)),
        1 => format!("/static/js/{noun}.{:08x}.js", rng.u32(..)),
        _ => format!("/api/v1/{noun}s/{}", rng.u32(..10_000_000)),
    }
}

fn address(rng: &mut Rng) -> String {
    format!("10.{}.{}.{}", rng.u8(..64), rng.u8(..), rng.u8(1..255))
}

pub fn uuid(rng: &mut Rng) -> String {
    let (a, b, c) = (rng.u32(..), rng.u16(..), rng.u16(..1 << 12));
    let (d, e) = (rng.u16(0x8000..0xc000), rng.u64(..1 << 48));
    format!("{a:08x}-{b:04x}-4{c:03x}-{d:04x}-{e:012x}")
}
