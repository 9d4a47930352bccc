//! Answers for people, shared by the commands and by `/v1`. They come from the core's own checks, and change nothing.
//!
//! The types here are the JSON of both, so a field may be added but never renamed or removed.

pub mod caveats;
pub mod config;
pub mod damage;
pub mod doctor;
pub mod drain;
pub mod evacuate;
pub mod explain;
pub mod fit;
pub mod plan;
pub mod pools;
mod rebuilds;
pub mod release;
pub mod report;
mod steps;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::cluster::Cluster;
use crate::placement::filters::Facts;
use crate::placement::index::{Index, NodeEntry, NodeId};
use crate::placement::model::{Bytes, Ignored, Kind, Name, kinds};
use crate::simulation::{ClusterSnapshot, Obstacle};
use crate::text::{first_few, suggestion, truncate};

/// The route that gives a snapshot, which is no question.
pub const SNAPSHOT_PATH: &str = "/v1/snapshot";

/// The arguments of a command or of its `/v1` route, and how they are answered.
pub trait Question: Send + 'static {
    /// Its route, with each parameter in braces.
    const PATH: &str;

    type Answer: Serialize + DeserializeOwned + JsonSchema + Send;

    fn answer(&self, cluster: &Cluster) -> Result<Self::Answer, Unanswerable>;

    /// For a question that takes long. `progress` hears how many steps are done, and of how many.
    fn answer_with(&self, cluster: &Cluster, _progress: &dyn Fn(usize, usize)) -> Result<Self::Answer, Unanswerable> {
        self.answer(cluster)
    }

    /// The route and query that ask the same of a running Berth.
    fn url(&self) -> String;

    /// The request's body, if the question takes a POST.
    fn body(&self) -> Option<String> {
        None
    }
}

/// Why a question has no answer.
#[derive(Debug, thiserror::Error)]
pub enum Unanswerable {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Unavailable(String),
}

/// The path, with the arguments as its query.
fn with_query(path: &str, arguments: &impl Serialize) -> String {
    format!("{path}?{}", serde_html_form::to_string(arguments).unwrap_or_default())
}

/// Fails if Berth's view of any kind of object is stale.
fn require_fresh(cluster: &Cluster) -> Result<(), Unanswerable> {
    require_read(cluster, &cluster.read(|facts| facts.index.unready(facts.now)))
}

/// Fails if `stale` has any kind, and names the missing right if that is the cause.
fn require_read(cluster: &Cluster, stale: &[Kind]) -> Result<(), Unanswerable> {
    if stale.is_empty() {
        return Ok(());
    }
    let denied = cluster.denied().into_iter().find(|(action, _)| stale.iter().any(|kind| is_about(action, kind)));
    let why = denied.map(|(_, message)| format!(": {message}")).unwrap_or_default();
    Err(Unanswerable::Unavailable(format!("cannot answer without a fresh view of {}{why}", stale.join(", "))))
}

/// `action` is a verb and a resource, such as `list lvmnodes`.
fn is_about(action: &str, kind: Kind) -> bool {
    action.split_once(' ').is_some_and(|(_, resource)| resource == kind)
}

/// Fails if the cluster was read from a dump that lacks this kind of object.
fn require_in_dump(cluster: &Cluster, kind: Kind) -> Result<(), Unanswerable> {
    match cluster.how_to_add(kind) {
        Some(how) => Err(Unanswerable::NotFound(how)),
        None => Ok(()),
    }
}

/// The error for an unknown name, with a suggestion from the `known` ones.
fn not_found<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Unanswerable {
    Unanswerable::NotFound(format!("{what} {:?} was not found{}", truncate(name, 253), suggestion(name, known)))
}

fn node_named(index: &Index, name: &str) -> Result<NodeId, Unanswerable> {
    index.nodes().id(name).ok_or_else(|| not_found("node", name, index.nodes().values().map(|entry| &*entry.node.name)))
}

fn nodes_by_name(index: &Index) -> Vec<(NodeId, &NodeEntry)> {
    index.nodes().iter().sorted_by_key(|(_, entry)| &entry.node.name).collect()
}

/// Fails if no node has the label.
fn require_label(index: &Index, key: &Name) -> Result<(), Unanswerable> {
    let labels = || index.nodes().values().map(|entry| &entry.node.labels);
    if labels().any(|labels| labels.get(key).is_some()) {
        return Ok(());
    }
    let known = labels().take(100).flat_map(|labels| labels.iter()).map(|(key, _)| &**key);
    Err(not_found("the node label", key, known))
}

/// Fails if a name is given and is not among the `known` ones.
fn require_among<'a>(
    what: &str,
    name: Option<&str>,
    known: impl Iterator<Item = &'a Name>,
) -> Result<(), Unanswerable> {
    let Some(name) = name else { return Ok(()) };
    let known = known.map(|it| &**it).unique().collect_vec();
    if known.contains(&name) { Ok(()) } else { Err(not_found(what, name, known)) }
}

fn snapshot_ignoring(cluster: &Cluster, ignore: &[String]) -> ClusterSnapshot {
    let mut snapshot = snapshot_of(cluster);
    snapshot.ignored = Ignored::new(ignore);
    snapshot
}

fn snapshot_of(cluster: &Cluster) -> ClusterSnapshot {
    let (state, now) = cluster.copy();
    ClusterSnapshot::new(state, now)
}

/// A note for an answer's `unchecked`, if some nodes give no allocatable resources.
fn unchecked_on_nodes(cluster: &Cluster, index: &Index) -> Option<String> {
    let without_allocatable =
        index.nodes().values().filter(|entry| !entry.node.states_allocatable()).map(|entry| &entry.node.name);
    let without_allocatable = without_allocatable.sorted().collect_vec();
    if cluster.is_snapshot()
        && cluster.how_to_add(kinds::STATEFUL_SETS).is_some()
        && without_allocatable.len() == index.nodes().values().count()
    {
        return Some(
            "The snapshot is of an older kind, without CPU, memory, host ports, pod affinity or StatefulSets.".into(),
        );
    }
    if without_allocatable.is_empty() {
        return None;
    }
    Some(format!("CPU and memory: no allocatable resources are given for {}.", first_few(&without_allocatable, 3)))
}

/// The note of [`unchecked_on_nodes`], and another if the StatefulSets could not be read.
fn unchecked_in(cluster: &Cluster, facts: Facts<'_>) -> Vec<String> {
    let mut unchecked = Vec::from_iter(unchecked_on_nodes(cluster, facts.index));
    if !facts.index.views().has_all_of(kinds::STATEFUL_SETS, facts.now) {
        let why = cluster.how_to_add(kinds::STATEFUL_SETS).unwrap_or_else(|| "Berth may not read them".into());
        unchecked.push(format!("Replicas that a StatefulSet lacks: {why}"));
    }
    unchecked
}

/// The obstacles in one line, such as `2 nodes: the taint x; node-a: ...`.
fn in_short(obstacles: &[Obstacle]) -> String {
    let describe = |it: &Obstacle| match (it.nodes, &it.examples[..]) {
        (0, _) => it.reason.clone(),
        (1, [node]) => format!("{node}: {}", it.reason),
        (nodes, _) => format!("{nodes} nodes: {}", it.reason),
    };
    if obstacles.is_empty() { "there is no node".into() } else { obstacles.iter().map(describe).join("; ") }
}

/// JSON numbers for sizes: never negative, and within 64 bits.
fn clamp(bytes: Bytes) -> u64 {
    u64::try_from(bytes.max(0)).unwrap_or(u64::MAX)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_right_is_about_its_own_kind_alone() {
        assert!(is_about("list nodes", "nodes"));
        assert!(!is_about("list lvmnodes", "nodes"));
    }
}
