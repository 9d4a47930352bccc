//! `berth evacuate`.

mod run;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::ask::Output;
use super::source::Source;
use crate::answers::evacuate::{Evacuate, Outcome, Target};
use crate::diagnostics::Replicated;
use crate::placement::model::Key;

#[derive(clap::Args)]
pub struct Args {
    /// A node, the nodes with the label KEY=VALUE, or pod/NAME for one replica
    target: Target,

    /// Cordon the nodes and move the replicas; without this, only show the steps
    #[arg(long)]
    yes: bool,

    /// How long to wait for a replica's peers, and then for its successor
    #[arg(long, value_name = "DURATION", default_value = "30m", value_parser = crate::config::duration)]
    timeout: Duration,

    /// Vouch that each replica of this StatefulSet or operator's resource has all of the data [may be repeated]
    #[arg(long, value_name = "NAMESPACE/NAME", value_parser = controller)]
    replicated: Vec<Key>,

    /// Take the unknown with this id to be in order, or all whose id starts with it up to a "/" [may be repeated]
    #[arg(long, value_name = "ID")]
    ignore: Vec<String>,

    /// The namespace of pod/NAME [default: the kubeconfig's, or "default" with --from]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,

    /// How to print the answer
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Output,

    #[command(flatten)]
    source: Source,
}

fn controller(text: &str) -> Result<Key, String> {
    match text.split_once('/') {
        Some((namespace, name)) if !namespace.is_empty() => crate::manifest::checked_key(namespace, name),
        _ => Err("give the namespace too, as in shop/db".into()),
    }
}

pub async fn run(args: Args) -> Result<bool> {
    let Args { target, yes, timeout, replicated: named, ignore, namespace, output, source } = args;
    let (cluster, default_namespace) = source.read_to_change(yes).await?;
    Evacuate::require_view(&cluster)?;
    let namespace = namespace.unwrap_or(default_namespace);
    let origin = cluster.read(|facts| target.resolve(facts.index, &namespace))?;
    let replicated = Replicated { named, resources: cluster.replicated_resources().await? };
    let evacuate = Evacuate { origin, replicated, ignore, timeout };
    let mut plan = evacuate.plan(&cluster, &[])?;
    if !yes {
        return output.show(&plan);
    }
    if !plan.would_start() {
        plan.outcome = Some(Outcome::Refused);
        return output.show(&plan);
    }
    output.show(&run::carry_out(Arc::new(cluster), &evacuate, plan).await?)
}
