//! Keeps an endpoint's credentials out of the texts that are stored.

use percent_encoding::percent_decode_str;
use reqwest::header::{CONTENT_TYPE, HeaderMap};

use super::{Endpoint, basic};

/// What a reply might repeat of the request, and no dead letter may show. The longest come first.
pub struct Secrets(Vec<String>);

impl Secrets {
    /// A shorter word of a URL or header is no credential, and hiding it would garble the reply.
    const SHORTEST_WORD: usize = 6;

    pub fn new(endpoint: &Endpoint, headers: &HeaderMap) -> Self {
        let values = headers.iter().filter(|(name, _)| *name != CONTENT_TYPE);
        let mut texts = endpoint.other_secrets.clone();
        texts.extend(values.map(|(_, value)| String::from_utf8_lossy(value.as_bytes()).into()));
        texts.extend(
            [endpoint.url.path(), endpoint.url.query().unwrap_or_default()].map(Into::into),
        );
        let words = texts.iter().flat_map(|text| text.split([' ', '/', '&', '=', ',', ';']));
        let mut secrets: Vec<String> =
            words.filter(|word| word.len() >= Self::SHORTEST_WORD).map(Into::into).collect();
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        for url in endpoint.proxy.iter().chain([&endpoint.url]) {
            if let Some(password) = url.password().map(decoded) {
                secrets.push(basic(&decoded(url.username()), &password));
                secrets.push(password);
            }
        }
        secrets.extend(secrets.iter().map(|word| decoded(word)).collect::<Vec<_>>());
        let given =
            endpoint.password.iter().chain(endpoint.bearer_token.iter().map(|it| &it.value));
        secrets.extend(given.map(|secret| secret.expose().to_owned()));
        secrets.retain(|secret| !secret.is_empty());
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Self(secrets)
    }

    pub fn hide_in(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "***"))
    }
}
