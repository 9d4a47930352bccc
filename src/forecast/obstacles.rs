//! A pod's causes in words, over all nodes, with who holds what is missing.

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::cause::Cause;
use super::check::Check;
use super::faults::Fault;
use super::scene::Scene;
use super::supposed::Place;
use crate::placement::index::NodeId;
use crate::placement::judge::Refusal;
use crate::placement::model::{Map, POD_COUNT, Pod, quantity_of};
use crate::quantity::human;

/// Of the nodes that have an obstacle, and of the holders on each.
const MOST_EXAMPLES: usize = 3;

/// One cause, over all the nodes that have it.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Obstacle {
    /// Such as `resources`, `taint` or `no-space`.
    pub code: String,
    pub reason: String,
    /// How many nodes have it. It is 0 where no node is to blame, as for the fault of a claim.
    pub nodes: usize,
    /// The first few of them, those with the fewest other causes first.
    pub examples: Vec<String>,
    /// Who holds what is missing on those.
    pub held_by: Vec<String>,
}

impl Obstacle {
    pub fn everywhere(code: &str, reason: String) -> Self {
        Self { code: code.into(), reason, nodes: 0, examples: Vec::new(), held_by: Vec::new() }
    }

    pub fn on(scene: &Scene, code: &str, reason: String, nodes: &[NodeId]) -> Self {
        let examples = nodes.iter().take(MOST_EXAMPLES).map(|node| scene.name_of(*node).to_string()).collect();
        Self { nodes: nodes.len(), examples, ..Self::everywhere(code, reason) }
    }
}

impl Scene {
    /// For a pod that is bound: what keeps the kubelet from mounting its volumes.
    pub fn obstacles_to_starting(&self, pod: &Pod) -> Vec<Obstacle> {
        let Some(node) = pod.node.as_ref().filter(|_| pod.is_active() && !pod.started && !pod.claims.is_empty()) else {
            return Vec::new();
        };
        let (check, node) = (Check::new(self, pod), self.index().nodes().id(node));
        let elsewhere =
            node.into_iter().flat_map(|node| check.causes(node)).filter(|it| matches!(it, Cause::Elsewhere(..)));
        check
            .faults()
            .into_iter()
            .chain(elsewhere.map(|it| Obstacle::on(self, it.code(), check.reason(&it), node.as_slice())))
            .collect()
    }
}

impl Check<'_> {
    /// It names the pod's need, and never a node's own figures.
    pub fn reason(&self, cause: &Cause<'_>) -> String {
        match *cause {
            Cause::Claim(Fault { claim, problem, .. }) => format!("claim {claim} {problem}"),
            Cause::NodeName(name) => format!("its spec.nodeName is {name}"),
            Cause::Out => "the node is out".into(),
            Cause::Cordon => "the node is cordoned".into(),
            Cause::NodeRules => "the pod's node selector or affinity".into(),
            Cause::Taint(key) => format!("the taint {key}"),
            Cause::Elsewhere(claim, Place::Node(node)) => {
                format!("claim {claim} has its volume on node {}", self.scene.name_of(*node))
            }
            Cause::Elsewhere(claim, Place::Site(_)) => format!("the node affinity of the volume of claim {claim}"),
            Cause::Resource(POD_COUNT) => "the node has as many pods as it may".into(),
            Cause::Resource(resource) => format!(
                "not enough {resource} for a request of {}",
                quantity_of(resource, self.pod.requests.amounts.get(resource))
            ),
            Cause::Port(port) => format!("host {port} is taken"),
            Cause::RoomHeld => Refusal::RoomHeld.reason(&[], false),
            Cause::AntiAffinity(key) => format!("pod anti-affinity over {key}"),
            Cause::Affinity(key) => format!("pod affinity over {key}"),
            Cause::Spread(constraint) => format!("topology spread over {}", constraint.topology_key),
            Cause::InUse(claim) => format!("claim {} is ReadWriteOncePod, and another pod uses it", claim.name),
            Cause::NoVolume(claim) => format!("no Available volume here matches claim {claim}"),
            Cause::Topologies(class) => format!("the allowedTopologies of class {class}"),
            Cause::Source(claim) => format!("claim {claim} must be made on the node that holds its source"),
            Cause::NoCapacityObject(class) => {
                format!("the scheduler's own check finds no CSIStorageCapacity for class {class}")
            }
            Cause::Space(refusal) => refusal.reason(&self.space.needs, false),
        }
    }

    /// The faults of its claims, which keep it from every node.
    pub fn faults(&self) -> Vec<Obstacle> {
        self.wants.faults.iter().map(Cause::Claim).map(|it| Obstacle::everywhere(it.code(), self.reason(&it))).collect()
    }

    /// Every cause, the commonest first. Of a pod that can go to one node only, they are that node's.
    pub fn obstacles(&self) -> Vec<Obstacle> {
        let mut by_cause = Map::<Cause<'_>, Vec<(usize, NodeId)>>::default();
        for node in self.candidates().filter(|node| self.home().is_some() || !self.scene.is_out(*node)) {
            let causes = self.causes(node);
            for cause in causes.iter().filter(|cause| !matches!(cause, Cause::Claim(_))) {
                by_cause.entry(*cause).or_default().push((causes.len(), node));
            }
        }
        let describe = |(cause, nodes): (Cause<'_>, Vec<(usize, NodeId)>)| {
            let nodes = nodes.into_iter().sorted_by_key(|(causes, _)| *causes).map(|(_, node)| node).collect_vec();
            let held_by =
                nodes.iter().take(MOST_EXAMPLES).flat_map(|node| self.holders(&cause, *node)).unique().collect();
            Obstacle { held_by, ..Obstacle::on(self.scene, cause.code(), self.reason(&cause), &nodes) }
        };
        let ranked =
            by_cause.into_iter().map(describe).sorted_by(|a, b| (b.nodes, &a.reason).cmp(&(a.nodes, &b.reason)));
        self.faults().into_iter().chain(ranked).collect()
    }

    /// Whether some node has only causes that may end by themselves.
    pub fn may_only_wait(&self) -> bool {
        self.candidates().any(|node| self.seat_waiving(node, |cause| cause.is_passing()).is_some())
    }

    /// The running pods that have what is missing, the largest first.
    pub(super) fn users(&self, cause: &Cause<'_>, node: NodeId) -> Vec<&Pod> {
        let running = || self.scene.running_on(node).filter(|other| other.key != self.pod.key);
        match *cause {
            Cause::Resource(resource) => {
                let using = running().filter(|other| other.requests.amounts.get(resource) > 0);
                using
                    .sorted_by_key(|other| (std::cmp::Reverse(other.requests.amounts.get(resource)), &other.key))
                    .collect()
            }
            Cause::Port(port) => running().filter(|other| port.collides_with(&other.requests.ports)).collect(),
            Cause::InUse(claim) => self.other_user_of(claim).into_iter().collect(),
            _ => Vec::new(),
        }
    }

    fn holders(&self, cause: &Cause<'_>, id: NodeId) -> Vec<String> {
        let Some(entry) = self.scene.index().nodes().get(id) else { return Vec::new() };
        let holders: Vec<String> = match *cause {
            Cause::Resource(resource) => {
                let share = |pod: &Pod| quantity_of(resource, pod.requests.amounts.get(resource));
                self.users(cause, id).into_iter().map(|pod| format!("{} ({})", pod.key, share(pod))).collect()
            }
            Cause::RoomHeld => {
                self.holds_on(id).iter().map(|(hold, _)| format!("{} ({})", hold.pod.key, hold.state())).collect()
            }
            Cause::AntiAffinity(key) => {
                let bars = self.surroundings.bars_on(&entry.node).filter(|(own, _)| *own == key);
                bars.map(|(_, other)| other.pod.key.to_string()).collect()
            }
            Cause::Space(_) => {
                let facts = self.scene.facts();
                let pools = self.space.needs.iter().flat_map(|need| entry.pools_for(&need.class.class.name)).unique();
                let parts =
                    pools.flat_map(|pool| facts.capacity.same_store(*pool)).flat_map(|(_, pool)| &pool.allocations);
                let largest = parts.k_largest_by_key(MOST_EXAMPLES, |it| it.bytes);
                largest
                    .filter_map(|it| Some(format!("{} ({})", it.payer.name(facts.index)?, human(it.bytes.into()))))
                    .collect()
            }
            _ => self.users(cause, id).into_iter().map(|pod| pod.key.to_string()).collect(),
        };
        holders.into_iter().take(MOST_EXAMPLES).collect()
    }
}
