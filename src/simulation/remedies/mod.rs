//! What would let a stuck pod run. Each remedy is tried on the snapshot, and none costs data that could be intact.

mod addition;
mod steps;

pub use addition::{Addition, smallest_addition};

use itertools::Itertools;

use self::addition::models_for;
use self::steps::{Change, Step, Yielding, with_rules, without_claim};
use crate::placement::capacity::PoolChange;
use crate::placement::filters::{AssumedClaim, ClaimFault};
use crate::placement::index::NodeId;
use crate::placement::model::{Name, Pod, Selector, Shared};
use crate::simulation::evacuation::smallest_move_that;
use crate::simulation::pod_check::{PodCheck, assume_pod_on};
use crate::simulation::snapshot::{ClusterSnapshot, IndexedPod};

/// How many remedies on existing nodes are given.
const MAX_REMEDIES: usize = 5;
/// How many nodes are tried among those that have the same reasons.
const MAX_TRIED: usize = 3;
/// A remedy is given up after this many changes.
const MAX_STEPS: usize = 12;

/// The remedies for a pod, as sentences. It leaves the snapshot as it was.
pub fn remedies(snapshot: &mut ClusterSnapshot, pod: &Pod) -> Vec<String> {
    let faults = snapshot.volumes_of(pod).faults;
    if !faults.is_empty() {
        return snapshot.with_fork(|snapshot| remedies_for_faults(snapshot, pod, faults));
    }
    let mut remedies = Vec::new();
    let mut fewest = usize::MAX;
    let promising = promising_nodes(&PodCheck::new(snapshot, pod));
    let nearest = promising.iter().take_while(|it| it.reason_count == 1).flat_map(|it| it.nodes.clone()).collect_vec();
    for SimilarNodes { reason_count, nodes } in promising {
        if reason_count > fewest || remedies.len() == MAX_REMEDIES {
            break;
        }
        if let Some(remedy) = nodes.into_iter().find_map(|node| remedy_on(snapshot, pod, node)) {
            remedies.push(sentence(&remedy));
            fewest = reason_count;
        }
    }
    remedies.extend(nearest.into_iter().find_map(|node| move_off(snapshot, pod, node)));
    remedies.extend(new_node(snapshot, pod));
    remedies.into_iter().unique().collect()
}

/// How the pod could run on one node if the cluster gives way, or if the pod does.
fn remedy_on(snapshot: &mut ClusterSnapshot, pod: &Pod, node: NodeId) -> Option<String> {
    let ways = [Yielding::Cluster, Yielding::Pod]
        .map(|who| snapshot.with_fork(|snapshot| mend(snapshot, pod.clone(), node, who)));
    let phrase = ways.into_iter().flatten().dedup().join(", or ");
    if phrase.is_empty() { None } else { Some(phrase) }
}

/// Suggests moving a replica off a node on which the pod lacks space.
fn move_off(snapshot: &mut ClusterSnapshot, pod: &Pod, node: NodeId) -> Option<String> {
    let shortfall = PodCheck::new(snapshot, pod).shortest_pool(node)?;
    Some(smallest_move_that(snapshot, shortfall, |snapshot| assume_pod_on(snapshot, pod, node))?.to_string())
}

/// Gives the phrase a capital and a full stop.
fn sentence(phrase: &str) -> String {
    let mut letters = phrase.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).chain(['.']).collect()
}

/// The fixes for faulty claims, which are shown only if the pod would then run. A lost volume is replaced by a new one.
fn remedies_for_faults(snapshot: &mut ClusterSnapshot, pod: &Pod, faults: Vec<ClaimFault>) -> Vec<String> {
    let mut mended = Pod { node: None, ..pod.clone() };
    let mut has_lost_volume = false;
    for key in faults.iter().map(|fault| pod.key.sibling(&fault.claim)) {
        let claim = snapshot.index().claims().find(&key).map(|entry| &entry.claim);
        if claim.is_some_and(|claim| snapshot.loss_of(claim).is_some()) {
            snapshot.recreate_claim(&key);
            snapshot.remove(&pod.key);
            has_lost_volume = true;
        } else {
            mended = without_claim(&mended, &key.name);
        }
    }
    let mut fixes = faults.into_iter().map(|fault| fault.fix).unique();
    if PodCheck::new(snapshot, &mended).best(&mut 0).possible().is_some() {
        return fixes.collect();
    }
    if has_lost_volume {
        return vec!["Bring the node or its disks back: no node could take the pod with a new volume.".into()];
    }
    match remedies(snapshot, &mended).first() {
        Some(then) => vec![format!("{} Also: {then}", fixes.join(" "))],
        None => Vec::new(),
    }
}

/// Nodes that refuse a pod for the same reasons.
struct SimilarNodes {
    reason_count: usize,
    /// The few that lack the least.
    nodes: Vec<NodeId>,
}

/// Groups the nodes by their reasons, and by whether waiting ends one. The fewest reasons come first.
fn promising_nodes(check: &PodCheck<'_>) -> Vec<SimilarNodes> {
    let nodes = check.candidates().filter(|node| !check.snapshot.is_out(*node)).enumerate();
    let described = nodes.map(|(position, node)| {
        let reasons = check.reasons(node);
        let codes = reasons.iter().map(|reason| reason.code()).collect_vec();
        let lacking = reasons.iter().map(|reason| check.lack(*reason, node)).collect_vec();
        let is_timed = reasons.iter().any(|reason| {
            matches!(check.step(*reason, node, Yielding::Cluster), Some(Step { change: Change::Outwait(_), .. }))
        });
        ((codes, is_timed), (lacking, position, node))
    });
    // More disk is the likeliest wish, and giving up a rule the least.
    let rank = |codes: &[&str]| (codes.len(), !codes.contains(&"no-space"), !codes.contains(&"resources"));
    let ranked =
        described.into_group_map().into_iter().sorted_by(|(a, _), (b, _)| (rank(&a.0), a).cmp(&(rank(&b.0), b)));
    ranked
        .map(|((codes, _), nodes)| SimilarNodes {
            reason_count: codes.len(),
            nodes: nodes.into_iter().k_smallest(MAX_TRIED).map(|(.., node)| node).collect(),
        })
        .collect()
}

/// Ends the node's reasons one after the other, and says how if the pod then fits there.
fn mend(snapshot: &mut ClusterSnapshot, mut pod: Pod, node: NodeId, who: Yielding) -> Option<String> {
    let mut phrases = Vec::new();
    let mut evicted = Vec::new();
    for _ in 0..MAX_STEPS {
        if assume_pod_on(snapshot, &pod, node) {
            phrases.extend(rehouse(snapshot, &evicted, node));
            return Some(phrases.into_iter().filter(|phrase: &String| !phrase.is_empty()).unique().join(" and "));
        }
        let check = PodCheck::new(snapshot, &pod);
        let Step { change, phrase } = check.step(*check.reasons(node).first()?, node, who)?;
        drop(check);
        phrases.push(phrase);
        match change {
            Change::Edit(edited) => pod = *edited,
            Change::AddDisk(pool, added) => snapshot.change_pool(pool, PoolChange { added, ..PoolChange::default() }),
            Change::Shrink(claim, spec) => snapshot.assume_claim(claim, AssumedClaim::Unbound(spec)),
            Change::Outwait(other) => snapshot.remove(&other),
            Change::Evict(other) => {
                snapshot.remove(&other.key);
                evicted.push(other.successor());
            }
            Change::DropAntiAffinity(key) => {
                let IndexedPod { pod: other, node, stand_in, .. } = snapshot.pods.find(&key)?.clone();
                let other = with_rules(&other, |rules| rules.anti_affinity = Shared::default());
                snapshot.set_pod(&key, Some(IndexedPod::new(other, node, stand_in)));
            }
        }
    }
    None
}

/// Places the evicted pods again, and says which of them move and which must stop.
fn rehouse(snapshot: &mut ClusterSnapshot, evicted: &[Pod], from: NodeId) -> Vec<String> {
    let mut moved = Vec::new();
    let mut stopped = Vec::new();
    for pod in evicted {
        let Some(assignment) = PodCheck::new(snapshot, pod).best(&mut 0).possible() else {
            stopped.push(pod);
            continue;
        };
        // A later eviction may have made room for it again.
        if assignment.node != from {
            moved.push(pod);
        }
        snapshot.assume_pod(pod, assignment);
    }
    let node = snapshot.name_of(from);
    let names = |pods: &[&Pod]| pods.iter().map(|pod| format!("pod {}", pod.key)).join(", ");
    let mut phrases = Vec::new();
    if !moved.is_empty() {
        phrases.push(format!("move {} off {node}", names(&moved)));
    }
    if !stopped.is_empty() {
        phrases.push(format!("stop {} on {node} (it fits on no other node)", names(&stopped)));
    }
    phrases
}

/// Suggests an empty copy of a node, if the pod would fit on one.
fn new_node(snapshot: &mut ClusterSnapshot, pod: &Pod) -> Option<String> {
    let relabellings = relabellings(snapshot, pod);
    let models = models_for(snapshot, &[pod], |node| !snapshot.is_out(node));
    for Relabelling { labels, phrase } in &relabellings {
        for &like in &models {
            let fits = snapshot.with_fork(|snapshot| {
                let Some(copy) = snapshot.add_copy(like, labels) else { return false };
                PodCheck::new(snapshot, pod).fit_on(copy).possible().is_some()
            });
            if fits {
                return Some(format!("Add an empty node like {}{phrase}.", snapshot.name_of(like)));
            }
        }
    }
    None
}

/// Labels in which a new node differs from the one that it copies, and the words for that.
struct Relabelling {
    labels: Vec<(Name, Name)>,
    phrase: String,
}

/// The labels to try on a new node: none, those that the pod's volumes and spread call for, and each new domain.
fn relabellings(snapshot: &ClusterSnapshot, pod: &Pod) -> Vec<Relabelling> {
    let check = PodCheck::new(snapshot, pod);
    let nodes = snapshot.index().nodes();
    let node_selectors = check.volumes.node_selectors().filter_map(|node_selector| node_selector.terms().first());
    let of_volumes = node_selectors.flat_map(Selector::lists).filter_map(|it| Some((&it.key, it.values.first()?)));
    let of_spread = check.spread.counts.iter().filter_map(|spread| {
        let mut allowed = snapshot.nodes().filter(|(_, entry)| spread.allows(&entry.node, &[]));
        let domain = allowed.find_map(|(_, entry)| spread.constraint.domain_of(&pod.rules, &entry.node))?;
        Some((&spread.constraint.topology_key, domain))
    });
    let called_for = of_volumes.chain(of_spread).filter(|(key, _)| !nodes.is_node_key(key)).unique_by(|(key, _)| *key);
    let called_for = called_for.map(|(key, value)| (key.clone(), value.clone())).collect_vec();
    let said = called_for.iter().map(|(key, value)| format!("{key}={value}")).join(",");
    let mut ways = vec![
        Relabelling { labels: Vec::new(), phrase: String::new() },
        Relabelling { labels: called_for, phrase: format!(", with {said}") },
    ];
    let anti_affinity_keys = pod.rules.required_anti_affinity().map(|term| &term.topology_key);
    let spread_keys = pod.rules.required_spread().map(|constraint| &constraint.topology_key);
    for key in anti_affinity_keys.chain(spread_keys).filter(|key| !nodes.is_node_key(key)) {
        let labels = vec![(key.clone(), "(new)".into())];
        ways.push(Relabelling { labels, phrase: format!(", with a new value of {key}") });
    }
    ways.dedup_by(|a, b| a.labels == b.labels);
    ways
}
