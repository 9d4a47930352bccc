//! What the loss of nodes costs besides pods that find no node: data without a copy, and replicas that stay down.
//!
//! `plan`, `drain-check` and the report all assess a loss here.

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::diagnostics::WorkloadId;
use crate::placement::index::{ClaimId, Index, NodeId};
use crate::placement::model::{Claim, Name, Pod, Unknown, Volume};
use crate::simulation::{
    ClusterSnapshot, Effort, NewLastCopy, SimulationResult, Verdict, degradation, doubts_of_successors,
};

/// What the user accepts of a loss.
#[derive(Clone, Copy, Default)]
pub struct Allowances {
    pub allow_data_loss: bool,
    pub allow_degraded: bool,
}

/// The same, as an answer repeats it.
#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Allowed {
    pub data_loss: bool,
    pub degraded: bool,
}

impl From<Allowances> for Allowed {
    fn from(Allowances { allow_data_loss, allow_degraded }: Allowances) -> Self {
        Self { data_loss: allow_data_loss, degraded: allow_degraded }
    }
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Damage {
    /// The data that would be lost, the largest first. It is listed also where that is allowed.
    pub last_copies: Vec<LastCopy>,
    /// The workloads that keep a majority, but cannot be rebuilt.
    pub degraded: Vec<Degraded>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct LastCopy {
    pub claim: String,
    pub bytes: u64,
    /// `no`, or `depends` for a new claim that is the last copy only if its peers go to the same nodes.
    pub verdict: Verdict,
    pub reason: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Degraded {
    /// Its kind and name.
    pub workload: String,
    pub replicas: u64,
    /// How many of the replicas go on with their data.
    pub kept: u64,
    /// Those that find no node.
    pub pods: Vec<String>,
}

/// The whole answer about one loss.
pub(super) struct Assessment {
    pub verdict: Verdict,
    /// What the verdict would be with `--allow-data-loss`.
    pub verdict_on_pods: Verdict,
    pub damage: Damage,
    /// Why the verdict is unknown, besides what the simulation could not judge.
    pub unknowns: Vec<Unknown>,
}

/// One loss, in a snapshot that has its nodes out.
pub(super) struct LossCase<'a> {
    pub nodes: &'a [NodeId],
    /// All pods that need a node after the loss.
    pub pods: &'a [Pod],
    /// What becomes of those pods.
    pub simulated: &'a SimulationResult,
    pub effort: Effort,
}

impl Allowances {
    /// Finds the degraded workloads and last copies of a loss, and gives the verdict that these allowances leave.
    pub(super) fn assess(self, snapshot: &mut ClusterSnapshot, case: LossCase<'_>) -> Assessment {
        let mut verdict_on_pods = case.simulated.verdict;
        let mut damage = Damage::default();
        if !case.nodes.is_empty() && !case.simulated.stuck.is_empty() {
            let degradation = degradation(snapshot, case.pods, case.effort);
            if self.allow_degraded {
                verdict_on_pods = verdict_on_pods.min(degradation.verdict);
            }
            damage.degraded.extend(degradation.workloads.into_iter().map(|workload| Degraded {
                workload: workload.id.to_string(),
                replicas: workload.count.all,
                kept: workload.count.kept,
                pods: workload.stuck.iter().map(ToString::to_string).collect(),
            }));
        }

        let mut unknowns = Vec::new();
        if !case.nodes.is_empty() {
            unknowns.extend(doubts_of_successors(snapshot.facts(), case.pods));
            let index = snapshot.index();
            let loss = snapshot.data_lost_with(case.nodes);
            let claim = |id: &ClaimId| Some(&index.claims().get(*id)?.claim);
            let last_copies = loss.last_copies.iter().filter_map(claim);
            let largest_first = last_copies.sorted_by_key(|it| (std::cmp::Reverse(it.spec.bytes), it.key.natural()));
            damage.last_copies.extend(largest_first.map(|claim| LastCopy::of(index, claim)));
            let kept = loss.kept.iter().filter_map(|id| index.volumes().get(*id));
            damage.last_copies.extend(kept.filter_map(|entry| LastCopy::of_kept(&entry.volume)));
            if !self.allow_data_loss {
                unknowns.extend(loss.uncertain.iter().filter_map(claim).map(|Claim { key, .. }| {
                    let reason =
                        format!("No object names the nodes that hold claim {key}, so its last copy may be lost.");
                    Unknown::new("ReplicaNodes", key, reason)
                }));
            }
        }
        let mut verdict = verdict_on_pods.max(self.verdict_on(&damage.last_copies));
        if unknowns.iter().any(|unknown| !snapshot.ignored.covers(&unknown.id)) {
            verdict = verdict.max(Verdict::Unknown);
        }
        Assessment { verdict, verdict_on_pods, damage, unknowns }
    }

    pub(super) fn verdict_on(self, last_copies: &[LastCopy]) -> Verdict {
        if self.allow_data_loss {
            return Verdict::Yes;
        }
        last_copies.iter().map(|last_copy| last_copy.verdict).max().unwrap_or(Verdict::Yes)
    }
}

impl LastCopy {
    fn of(index: &Index, claim: &Claim) -> Self {
        let reason = match WorkloadId::of_claim(index, claim) {
            Some(workload) => format!("no other replica of {workload} is Ready with its volumes on a node that stays"),
            None => "it belongs to no workload that could have a copy".into(),
        };
        Self { claim: claim.key.to_string(), bytes: claim.spec.bytes, verdict: Verdict::No, reason }
    }

    fn of_kept(volume: &Volume) -> Option<Self> {
        Some(Self {
            claim: volume.kept_by_release()?.claim_key().to_string(),
            bytes: volume.bytes,
            verdict: Verdict::No,
            reason: format!("`berth release` kept it as volume {}", volume.name),
        })
    }

    /// `key` is the label whose values are lost in turn.
    pub(super) fn of_new(NewLastCopy { claim, bytes, together_in }: NewLastCopy, key: &Name) -> Self {
        let (verdict, reason) = match together_in {
            Some(value) => (Verdict::Depends, format!("it is new, and all of its peers may get {key}={value} too")),
            None => (Verdict::No, "it is new, and would have no peer".into()),
        };
        Self { claim: claim.to_string(), bytes, verdict, reason }
    }
}

/// A warning if no pod is Ready, as every claim then seems to be a last copy.
///
/// A snapshot of an earlier release has no pod's condition `Ready`, and a hand-written dump may have none.
pub(super) fn note_on_readiness(index: &Index) -> Option<String> {
    let pods = || index.pods().values();
    let says_nothing = pods().any(|pod| pod.node.is_some()) && !pods().any(|pod| pod.ready);
    says_nothing.then(|| "No pod with a claim is shown to be Ready, so no peer counts as a copy.".into())
}
