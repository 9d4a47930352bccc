pub(super) mod advice;
mod room;

use itertools::Itertools;
pub use room::HeldRoom;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::exclusion::SchedulerChecks;
use super::pools::{Holder, holders};
use super::{Question, Unanswerable, clamp, nodes_by_name, not_found, require_fresh, require_in_dump};
use crate::cluster::Cluster;
use crate::placement::index::{ClaimEntry, Index, NodeEntry, NodeId, PoolId};
use crate::placement::judge::{Facts, Inquiry, Need, Opening, Outlook};
use crate::placement::model::{Bytes, Key, Name, Pod, kinds};
use crate::placement::reservations::{Phase, Reservation};
use crate::quantity::human;
use crate::text::in_url;

#[derive(Deserialize)]
pub struct Explain {
    pub namespace: String,
    pub pod: String,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    pub pod: String,
    /// False if the pod waits because of its volumes, or of room that is held for another.
    pub fits: bool,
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
    /// What would help.
    pub advice: Vec<String>,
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
    /// Absent if the claim has no node yet.
    pub node: Option<String>,
    /// The reason and the time in the claim's record.
    pub recorded: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeVerdict {
    pub node: String,
    /// Whether filter would pass it.
    pub fits: bool,
    /// The refusal as metrics name it, such as `no-space`.
    pub code: Option<String>,
    pub reason: Option<String>,
    pub pools: Vec<PoolView>,
    pub barred_by: Option<Bar>,
    /// Why the scheduler would not offer this node to Berth at all. CPU, memory and ports are not checked.
    pub excluded_by_scheduler: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PoolView {
    pub pool: String,
    /// All of the pod's new claims that may draw on the pool.
    pub need_bytes: u64,
    pub size_bytes: u64,
    pub reported_free_bytes: u64,
    pub available_bytes: u64,
    pub held_by: Vec<Holder>,
}

/// A claim that stands in for its pod.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Bar {
    pub pod: String,
    pub claim: String,
    pub node: String,
    pub topology_key: String,
    /// `bound`, `not bound` or `absent`.
    pub pod_state: String,
    /// When an absent pod's rules become a mere preference.
    pub held_until: Option<String>,
}

impl Question for Explain {
    type Answer = Explanation;

    fn answer(&self, cluster: &Cluster) -> Result<Explanation, Unanswerable> {
        require_fresh(cluster)?;
        require_in_dump(cluster, kinds::PODS)?;
        let (state, now) = cluster.lock();
        let facts @ Facts { index, .. } = state.facts(now);
        let pod = &*index.pods().any(&Key::new(&*self.namespace, &*self.pod)).ok_or_else(|| self.missing(facts))?;
        let mut explanation = Explanation {
            pod: pod.key.to_string(),
            fits: true,
            node: pod.node.as_deref().map(str::to_owned),
            claims: placed_claims(index, pod),
            holds: room::held_for(facts, &pod.key),
            scheduler_message: pod.failure().map(str::to_owned),
            ..Explanation::default()
        };
        explanation.summary = match (&pod.node, Inquiry::open(facts, pod)) {
            (Some(node), _) => why_there(node, &explanation.claims),
            (None, Opening::NotLocal) => explain_without_local_claims(index, pod, &mut explanation),
            (None, Opening::Undecided(doubt)) => {
                explanation.fits = false;
                explanation.advice.push(advice::on_doubt(&doubt));
                format!("is refused everywhere: {doubt}")
            }
            (None, Opening::Ready(inquiry)) => {
                explanation.holds.extend(room::held_against(facts, pod, &inquiry));
                let explain = if inquiry.is_local() { explain_pending } else { explain_beside_holds };
                explain(facts, pod, &inquiry, &mut explanation)
            }
        };
        if !explanation.fits {
            explanation.advice.extend(room::advice(&explanation.holds));
        }
        Ok(explanation)
    }

    fn url(&self) -> String {
        format!("/v1/explain/{}/{}", in_url(&self.namespace), in_url(&self.pod))
    }
}

impl Explain {
    fn missing(&self, facts @ Facts { index, reservations, .. }: Facts<'_>) -> Unanswerable {
        let left_behind = |(id, entry): (_, &ClaimEntry)| {
            let is_its =
                *entry.claim.key.namespace == self.namespace && *reservations.tenancy(id).occupant?.name == self.pod;
            let node = &index.home_of(entry).filter(|_| is_its)?.name;
            Some(format!("{} on {node}", entry.claim.key.name))
        };
        let claims = index.claims().iter().filter_map(left_behind).sorted().join(" and claim ");
        if !claims.is_empty() {
            let holds = room::held_for(facts, &Key::new(&*self.namespace, &*self.pod));
            let held =
                holds.iter().map(|it| format!("; its room ({}) is held until {}", it.requests, it.end())).join("");
            return Unanswerable::NotFound(format!("pod {:?} is absent, but has left claim {claims}{held}", self.pod));
        }
        match index.pods().values().find(|pod| *pod.key.name == self.pod) {
            Some(other) => Unanswerable::NotFound(format!(
                "pod {:?} was not found in namespace {:?}, but there is one in {:?}",
                self.pod, self.namespace, other.key.namespace
            )),
            None => {
                let neighbours = index.pods().values().filter(|pod| *pod.key.namespace == self.namespace);
                not_found("pod", &self.pod, neighbours.take(10_000).map(|pod| &*pod.key.name))
            }
        }
    }
}

fn placed_claims(index: &Index, pod: &Pod) -> Vec<ClaimRow> {
    let row = |entry: &ClaimEntry| {
        let (node, class) = (index.home_of(entry)?, index.class_of(&entry.claim)?);
        Some(ClaimRow {
            claim: entry.claim.key.name.to_string(),
            class: class.class.name.to_string(),
            bytes: class.round(entry.claim.spec.bytes, entry.claim.spec.shape.block),
            node: Some(node.name.to_string()),
            recorded: entry.record().map(|record| format!("{:?} at {}", record.reason, record.time)),
        })
    };
    index.claims_of(pod).filter_map(row).collect()
}

fn why_there(node: &Name, claims: &[ClaimRow]) -> String {
    let here = claims.iter().filter(|row| row.node.as_deref() == Some(node));
    match here.map(|row| format!("{} ({})", row.claim, human(row.bytes.into()))).join(" and ") {
        volumes if volumes.is_empty() => {
            format!("is on {node} by the scheduler's choice, not Berth's: it has no local volume there")
        }
        volumes => format!("is on {node}, and can run nowhere else, because that node holds {volumes}"),
    }
}

/// Berth passes such a pod everywhere, but a network volume may still leave it no node.
fn explain_without_local_claims(index: &Index, pod: &Pod, explanation: &mut Explanation) -> String {
    let (checks, nodes) = (SchedulerChecks::new(index, pod, &[]), || index.nodes().values().map(|entry| &entry.node));
    if nodes().any(|node| checks.allow(node)) || !nodes().any(|node| checks.blame_volumes(node)) {
        return "has no local claim, so the cause is not Berth's: it passes every node".into();
    }
    explanation.fits = false;
    explanation.advice = advice::on_confinement(&checks);
    let reachable = nodes().filter(|node| checks.exclusion(node).is_none());
    match reachable.filter_map(|node| checks.rival_near(node)).map(|rival| rival.pod).min() {
        Some(rival) => {
            format!("cannot run: it must stay apart from pod {rival}, and no other node can use its volumes")
        }
        None => "cannot run: no node that would take it can use its volumes".into(),
    }
}

/// For a pod without local claims, where room is held.
fn explain_beside_holds(
    Facts { index, .. }: Facts<'_>,
    pod: &Pod,
    inquiry: &Inquiry<'_>,
    explanation: &mut Explanation,
) -> String {
    let held = explanation.holds.iter().filter(|hold| hold.keeps_out).map(|hold| &hold.node).dedup().collect_vec();
    if held.is_empty() {
        return explain_without_local_claims(index, pod, explanation);
    }
    let (nodes, checks) = (crate::text::first_few(&held, 3), SchedulerChecks::new(index, pod, &[]));
    explanation.fits = index.nodes().iter().any(|(id, NodeEntry { node, load, .. })| {
        checks.allow(node) && pod.requests.fit_beside(load, &node.allocatable) && inquiry.judge(id).is_ok()
    });
    let elsewhere = if explanation.fits {
        "if it stays Pending, the cause elsewhere is not Berth's"
    } else {
        "no other node has room"
    };
    format!("is kept off {nodes} by room that is held for another pod; {elsewhere}")
}

/// Fills in the nodes and the advice, and returns the summary.
fn explain_pending(
    facts @ Facts { index, .. }: Facts<'_>,
    pod: &Pod,
    inquiry: &Inquiry<'_>,
    explanation: &mut Explanation,
) -> String {
    explanation.claims.extend(inquiry.space.needs.iter().map(|need| ClaimRow {
        claim: need.claim.name.to_string(),
        class: need.class.class.name.to_string(),
        bytes: need.bytes(),
        node: None,
        recorded: None,
    }));
    let (checks, nodes) = (SchedulerChecks::new(index, pod, &inquiry.space.needs), nodes_by_name(index));
    explanation.nodes = nodes.iter().map(|node| verdict(facts, &checks, inquiry, *node)).collect();
    let eligible: Vec<_> = explanation.nodes.iter().filter(|it| it.excluded_by_scheduler.is_none()).collect();
    let (passed, all) = (eligible.iter().filter(|it| it.fits).count(), explanation.nodes.len());
    let blames_volumes = nodes.iter().any(|(_, entry)| checks.blame_volumes(&entry.node));
    if eligible.is_empty() && all > 0 && !blames_volumes {
        return "is kept from every node by its own node rules, taints or cordons, so the cause is not Berth's".into();
    }
    if passed == 0 {
        explanation.fits = false;
        let mut suitable = nodes.iter().filter(|(id, _)| inquiry.judge(*id).is_ok() && !inquiry.ties.is_empty());
        if let Some(rival) = suitable.find_map(|(_, entry)| checks.rival_near(&entry.node)) {
            let (rival, key) = (rival.pod, rival.topology_key);
            explanation.advice.push(advice::ON_RIVALS.into());
            return format!("cannot run: it must stay apart from pod {rival}, but their volumes have the same {key}");
        }
        explanation.advice = advice::on_lost_volumes(index, pod);
        let within_reach =
            |name: &str| index.nodes().find(name).is_some_and(|it| checks.unreachable_from(&it.node).is_none());
        explanation.advice.extend(advice::on_refusals(inquiry, &explanation.nodes, within_reach));
        explanation.advice.extend(advice::on_confinement(&checks).into_iter().filter(|_| blames_volumes));
        return format!("fits on 0 of {all} nodes");
    }
    match pod.failure() {
        Some(_) if pod.was_refused_by_berth() => {
            format!(
                "fits on {passed} of {all} nodes as far as its volumes go; if it stays Pending, the cause on those is not Berth's"
            )
        }
        Some(_) => format!("fits on {passed} of {all} nodes as far as its volumes go, so the cause is not Berth's"),
        None => format!("fits on {passed} of {all} nodes, and waits for the scheduler named {:?}", pod.scheduler),
    }
}

fn verdict(
    facts: Facts<'_>,
    checks: &SchedulerChecks<'_>,
    inquiry: &Inquiry<'_>,
    (id, entry): (NodeId, &NodeEntry),
) -> NodeVerdict {
    let refusal = inquiry.judge(id).err();
    // Filter passes a pod to the node that holds its volumes, so it is the scheduler that refuses.
    let rival = checks.rival_near(&entry.node).filter(|_| refusal.is_none());
    let rival = rival.map(|rival| format!("pod anti-affinity with {}", rival.pod));
    let space = &inquiry.space;
    let drawn_on = space
        .needs
        .iter()
        .flat_map(|need| entry.pools_for(&need.class.class.name).iter().map(move |pool| (*pool, need)));
    let view = |(id, needs): (PoolId, Vec<&Need<'_>>)| {
        let pool = facts.capacity.pool(id)?;
        let promised = space.holds.list.iter().filter(|(_, hold)| hold.pools.contains(id)).map(|(gone, hold)| Holder {
            claim: hold.claim.to_string(),
            bytes: hold.bytes,
            kind: if *gone == Outlook::WithoutNominations { "nominated" } else { "offered" }.into(),
        });
        Some(PoolView {
            pool: facts.index.pools().get(id)?.key.name.to_string(),
            need_bytes: clamp(needs.iter().map(|need| Bytes::from(need.cost)).sum()),
            size_bytes: clamp(pool.balance.size),
            reported_free_bytes: pool.free()?,
            available_bytes: clamp(needs.iter().map(|need| space.available(id, need.class, Outlook::Now)).min()?),
            held_by: holders(facts, id, promised),
        })
    };
    let bar = |(key, neighbour): (&Name, &Reservation)| {
        let (pod_state, held_until) = match neighbour.phase {
            Phase::Bound(_) => ("bound", None),
            Phase::Absent(_) => ("absent", Some(neighbour.until.to_string())),
            _ => ("not bound", None),
        };
        Some(Bar {
            pod: neighbour.pod_key().to_string(),
            claim: neighbour.claim.to_string(),
            node: facts.index.nodes().get(neighbour.node()?)?.node.name.to_string(),
            topology_key: key.to_string(),
            pod_state: pod_state.into(),
            held_until,
        })
    };
    NodeVerdict {
        node: entry.node.name.to_string(),
        fits: refusal.is_none(),
        code: refusal.map(|refusal| refusal.code().into()),
        reason: refusal.map(|refusal| inquiry.reason(refusal)),
        pools: drawn_on.into_group_map().into_iter().filter_map(view).sorted_by(|a, b| a.pool.cmp(&b.pool)).collect(),
        barred_by: inquiry.barred_by(&entry.node).and_then(bar),
        excluded_by_scheduler: checks.exclusion(&entry.node).map(|cause| cause.to_string()).or(rival),
    }
}
