//! The way to a Kubernetes API server. Nothing is guessed: it is the pod's own service account, or
//! what the settings name, and never a file that happens to be in a home directory.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use hyper::header::{AUTHORIZATION, HeaderValue};
use hyper::{Request, Uri};
use kube::client::{Body, ClientBuilder};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use tower::filter::FilterLayer;

use crate::settings::{FilePath, Spanned};

/// Spares the files when many requests fail together.
const SHORTEST_USE: Duration = Duration::from_secs(1);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "API server")]
struct Settings {
    /// Such as `https://api.example.org:6443`. It gets only the credentials that are named here.
    url: Option<Spanned<String>>,
    /// A bearer token. It is read for each request, so it may rotate.
    token_file: Option<FilePath>,
    /// The authorities to trust, as PEM. Default: the service account's, or with `url` the system's.
    ca: Option<FilePath>,
    /// A client certificate, as PEM.
    cert: Option<FilePath>,
    /// Its private key, as PEM.
    key: Option<FilePath>,
    /// Whether the server's certificate is checked. Default: `true`.
    verify: Option<bool>,
    /// The name that the server's certificate must have. Default: the host of the URL.
    server_name: Option<String>,
    /// Instead of all the above: this file's current context.
    kubeconfig: Option<FilePath>,
}

/// How to reach the Kubernetes API server. By default it is that of the pod, as its service
/// account. No file is read before the server starts. See [access](kubernetes.md#access).
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(try_from = "Settings")]
#[schemars(with = "Settings")]
pub struct ApiServer {
    url: Option<Uri>,
    token_file: Option<PathBuf>,
    ca: Option<PathBuf>,
    identity: Option<(PathBuf, PathBuf)>,
    skips_verification: bool,
    server_name: Option<String>,
    kubeconfig: Option<PathBuf>,
}

impl TryFrom<Settings> for ApiServer {
    type Error = &'static str;

    fn try_from(settings: Settings) -> Result<Self, Self::Error> {
        let path = |file: Option<FilePath>| file.map(|file| file.path);
        let server = Self {
            url: settings.url.map(|url| parse_url(&url.value)).transpose()?,
            token_file: path(settings.token_file),
            ca: path(settings.ca),
            identity: match (path(settings.cert), path(settings.key)) {
                (Some(cert), Some(key)) => Some((cert, key)),
                (None, None) => None,
                _ => return Err("`cert` and `key` go together"),
            },
            skips_verification: settings.verify == Some(false),
            server_name: settings.server_name,
            kubeconfig: None,
        };
        if server.skips_verification && server.ca.is_some() {
            return Err("`ca` has no effect with `verify: false`");
        }
        if settings.kubeconfig.is_some() && server != Self::default() {
            return Err("`kubeconfig` says everything, so it goes with no other setting");
        }
        Ok(Self { kubeconfig: path(settings.kubeconfig), ..server })
    }
}

/// Its name in metrics and in the log.
impl std::fmt::Display for ApiServer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match (&self.kubeconfig, &self.url) {
            (Some(path), _) => path.display().fmt(f),
            (None, Some(url)) => url.fmt(f),
            (None, None) => f.write_str("in_cluster"),
        }
    }
}

/// The text is not repeated, since it may hold a password.
fn parse_url(text: &str) -> Result<Uri, &'static str> {
    let is_usable = |url: &Uri| {
        matches!(url.scheme_str(), Some("http" | "https"))
            && url.authority().is_some_and(|host| !host.as_str().contains('@'))
            && url.query().is_none()
    };
    let url = text.parse().ok().filter(is_usable);
    url.ok_or("`url` must be like https://HOST:PORT, without a user or a query")
}

impl ApiServer {
    /// Reads the files, and needs a tokio runtime. Nothing is sent yet. They are read again after a
    /// request has failed in a way that a replaced credential could mend.
    pub async fn client(&self) -> Result<Client, String> {
        let first = self.fixed_client().await?;
        let namespace = first.default_namespace().to_owned();
        let shared = Arc::new((self.clone(), Mutex::new((first, Instant::now()))));
        let send = move |request| {
            let shared = shared.clone();
            async move {
                let (server, current) = &*shared;
                let (client, made) = current.lock().clone();
                let answer = client.send(request).await;
                if answer.as_ref().map_or(true, |it| matches!(it.status().as_u16(), 401 | 403))
                    && made.elapsed() >= SHORTEST_USE
                {
                    let next = server.fixed_client().await.unwrap_or(client);
                    *current.lock() = (next, Instant::now());
                }
                answer
            }
        };
        Ok(Client::new(tower::service_fn(send), namespace))
    }

    async fn fixed_client(&self) -> Result<Client, String> {
        let builder = ClientBuilder::try_from(self.config().await?).map_err(|e| e.to_string())?;
        let Some(file) = self.token_file.clone() else { return Ok(builder.build()) };
        bearer(&file)?;
        // `kube` takes a token file's final line break for a part of the token.
        let authorize = move |mut request: Request<Body>| {
            request.headers_mut().insert(AUTHORIZATION, bearer(&file)?);
            Ok::<_, String>(request)
        };
        Ok(builder.with_layer(&FilterLayer::new(authorize)).build())
    }

    async fn config(&self) -> Result<Config, String> {
        let names_all = (self.token_file.is_some() || self.identity.is_some())
            && (self.ca.is_some() || self.skips_verification);
        // Such a pod may have no service account mounted.
        let own_url = in_cluster_url().filter(|_| names_all).and_then(|url| url.parse().ok());
        let mut config = match (&self.kubeconfig, &self.url) {
            (Some(path), _) => return from_kubeconfig(path).await,
            (None, Some(url)) => Config::new(url.clone()),
            (None, None) => {
                Config::incluster().or_else(|error| own_url.map(Config::new).ok_or(error)).map_err(
                    |error| format!("this is no pod with a service account's token: {error}"),
                )?
            }
        };
        if self.token_file.is_some() || self.identity.is_some() {
            config.auth_info.token_file = None;
        }
        if let Some((cert, key)) = &self.identity {
            config.auth_info.client_certificate = Some(cert.display().to_string());
            config.auth_info.client_key = Some(key.display().to_string());
        }
        if let Some(ca) = &self.ca {
            // The file takes the place of the list, and is read again as it changes.
            (config.root_cert, config.root_cert_file) = (Some(Vec::new()), Some(ca.clone()));
        }
        config.accept_invalid_certs = self.skips_verification;
        config.tls_server_name = self.server_name.clone();
        Ok(config)
    }
}

/// The address that the kubelet gives each pod.
pub fn in_cluster_url() -> Option<String> {
    let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
    let (host, port) = (variable("KUBERNETES_SERVICE_HOST")?, variable("KUBERNETES_SERVICE_PORT")?);
    let host = if host.contains(':') { format!("[{host}]") } else { host };
    Some(format!("https://{host}:{port}"))
}

fn bearer(file: &Path) -> Result<HeaderValue, String> {
    let token = std::fs::read_to_string(file)
        .map_err(|error| format!("cannot read {}: {error}", file.display()))?;
    let mut header = HeaderValue::try_from(format!("Bearer {}", token.trim()))
        .ok()
        .filter(|_| !token.trim().is_empty())
        .ok_or_else(|| format!("{} holds no token", file.display()))?;
    header.set_sensitive(true);
    Ok(header)
}

async fn from_kubeconfig(path: &Path) -> Result<Config, String> {
    let unusable = |error| match error {
        // The parser quotes the lines around its error, and they hold credentials.
        KubeconfigError::Parse(_) => format!("cannot use {}: it is no kubeconfig", path.display()),
        error => format!("cannot use {}: {error}", path.display()),
    };
    let file = Kubeconfig::read_from(path).map_err(unusable)?;
    let context = file.contexts.iter().find(|it| Some(&it.name) == file.current_context.as_ref());
    let name = context.and_then(|it| Some(&it.context.as_ref()?.cluster));
    let cluster = file.clusters.iter().find(|it| Some(&it.name) == name);
    if cluster
        .and_then(|it| it.cluster.as_ref()?.proxy_url.as_ref())
        .is_some_and(|it| !it.is_empty())
    {
        return Err(format!("cannot use {}: `proxy-url` is not supported", path.display()));
    }
    let config = Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await;
    let mut config = config.map_err(unusable)?;
    // `kube` takes it from HTTPS_PROXY, and then refuses it in words that quote its password.
    config.proxy_url = None;
    Ok(config)
}

/// For a command's `--kubeconfig`.
pub async fn client(kubeconfig: Option<&Path>) -> Result<Client, String> {
    ApiServer { kubeconfig: kubeconfig.map(Path::to_owned), ..ApiServer::default() }.client().await
}
