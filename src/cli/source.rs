//! Where a command finds the cluster.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use clap::ArgMatches;
use clap::parser::ValueSource;

use super::ask::spinner;
use crate::cluster::{Api, Cluster, Installations, Kubeconfig};
use crate::placement::model::{Policies, ReservationPods};
use crate::text::in_shell;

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

    /// Defaults and per-class settings [default: for a command, those of the installed Berth]
    #[arg(long, env = "BERTH_CONFIG", value_name = "FILE")]
    pub config: Option<PathBuf>,
}

impl Source {
    /// For a command, which decides as the installed Berth does. Also returns the namespace that kubectl would use.
    /// A live cluster has yet to be read.
    pub async fn open(&self) -> Result<(Cluster, String)> {
        let mut policies = self.load_config()?;
        policies.reservation_pods = ReservationPods::Read;
        let complete =
            |installed: &Installations| installed.apply(&mut policies, self.config.is_some()).map(|()| policies);
        if let Some(path) = &self.from {
            return Ok((Cluster::from_dump(path, complete)?, "default".into()));
        }
        let api = self.api().await?;
        let policies = complete(&Installations::find(&api).await?)?;
        let namespace = api.default_namespace();
        Ok((Cluster::connect(api, policies), namespace))
    }

    /// Opens and reads the cluster for a command that changes it if `yes`. Also returns kubectl's namespace.
    pub async fn read_to_change(&self, yes: bool) -> Result<(Cluster, String)> {
        ensure!(!(yes && self.from.is_some()), "--yes needs a cluster, and --from names a dump");
        let (cluster, namespace) = self.open().await?;
        let progress = spinner();
        cluster.read_once(|objects| progress.inc(objects as u64)).await?;
        progress.finish_and_clear();
        Ok((cluster, namespace))
    }

    /// For a server, which has only its own settings. `configure` adds what its flags say to them.
    pub async fn open_to_serve(&self, configure: impl FnOnce(&mut Policies)) -> Result<Cluster> {
        let mut policies = self.load_config()?;
        configure(&mut policies);
        match &self.from {
            Some(path) => Cluster::from_dump(path, |_| Ok(policies)),
            None => Ok(Cluster::connect(self.api().await?, policies)),
        }
    }

    /// Adds the flags that choose the cluster to a suggested command, which would otherwise act on another.
    pub fn aim(&self, command: &mut String) {
        if !command.starts_with("berth ") && !command.starts_with("kubectl ") {
            return;
        }
        if let Some(path) = &self.kubeconfig {
            *command += &format!(" --kubeconfig {}", in_shell(&path.to_string_lossy()));
        }
        if let Some(context) = &self.context {
            *command += &format!(" --context {}", in_shell(context));
        }
    }

    fn load_config(&self) -> Result<Policies> {
        let is_stdin = |path: &Option<PathBuf>| path.as_ref().is_some_and(|path| crate::input::is_stdin(path));
        ensure!(
            !(is_stdin(&self.from) && is_stdin(&self.config)),
            "--from and --config cannot both read standard input"
        );
        crate::config::load(self.config.as_deref())
    }

    async fn api(&self) -> Result<Api> {
        Api::new(Kubeconfig { path: self.kubeconfig.clone(), context: self.context.clone() }).await
    }
}

/// Fails if a flag names a cluster that the command would not read. A variable may be set for other commands, and yields.
pub fn refuse_unused_cluster(command: &ArgMatches) -> Result<()> {
    let source_of = |id: &str| if command.ids().any(|own| own == id) { command.value_source(id) } else { None };
    let typed = ["context", "kubeconfig"].into_iter().find(|id| source_of(id) == Some(ValueSource::CommandLine));
    let instead = ["from", "server"].into_iter().find(|id| source_of(id).is_some());
    match typed.zip(instead) {
        Some((typed, instead)) => bail!("--{typed} has no effect with --{instead}, which is used instead of a cluster"),
        None => Ok(()),
    }
}
