//! The other tools' ways to an API server, as the setting `api`.

use std::path::Path;

use super::build::Map;
use super::section::Text;

pub const SERVICE_ACCOUNT: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

pub struct Access {
    pub url: Option<Text>,
    /// An empty path, here and in `ca`, asks for none.
    pub token_file: Option<Text>,
    pub ca: Option<Text>,
    pub verifies: bool,
    /// Where the tool looks for the token and the authority that are not named.
    pub folder: Text,
    /// Whether those are used even if they are missing now, as they are outside the pod.
    pub needs_files: bool,
}

impl Access {
    /// Adds to `api`. Whatever the pod's service account gives anyway is left out, so that steps
    /// which only spell it differently share a watch.
    pub fn lower(self, api: Map) -> Option<Map> {
        let url = self.url.filter(|url| !is_in_cluster(&url.value));
        let is_plain = url.as_ref().is_some_and(|url| url.value.starts_with("http://"));
        let file = |named: Option<Text>, name: &str| {
            let usual =
                self.folder.clone().map(|it| format!("{}/{name}", it.trim_end_matches('/')));
            let is_used = |file: &Text| self.needs_files || Path::new(&file.value).exists();
            let file = named.or(Some(usual).filter(is_used)).filter(|file| !file.value.is_empty());
            file.filter(|file| url.is_some() || file.value != format!("{SERVICE_ACCOUNT}/{name}"))
        };
        let (token_file, ca) = (file(self.token_file, "token"), file(self.ca, "ca.crt"));
        api.maybe("url", url)
            .maybe("token_file", token_file)
            .maybe("ca", ca.filter(|_| self.verifies && !is_plain))
            .maybe("verify", (!self.verifies).then_some(false))
            .filled()
    }
}

fn is_in_cluster(url: &str) -> bool {
    let url = url.trim_end_matches('/');
    let host = url.strip_suffix(":443").unwrap_or(url).strip_prefix("https://kubernetes.default");
    matches!(host, Some("" | ".svc" | ".svc.cluster.local" | ".svc.cluster.local."))
}
