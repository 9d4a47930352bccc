//! Puts into words what keeps a pod off the nodes, and who holds what it lacks.

use std::cmp::Reverse;
use std::rc::Rc;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::pod_check::PodCheck;
use super::snapshot::ClusterSnapshot;
use crate::placement::filters::{Reason, WhatIf};
use crate::placement::index::NodeId;
use crate::placement::model::{Map, Pod, quantity_of};
use crate::quantity::human;

/// How many nodes an obstacle names, and how many holders on each.
const MAX_EXAMPLES: usize = 3;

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

/// One reason on one node.
struct Occurrence {
    node: NodeId,
    reason: Reason,
    /// How many reasons that node has in all.
    all_reasons: usize,
}

impl Obstacle {
    /// An obstacle for which no node is to blame.
    pub fn everywhere(code: &str, reason: String) -> Self {
        Self { code: code.into(), reason, nodes: 0, examples: Vec::new(), held_by: Vec::new() }
    }

    /// An obstacle that these nodes have. The first few are its examples.
    pub fn on(snapshot: &ClusterSnapshot, code: &str, reason: String, nodes: &[NodeId]) -> Self {
        let examples = nodes.iter().take(MAX_EXAMPLES).map(|node| snapshot.name_of(*node).to_string()).collect();
        Self { nodes: nodes.len(), examples, ..Self::everywhere(code, reason) }
    }
}

impl ClusterSnapshot {
    /// For a pod that is bound: what keeps the kubelet from mounting its volumes.
    pub fn obstacles_to_starting(&self, pod: &Pod) -> Vec<Obstacle> {
        let Some(node_name) = &pod.node else { return Vec::new() };
        if !pod.is_active() || pod.started || pod.claims.is_empty() {
            return Vec::new();
        }
        let check = PodCheck::new(self, pod);
        let mut obstacles = check.faults();
        let Some(node) = self.index().nodes().id(node_name) else { return obstacles };
        for reason in check.reasons(node) {
            let is_mounted_by_another = matches!(reason, Reason::ClaimMounted(_))
                && check.users(reason, node).iter().any(|other| other.started);
            if matches!(reason, Reason::Tied(_)) || is_mounted_by_another {
                let held_by = check.holders(reason, node);
                obstacles
                    .push(Obstacle { held_by, ..Obstacle::on(self, reason.code(), check.describe(reason), &[node]) });
            }
        }
        let index = self.index();
        let volumes = index.claims_of(pod).filter_map(|entry| index.volumes().of_claim(&entry.claim));
        let drivers = volumes.filter(|(_, entry)| entry.is_tied()).filter_map(|(_, entry)| entry.volume.attached());
        for driver in drivers.map(|volume| volume.driver).unique() {
            if index.nodes().get(node).is_some_and(|entry| entry.lacks_driver(&driver)) {
                let reason = format!("the driver {driver} is not running there, so no volume can be mounted");
                obstacles.push(Obstacle::on(self, Reason::NoDriver(0).code(), reason, &[node]));
            }
        }
        obstacles
    }
}

impl PodCheck<'_> {
    /// The faults of the pod's claims, which keep it from every node.
    pub fn faults(&self) -> Vec<Obstacle> {
        let reasons = (0..self.volumes.faults.len()).map(Reason::ClaimFault);
        reasons.map(|reason| Obstacle::everywhere(reason.code(), self.describe(reason))).collect()
    }

    /// Every obstacle, the commonest first. If the pod can go to one node only, they are that node's.
    pub fn obstacles(&self) -> Vec<Obstacle> {
        // Reasons with the same words are one obstacle, as those of one taint on many nodes are.
        let mut words = Map::<Reason, Rc<str>>::default();
        let mut by_words = Map::<Rc<str>, Vec<Occurrence>>::default();
        let is_left_out = |node: NodeId| self.snapshot.is_out(node) || self.snapshot.is_being_evacuated(node);
        for node in self.candidates().filter(|node| self.home().is_some() || !is_left_out(*node)) {
            let reasons = self.reasons(node);
            let all_reasons = reasons.len();
            for reason in reasons.into_iter().filter(|reason| !matches!(reason, Reason::ClaimFault(_))) {
                let text = words.entry(reason).or_insert_with(|| self.describe(reason).into());
                by_words.entry(text.clone()).or_default().push(Occurrence { node, reason, all_reasons });
            }
        }
        let mut obstacles = Vec::new();
        for (text, mut occurrences) in by_words {
            occurrences.sort_by_key(|it| it.all_reasons);
            let Some(first) = occurrences.first() else { continue };
            let nodes = occurrences.iter().map(|it| it.node).dedup().collect_vec();
            let examples = occurrences.iter().take(MAX_EXAMPLES);
            let held_by = examples.flat_map(|it| self.holders(it.reason, it.node)).unique().collect();
            obstacles.push(Obstacle {
                held_by,
                ..Obstacle::on(self.snapshot, first.reason.code(), text.to_string(), &nodes)
            });
        }
        obstacles.sort_by(|a, b| (b.nodes, &a.reason).cmp(&(a.nodes, &b.reason)));
        self.faults().into_iter().chain(obstacles).collect()
    }

    /// Whether some node has only reasons that may end by themselves.
    pub(super) fn may_only_wait(&self) -> bool {
        !self.exceeds_every_pool()
            && self.candidates().any(|node| !self.fit_waiving(node, Reason::is_transient).is_no())
    }

    /// Whether the loss of some node could end all that keeps the pod off another: the tie of its volume, or a rule
    /// about a pod or a domain that goes.
    pub(super) fn could_run_after_a_loss(&self) -> bool {
        let may_end = |reason: Reason| reason.may_lift() || matches!(reason, Reason::AntiAffinity(_));
        self.home().is_some()
            || (self.volumes.faults.is_empty()
                && self.candidates().any(|node| !self.fit_waiving(node, may_end).is_no()))
    }

    /// The running pods that have what is missing, the largest first.
    pub fn users(&self, reason: Reason, node: NodeId) -> Vec<&Pod> {
        let running = self.snapshot.running_on(node).filter(|other| other.key != self.pod.key);
        if let Some(resource) = reason.resource(self.pod) {
            let using = running.filter(|other| other.requests.amounts.get(resource) > 0);
            using.sorted_by_key(|other| (Reverse(other.requests.amounts.get(resource)), &other.key)).collect()
        } else if let Some(port) = reason.host_port(self.pod) {
            running.filter(|other| port.collides_with(&other.requests.ports)).collect()
        } else if let Reason::DiskInUse(position) = reason
            && let Some(disk) = self.pod.rules.disks.get(position)
        {
            running.filter(|other| other.rules.disks.iter().any(|theirs| disk.conflicts_with(theirs))).collect()
        } else if let Reason::AttachLimit(_) = reason {
            running.filter(|other| !other.claims.is_empty()).sorted_by_key(|other| &other.key).collect()
        } else if let Reason::ClaimInUse(position) | Reason::ClaimMounted(position) = reason
            && let Some(claim) = self.pod.claim_keys().nth(position)
        {
            self.snapshot.other_user_of(&claim, &self.pod.key).into_iter().collect()
        } else {
            Vec::new()
        }
    }

    /// Names the first few pods, reservations or volumes that hold what the pod lacks on a node.
    fn holders(&self, reason: Reason, id: NodeId) -> Vec<String> {
        let Some(entry) = self.snapshot.index().nodes().get(id) else { return Vec::new() };
        let holders: Vec<String> = match reason {
            _ if let Some(resource) = reason.resource(self.pod) => {
                let share = |pod: &Pod| quantity_of(resource, pod.requests.amounts.get(resource));
                self.users(reason, id).into_iter().map(|pod| format!("{} ({})", pod.key, share(pod))).collect()
            }
            Reason::ResourcesReserved => self
                .reserved
                .on(id)
                .iter()
                .map(|(reservation, _)| format!("{} ({})", reservation.pod.key, reservation.state()))
                .collect(),
            Reason::AntiAffinity(_) => {
                self.affinity.cause_of(reason, &entry.node).iter().map(|other| other.key().to_string()).collect()
            }
            _ if reason.is_about_space() => {
                let facts = self.snapshot.facts();
                let pools = self.space.needs.iter().flat_map(|need| entry.pools_for(&need.class.class.name)).unique();
                let allocations =
                    pools.flat_map(|pool| facts.capacity.same_store(*pool)).flat_map(|(_, pool)| &pool.allocations);
                let largest = allocations.k_largest_by_key(MAX_EXAMPLES, |it| it.bytes);
                let named = largest
                    .filter_map(|it| Some(format!("{} ({})", it.owner.name(facts.index)?, human(it.bytes.into()))));
                let leaked = facts.index.leaked_volumes_on(&entry.node.name, facts.now).into_iter();
                let leaked =
                    leaked.map(|it| format!("{}/{} ({}, leaked)", it.kind, it.name, human(it.volume.bytes.into())));
                leaked.chain(named).collect()
            }
            _ => self.users(reason, id).into_iter().map(|pod| pod.key.to_string()).collect(),
        };
        holders.into_iter().take(MAX_EXAMPLES).collect()
    }
}
