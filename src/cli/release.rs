//! `berth release`.

use anyhow::{Result, ensure};
use itertools::Itertools;

use super::ask::{Output, spinner};
use super::source::Source;
use crate::answers::release::release_of;

#[derive(clap::Args)]
pub struct Args {
    /// The node that is gone or has been re-imaged
    node: String,

    /// Delete the claims and pods; without this, only list them
    #[arg(long)]
    yes: bool,

    /// How to print the answer
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Output,

    #[command(flatten)]
    source: Source,
}

pub async fn run(Args { node, yes, output, source }: Args) -> Result<bool> {
    ensure!(!(yes && source.from.is_some()), "--yes needs a cluster, and --from names a dump");
    let ((cluster, _), progress) = (source.open().await?, spinner());
    cluster.read_once(|objects| progress.inc(objects as u64)).await?;
    let mut release = release_of(&cluster, &node, yes)?;
    progress.finish_and_clear();
    if yes && !release.refused {
        let (all, mut deleted) = (release.doomed.len(), Vec::new());
        for (done, doomed) in release.doomed.iter().enumerate() {
            if let Some(news) = cluster.give_up(doomed, &mut deleted).await? {
                let rest = match deleted.is_empty() {
                    true => "Its data may be intact.".into(),
                    false => {
                        format!("Already deleted: {}. Other claims' data may be intact.", deleted.iter().join(", "))
                    }
                };
                super::complain(&format!("stopped after {done} of {all} replicas, because {news}. {rest}"));
                return Ok(false);
            }
        }
        release.done = true;
    }
    output.show(&release)
}
