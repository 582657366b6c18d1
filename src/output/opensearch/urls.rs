//! The addresses of the nodes. No error repeats one, because it may hold a password.

use std::net::Ipv4Addr;
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use opensearch::http::Url;
use regex::Regex;

use super::Settings;
use super::target::{Kind, Slot, Target, Targets};
use crate::settings::{Error, Result, Spanned};

pub struct NodeUrl {
    /// If the host has placeholders, another stands in for it.
    pub url: Url,
    pub host: Option<Slot>,
}

pub fn parse_all(settings: &Settings, targets: &mut Targets) -> Result<Vec<NodeUrl>> {
    match (&settings.urls[..], &settings.cloud_id) {
        ([], None) => Err(Error::new("`urls` needs at least one URL")),
        ([], Some(id)) => {
            let wrong = || id.span.error("expected a Cloud ID: a name, a colon, and Base64");
            Ok(vec![NodeUrl { url: of_cloud_id(&id.value).ok_or_else(wrong)?, host: None }])
        }
        (_, Some(id)) => Err(id.span.error("give either `urls` or `cloud_id`")),
        (urls, None) => urls
            .iter()
            .map(|url| parse(url.clone().map(|url| url.expose().into()), targets))
            .collect(),
    }
}

fn parse(text: Spanned<String>, targets: &mut Targets) -> Result<NodeUrl> {
    static BUILT_HOST: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^(\w+://(?:[^/@]*@)?)((?:[\w.-]*\$\{[^}@]*\})+[\w.-]*)((?::\d+)?(?:/.*)?)$")
            .expect("a constant")
    });
    let (plain, host) = match BUILT_HOST.captures(&text.value).map(|found| found.extract().1) {
        Some([before, host, after]) => {
            let host = targets.slot(&text.clone().map(|_| host.to_owned()), Kind::Host)?;
            (format!("{before}host.invalid{after}"), Some(host))
        }
        None => (text.value.clone(), None),
    };
    let url = Url::parse(&plain)
        .ok()
        .filter(|url| matches!(url.scheme(), "http" | "https") && url.query().is_none())
        .ok_or_else(|| text.span.error("expected a URL such as https://opensearch:9200"))?;
    if url.path().contains("$%7B") || url.host_str().is_some_and(|host| host.contains('{')) {
        return Err(text.span.error("in a URL, placeholders can only be parts of the host name"));
    }
    Ok(NodeUrl { url, host })
}

impl NodeUrl {
    /// `None` if the record does not give a host name.
    pub fn to(&self, target: Target<'_>) -> Option<Url> {
        let mut url = self.url.clone();
        let Some(slot) = &self.host else { return Some(url) };
        let host = target.get(slot);
        url.set_host(Some(host)).ok()?;
        // A lone number is a label, but URLs read it as any address at all.
        (url.domain().is_some() || host.parse::<Ipv4Addr>().is_ok()).then_some(url)
    }
}

/// The Base64 holds `DOMAIN$CLUSTER$KIBANA`, and either of the first two may end in a port.
fn of_cloud_id(id: &str) -> Option<Url> {
    fn split(part: &str) -> (&str, Option<&str>) {
        part.split_once(':').map_or((part, None), |(name, port)| (name, Some(port)))
    }
    let encoded = id.rsplit(':').next()?.trim_end_matches('=');
    let decoded = String::from_utf8(STANDARD_NO_PAD.decode(encoded).ok()?).ok()?;
    let mut parts = decoded.split('$').map(split);
    let ((domain, shared_port), (cluster, port)) = (parts.next()?, parts.next()?);
    Url::parse(&format!("https://{cluster}.{domain}:{}", port.or(shared_port).unwrap_or("443")))
        .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cloud_id_names_a_host_and_perhaps_a_port() {
        let url = |inner: &str| {
            let id = format!("logs:{}", base64::engine::general_purpose::STANDARD.encode(inner));
            of_cloud_id(&id).map(String::from)
        };
        assert_eq!(url("cloud.test$es$kb").unwrap(), "https://es.cloud.test/");
        assert_eq!(url("cloud.test:9243$es$kb").unwrap(), "https://es.cloud.test:9243/");
        assert_eq!(url("cloud.test:443$es:9243$kb:1").unwrap(), "https://es.cloud.test:9243/");
        assert_eq!(url("cloud.test"), None);
    }

    #[test]
    fn a_label_never_becomes_an_address() {
        let url = Url::parse("http://user:secret@host.invalid:9200/es").unwrap();
        let node = NodeUrl { url, host: Some(Slot::Part(1)) };
        let to = |host: &str| node.to(Target(&format!("logs\0{host}"))).map(String::from);
        assert_eq!(to("es-a.svc").unwrap(), "http://user:secret@es-a.svc:9200/es");
        assert_eq!(to("127.0.0.2").unwrap(), "http://user:secret@127.0.0.2:9200/es");
        for refused in ["2130706433", "0x7f000001", "127.1", "127.0.0.0x1", "es-<.svc", ""] {
            assert_eq!(to(refused), None, "{refused}");
        }
    }
}
