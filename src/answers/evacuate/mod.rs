//! What `berth evacuate` would do. No server is ever asked this, so it is no [`super::Question`].

mod next_move;
mod target;

use std::time::Duration;

use itertools::Itertools;
pub use next_move::NextMove;
use serde::Serialize;
pub use target::{Origin, Target};

use super::caveats::{Caveats, NotChecked};
use super::damage::note_on_readiness;
use super::{Unanswerable, clamp, in_short, require_fresh, require_in_dump, snapshot_ignoring, unchecked_in};
use crate::cluster::Cluster;
use crate::diagnostics::{Replicated, WorkloadId};
use crate::placement::model::{Key, kinds};
use crate::simulation::{ClusterSnapshot, EvacuationPlan, Left, Move, Scope, Verdict, plan_evacuation};

/// What stays the same through all plans of one run.
pub struct Evacuate {
    pub origin: Origin,
    pub replicated: Replicated,
    pub ignore: Vec<String>,
    pub timeout: Duration,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Evacuation {
    pub nodes: Vec<String>,
    /// False for the move of one pod.
    pub cordons: bool,
    /// On the moves alone. With `depends`, each has a node in the plan, but the scheduler may choose otherwise.
    pub verdict: Verdict,
    /// In order.
    pub moves: Vec<MoveRow>,
    pub left: Vec<LeftRow>,
    /// With `--yes`, how the run ended.
    pub outcome: Option<Outcome>,
    #[serde(flatten)]
    pub not_checked: NotChecked,
    #[serde(skip)]
    pub next: Option<NextMove>,
}

#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MoveRow {
    pub pod: String,
    pub claims: Vec<String>,
    /// The PVs that are kept.
    pub volumes: Vec<String>,
    pub bytes: u64,
    pub from: String,
    /// A node that would take it, or the one that has.
    pub to: Option<String>,
    /// One of its claims has been deleted already.
    pub begun: bool,
    pub done: bool,
    /// What rules the move out.
    pub obstacle: Option<String>,
    /// A peer that would have to be Ready first.
    pub waits_for: Option<String>,
}

/// Data that is not touched.
#[derive(Serialize)]
pub struct LeftRow {
    pub pod: Option<String>,
    pub claims: Vec<String>,
    pub node: String,
    pub reason: String,
}

#[derive(PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Outcome {
    /// Nothing was changed.
    Refused,
    /// With the cause.
    Stopped(String),
    Finished,
}

impl Evacuate {
    /// Fails if the cluster cannot be planned on.
    pub fn require_view(cluster: &Cluster) -> Result<(), Unanswerable> {
        require_fresh(cluster)?;
        require_in_dump(cluster, kinds::PODS)?;
        require_in_dump(cluster, kinds::CLAIMS)
    }

    /// Plans what is left to do. `moved` has the workloads of which this run has moved a replica. It writes nothing.
    pub fn plan(&self, cluster: &Cluster, moved: &[WorkloadId]) -> Result<Evacuation, Unanswerable> {
        Self::require_view(cluster)?;
        let mut snapshot = snapshot_ignoring(cluster, &self.ignore);
        let nodes = self.origin.nodes.iter().filter_map(|name| snapshot.index().nodes().id(name)).collect();
        let scope = Scope { nodes, pod: self.origin.pod.as_ref(), replicated: &self.replicated, moved };
        let plan = plan_evacuation(&mut snapshot, &scope);
        let moves = plan.moves.iter().map(|planned| describe_move(&snapshot, planned)).collect_vec();
        let verdict = if moves.iter().any(|row| row.obstacle.is_some()) {
            Verdict::No
        } else if plan.depends_on_choices {
            Verdict::Depends
        } else {
            Verdict::Yes
        };
        let (verdict, not_checked) = caveats_of(cluster, &snapshot, &plan).finish(verdict);
        Ok(Evacuation {
            nodes: self.origin.nodes.iter().map(ToString::to_string).collect(),
            cordons: self.origin.pod.is_none(),
            verdict,
            moves,
            left: plan.left.iter().map(|left| describe_left(&snapshot, left)).collect(),
            outcome: None,
            not_checked,
            next: plan.moves.first().map(|planned| NextMove::new(&snapshot, planned, self.timeout)),
        })
    }
}

impl Evacuation {
    /// Why no further move may be begun, if one could not be finished.
    pub fn obstacle(&self) -> Option<String> {
        let of_move = self.moves.iter().find_map(|row| Some((&row.pod, row.obstacle.as_ref()?)));
        if let Some((pod, obstacle)) = of_move {
            return Some(format!("pod {pod} cannot move: {obstacle}"));
        }
        let unknown = self.not_checked.unknowns.first()?;
        Some(format!("{} is unknown: {}", unknown.id, unknown.reason.trim_end_matches('.')))
    }

    /// Whether `--yes` would write anything. A move that has begun is finished whatever else is in the way, as its
    /// replica is down until then.
    pub fn would_start(&self) -> bool {
        let can_only_leave = self.moves.is_empty() && !self.left.is_empty();
        self.moves.iter().any(|row| row.begun) || (self.obstacle().is_none() && !can_only_leave)
    }

    /// The first peer that some move would have to wait for.
    pub fn waits_for(&self) -> Option<&String> {
        self.moves.iter().find_map(|row| row.waits_for.as_ref())
    }
}

fn caveats_of(cluster: &Cluster, snapshot: &ClusterSnapshot, plan: &EvacuationPlan) -> Caveats {
    let facts = snapshot.facts();
    let mut caveats = Caveats::new(snapshot);
    caveats.add(plan.unknowns.iter().cloned());
    caveats.notes.extend(plan.assumptions.iter().cloned());
    caveats.notes.extend(unchecked_in(cluster, facts));
    if !plan.left.is_empty() {
        caveats.notes.extend(note_on_readiness(facts.index));
    }
    if !plan.moves.is_empty() && !facts.index.views().has_all_of(kinds::DISRUPTION_BUDGETS, facts.now) {
        caveats.add_unread(cluster, "Disruption budgets", &[kinds::DISRUPTION_BUDGETS]);
    }
    caveats
}

fn describe_move(snapshot: &ClusterSnapshot, planned: &Move) -> MoveRow {
    let index = snapshot.index();
    let Move { replica, begun, .. } = planned;
    let volume_of = |claim: &Key| index.claims().find(claim)?.claim.volume.as_ref().map(ToString::to_string);
    let (claims, volumes) = match begun {
        Some(begun) => begun.notes.iter().map(|(pv, note)| (note.claim_key().to_string(), pv.to_string())).unzip(),
        None => (names(&replica.claims), replica.claims.iter().filter_map(volume_of).collect()),
    };
    MoveRow {
        pod: replica.pod.key.to_string(),
        claims,
        volumes,
        bytes: clamp(replica.bytes(index)),
        from: snapshot.name_of(replica.node).to_string(),
        to: planned.to.map(|node| snapshot.name_of(node).to_string()),
        begun: begun.is_some(),
        done: false,
        obstacle: planned.refusal.clone().or_else(|| planned.no_room.as_deref().map(in_short)),
        waits_for: planned.waits_for.clone(),
    }
}

fn describe_left(snapshot: &ClusterSnapshot, Left { data, reason }: &Left) -> LeftRow {
    LeftRow {
        pod: data.pod.as_ref().map(|pod| pod.key.to_string()),
        claims: names(&data.claims),
        node: snapshot.name_of(data.node).to_string(),
        reason: reason.clone(),
    }
}

fn names(claims: &[Key]) -> Vec<String> {
    claims.iter().map(ToString::to_string).collect()
}
