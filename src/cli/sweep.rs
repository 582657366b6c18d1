use std::io;
use std::path::PathBuf;

use super::{Result, run, signals};
use crate::net::{Address, Listener, kubernetes};
use crate::server::Order;
use crate::settings::Period;
use crate::sweep::{self, Cluster};

#[derive(clap::Args)]
pub struct Arguments {
    /// The StatefulSet, in this pod's namespace
    #[arg(long, value_name = "NAME")]
    statefulset: String,
    /// Its claim template for the data directory
    #[arg(long, value_name = "NAME", default_value = "data")]
    volume: String,
    /// A Job whose first container mounts that volume and runs `logweir drain --expect-empty`
    #[arg(long, value_name = "FILE")]
    job: PathBuf,
    /// How often to look
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = |text: &str| Period::try_from(text.to_owned()))]
    every: Period,
    /// Serve /metrics and /healthz here
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:24231")]
    http: Address,
    /// Use this file's cluster, user and namespace, and not the pod's
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

pub fn run(arguments: Arguments) -> Result {
    let Arguments { statefulset, volume, job, every, http, kubeconfig } = arguments;
    let mut signals = signals::listen()?;
    crate::logging::expect_traffic()?;
    run::block_on(1, async {
        let client = kubernetes::client(kubeconfig.as_deref()).await.map_err(io::Error::other)?;
        let cluster = Cluster { client, statefulset, volume, job_file: job };
        // A bad file is to show now, and not at the first scaling down.
        cluster.job_for("").map_err(io::Error::other)?;
        let listener = Listener::bind(&http)?;
        tracing::info!(address = %listener.address(), "serving /metrics and /healthz");
        let stopped = async {
            while !matches!(signals.recv().await, Some(Order::Stop | Order::Retire) | None) {}
        };
        tokio::select! {
            () = sweep::run(&cluster, every.0, listener) => {}
            () = stopped => {}
        }
        Ok(())
    })
}
