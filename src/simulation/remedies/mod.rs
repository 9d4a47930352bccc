//! What would let a stuck pod run. Each remedy has been tried on the snapshot, and none costs data that could be intact.

mod addition;
mod steps;

pub use addition::{Addition, smallest_addition};

use itertools::Itertools;

use crate::placement::capacity::PoolChange;
use crate::placement::filters::AssumedClaim;
use crate::placement::filters::ClaimFault;
use crate::placement::index::NodeId;
use crate::placement::model::{Pod, Selector, Shared};
use crate::simulation::pod_check::{PodCheck, assume_pod_on};
use crate::simulation::remedies::addition::models_for;
use crate::simulation::remedies::steps::{RemedyStep, Yielding, with_rules, without_claim};
use crate::simulation::snapshot::ClusterSnapshot;
use crate::simulation::snapshot::IndexedPod;

const MAX_REMEDIES: usize = 5;
/// Of the nodes that have the same causes.
const MAX_TRIED: usize = 3;
const MAX_STEPS: usize = 12;

/// As sentences. It leaves the snapshot as it was.
pub fn remedies(snapshot: &mut ClusterSnapshot, pod: &Pod) -> Vec<String> {
    let faults = snapshot.volumes_of(pod).faults;
    if !faults.is_empty() {
        return snapshot.with_fork(|snapshot| of_faults(snapshot, pod, faults));
    }
    let (mut remedies, mut fewest) = (Vec::new(), usize::MAX);
    let promising = promising_nodes(&PodCheck::new(snapshot, pod));
    for (causes, nodes) in promising {
        if causes > fewest || remedies.len() == MAX_REMEDIES {
            break;
        }
        let attempt = |node| {
            let ways = [Yielding::Cluster, Yielding::Pod]
                .map(|who| snapshot.with_fork(|snapshot| mend(snapshot, pod.clone(), node, who)));
            Some(ways.into_iter().flatten().dedup().join(", or ")).filter(|ways| !ways.is_empty())
        };
        if let Some(remedy) = nodes.into_iter().find_map(attempt) {
            remedies.push(sentence(&remedy));
            fewest = causes;
        }
    }
    remedies.extend(new_node(snapshot, pod));
    remedies.into_iter().unique().collect()
}

fn sentence(phrase: &str) -> String {
    let mut letters = phrase.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).chain(['.']).collect()
}

/// A fault's fix is shown if the pod would then run. For a lost volume that means a new one.
fn of_faults(snapshot: &mut ClusterSnapshot, pod: &Pod, faults: Vec<ClaimFault>) -> Vec<String> {
    let (mut mended, mut has_lost_volume) = (Pod { node: None, ..pod.clone() }, false);
    for key in faults.iter().map(|fault| pod.key.sibling(&fault.claim)) {
        let claim = snapshot.index().claims().find(&key).map(|entry| &entry.claim);
        if claim.is_some_and(|claim| snapshot.loss_of(claim).is_some()) {
            snapshot.start_afresh(&key);
            snapshot.remove(&pod.key);
            has_lost_volume = true;
        } else {
            mended = without_claim(&mended, &key.name);
        }
    }
    let fixes = faults.into_iter().map(|fault| fault.fix).unique();
    let placement = PodCheck::new(snapshot, &mended).best(&mut 0).possible();
    match placement {
        Some(_) => fixes.collect(),
        None if has_lost_volume => {
            vec!["Bring the node or its disks back: no node could take the pod with a new volume.".into()]
        }
        None => remedies(snapshot, &mended)
            .first()
            .map(|then| format!("{} Also: {then}", { fixes }.join(" ")))
            .into_iter()
            .collect(),
    }
}

/// For each combination of causes, how many they are and the nodes that lack the least. The fewest causes come first.
fn promising_nodes(check: &PodCheck<'_>) -> Vec<(usize, Vec<NodeId>)> {
    let nodes = check.candidates().filter(|node| !check.snapshot.is_out(*node)).enumerate();
    let described = nodes.map(|(position, node)| {
        let causes = check.reasons(node);
        let lacking = causes.iter().map(|cause| check.lack(*cause, node)).collect_vec();
        let is_timed = causes
            .iter()
            .any(|cause| matches!(check.step(*cause, node, Yielding::Cluster), Some((RemedyStep::Outwait(_), _))));
        ((causes.iter().map(|reason| reason.code()).collect_vec(), is_timed), (lacking, position, node))
    });
    // More disk is the likeliest wish, and giving up a rule the least.
    let rank = |codes: &[&str]| (codes.len(), !codes.contains(&"no-space"), !codes.contains(&"resources"));
    let sorts =
        described.into_group_map().into_iter().sorted_by(|(a, _), (b, _)| (rank(&a.0), a).cmp(&(rank(&b.0), b)));
    sorts
        .map(|((codes, _), nodes)| {
            (codes.len(), nodes.into_iter().k_smallest(MAX_TRIED).map(|(.., node)| node).collect())
        })
        .collect()
}

/// Ends one cause on the node after the other, and says how if the pod then fits there.
fn mend(snapshot: &mut ClusterSnapshot, mut pod: Pod, node: NodeId, who: Yielding) -> Option<String> {
    let (mut phrases, mut evicted) = (Vec::new(), Vec::new());
    for _ in 0..MAX_STEPS {
        if assume_pod_on(snapshot, &pod, node) {
            phrases.extend(rehouse(snapshot, &evicted, node));
            return Some(phrases.into_iter().filter(|phrase: &String| !phrase.is_empty()).unique().join(" and "));
        }
        let check = PodCheck::new(snapshot, &pod);
        let (step, phrase) = check.step(*check.reasons(node).first()?, node, who)?;
        drop(check);
        phrases.push(phrase);
        match step {
            RemedyStep::Edit(edited) => pod = *edited,
            RemedyStep::AddDisk(pool, added) => {
                snapshot.change_pool(pool, PoolChange { added, ..PoolChange::default() })
            }
            RemedyStep::Shrink(claim, spec) => snapshot.assume_claim(claim, AssumedClaim::Unbound(spec)),
            RemedyStep::Outwait(other) => snapshot.remove(&other),
            RemedyStep::Evict(other) => {
                snapshot.remove(&other.key);
                evicted.push(other.successor());
            }
            RemedyStep::Reconcile(key) => {
                let IndexedPod { pod: other, node, stand_in, .. } = snapshot.pods.find(&key)?.clone();
                let other = with_rules(&other, |rules| rules.anti_affinity = Shared::default());
                snapshot.set_pod(&key, Some(IndexedPod::new(other, node, stand_in)));
            }
        }
    }
    None
}

/// Says what becomes of the pods that had to give way.
fn rehouse(snapshot: &mut ClusterSnapshot, evicted: &[Pod], from: NodeId) -> Vec<String> {
    let (mut moved, mut stopped) = (Vec::new(), Vec::new());
    for pod in evicted {
        let Some(assignment) = PodCheck::new(snapshot, pod).best(&mut 0).possible() else {
            stopped.push(pod);
            continue;
        };
        // A later eviction may have made room for it again.
        moved.extend((assignment.node != from).then_some(pod));
        snapshot.assume_pod(pod, assignment);
    }
    let (node, names) = (snapshot.name_of(from), |pods: Vec<&Pod>| {
        Some(pods.iter().map(|pod| format!("pod {}", pod.key)).join(", ")).filter(|it| !it.is_empty())
    });
    let moved = names(moved).map(|pods| format!("move {pods} off {node}"));
    moved
        .into_iter()
        .chain(names(stopped).map(|pods| format!("stop {pods} on {node} (no other node has room)")))
        .collect()
}

/// An empty copy of a node: as it is, with the labels that its volumes and its spread call for, or in a new domain.
fn new_node(snapshot: &mut ClusterSnapshot, pod: &Pod) -> Option<String> {
    let (check, nodes) = (PodCheck::new(snapshot, pod), snapshot.index().nodes());
    let sites = check.volumes.sites().filter_map(|site| site.terms().first());
    let of_sites = sites.flat_map(Selector::lists).filter_map(|it| Some((&it.key, it.values.first()?)));
    let of_spread = check.spread.counts.iter().filter_map(|it| {
        let mut allowed = snapshot.nodes().filter(|(_, entry)| it.allows(&entry.node, &[]));
        Some((
            &it.constraint.topology_key,
            allowed.find_map(|(_, entry)| it.constraint.domain_of(&pod.rules, &entry.node))?,
        ))
    });
    let called_for = of_sites.chain(of_spread).filter(|(key, _)| !nodes.is_node_key(key)).unique_by(|(key, _)| *key);
    let called_for = called_for.map(|(key, value)| (key.clone(), value.clone())).collect_vec();
    let said = called_for.iter().map(|(key, value)| format!("{key}={value}")).join(",");
    let mut ways = vec![(Vec::new(), String::new()), (called_for, format!(", with {said}"))];
    let keys = pod
        .rules
        .required_anti_affinity()
        .map(|term| &term.topology_key)
        .chain(pod.rules.required_spread().map(|it| &it.topology_key));
    ways.extend(
        keys.filter(|key| !nodes.is_node_key(key))
            .map(|key| (vec![(key.clone(), "(new)".into())], format!(", with a new value of {key}"))),
    );
    ways.dedup_by(|a, b| a.0 == b.0);
    drop(check);
    let (like, (_, how)) = ways
        .iter()
        .cartesian_product(models_for(snapshot, &[pod], |node| !snapshot.is_out(node)))
        .map(|(way, like)| (like, way))
        .find(|(like, (labels, _))| {
            snapshot.with_fork(|snapshot| {
                snapshot
                    .add_copy(*like, labels)
                    .is_some_and(|copy| PodCheck::new(snapshot, pod).fit_on(copy).possible().is_some())
            })
        })?;
    Some(format!("Add an empty node like {}{how}.", snapshot.name_of(like)))
}
