//! What the drain of a node would meet, if its disks then went with it.

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::damage::{Allowances, Allowed, Damage, LossCase, note_on_readiness};
use super::rebuilds::{Rebuild, TiedPod, rebuild};
use super::{Question, Unanswerable, node_named, require_fresh, require_in_dump, snapshot_of, unchecked_on_nodes};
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
    pub allowances: Allowances,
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
    /// What could not be checked.
    #[serde(default)]
    pub unchecked: Vec<String>,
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
        let mut snapshot = snapshot_of(cluster);
        let node = node_named(snapshot.index(), &self.node)?;
        snapshot.drain(node);
        let budgets = check_budgets(cluster, &mut snapshot, node);
        let claims = claims_to_rebuild(&snapshot, node);
        let Rebuild { rows, pods, simulated } = rebuild(&mut snapshot, &claims);
        let case = LossCase { nodes: &[node], pods: &pods, simulated: &simulated, effort: Effort::FULL };
        let assessment = self.allowances.assess(&mut snapshot, case);
        let verdict = assessment.verdict.max(budgets.verdict);

        let mut unchecked = simulated.doubts.into_iter().chain(simulated.assumptions).collect_vec();
        unchecked.extend(assessment.doubts);
        unchecked.extend(budgets.unchecked);
        if !rows.is_empty() {
            unchecked.extend(unchecked_on_nodes(cluster, snapshot.index()));
        }
        if !assessment.damage.last_copies.is_empty() {
            unchecked.extend(note_on_readiness(snapshot.index()));
        }
        Ok(Drain {
            node: self.node.clone(),
            fits: verdict <= Verdict::Depends,
            verdict,
            pods: rows,
            damage: assessment.damage,
            budgets: budgets.blocking,
            allowed: self.allowances.into(),
            unchecked,
        })
    }

    fn url(&self) -> String {
        let query = serde_html_form::to_string(self.allowances).unwrap_or_default();
        format!("{}?{query}", Self::PATH.replace("{node}", &in_url(&self.node).to_string()))
    }
}

/// The claims that are tied to the drained node, and those whose driver has their only replica there.
fn claims_to_rebuild(snapshot: &ClusterSnapshot, node: NodeId) -> Vec<Key> {
    let claims = snapshot.index().claims();
    let tied = claims.values().filter(|entry| entry.home() == Some(node)).map(|entry| entry.claim.key.clone());
    let is_wanted = |key: &Key| claims.find(key).is_some_and(|entry| !entry.claim.terminating);
    tied.chain(snapshot.claims_lost_with(&[node])).unique().filter(is_wanted).collect()
}

/// What the PodDisruptionBudgets say to a drain.
struct BudgetCheck {
    verdict: Verdict,
    blocking: Vec<BlockingBudget>,
    unchecked: Option<String>,
}

fn check_budgets(cluster: &Cluster, snapshot: &mut ClusterSnapshot, node: NodeId) -> BudgetCheck {
    for pod in snapshot.running_on(node).cloned().collect_vec() {
        snapshot.register_pod(&pod);
    }
    let snapshot = &*snapshot;
    let index = snapshot.index();
    let evicted = snapshot.running_on(node).filter(|pod| pod.controller != Controller::Node).collect_vec();
    if !evicted.is_empty() && !index.views().has_all_of(kinds::DISRUPTION_BUDGETS, snapshot.facts().now) {
        let (verdict, why) = match cluster.how_to_add(kinds::DISRUPTION_BUDGETS) {
            Some(how) => (Verdict::Yes, how),
            None => {
                (Verdict::Unknown, "they could not be read; it takes list and watch on poddisruptionbudgets".into())
            }
        };
        return BudgetCheck { verdict, blocking: Vec::new(), unchecked: Some(format!("Disruption budgets: {why}")) };
    }
    // Whether the pod's controller would make another, and that one would find a node.
    let returns = |pod: &Pod| {
        let is_tied = index.claims_of(pod).any(|entry| entry.home().is_some() && entry.claim.owner.is_none());
        pod.controller_ref.is_some()
            && !is_tied
            && PodCheck::new(snapshot, &pod.successor()).best(&mut 0).possible().is_some()
    };
    let blocking = Vec::from_iter(blocked_evictions(index, &evicted, returns).into_iter().map(|it| BlockingBudget {
        budget: it.budget.to_string(),
        pods: it.pods.iter().map(ToString::to_string).collect(),
        reason: it.reason,
    }));
    BudgetCheck { verdict: if blocking.is_empty() { Verdict::Yes } else { Verdict::No }, blocking, unchecked: None }
}
