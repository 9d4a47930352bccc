//! `berth release`.

use std::time::Duration;

use anyhow::Result;
use itertools::Itertools;

use super::ask::Output;
use super::source::Source;
use crate::answers::release::unattended::{Unattended, unattended_release_of};
use crate::answers::release::{ReleaseOptions, release_of};
use crate::cluster::{Cluster, ReleaseStep};
use crate::diagnostics::Replicated;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    options: ReleaseOptions,

    /// In place of a node: release the replicated workloads of every node that has been gone for this long
    #[arg(long, value_name = "DURATION", value_parser = crate::config::duration)]
    #[arg(conflicts_with_all = ["node", "allow_data_loss", "dead", "reimaged"])]
    gone_for: Option<Duration>,

    /// With --gone-for, release nothing while several nodes are gone, and are over this share of those with data
    #[arg(long, value_name = "PERCENT", default_value_t = 20, conflicts_with = "node")]
    #[arg(value_parser = clap::value_parser!(u8).range(..=100))]
    max_gone: u8,

    /// How to print the answer
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Output,

    #[command(flatten)]
    source: Source,
}

pub async fn run(Args { options, gone_for, max_gone, output, source }: Args) -> Result<bool> {
    let (cluster, _) = source.read_to_change(options.yes).await?;
    if let Some(gone_for) = gone_for {
        let replicated = Replicated { named: Vec::new(), resources: cluster.replicated_resources().await? };
        let mut release =
            unattended_release_of(&cluster, &Unattended { gone_for, max_gone_percent: max_gone, replicated })?;
        if options.yes && !take_all(&cluster, &release.steps).await? {
            return Ok(false);
        }
        release.done = options.yes;
        return output.show(&release);
    }
    let mut release = release_of(&cluster, &options)?;
    if options.yes {
        if !take_all(&cluster, &release.steps).await? {
            return Ok(false);
        }
        // With nothing left to do, an earlier run has done it.
        release.done = !release.steps.is_empty() || !release.refused;
    }
    output.show(&release)
}

/// Returns false if it has stopped, and has said why.
async fn take_all(cluster: &Cluster, steps: &[ReleaseStep]) -> Result<bool> {
    for (position, step) in steps.iter().enumerate() {
        let done_so_far = || summary_of(steps.iter().take(position));
        match cluster.take_release_step(step).await {
            Ok(None) => {}
            Ok(Some(breach)) => {
                super::complain(&format!("stopped, because {breach}. {}", done_so_far()));
                return Ok(false);
            }
            Err(error) => anyhow::bail!("{error:#}. {} It is safe to run this again.", done_so_far()),
        }
    }
    Ok(true)
}

/// What these steps have changed, as sentences.
fn summary_of<'a>(steps: impl Iterator<Item = &'a ReleaseStep>) -> String {
    let mut volumes = Vec::new();
    let mut claims = Vec::new();
    for step in steps {
        match step {
            ReleaseStep::RetainVolume { volume, .. } => volumes.push(volume),
            ReleaseStep::DeleteClaim { claim, .. } => claims.push(claim),
            _ => {}
        }
    }
    let mut summary = if claims.is_empty() {
        "Nothing was deleted.".to_owned()
    } else {
        format!("Already deleted: {}.", claims.iter().join(", "))
    };
    if !volumes.is_empty() {
        summary += &format!(" Now with the reclaim policy Retain: {}.", volumes.iter().join(", "));
    }
    summary
}
