//! Where a command finds the cluster.

use std::path::PathBuf;

use anyhow::{Result, ensure};

use crate::cluster::{Api, Cluster, Kubeconfig};
use crate::placement::model::{Policies, ReservationPods};

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Source {
    /// The kubeconfig to use [default: as kubectl finds it, or else the pod's service account]
    #[arg(long, env = "BERTH_KUBECONFIG", value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context to use
    #[arg(long, env = "BERTH_CONTEXT", value_name = "NAME")]
    pub context: Option<String>,

    /// Read the objects from a file, a folder or standard input ("-") instead of a cluster
    #[arg(long, env = "BERTH_FROM", value_name = "FILE")]
    pub from: Option<PathBuf>,

    /// Defaults and per-class settings
    #[arg(long, env = "BERTH_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
}

impl Source {
    /// Also returns the namespace that kubectl would use. A live cluster has yet to be run or read.
    pub async fn open(&self) -> Result<(Cluster, String)> {
        self.open_with(|policies| policies.reservation_pods = ReservationPods::Read).await
    }

    /// `configure` adds what flags say to the configuration file's settings.
    pub async fn open_with(&self, configure: impl FnOnce(&mut Policies)) -> Result<(Cluster, String)> {
        let is_stdin = |path: &Option<PathBuf>| path.as_ref().is_some_and(|path| crate::input::is_stdin(path));
        ensure!(
            !(is_stdin(&self.from) && is_stdin(&self.config)),
            "--from and --config cannot both read standard input"
        );
        let mut policies = crate::config::load(self.config.as_deref())?;
        configure(&mut policies);
        if let Some(path) = &self.from {
            return Ok((Cluster::from_dump(path, policies)?, "default".into()));
        }
        let api = Api::new(Kubeconfig { path: self.kubeconfig.clone(), context: self.context.clone() }).await?;
        let namespace = api.default_namespace();
        Ok((Cluster::connect(api, policies), namespace))
    }
}
