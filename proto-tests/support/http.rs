//! An HTTP client for which no status is an error.

use serde_json::Value;
use ureq::tls::TlsConfig;

use super::wait::DEADLINE;

pub type Headers<'h> = &'h [(&'h str, &'h str)];

pub struct Client(ureq::Agent);

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    pub body: Vec<u8>,
    headers: ureq::http::HeaderMap,
}

impl Client {
    pub fn plain() -> Self {
        Self::with_tls(TlsConfig::default())
    }

    pub fn with_tls(tls: TlsConfig) -> Self {
        let config = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            .timeout_global(Some(DEADLINE))
            .tls_config(tls);
        Self(config.build().into())
    }

    pub fn request(
        &self,
        method: &str,
        url: &str,
        headers: Headers<'_>,
        body: &[u8],
    ) -> Result<Response, ureq::Error> {
        let mut request = ureq::http::Request::builder().method(method).uri(url);
        for (name, value) in headers {
            request = request.header(*name, *value);
        }
        let response = if matches!(method, "POST" | "PUT") {
            self.0.run(request.body(body)?)
        } else {
            self.0.run(request.body(())?)
        };
        let (head, body) = response?.into_parts();
        let body = body.into_with_config().read_to_vec()?;
        Ok(Response { status: head.status.as_u16(), body, headers: head.headers })
    }
}

pub fn get(url: &str) -> Result<Response, ureq::Error> {
    Client::plain().request("GET", url, &[], &[])
}

impl Response {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into_owned()
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body)
            .unwrap_or_else(|error| panic!("{error}: {}", self.text()))
    }
}
