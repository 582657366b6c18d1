//! The hosts, and how requests to them are secured.

use std::sync::LazyLock;
use std::time::Duration;

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use regex::{Captures, Regex};

use super::Flavor;
use super::parameters::{Parameters, map_parts};
use crate::config::build::{IntoNode, Map};
use crate::config::fluentd::context::Context;
use crate::config::fluentd::section::{Child, Section, Text};
use crate::settings::Node;

/// Files say 2147483648 to mean no limit.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(3600);
const TLS_KEYS: &[&str] = &["ssl_*", "ca_file", "client_cert", "client_key", "client_key_pass"];
/// They describe the requests of Fluentd's client library. Elasticsearch refuses a `compatible-with`
/// in just one of the first two.
const OWN_HEADERS: &[&str] = &["accept", "content-type", "accept-encoding", "content-encoding"];
const CONTAINER_VARIABLE: &str = "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI";

static LOGIN: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"//(?:%\{(.*?)\}:%\{(.*?)\}|[^/@]*)@").expect("a regex"));

pub struct Connection {
    pub settings: Map,
    /// Without passwords.
    pub hosts: String,
}

pub fn lower(
    section: &mut Section<'_>,
    parameters: &mut Parameters<'_>,
    context: &Context,
    flavor: Flavor,
) -> Connection {
    let endpoint = flavor.can_sign.then(|| section.child("endpoint")).flatten();
    let (signed_url, aws) = endpoint.map(|endpoint| aws(endpoint, context)).unzip();
    let mut urls = urls(section, parameters, signed_url.flatten());
    if aws.is_none() {
        spread_login(section, &mut urls);
    }
    let (mut settings, mut hosts) = (section.map(), Vec::new());
    let mut is_secure = urls.iter().any(|url| url.value.starts_with("https:"));
    if let Some(id) = flavor.is_elastic.then(|| section.text("cloud_id")).flatten() {
        (hosts, is_secure) = (vec![id.value.clone()], true);
        settings.add("cloud_id", id);
    } else {
        // A comma may have cut a password in two.
        let (mut nodes, is_secret) = (Vec::new(), urls.iter().any(|url| url.value.contains('@')));
        for url in urls {
            let (_, host) = url.value.rsplit_once('@').unwrap_or(("", &url.value));
            hosts.push(host.to_owned());
            nodes.push(if is_secret {
                secret(section, "url", url.value)
            } else {
                url.into_node(&section.span)
            });
        }
        settings.add("urls", nodes);
    }
    let settings = match aws {
        Some(aws) => settings.with("aws", aws),
        None => settings.and(credentials(section, flavor)),
    };
    let tls = is_secure.then(|| tls(section, context)).filter(|tls| !tls.is_empty());
    let levels = ["no_compression", "best_speed", "best_compression", "default_compression"];
    let compresses =
        section.choice("compression_level", &levels).is_some_and(|level| level != levels[0]);
    let timeout = section.period("request_timeout").filter(|timeout| !timeout.value.is_zero());
    let settings = settings
        .maybe("headers", headers(section))
        .maybe("tls", tls)
        .maybe("timeout", timeout.map(|timeout| timeout.map(|it| it.min(LONGEST_TIMEOUT))))
        .maybe("compression", compresses.then_some("gzip"))
        .maybe("index_in_url", section.is_on("include_index_in_url").then_some(true));
    section.ignore(TLS_KEYS);
    section.ignore(&["user", "password"]);
    Connection { settings, hosts: hosts.join(",") }
}

/// A secret that is only a part of a line, and so is not the variable that the line may name.
fn secret(section: &Section<'_>, key: &str, value: String) -> Node {
    section.secret_from(key, section.span.text(value))
}

/// `host` takes all that `hosts` does.
fn urls(
    section: &mut Section<'_>,
    parameters: &mut Parameters<'_>,
    signed: Option<Text>,
) -> Vec<Text> {
    let (list, host) = (section.text("hosts"), section.text_or("host", "localhost"));
    let scheme = section.choice("scheme", &["http", "https"]).unwrap_or("http");
    let port = section.integer("port").map_or(9200, |port| port.value);
    let path = section.text_or("path", "").value;
    // The plugins send a password as it is written, `%41` too. Nor is it a template.
    let escape = |found: &Captures<'_>| match found.get(1).zip(found.get(2)) {
        Some((user, password)) => login(user.as_str(), password.as_str()),
        None => found[0].replace('%', "%25").replace('$', "%24"),
    };
    let list = signed.or(list).unwrap_or(host).map(|it| LOGIN.replace_all(&it, escape).into());
    let list = parameters.timeless(section, &list);
    list.items(",").map(|node| node.map(|node| url(&node, scheme, port, &path))).collect()
}

/// A whole URL has its own scheme and port.
fn url(node: &str, scheme: &str, port: u64, path: &str) -> String {
    let (own_scheme, rest) =
        node.split_once("://").map_or((None, node), |(own, rest)| (Some(own), rest));
    let (address, own_path) = rest.split_once('/').unwrap_or((rest, path.trim_start_matches('/')));
    let without_placeholders = map_parts(address, str::to_owned, |_| String::new());
    let address = if address.parse::<std::net::Ipv6Addr>().is_ok() {
        format!("[{address}]:{port}")
    } else if own_scheme.is_some()
        || without_placeholders.rsplit(']').next().is_some_and(|end| end.contains(':'))
    {
        address.to_owned()
    } else {
        format!("{address}:{port}")
    };
    format!("{}://{address}/{own_path}", own_scheme.unwrap_or(scheme))
        .trim_end_matches('/')
        .to_owned()
}

/// A URL's own user wins over `user`, whereas `username` would replace it. So if one URL has a user,
/// `user` goes into the others.
fn spread_login(section: &mut Section<'_>, urls: &mut [Text]) {
    if !urls.iter().any(|url| LOGIN.is_match(&url.value)) {
        return;
    }
    let (user, password) = (section.text("user"), section.text_or("password", ""));
    let Some(user) = user else { return };
    let [user, password] = [&user.value, &password.value].map(|it| in_braces(it).unwrap_or(it));
    for url in urls.iter_mut().filter(|url| !LOGIN.is_match(&url.value)) {
        url.value = url.value.replacen("//", &login(user, password), 1);
    }
}

fn login(user: &str, password: &str) -> String {
    let [user, password] = [user, password].map(|it| utf8_percent_encode(it, NON_ALPHANUMERIC));
    format!("//{user}:{password}@")
}

/// The plugins' way to write a user or a password with characters that a URL cannot hold.
fn in_braces(written: &str) -> Option<&str> {
    written.strip_prefix("%{")?.strip_suffix('}')
}

fn credentials(section: &mut Section<'_>, flavor: Flavor) -> Map {
    let mut own = |key| flavor.is_elastic.then(|| section.optional_secret(key)).flatten();
    match (own("api_key"), own("cloud_auth")) {
        (Some(key), _) => return section.map().with("api_key", key),
        (_, Some(pair)) => return section.map().with("basic_auth", pair),
        _ => {}
    }
    let Some(user) = section.peek("user").filter(|user| !user.value.is_empty()) else {
        return section.map();
    };
    match section.peek("password") {
        None => section.report.error(&user.span, "`user` needs `password`"),
        Some(password) if password.value.is_empty() => {
            let pair = secret(section, "basic_auth", format!("{}:", user.value));
            return section.map().with("basic_auth", pair);
        }
        Some(_) => {}
    }
    let mut unescaped = |key| {
        let written = section.peek(key)?.value;
        let Some(inner) = in_braces(&written) else {
            return section.secret(key);
        };
        section.nodes(&[key]);
        Some(secret(section, key, inner.to_owned()))
    };
    let (user, password) = (unescaped("user"), unescaped("password"));
    section.map().maybe("username", user).maybe("password", password)
}

fn headers(section: &mut Section<'_>) -> Option<Map> {
    let mut headers = section.map();
    for (name, value) in section.hash("custom_headers")? {
        if !value.value.is_empty() && !OWN_HEADERS.contains(&&*name.value.to_lowercase()) {
            headers.add(&name.value, secret(section, &name.value, value.value));
        }
    }
    headers.filled()
}

fn tls(section: &mut Section<'_>, context: &Context) -> Map {
    if section.peek("client_key_pass").is_some_and(|text| !text.value.is_empty()) {
        section.refuse(&["client_key_pass"], "give a key that is not encrypted");
    }
    let is =
        |key, versions: &[&str]| section.peek(key).is_some_and(|it| versions.contains(&&*it.value));
    let (wants_newest, wants_old) =
        (is("ssl_min_version", &["TLSv1_3"]), is("ssl_max_version", &["TLSv1", "TLSv1_1"]));
    for (key, _) in
        [("ssl_min_version", wants_newest), ("ssl_max_version", wants_old)].iter().filter(|it| it.1)
    {
        section.refuse(
            &[key],
            "logweir offers TLS 1.2 and 1.3; set the version at the server, and remove the key",
        );
    }
    let verifies = section.flag("ssl_verify") != Some(false);
    let mut file = |key| section.text(key).map(|path| context.file(path));
    let (ca, cert, key) =
        (file("ca_file").filter(|_| verifies), file("client_cert"), file("client_key"));
    section
        .map()
        .maybe("ca", ca)
        .maybe("cert", cert)
        .maybe("key", key)
        .maybe("verify", (!verifies).then_some(false))
}

/// The URL, and the settings for signing.
fn aws(Child { mut section, .. }: Child<'_>, context: &Context) -> (Option<Text>, Map) {
    let (url, region) = (section.required("url"), section.required("region"));
    let service = section.choice("aws_service_name", &["es", "aoss"]);
    let mut aws = section.map().maybe("region", region).maybe("service", service);
    let is_set = |key| section.peek(key).is_some_and(|text| !text.value.is_empty());
    if is_set("access_key_id") && is_set("secret_access_key") {
        for key in ["access_key_id", "secret_access_key"] {
            aws = aws.maybe(key, section.secret(key));
        }
    } else if let Some(role) = section.text("assume_role_arn") {
        let token = section.text("assume_role_web_identity_token_file");
        aws = aws
            .with("role_arn", role)
            .with("session_name", section.text_or("assume_role_session_name", "fluentd"))
            .maybe("web_identity_token_file", token.map(|path| context.file(path)))
            .maybe("sts_region", section.text("sts_credentials_region"));
    } else if let Some(path) = section.peek("ecs_container_credentials_relative_uri")
        && path.value != std::env::var(CONTAINER_VARIABLE).unwrap_or_default()
    {
        let advice = format!("put it into the variable {CONTAINER_VARIABLE}");
        section.refuse(&["ecs_container_credentials_relative_uri"], &advice);
    }
    section.ignore(&[
        "access_key_id",
        "secret_access_key",
        "assume_role_*",
        "sts_credentials_region",
    ]);
    section.ignore(&["ecs_container_credentials_relative_uri", "refresh_credentials_interval"]);
    section.finish_with_warnings();
    (url, aws)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_takes_from_the_other_keys_what_it_lacks() {
        for (node, expected) in [
            ("es", "https://es:9201/base"),
            ("es:1", "https://es:1/base"),
            ("es/own", "https://es:9201/own"),
            ("::1", "https://[::1]:9201/base"),
            ("[::1]", "https://[::1]:9201/base"),
            ("http://es", "http://es/base"),
            ("http://u:p@es:1/", "http://u:p@es:1"),
            ("es-${tag[1]:-}.svc", "https://es-${tag[1]:-}.svc:9201/base"),
        ] {
            assert_eq!(url(node, "https", 9201, "/base"), expected);
        }
    }
}
