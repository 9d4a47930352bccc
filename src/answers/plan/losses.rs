//! The losses of a plan: the nodes that `--lose` names, and each value of the `--lose-any` label in turn.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::report::{self, Addition, Loss, Outcome, StuckPods};
use crate::answers::caveats::Caveats;
use crate::answers::damage::{Allowances, Assessment, LossCase};
use crate::answers::{Unanswerable, node_named, not_found, require_label};
use crate::placement::index::NodeId;
use crate::placement::model::{Key, Name, Node, Pod, Set, Unknown};
use crate::simulation::{
    Bystanders, ClusterSnapshot, Effort, SimulationResult, Stuck, Verdict, simulate, smallest_addition,
    stranded_without_berth,
};

/// How many of the losses that are not survived get causes and an addition.
const MAX_DETAILED: usize = 5;
/// How many losses are tried again with a longer search, which may find after all that one is survived.
const MAX_RETRIES: usize = 50;
/// The search budget that each loss gets at least, however many there are.
const MIN_BUDGET: usize = 20_000;

/// Nodes that go together, and the label that they were named by.
pub(super) struct Lost {
    pub nodes: Vec<NodeId>,
    label: Option<Label>,
}

/// One value of a node label.
struct Label {
    key: Name,
    value: Name,
}

impl Lost {
    /// Resolves one `--lose`, which is `NODE`, `node/NODE` or `KEY=VALUE`. A label spares the nodes that were `added`,
    /// so that they can replace the others.
    pub fn named(snapshot: &ClusterSnapshot, text: &str, added: &Set<NodeId>) -> Result<Self, Unanswerable> {
        let index = snapshot.index();
        let Some((key, value)) = text.split_once('=').map(|(key, value)| (Name::from(key), Name::from(value))) else {
            return Ok(Self {
                nodes: vec![node_named(index, text.strip_prefix("node/").unwrap_or(text))?],
                label: None,
            });
        };
        require_label(index, &key)?;
        let is_spared = |node: &NodeId| added.contains(node) && !index.nodes().is_node_key(&key);
        let nodes = index.nodes().labelled(&key, &value).filter(|node| !is_spared(node)).collect_vec();
        if nodes.is_empty() {
            let values = index.nodes().values().filter_map(|entry| entry.node.labels.get(&key)).map(|value| &**value);
            return Err(not_found(&format!("a node whose {key} is"), &value, values));
        }
        Ok(Self { nodes, label: Some(Label { key, value }) })
    }

    /// Whether a new copy of the node would be lost too.
    fn would_take(&self, snapshot: &ClusterSnapshot, node: &Node) -> bool {
        self.label.as_ref().is_some_and(|Label { key, value }| {
            node.labels.get(key) == Some(value) && !snapshot.index().nodes().is_node_key(key)
        })
    }
}

/// The fewest new nodes that would let the stuck pods run. No node is copied whose copy would be `lost` too.
pub(super) fn addition_for(
    snapshot: &mut ClusterSnapshot,
    pods: &[Pod],
    simulated: &SimulationResult,
    lost: &[&Lost],
) -> Option<Addition> {
    if simulated.stuck.is_empty() {
        return None;
    }
    let lost_again = snapshot
        .index()
        .nodes()
        .iter()
        .filter(|(_, entry)| lost.iter().any(|lost| lost.would_take(snapshot, &entry.node)));
    let lost_again = Set::from_iter(lost_again.map(|(id, _)| id));
    smallest_addition(snapshot, pods, |node| !lost_again.contains(&node))
        .map(|addition| Addition::new(snapshot, addition))
}

/// The ways in which a placement that is sure through Berth can still go wrong.
pub(super) struct Risks<'a> {
    /// Absent if the plan has no change, and so is about every pod that waits.
    pub bystanders: Option<&'a Bystanders>,
    /// The pods that were due before the change.
    pub untouched: &'a BTreeSet<Key>,
}

impl Risks<'_> {
    /// Pods among these that could be stuck after all. It leaves the snapshot as it was.
    pub fn among(&self, snapshot: &mut ClusterSnapshot, pods: &[Pod]) -> Option<Stuck> {
        let Some(bystanders) = self.bystanders else { return stranded_without_berth(snapshot, pods) };
        let (waiting, own): (Vec<_>, Vec<_>) = pods.iter().cloned().partition(|pod| self.untouched.contains(&pod.key));
        bystanders.crowded_out(snapshot, &waiting, &own).or_else(|| stranded_without_berth(snapshot, &own))
    }
}

/// The losses of `--lose-any`, each on top of the rest of the plan.
pub(super) struct Trials<'a> {
    pub snapshot: &'a mut ClusterSnapshot,
    pub pods: &'a [Pod],
    pub lost: &'a [Lost],
    pub risks: Risks<'a>,
    pub allowances: Allowances,
    pub caveats: &'a mut Caveats,
}

/// The result of simulating one loss.
struct Trial {
    loss: Loss,
    /// Whether a longer search could change that, or give its causes.
    is_worth_details: bool,
    simulated: SimulationResult,
    unknowns: Vec<Unknown>,
}

impl Trials<'_> {
    /// Returns the losses that are not harmless.
    pub fn lose_each(&mut self, key: &Name, domains: Domains, progress: &dyn Fn(usize, usize)) -> Vec<Loss> {
        let all = domains.len();
        let mut losses = Vec::new();
        let mut detailed = 0;
        let mut retries = 0;
        for (done, (value, nodes)) in domains.into_iter().enumerate() {
            progress(done, all);
            let lost = Lost { nodes, label: Some(Label { key: key.clone(), value: value.clone() }) };
            let mut trial = self.lose(&value, &lost, shared_effort(all));
            if trial.is_worth_details && detailed < MAX_DETAILED && retries < MAX_RETRIES {
                trial = self.lose(
                    &value,
                    &lost,
                    Effort { budget: Effort::FULL.budget / all.min(MAX_DETAILED), details: true },
                );
                retries += 1;
                detailed += usize::from(trial.is_worth_details);
            }
            self.caveats.add_simulation(&trial.simulated);
            self.caveats.add(trial.unknowns);
            if !trial.loss.is_harmless() {
                losses.push(trial.loss);
            }
        }
        losses
    }

    /// The verdict, without causes, on each loss. It is unknown, and not tried, for nodes that have more than `max_pods`.
    pub fn judge_each(&mut self, domains: Domains, max_pods: usize) -> Vec<Loss> {
        let effort = shared_effort(domains.len());
        let mut losses = Vec::new();
        for (value, nodes) in domains {
            if nodes.iter().flat_map(|node| self.snapshot.running_on(*node)).nth(max_pods).is_some() {
                losses.push(Loss::unknown(
                    &value,
                    format!("It has over {max_pods} pods; `berth plan --lose` tries any."),
                ));
                continue;
            }
            let trial = self.lose(&value, &Lost { nodes, label: None }, effort);
            self.caveats.notes.extend(trial.simulated.assumptions);
            losses.push(trial.loss);
        }
        losses
    }

    /// Simulates one loss on a fork of the snapshot.
    fn lose(&mut self, value: &Name, lost: &Lost, effort: Effort) -> Trial {
        self.snapshot.with_fork(|snapshot| {
            let mut pods = snapshot.lose(&lost.nodes);
            pods.extend(self.pods.iter().filter(|pod| snapshot.still_needs_node(pod)).cloned());
            let (simulated, stuck) = snapshot.with_fork(|snapshot| {
                let simulated = simulate(snapshot, pods.clone(), effort);
                let stuck = if effort.details {
                    report::stuck_pods(snapshot, &simulated)
                } else {
                    simulated.stuck.iter().map(StuckPods::from).collect()
                };
                (simulated, stuck)
            });
            let case = LossCase { nodes: &lost.nodes, pods: &pods, simulated: &simulated, effort };
            let Assessment { mut verdict, verdict_on_pods, damage, unknowns } = self.allowances.assess(snapshot, case);
            let mut outcome = Outcome { stuck, addition: None, damage };
            if simulated.stuck.is_empty()
                && let Some(stuck) = self.risks.among(snapshot, &pods)
            {
                verdict = verdict.max(Verdict::Depends);
                outcome.stuck.push((&stuck).into());
            }
            if effort.details {
                outcome.addition =
                    addition_for(snapshot, &pods, &simulated, &self.lost.iter().chain([lost]).collect_vec());
            }
            let doubts = simulated.unknowns.iter().chain(&unknowns).filter(|it| !snapshot.ignored.covers(&it.id));
            let doubts = doubts.map(|unknown| unknown.reason.clone()).unique().collect();
            Trial {
                loss: Loss { value: value.to_string(), verdict, doubts, outcome },
                is_worth_details: verdict_on_pods != Verdict::Yes,
                simulated,
                unknowns,
            }
        })
    }
}

/// The nodes that have each value of a label.
pub(super) type Domains = BTreeMap<Name, Vec<NodeId>>;

pub(super) fn domains_of(snapshot: &ClusterSnapshot, key: &Name) -> Domains {
    let labelled = snapshot.nodes().filter_map(|(id, entry)| Some((entry.node.labels.get(key)?.clone(), id)));
    labelled.into_group_map().into_iter().collect()
}

/// The effort for one loss, when `all` of them share the full budget.
fn shared_effort(all: usize) -> Effort {
    Effort { budget: (Effort::FULL.budget / all.max(1)).max(MIN_BUDGET), details: false }
}
