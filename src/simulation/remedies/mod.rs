//! What would let a stuck pod run. Each remedy has been tried on the scene, and none costs data that could be intact.

mod addition;
mod steps;

pub use addition::{Addition, smallest_addition};

use itertools::Itertools;

use crate::placement::capacity::PoolChange;
use crate::placement::filters::AssumedClaim;
use crate::placement::filters::ClaimFault;
use crate::placement::index::NodeId;
use crate::placement::model::{Pod, Selector, Shared};
use crate::simulation::pod_check::{Check, book_on};
use crate::simulation::remedies::addition::models_for;
use crate::simulation::remedies::steps::{Step, Yielding, with_rules, without_claim};
use crate::simulation::snapshot::IndexedPod;
use crate::simulation::snapshot::Scene;

const MOST_REMEDIES: usize = 5;
/// Of the nodes that have the same causes.
const MOST_TRIED: usize = 3;
const MOST_STEPS: usize = 12;

/// As sentences. It leaves the scene as it was.
pub fn remedies(scene: &mut Scene, pod: &Pod) -> Vec<String> {
    let faults = scene.volumes_of(pod).faults;
    if !faults.is_empty() {
        return scene.trying(|scene| of_faults(scene, pod, faults));
    }
    let (mut remedies, mut fewest) = (Vec::new(), usize::MAX);
    let promising = promising_nodes(&Check::new(scene, pod));
    for (causes, nodes) in promising {
        if causes > fewest || remedies.len() == MOST_REMEDIES {
            break;
        }
        let attempt = |node| {
            let ways =
                [Yielding::Cluster, Yielding::Pod].map(|who| scene.trying(|scene| mend(scene, pod.clone(), node, who)));
            Some(ways.into_iter().flatten().dedup().join(", or ")).filter(|ways| !ways.is_empty())
        };
        if let Some(remedy) = nodes.into_iter().find_map(attempt) {
            remedies.push(sentence(&remedy));
            fewest = causes;
        }
    }
    remedies.extend(new_node(scene, pod));
    remedies.into_iter().unique().collect()
}

fn sentence(phrase: &str) -> String {
    let mut letters = phrase.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).chain(['.']).collect()
}

/// A fault's fix is shown if the pod would then run. For a lost volume that means a new one.
fn of_faults(scene: &mut Scene, pod: &Pod, faults: Vec<ClaimFault>) -> Vec<String> {
    let (mut mended, mut has_lost_volume) = (Pod { node: None, ..pod.clone() }, false);
    for key in faults.iter().map(|fault| pod.key.sibling(&fault.claim)) {
        let claim = scene.index().claims().find(&key).map(|entry| &entry.claim);
        if claim.is_some_and(|claim| scene.loss_of(claim).is_some()) {
            scene.start_afresh(&key);
            scene.remove(&pod.key);
            has_lost_volume = true;
        } else {
            mended = without_claim(&mended, &key.name);
        }
    }
    let fixes = faults.into_iter().map(|fault| fault.fix).unique();
    let placement = Check::new(scene, &mended).best(&mut 0).possible();
    match placement {
        Some(_) => fixes.collect(),
        None if has_lost_volume => {
            vec!["Bring the node or its disks back: no node could take the pod with a new volume.".into()]
        }
        None => remedies(scene, &mended)
            .first()
            .map(|then| format!("{} Also: {then}", { fixes }.join(" ")))
            .into_iter()
            .collect(),
    }
}

/// For each combination of causes, how many they are and the nodes that lack the least. The fewest causes come first.
fn promising_nodes(check: &Check<'_>) -> Vec<(usize, Vec<NodeId>)> {
    let nodes = check.candidates().filter(|node| !check.scene.is_out(*node)).enumerate();
    let described = nodes.map(|(position, node)| {
        let causes = check.reasons(node);
        let lacking = causes.iter().map(|cause| check.lack(*cause, node)).collect_vec();
        let is_timed = causes
            .iter()
            .any(|cause| matches!(check.step(*cause, node, Yielding::Cluster), Some((Step::Outwait(_), _))));
        ((causes.iter().map(|reason| reason.code()).collect_vec(), is_timed), (lacking, position, node))
    });
    // More disk is the likeliest wish, and giving up a rule the least.
    let rank = |codes: &[&str]| (codes.len(), !codes.contains(&"no-space"), !codes.contains(&"resources"));
    let sorts =
        described.into_group_map().into_iter().sorted_by(|(a, _), (b, _)| (rank(&a.0), a).cmp(&(rank(&b.0), b)));
    sorts
        .map(|((codes, _), nodes)| {
            (codes.len(), nodes.into_iter().k_smallest(MOST_TRIED).map(|(.., node)| node).collect())
        })
        .collect()
}

/// Ends one cause on the node after the other, and says how if the pod then fits there.
fn mend(scene: &mut Scene, mut pod: Pod, node: NodeId, who: Yielding) -> Option<String> {
    let (mut phrases, mut evicted) = (Vec::new(), Vec::new());
    for _ in 0..MOST_STEPS {
        if book_on(scene, &pod, node) {
            phrases.extend(rehouse(scene, &evicted, node));
            return Some(phrases.into_iter().filter(|phrase: &String| !phrase.is_empty()).unique().join(" and "));
        }
        let check = Check::new(scene, &pod);
        let (step, phrase) = check.step(*check.reasons(node).first()?, node, who)?;
        drop(check);
        phrases.push(phrase);
        match step {
            Step::Edit(edited) => pod = *edited,
            Step::AddDisk(pool, added) => scene.change_pool(pool, PoolChange { added, ..PoolChange::default() }),
            Step::Shrink(claim, spec) => scene.suppose_claim(claim, AssumedClaim::Unbound(spec)),
            Step::Outwait(other) => scene.remove(&other),
            Step::Evict(other) => {
                scene.remove(&other.key);
                evicted.push(other.successor());
            }
            Step::Reconcile(key) => {
                let IndexedPod { pod: other, node, stand_in, .. } = scene.neighbours.find(&key)?.clone();
                let other = with_rules(&other, |rules| rules.anti_affinity = Shared::default());
                scene.set_neighbour(&key, Some(IndexedPod::new(other, node, stand_in)));
            }
        }
    }
    None
}

/// Says what becomes of the pods that had to give way.
fn rehouse(scene: &mut Scene, evicted: &[Pod], from: NodeId) -> Vec<String> {
    let (mut moved, mut stopped) = (Vec::new(), Vec::new());
    for pod in evicted {
        let Some(booking) = Check::new(scene, pod).best(&mut 0).possible() else {
            stopped.push(pod);
            continue;
        };
        // A later eviction may have made room for it again.
        moved.extend((booking.node != from).then_some(pod));
        scene.book(pod, booking);
    }
    let (node, names) = (scene.name_of(from), |pods: Vec<&Pod>| {
        Some(pods.iter().map(|pod| format!("pod {}", pod.key)).join(", ")).filter(|it| !it.is_empty())
    });
    let moved = names(moved).map(|pods| format!("move {pods} off {node}"));
    moved
        .into_iter()
        .chain(names(stopped).map(|pods| format!("stop {pods} on {node} (no other node has room)")))
        .collect()
}

/// An empty copy of a node: as it is, with the labels that its volumes and its spread call for, or in a new domain.
fn new_node(scene: &mut Scene, pod: &Pod) -> Option<String> {
    let (check, nodes) = (Check::new(scene, pod), scene.index().nodes());
    let sites = check.volumes.sites().filter_map(|site| site.terms().first());
    let of_sites = sites.flat_map(Selector::lists).filter_map(|it| Some((&it.key, it.values.first()?)));
    let of_spread = check.spread.counts.iter().filter_map(|it| {
        let mut allowed = scene.nodes().filter(|(_, entry)| it.allows(&entry.node, &[]));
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
        .cartesian_product(models_for(scene, &[pod], |node| !scene.is_out(node)))
        .map(|(way, like)| (like, way))
        .find(|(like, (labels, _))| {
            scene.trying(|scene| {
                scene
                    .add_copy(*like, labels)
                    .is_some_and(|copy| Check::new(scene, pod).fit_on(copy).possible().is_some())
            })
        })?;
    Some(format!("Add an empty node like {}{how}.", scene.name_of(like)))
}
