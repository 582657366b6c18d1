//! Credentials for AWS Signature Version 4.
//!
//! They are fetched by the first request that needs them, and again halfway through their life.
//! No task does it in the background, so a failure cannot end later attempts. While a refresh
//! fails, the old ones serve until they expire.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use aws_config::provider_config::ProviderConfig;
use aws_config::sts::AssumeRoleProvider;
use aws_config::web_identity_token::{StaticConfiguration, WebIdentityTokenCredentialsProvider};
use aws_config::{BehaviorVersion, Region};
use aws_credential_types::Credentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{self, ProvideCredentials, SharedCredentialsProvider, future};
use aws_sigv4::http_request::{
    self as signing, PayloadChecksumKind, SignableBody, SignableRequest, SigningSettings,
};
use aws_sigv4::sign::v4;
use opensearch::http::transport::TransportBuilder;
use reqwest::header::HeaderMap;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::net::http_client::secret_header;
use crate::net::root_cause;
use crate::output::Cause;
use crate::settings::{FilePath, Result, Secret, Spanned};

/// Keys without an expiry may be in a file that is rewritten.
const LONGEST_USE: Duration = Duration::from_secs(15 * 60);
const FETCH_TIMEOUT: Duration = Duration::from_secs(20);
/// Between failed refreshes, while the old credentials still serve.
const RETRY_AFTER: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "AwsSettings")]
pub struct Settings {
    /// The region of the domain or collection.
    region: String,
    /// `es`, or `aoss` for serverless collections. Those get neither logweir's ids nor versions, so
    /// a retry can index a record twice. For `http`, any service. Default: `es`.
    service: Option<String>,
    /// Without it the usual chain is tried: variables, `profile`, web identity, container,
    /// instance.
    access_key_id: Option<Secret>,
    /// The secret of that key.
    secret_access_key: Option<Secret>,
    /// For a temporary key.
    session_token: Option<Secret>,
    /// A profile in AWS's shared files.
    profile: Option<String>,
    /// A role to assume.
    role_arn: Option<String>,
    /// For the role. Default: `logweir`.
    session_name: Option<String>,
    /// For a role that demands one.
    external_id: Option<Secret>,
    /// Assumes the role with this token. The variable `AWS_ENDPOINT_URL_STS` then stands for
    /// `sts_endpoint`.
    web_identity_token_file: Option<FilePath>,
    /// Where the role is assumed. Default: that of `region`.
    sts_region: Option<String>,
    /// The URL of STS, in place of the region's.
    sts_endpoint: Option<String>,
}

impl Settings {
    pub fn is_serverless(&self) -> bool {
        self.service.as_deref() == Some("aoss")
    }

    fn fault(&self) -> Option<&'static str> {
        let has_token = self.web_identity_token_file.is_some();
        let for_role = [&self.session_name, &self.sts_region, &self.sts_endpoint];
        let needs_role =
            has_token || self.external_id.is_some() || for_role.iter().any(|key| key.is_some());
        let is_word = |text: &String| {
            !text.is_empty() && text.bytes().all(|c| c.is_ascii_alphanumeric() || c == b'-')
        };
        Some(if !is_word(&self.region) || !self.service.iter().all(is_word) {
            "expected a `region` such as eu-west-1, and a `service` such as es"
        } else if self.access_key_id.is_some() != self.secret_access_key.is_some() {
            "`access_key_id` and `secret_access_key` go together"
        } else if self.session_token.is_some() && self.access_key_id.is_none() {
            "`session_token` needs `access_key_id`"
        } else if needs_role && self.role_arn.is_none() {
            "the settings for assuming a role need `role_arn`"
        } else if has_token && (self.external_id.is_some() || self.sts_endpoint.is_some()) {
            "`web_identity_token_file` goes with neither `external_id` nor `sts_endpoint`"
        } else {
            return None;
        })
    }

    /// The providers are made anew each time, since they remember files and failures.
    async fn fetch(&self) -> provider::Result {
        let text = |secret: &Secret| secret.expose().to_owned();
        let keys = self.access_key_id.as_ref().zip(self.secret_access_key.as_ref());
        let keys = keys.map(|(id, secret)| {
            let token = self.session_token.as_ref().map(text);
            Credentials::new(text(id), text(secret), token, None, "configuration")
        });
        let region = Region::new(self.sts_region.as_ref().unwrap_or(&self.region).clone());
        let session_name = self.session_name.clone().unwrap_or_else(|| "logweir".to_owned());
        if let (Some(role_arn), Some(file)) = (self.role_arn.clone(), &self.web_identity_token_file)
        {
            let web_identity_token_file = file.path.clone();
            let role = StaticConfiguration { web_identity_token_file, role_arn, session_name };
            let provider = WebIdentityTokenCredentialsProvider::builder()
                .configure(&ProviderConfig::without_region().with_region(Some(region)))
                .static_configuration(role);
            return provider.build().provide_credentials().await;
        }
        let mut loader = aws_config::defaults(BehaviorVersion::latest()).region(region);
        match keys {
            Some(keys) if self.role_arn.is_none() => return Ok(keys),
            Some(keys) => loader = loader.credentials_provider(keys),
            None => {}
        }
        if let Some(profile) = &self.profile {
            loader = loader.profile_name(profile);
        }
        if let Some(endpoint) = &self.sts_endpoint {
            loader = loader.endpoint_url(endpoint);
        }
        let config = loader.load().await;
        let Some(role) = &self.role_arn else {
            let chain = config.credentials_provider();
            return chain
                .ok_or_else(CredentialsError::not_loaded_no_source)?
                .provide_credentials()
                .await;
        };
        let mut role = AssumeRoleProvider::builder(role).session_name(session_name);
        if let Some(id) = &self.external_id {
            role = role.external_id(text(id));
        }
        role.configure(&config).build().await.provide_credentials().await
    }
}

#[derive(Debug, Clone)]
pub struct Signer(Arc<Cache>);

#[derive(Debug)]
struct Cache {
    settings: Settings,
    /// With the time at which to fetch the next. Requests wait for one fetch together.
    current: tokio::sync::Mutex<Option<(Credentials, Instant)>>,
}

impl Signer {
    pub fn new(settings: &Spanned<Settings>) -> Result<Self> {
        if let Some(fault) = settings.value.fault() {
            return Err(settings.span.error(fault));
        }
        Ok(Self(Arc::new(Cache { settings: settings.value.clone(), current: None.into() })))
    }

    pub fn apply(&self, builder: TransportBuilder) -> TransportBuilder {
        let Settings { region, service, .. } = &self.0.settings;
        let (provider, region) =
            (SharedCredentialsProvider::new(self.clone()), Region::new(region.clone()));
        builder
            .auth(opensearch::auth::Credentials::AwsSigV4(provider, region))
            .service_name(service.as_deref().unwrap_or("es"))
    }

    /// The client would say that signing failed, but not why.
    pub async fn check(&self) -> std::result::Result<(), Cause> {
        self.credentials().await.map(drop).map_err(|error| lack(&error))
    }

    /// Adds the headers that sign a request of another client.
    pub async fn sign(
        &self,
        method: &reqwest::Method,
        url: &reqwest::Url,
        headers: &mut HeaderMap,
        body: &[u8],
    ) -> std::result::Result<(), Cause> {
        let identity = self.credentials().await.map_err(|error| lack(&error))?.into();
        let Settings { region, service, .. } = &self.0.settings;
        let mut settings = SigningSettings::default();
        settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
        let parameters = v4::SigningParams::builder()
            .identity(&identity)
            .region(region)
            .name(service.as_deref().unwrap_or("es"))
            .time(SystemTime::now())
            .settings(settings)
            .build()
            .map_err(|error| lack(&error))?;
        let texts =
            headers.iter().filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
        let signed =
            SignableRequest::new(method.as_str(), url.as_str(), texts, SignableBody::Bytes(body))
                .and_then(|request| signing::sign(request, &parameters.into()))
                .map_err(|error| lack(&error))?;
        for header in signed.into_parts().0.into_parts().0 {
            let value = secret_header(header.value()).map_err(|error| lack(&error))?;
            headers.insert(header.name(), value);
        }
        Ok(())
    }

    /// The server has refused a request. Its keys may have been revoked, and others put in their file.
    pub async fn doubt(&self) {
        if let Some((_, next)) = &mut *self.0.current.lock().await {
            *next = (*next).min(Instant::now() + RETRY_AFTER);
        }
    }

    async fn credentials(&self) -> provider::Result {
        let mut current = self.0.current.lock().await;
        if let Some((credentials, _)) = current.as_ref().filter(|(_, next)| Instant::now() < *next)
        {
            return Ok(credentials.clone());
        }
        let fetched = tokio::time::timeout(FETCH_TIMEOUT, Box::pin(self.0.settings.fetch()))
            .await
            .unwrap_or_else(|_| Err(CredentialsError::provider_timed_out(FETCH_TIMEOUT)));
        let (credentials, longest) = match (fetched, current.take()) {
            (Ok(fresh), _) => (fresh, LONGEST_USE),
            (Err(error), Some((old, _))) if !life_left(&old).is_zero() => {
                tracing::warn!(
                    error = root_cause(&error),
                    advice = "check their source before they expire",
                    "cannot refresh the AWS credentials yet; the old ones stay in use"
                );
                (old, RETRY_AFTER)
            }
            (Err(error), _) => return Err(error),
        };
        let next = Instant::now() + longest.min(life_left(&credentials) / 2);
        Ok(current.insert((credentials, next)).0.clone())
    }
}

fn lack(error: &dyn std::error::Error) -> Cause {
    Cause::new("credentials", format!("no AWS credentials: {}", root_cause(error)))
}

fn life_left(credentials: &Credentials) -> Duration {
    let until = |expiry: SystemTime| expiry.duration_since(SystemTime::now()).unwrap_or_default();
    credentials.expiry().map_or(Duration::MAX, until)
}

impl ProvideCredentials for Signer {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        future::ProvideCredentials::new(self.credentials())
    }
}
