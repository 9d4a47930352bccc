//! Answers for people, shared by the commands and by `/v1`. They come from the core's own checks, and change nothing.
//!
//! The types here are the JSON of both, so a field may be added but never renamed or removed.

pub mod doctor;
pub mod drain;
mod exclusion;
pub mod explain;
pub mod fit;
pub mod pools;

use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::cluster::Cluster;
use crate::placement::index::{Index, NodeEntry, NodeId};
use crate::placement::model::{Bytes, Kind};
use crate::text::{abridge, suggestion};

pub trait Question: Send + 'static {
    type Answer: Serialize + DeserializeOwned + JsonSchema + Send;

    fn answer(&self, cluster: &Cluster) -> Result<Self::Answer, Unanswerable>;

    /// The route and query that ask the same of a running Berth.
    fn url(&self) -> String;
}

#[derive(Debug, thiserror::Error)]
pub enum Unanswerable {
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    NotFound(String),
    #[error("{0}")]
    Unavailable(String),
}

fn require_fresh(cluster: &Cluster) -> Result<(), Unanswerable> {
    let stale = cluster.read(|facts| facts.index.unready(facts.now));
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

fn require_in_dump(cluster: &Cluster, kind: Kind) -> Result<(), Unanswerable> {
    cluster.how_to_add(kind).map_or(Ok(()), |how| Err(Unanswerable::NotFound(how)))
}

fn not_found<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> Unanswerable {
    Unanswerable::NotFound(format!("{what} {:?} was not found{}", abridge(name, 253), suggestion(name, known)))
}

fn node_named(index: &Index, name: &str) -> Result<NodeId, Unanswerable> {
    index.nodes().id(name).ok_or_else(|| not_found("node", name, index.nodes().values().map(|entry| &*entry.node.name)))
}

fn nodes_by_name(index: &Index) -> Vec<(NodeId, &NodeEntry)> {
    let mut nodes: Vec<_> = index.nodes().iter().collect();
    nodes.sort_by_key(|(_, entry)| &entry.node.name);
    nodes
}

/// The largest size that fits, by bisection, or 0 if there is none.
fn largest_below(mut too_large: u64, fits: impl Fn(u64) -> bool) -> u64 {
    let mut fitting = 0;
    while too_large - fitting > 1 {
        let middle = fitting.midpoint(too_large);
        *(if fits(middle) { &mut fitting } else { &mut too_large }) = middle;
    }
    fitting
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
