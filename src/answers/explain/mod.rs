//! `berth explain`: why one pod is on its node or cannot run, and what would help.

mod nodes;
mod room;

use itertools::Itertools;
pub use nodes::{NodeVerdict, PoolView};
pub use room::{HeldRoom, Intrusion};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::caveats::{Caveats, NotChecked};
use super::{Question, Unanswerable, not_found, require_in_dump, require_read, snapshot_of, unchecked_on_nodes};
use crate::autoscaling::prospect_of;
use crate::cluster::Cluster;
use crate::diagnostics::{ClaimProblem, ClaimProblemKind, claim_problems, is_overlooked};
use crate::placement::filters::{Facts, PreFilterResult, PreFilterState, Reason, Undecided};
use crate::placement::index::{ClaimEntry, Index};
use crate::placement::model::{Key, Map, Name, Pod, kinds};
use crate::quantity::human;
use crate::simulation::{
    ClusterSnapshot, Obstacle, PendingPods, PodCheck, Verdict, preemptions, remedies, smallest_move,
    stranded_without_berth,
};
use crate::text::{first_few, in_url};

/// The code of the obstacle for which the API server refuses a claim.
const ADMISSION: &str = "admission";

/// The pod to explain.
#[derive(Deserialize)]
pub struct Explain {
    pub namespace: String,
    pub pod: String,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub pod: String,
    /// False if the pod cannot run as things are.
    pub fits: bool,
    /// `unknown` if it fits by all that can be checked, but something in `unknowns` decides. `depends` if its
    /// scheduler does not call Berth, and could strand it.
    #[serde(default)]
    pub verdict: Verdict,
    pub summary: String,
    /// The node that the pod is bound to.
    pub node: Option<String>,
    /// The pod's local claims.
    pub claims: Vec<ClaimRow>,
    /// Empty for a pod that is bound, or that has no local claim.
    pub nodes: Vec<NodeVerdict>,
    /// The pod's own hold, and those that keep it off a node.
    #[serde(default)]
    pub holds: Vec<HeldRoom>,
    /// The pods that got into this pod's room, or this pod in another's.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub intrusions: Vec<Intrusion>,
    /// Every cause, if it cannot run.
    #[serde(default)]
    pub obstacles: Vec<Obstacle>,
    /// What is wrong with its claims, although that does not keep it from running.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<String>,
    /// What would help. Each was tried on a copy of the state.
    pub advice: Vec<String>,
    #[serde(flatten)]
    pub not_checked: NotChecked,
    /// With a node autoscaler: that a node was asked for, or why not.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub new_node: Option<String>,
    /// The scheduler's own last word on the pod.
    pub scheduler_message: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClaimRow {
    pub claim: String,
    pub class: String,
    /// As the driver rounds it.
    pub bytes: u64,
    /// Present while its volume has yet to grow to `bytes`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub volume_bytes: Option<u64>,
    /// Absent if the claim has no node yet.
    pub node: Option<String>,
    /// The reason and the time in the claim's record.
    pub recorded: Option<String>,
}

impl Question for Explain {
    const PATH: &str = "/v1/explain/{namespace}/{pod}";

    type Answer = Explanation;

    fn answer(&self, cluster: &Cluster) -> Result<Explanation, Unanswerable> {
        // A pod whose driver cannot be read is told so, and no other pod's answer depends on that driver.
        require_read(cluster, &cluster.read(|facts| facts.index.unready_for_any_pod(facts.now)))?;
        require_in_dump(cluster, kinds::PODS)?;
        let mut snapshot = snapshot_of(cluster);
        let facts @ Facts { index, .. } = snapshot.facts();
        let key = Key::new(&*self.namespace, &*self.pod);
        let pod = index.pods().any(&key).ok_or_else(|| self.missing(facts))?.into_owned();
        let mut explanation = Explanation {
            pod: key.to_string(),
            node: pod.node.as_deref().map(str::to_owned),
            claims: placed_claims(index, &pod),
            holds: room::held_for(facts, &key),
            scheduler_message: pod.failure().map(str::to_owned),
            ..Explanation::default()
        };
        snapshot.register_pod(&pod);
        explanation.intrusions = room::intrusions(&mut snapshot, &pod);
        match &pod.node {
            Some(node) => explanation.explain_bound(&snapshot, &pod, node),
            None => {
                let mut caveats = Caveats::new(&snapshot);
                caveats.notes.extend(unchecked_on_nodes(cluster, snapshot.index()));
                snapshot.count_nominated_against(&pod);
                explanation.explain_pending(&mut snapshot, &pod, &mut caveats);
                explanation.add_what_comes_before_berth(&mut snapshot, &pod);
                (explanation.verdict, explanation.not_checked) = caveats.finish(explanation.verdict);
            }
        }
        explanation.add_problems_of_claims(&mut snapshot, &pod);
        explanation.fits = explanation.verdict != Verdict::No;
        if !explanation.fits {
            explanation.add_remedies(&mut snapshot, &pod);
            explanation.new_node = prospect_of(&mut snapshot, &key).map(|prospect| cluster.describe(&prospect));
        }
        Ok(explanation)
    }

    fn url(&self) -> String {
        Self::PATH.replace("{namespace}/{pod}", &format!("{}/{}", in_url(&self.namespace), in_url(&self.pod)))
    }
}

impl Explain {
    /// The error for a pod that does not exist. It names the claims that the pod has left, or else a pod that may be meant.
    fn missing(&self, facts @ Facts { index, reservations, .. }: Facts<'_>) -> Unanswerable {
        let left_behind = |(id, entry): (_, &ClaimEntry)| {
            let is_its = *entry.claim.key.namespace == self.namespace
                && *reservations.tenancy(id).recorded_pod?.name == self.pod;
            if !is_its {
                return None;
            }
            let node = &index.home_of(entry)?.name;
            Some(format!("{} on {node}", entry.claim.key.name))
        };
        let claims = index.claims().iter().filter_map(left_behind).sorted().join(" and claim ");
        if !claims.is_empty() {
            let holds = room::held_for(facts, &Key::new(&*self.namespace, &*self.pod));
            let held = holds
                .iter()
                .map(|it| format!("; its requests ({}) are reserved until {}", it.requests, it.end()))
                .join("");
            return Unanswerable::NotFound(format!("pod {:?} is absent, but has left claim {claims}{held}", self.pod));
        }
        match index.pods().values().find(|pod| *pod.key.name == self.pod) {
            Some(other) => Unanswerable::NotFound(format!(
                "pod {:?} was not found in namespace {:?}, but there is one in {:?}",
                self.pod, self.namespace, other.key.namespace
            )),
            None => {
                let pods = index.pods().values().filter(|pod| *pod.key.namespace == self.namespace);
                not_found("pod", &self.pod, pods.take(10_000).map(|pod| &*pod.key.name))
            }
        }
    }
}

/// The pod's claims that are tied to a node.
fn placed_claims(index: &Index, pod: &Pod) -> Vec<ClaimRow> {
    let row = |entry: &ClaimEntry| {
        let node = index.home_of(entry)?;
        let class = index.class_of(&entry.claim)?;
        let volume = index.volumes().of_claim(&entry.claim);
        Some(ClaimRow {
            claim: entry.claim.key.name.to_string(),
            class: class.class.name.to_string(),
            bytes: class.round(entry.claim.spec.bytes, entry.claim.spec.modes.block),
            volume_bytes: volume.map(|(_, it)| it.volume.bytes).filter(|bytes| *bytes < entry.claim.spec.bytes),
            node: Some(node.name.to_string()),
            recorded: entry.record().map(|record| format!("{:?} at {}", record.reason, record.time)),
        })
    };
    index.claims_of(pod).filter_map(row).collect()
}

/// The summary for a pod that is bound and can start.
fn why_there(node: &Name, claims: &[ClaimRow]) -> String {
    let here = claims.iter().filter(|row| row.node.as_deref() == Some(node));
    let volumes = here
        .map(|row| format!("{} ({})", row.claim, human(row.volume_bytes.unwrap_or(row.bytes).into())))
        .join(" and ");
    if volumes.is_empty() {
        format!("is on {node} by the scheduler's choice, not Berth's: it has no local volume there")
    } else {
        format!("is on {node}, and can run nowhere else, because that node holds {volumes}")
    }
}

impl Explanation {
    fn explain_bound(&mut self, snapshot: &ClusterSnapshot, pod: &Pod, node: &Name) {
        self.obstacles = snapshot.obstacles_to_starting(pod);
        let is_down = snapshot.index().nodes().find(node).is_some_and(|entry| entry.node.is_down());
        if self.obstacles.is_empty() && is_down && !pod.finished {
            self.verdict = Verdict::No;
            self.summary = format!("is on {node}, which is not Ready");
        } else if self.obstacles.is_empty() {
            self.verdict = Verdict::Yes;
            self.summary = why_there(node, &self.claims);
        } else {
            self.verdict = Verdict::No;
            self.summary = format!("is on {node}, but cannot start there");
        }
    }

    fn explain_pending(&mut self, snapshot: &mut ClusterSnapshot, pod: &Pod, caveats: &mut Caveats) {
        let facts = snapshot.facts();
        let check = PodCheck::new(snapshot, pod);
        caveats.add(check.unknowns().iter().cloned());
        caveats.notes.extend(check.assumptions());
        let mut feasible_nodes =
            check.candidates().filter(|node| check.fit_on(*node).possible().is_some()).collect_vec();
        let has_feasible_node = !feasible_nodes.is_empty();
        let all = snapshot.nodes().count();
        self.obstacles = if has_feasible_node { Vec::new() } else { check.obstacles() };
        // Filter also knows of offers and nominations, which a snapshot leaves out.
        match PreFilterState::for_extender(facts, pod) {
            PreFilterResult::Skip => {}
            PreFilterResult::Undecided(doubt) => {
                if has_feasible_node {
                    self.advice.push(advice_on(&doubt).into());
                    self.obstacles.push(Obstacle::everywhere(Reason::Undecided.code(), doubt.to_string()));
                }
                feasible_nodes.clear();
            }
            PreFilterResult::Ready(filters) => {
                self.add_filter_view(snapshot, pod, &check, &filters);
                let refusals = feasible_nodes
                    .iter()
                    .filter_map(|node| Some((filters.filter(*node).err()?, *node)))
                    .into_group_map();
                feasible_nodes.retain(|node| filters.filter(*node).is_ok());
                if feasible_nodes.is_empty() {
                    for (refusal, nodes) in refusals.into_iter().sorted() {
                        self.obstacles.push(Obstacle::on(snapshot, refusal.code(), filters.describe(refusal), &nodes));
                        self.advice =
                            vec!["Wait: Berth wakes the pod once the pods before it have their nodes.".into()];
                    }
                }
            }
        }
        drop(check);
        if !feasible_nodes.is_empty() {
            self.verdict = Verdict::Yes;
            self.summary = format!("fits on {} of {all} nodes{}", feasible_nodes.len(), what_it_waits_for(pod));
            if is_overlooked(snapshot.facts(), pod) {
                self.problems.push("That scheduler has not looked at it for minutes, so it may not be running.".into());
                self.advice.push("Run `berth doctor`, which checks the scheduler and Berth's own pods.".into());
            }
        } else if !has_feasible_node && let Some(preemption) = preemptions(snapshot, pod).first() {
            let node = snapshot.name_of(preemption.node);
            let victims = preemption.victims.iter().map(|victim| &victim.key).collect_vec();
            self.verdict = Verdict::Yes;
            self.summary =
                format!("fits on 0 of {all} nodes, but may evict: {} on {node} would do", first_few(&victims, 3));
        } else {
            self.verdict = Verdict::No;
            self.summary = format!("fits on 0 of {all} nodes");
        }
    }

    fn add_remedies(&mut self, snapshot: &mut ClusterSnapshot, pod: &Pod) {
        let index = snapshot.index();
        let home = index.claims_of(pod).find_map(|entry| index.home_of(entry));
        let node = pod.node.as_ref().and_then(|name| index.nodes().find(name)).map(|entry| &entry.node).or(home);
        // No change to another node helps a pod whose own is down.
        if let Some(node) = node.filter(|node| node.is_down()) {
            if self.advice.is_empty() {
                self.advice.push(format!("Bring {0} back: `kubectl describe node {0}` has its conditions.", node.name));
            }
            return;
        }
        if let Some(entry) = node.and_then(|node| index.nodes().find(&node.name)) {
            let classes = index.claims_of(pod).filter_map(|entry| index.class_of(&entry.claim));
            if let Some(driver) = classes.filter_map(|class| index.driver_of(class)).find(|it| entry.lacks_driver(it)) {
                let node = &entry.node.name;
                self.advice.push(format!(
                    "Start the driver {driver} on {node}, where it has not registered with the kubelet."
                ));
                return;
            }
        }
        // Nor does any help a pod that waits for Berth to decide, or for a claim to be admitted.
        if self.obstacles.iter().all(|it| it.code != Reason::Undecided.code() && it.code != ADMISSION) {
            self.advice.extend(remedies(snapshot, pod));
        }
    }

    /// Adds the resizes that are stuck, and says if the node with the pod's volumes does not answer.
    fn add_problems_of_claims(&mut self, snapshot: &mut ClusterSnapshot, pod: &Pod) {
        let own = claim_problems(snapshot.facts()).into_iter().filter(|problem| pod.uses(&problem.claim));
        for ClaimProblem { claim, kind, message, fix, shortfall, node, .. } in own {
            match (kind, node) {
                (ClaimProblemKind::BlockedGrowth | ClaimProblemKind::ImpossibleGrowth, _) => {
                    self.problems.push(format!("Claim {} cannot grow. {message}", claim.name));
                    self.advice.push(fix);
                    self.advice.extend(shortfall.and_then(|it| smallest_move(snapshot, it)).map(|it| it.to_string()));
                }
                (ClaimProblemKind::NodeSilent, Some(node)) if !pod.finished && !self.advice.contains(&fix) => {
                    self.verdict = Verdict::No;
                    self.summary = format!("cannot run, because node {node} has its volume and does not answer");
                    self.advice.push(fix);
                }
                _ => {}
            }
        }
    }

    /// For a pod that fits: admission may refuse its claims, and its scheduler may never ask Berth.
    fn add_what_comes_before_berth(&mut self, snapshot: &mut ClusterSnapshot, pod: &Pod) {
        if let Some(reason) = PendingPods::refusal_of_claims(snapshot, pod) {
            self.verdict = Verdict::No;
            self.summary = "waits for a claim that the API server refuses".into();
            self.obstacles.insert(0, Obstacle::everywhere(ADMISSION, reason));
        } else if self.verdict == Verdict::Yes
            && let Some(stranded) = stranded_without_berth(snapshot, std::slice::from_ref(pod))
        {
            self.verdict = Verdict::Depends;
            self.summary = format!("fits on some nodes, but scheduler {} may choose another", pod.scheduler);
            self.obstacles = stranded.obstacles;
        }
    }

    /// Adds what filter sees: the reservations in the pod's way, its new claims, and a verdict on each node.
    fn add_filter_view(
        &mut self,
        snapshot: &ClusterSnapshot,
        pod: &Pod,
        check: &PodCheck<'_>,
        filters: &PreFilterState<'_>,
    ) {
        self.holds.extend(room::held_against(snapshot.facts(), pod, filters));
        self.claims.extend(filters.space.needs.iter().map(|need| ClaimRow {
            claim: need.claim.name.to_string(),
            class: need.class.class.name.to_string(),
            bytes: need.bytes(),
            volume_bytes: None,
            node: None,
            recorded: None,
        }));
        if filters.volumes.is_local() {
            let mut listed = Map::default();
            for (id, entry) in snapshot.nodes() {
                self.nodes.push(nodes::verdict(snapshot, check, filters, id, entry, &mut listed));
            }
        }
    }
}

/// The end of the summary for a pod that fits, but has no node.
fn what_it_waits_for(pod: &Pod) -> String {
    match pod.failure() {
        _ if pod.awaits_node() && !pod.is_queued() => ", and waits for its scheduling gates".into(),
        Some(_) if pod.was_refused_by_berth() => {
            " now, but Berth refused it at its last try; if that stays, give --config the installed settings".into()
        }
        Some(_) => " now, so if it stays Pending the cause is not Berth's".into(),
        None => format!(", and waits for the scheduler named {:?}", pod.scheduler),
    }
}

/// The advice for a pod that would fit, if only filter could decide.
fn advice_on(doubt: &Undecided) -> &'static str {
    match doubt {
        Undecided::GangDisplaced => "Wait: the scheduler places the gang afresh once its members have timed out.",
        _ => "Wait a moment. If this stays, run `berth doctor` and check Berth's log.",
    }
}
