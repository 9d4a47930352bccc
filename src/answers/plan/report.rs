//! A plan's answer, and how a simulation becomes one.

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::answers::caveats::NotChecked;
use crate::answers::clamp;
use crate::answers::damage::{Allowed, Damage};
use crate::diagnostics::pool_usages;
use crate::placement::index::{NodeEntry, NodeId};
use crate::placement::model::{CPU, MEMORY, Map, Set};
use crate::simulation::{
    self, ClusterSnapshot, Obstacle, Refusal, Shortage, SimulationResult, Stuck, Verdict, remedies,
};

/// For how many groups of stuck pods remedies are tried.
const MAX_ADVISED: usize = 3;
/// Up to this many nodes, all are listed with what is left.
const FEW_NODES: usize = 20;

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(rename = "Outlook")]
pub struct PlanResult {
    /// Whether everything would run, and no last copy is lost: the verdict is `yes`.
    pub fits: bool,
    pub verdict: Verdict,
    #[serde(flatten)]
    pub outcome: Outcome,
    /// One way to place as many pods as were found a node.
    pub placements: Vec<PodPlacement>,
    /// Claims that cannot grow as asked.
    pub shortages: Vec<GrowthShortage>,
    /// After those placements, on the nodes that got a pod, or on all if they are few.
    pub left: Vec<Leftover>,
    /// How many values of the label were tried.
    pub losses_tried: usize,
    /// Those whose loss is not sure to be survived.
    pub losses: Vec<Loss>,
    /// Those whose loss is survived only with damage that the question accepted.
    #[serde(default)]
    pub accepted_losses: Vec<Loss>,
    /// What the question accepted.
    #[serde(default)]
    pub allowed: Allowed,
    /// What the API server would refuse to create or to change.
    #[serde(default)]
    pub refused: Vec<Refused>,
    /// The pods that may not run as things are, and that the change does not concern. They fail no plan.
    #[serde(default)]
    pub already_waiting: Vec<String>,
    #[serde(flatten)]
    pub not_checked: NotChecked,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    /// The pods that find no node. If the verdict depends, those that find none in some order.
    pub stuck: Vec<StuckPods>,
    /// The fewest new nodes that were found to do. Absent if none would, or none is needed.
    pub addition: Option<Addition>,
    #[serde(flatten)]
    pub damage: Damage,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct PodPlacement {
    pub pod: String,
    pub node: String,
    pub evicts: Vec<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Refused {
    /// Such as `Pod` or `StatefulSet`.
    pub kind: String,
    pub names: Vec<String>,
    pub reason: String,
}

impl From<Refusal> for Refused {
    fn from(Refusal { kind, keys, reason }: Refusal) -> Self {
        Self { kind: kind.into(), names: keys.iter().map(ToString::to_string).collect(), reason }
    }
}

/// Pods that are alike.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct StuckPods {
    pub pods: Vec<String>,
    pub verdict: Verdict,
    /// Those of the first pod, once the others have their nodes.
    pub obstacles: Vec<Obstacle>,
    /// What would let the first pod run. Each was tried.
    pub advice: Vec<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Addition {
    /// As `--add` takes them, such as `2:node-a`.
    pub add: Vec<String>,
    /// What the verdict is with them. There is then a way to place every pod.
    pub verdict: Verdict,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GrowthShortage {
    pub claims: Vec<String>,
    pub reason: String,
    /// Where disk would have to be added, and how much.
    pub node: Option<String>,
    pub pool: Option<String>,
    pub missing_bytes: Option<u64>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Leftover {
    pub node: String,
    /// It gets a pod, or one of its pools changes.
    #[serde(default)]
    pub changed: bool,
    /// Absent if the node does not say how much it has.
    pub cpu_millis: Option<u64>,
    pub memory_bytes: Option<u64>,
    pub pools: Vec<PoolLeftover>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PoolLeftover {
    pub pool: String,
    pub available_bytes: u64,
}

/// Only the first few have obstacles, advice and an addition.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Loss {
    pub value: String,
    pub verdict: Verdict,
    /// What could not be judged of this loss.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub doubts: Vec<String>,
    #[serde(flatten)]
    pub outcome: Outcome,
}

impl PlanResult {
    /// The outcome of the plan itself, and that of each loss in turn.
    pub fn outcomes(&self) -> impl Iterator<Item = &Outcome> {
        [&self.outcome].into_iter().chain(self.losses.iter().chain(&self.accepted_losses).map(|loss| &loss.outcome))
    }
}

impl Loss {
    pub(super) fn unknown(value: &str, doubt: String) -> Self {
        Self { value: value.into(), verdict: Verdict::Unknown, doubts: vec![doubt], outcome: Outcome::default() }
    }

    pub fn is_harmless(&self) -> bool {
        let Damage { last_copies, degraded } = &self.outcome.damage;
        self.verdict == Verdict::Yes && last_copies.is_empty() && degraded.is_empty()
    }
}

impl From<Shortage> for GrowthShortage {
    fn from(Shortage { claims, reason, disk }: Shortage) -> Self {
        Self {
            claims: claims.iter().map(ToString::to_string).collect(),
            reason,
            node: disk.as_ref().and_then(|(node, ..)| Some(node.as_ref()?.to_string())),
            pool: disk.as_ref().map(|(_, pool, _)| pool.to_string()),
            missing_bytes: disk.map(|(.., bytes)| clamp(bytes)),
        }
    }
}

impl From<&Stuck> for StuckPods {
    fn from(Stuck { pods, verdict, obstacles }: &Stuck) -> Self {
        let pods = pods.iter().map(|pod| pod.key.to_string()).collect();
        Self { pods, verdict: *verdict, obstacles: obstacles.clone(), advice: Vec::new() }
    }
}

impl Addition {
    pub(super) fn new(
        snapshot: &ClusterSnapshot,
        simulation::Addition { like, verdict }: simulation::Addition,
    ) -> Self {
        let counts = like.into_iter().map(|node| snapshot.name_of(node)).sorted().dedup_with_count();
        Self { add: counts.map(|(count, node)| format!("{count}:{node}")).collect(), verdict }
    }
}

/// The stuck pods, with remedies for the first few groups. The snapshot must be as the simulation has left it.
pub(super) fn stuck_pods(snapshot: &mut ClusterSnapshot, simulated: &SimulationResult) -> Vec<StuckPods> {
    let describe = |(position, stuck): (usize, &Stuck)| {
        let mut described = StuckPods::from(stuck);
        if position < MAX_ADVISED
            && stuck.verdict != Verdict::Depends
            && let Some(first) = stuck.pods.first()
        {
            described.advice = remedies(snapshot, first);
        }
        described
    };
    simulated.stuck.iter().enumerate().map(describe).collect()
}

pub(super) fn placements(snapshot: &ClusterSnapshot, simulated: &SimulationResult) -> Vec<PodPlacement> {
    let placed = simulated.placed.iter().sorted_by_key(|it| it.pod.natural());
    let describe = |it: &simulation::Placed| PodPlacement {
        pod: it.pod.to_string(),
        node: snapshot.name_of(it.node).to_string(),
        evicts: it.evicts.iter().map(ToString::to_string).collect(),
    };
    placed.map(describe).collect()
}

/// What is still free on the nodes that got a pod, or on all nodes if they are few.
pub(super) fn leftovers(snapshot: &ClusterSnapshot, simulated: &SimulationResult) -> Vec<Leftover> {
    let used = Set::from_iter(simulated.placed.iter().map(|placed| placed.node));
    let changed_pools = snapshot.pools_that_differ();
    let are_few = snapshot.nodes().nth(FEW_NODES).is_none();
    let pool_usages = Map::from_iter(pool_usages(snapshot.facts()).map(|it| (it.id, it)));
    let describe = |(id, NodeEntry { node, pools, .. }): (NodeId, &NodeEntry)| {
        let free = |resource| snapshot.free(id, resource);
        let changed = used.contains(&id) || pools.iter().any(|pool| changed_pools.contains(pool));
        let pools = pools.iter().filter_map(|pool| pool_usages.get(pool)).sorted_by_key(|it| &it.key.name);
        let pools =
            pools.map(|it| PoolLeftover { pool: it.key.name.to_string(), available_bytes: clamp(it.available) });
        Leftover {
            node: node.name.to_string(),
            changed,
            cpu_millis: free(CPU),
            memory_bytes: free(MEMORY),
            pools: pools.collect(),
        }
    };
    snapshot.nodes().filter(|(id, _)| are_few || used.contains(id)).map(describe).collect()
}
