//! The way to a Kubernetes API server. Nothing is guessed: it is the pod's own service account, or
//! what the settings name, and never a file that happens to be in a home directory.

use std::path::Path;

use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};

/// Needs a tokio runtime. Nothing is sent yet.
pub async fn client(kubeconfig: Option<&Path>) -> Result<Client, String> {
    let config = match kubeconfig {
        None => Config::incluster()
            .map_err(|error| format!("this is no pod with a service account's token: {error}"))?,
        Some(path) => {
            let unusable = |error| format!("cannot use {}: {error}", path.display());
            let file = Kubeconfig::read_from(path).map_err(unusable)?;
            let options = KubeConfigOptions::default();
            Config::from_custom_kubeconfig(file, &options).await.map_err(unusable)?
        }
    };
    Client::try_from(config).map_err(|error| error.to_string())
}
