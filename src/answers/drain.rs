//! What the drain of a node would meet, if its disks then went with it.

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::caveats::{Caveats, NotChecked};
use super::damage::{Allowances, Allowed, Damage, LossCase, note_on_readiness};
use super::rebuilds::{Rebuild, TiedPod, rebuild};
use super::{
    Question, Unanswerable, node_named, require_fresh, require_in_dump, snapshot_ignoring, unchecked_on_nodes,
};
use crate::cluster::Cluster;
use crate::diagnostics::blocked_evictions;
use crate::placement::index::NodeId;
use crate::placement::model::{Controller, Key, Pod, kinds};
use crate::simulation::{ClusterSnapshot, Effort, PodCheck, Verdict};
use crate::text::in_url;

#[derive(clap::Args, Deserialize)]
pub struct DrainCheck {
    /// The node to be drained
    pub node: String,

    #[command(flatten)]
    #[serde(default)]
    pub options: DrainOptions,
}

#[derive(clap::Args, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct DrainOptions {
    /// Accept the loss of last copies, and ask only whether the pods would run again
    #[arg(long)]
    allow_data_loss: bool,
    /// Accept a workload that keeps a majority of its replicas, but cannot rebuild the others
    #[arg(long)]
    allow_degraded: bool,
    /// Take the unknown with this id to be in order, or all whose id starts with it up to a "/" [may be repeated]
    #[arg(long, value_name = "ID")]
    ignore: Vec<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Drain {
    pub node: String,
    /// Whether the verdict is `yes` or `depends`: no budget stops the drain, no last copy goes, and there is a way to
    /// rebuild all of the pods on other nodes, without an eviction.
    pub fits: bool,
    /// `depends` if it takes the right order or the right nodes.
    #[serde(default)]
    pub verdict: Verdict,
    /// Largest first.
    pub pods: Vec<TiedPod>,
    #[serde(flatten)]
    pub damage: Damage,
    /// The PodDisruptionBudgets that would stop the drain.
    #[serde(default)]
    pub budgets: Vec<BlockingBudget>,
    /// What the question accepted.
    #[serde(default)]
    pub allowed: Allowed,
    #[serde(flatten)]
    pub not_checked: NotChecked,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct BlockingBudget {
    pub budget: String,
    /// Its pods on the node.
    pub pods: Vec<String>,
    pub reason: String,
}

impl Question for DrainCheck {
    const PATH: &str = "/v1/drain-check/{node}";

    type Answer = Drain;

    fn answer(&self, cluster: &Cluster) -> Result<Drain, Unanswerable> {
        require_fresh(cluster)?;
        require_in_dump(cluster, kinds::CLAIMS)?;
        let DrainOptions { allow_data_loss, allow_degraded, ref ignore } = self.options;
        let allowances = Allowances { allow_data_loss, allow_degraded };
        let mut snapshot = snapshot_ignoring(cluster, ignore);
        let mut caveats = Caveats::new(&snapshot);
        let node = node_named(snapshot.index(), &self.node)?;
        snapshot.drain(node);
        let budgets = blocking_budgets(cluster, &mut snapshot, node, &mut caveats);
        let claims = claims_to_rebuild(&snapshot, node);
        let Rebuild { rows, pods, simulated } = rebuild(&mut snapshot, &claims);
        let case = LossCase { nodes: &[node], pods: &pods, simulated: &simulated, effort: Effort::FULL };
        let assessment = allowances.assess(&mut snapshot, case);

        caveats.add_simulation(&simulated);
        caveats.add(assessment.unknowns);
        if !rows.is_empty() {
            caveats.notes.extend(unchecked_on_nodes(cluster, snapshot.index()));
        }
        if !assessment.damage.last_copies.is_empty() {
            caveats.notes.extend(note_on_readiness(snapshot.index()));
        }
        let (verdict, not_checked) = caveats.finish(if budgets.is_empty() { assessment.verdict } else { Verdict::No });
        Ok(Drain {
            node: self.node.clone(),
            fits: verdict <= Verdict::Depends,
            verdict,
            pods: rows,
            damage: assessment.damage,
            budgets,
            allowed: allowances.into(),
            not_checked,
        })
    }

    fn url(&self) -> String {
        super::with_query(&Self::PATH.replace("{node}", &in_url(&self.node).to_string()), &self.options)
    }
}

/// The claims that are tied to the drained node, and those whose driver has their only replica there.
fn claims_to_rebuild(snapshot: &ClusterSnapshot, node: NodeId) -> Vec<Key> {
    let claims = snapshot.index().claims();
    let tied = claims.values().filter(|entry| entry.home() == Some(node)).map(|entry| entry.claim.key.clone());
    let is_wanted = |key: &Key| claims.find(key).is_some_and(|entry| !entry.claim.terminating);
    tied.chain(snapshot.claims_lost_with(&[node])).unique().filter(is_wanted).collect()
}

/// The PodDisruptionBudgets that would stop the drain.
fn blocking_budgets(
    cluster: &Cluster,
    snapshot: &mut ClusterSnapshot,
    node: NodeId,
    caveats: &mut Caveats,
) -> Vec<BlockingBudget> {
    for pod in snapshot.running_on(node).cloned().collect_vec() {
        snapshot.register_pod(&pod);
    }
    let snapshot = &*snapshot;
    let index = snapshot.index();
    let evicted = snapshot.running_on(node).filter(|pod| pod.controller != Controller::Node).collect_vec();
    if !evicted.is_empty() && !index.views().has_all_of(kinds::DISRUPTION_BUDGETS, snapshot.facts().now) {
        caveats.add_unread(cluster, "Disruption budgets", &[kinds::DISRUPTION_BUDGETS]);
        return Vec::new();
    }
    // Whether the pod's controller would make another, and that one would find a node.
    let returns = |pod: &Pod| {
        pod.controller_ref.is_some()
            && !index.has_lasting_tie(pod)
            && PodCheck::new(snapshot, &pod.successor()).best(&mut 0).possible().is_some()
    };
    Vec::from_iter(blocked_evictions(index, &evicted, returns).into_iter().map(|it| BlockingBudget {
        budget: it.budget.to_string(),
        pods: it.pods.iter().map(ToString::to_string).collect(),
        reason: it.reason,
    }))
}
