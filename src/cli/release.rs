//! `berth release`.

use anyhow::{Result, ensure};
use itertools::Itertools;

use super::ask::{Output, spinner};
use super::source::Source;
use crate::answers::release::{ReleaseOptions, release_of};
use crate::cluster::ReleaseStep;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    options: ReleaseOptions,

    /// How to print the answer
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Output,

    #[command(flatten)]
    source: Source,
}

pub async fn run(Args { options, output, source }: Args) -> Result<bool> {
    ensure!(!(options.yes && source.from.is_some()), "--yes needs a cluster, and --from names a dump");
    let (cluster, _) = source.open().await?;
    let progress = spinner();
    cluster.read_once(|objects| progress.inc(objects as u64)).await?;
    let mut release = release_of(&cluster, &options)?;
    progress.finish_and_clear();
    if options.yes {
        for (position, step) in release.steps.iter().enumerate() {
            let done_so_far = || summary_of(release.steps.iter().take(position));
            match cluster.take_release_step(step).await {
                Ok(None) => {}
                Ok(Some(precondition)) => {
                    super::complain(&format!("stopped, because {}. {}", precondition.breach(), done_so_far()));
                    return Ok(false);
                }
                Err(error) => anyhow::bail!("{error:#}. {} It is safe to run this again.", done_so_far()),
            }
        }
        // With nothing left to do, an earlier run has done it.
        release.done = !release.steps.is_empty() || !release.refused;
    }
    output.show(&release)
}

/// What these steps have changed, as sentences.
fn summary_of<'a>(steps: impl Iterator<Item = &'a ReleaseStep>) -> String {
    let mut volumes = Vec::new();
    let mut claims = Vec::new();
    for step in steps {
        match step {
            ReleaseStep::RetainVolume { volume, .. } => volumes.push(volume),
            ReleaseStep::DeleteClaim { claim, .. } => claims.push(claim),
            ReleaseStep::Check(_) | ReleaseStep::DeletePod { .. } => {}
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
