//! What `berth evacuate` is aimed at.

use std::str::FromStr;

use crate::answers::{Unanswerable, node_named, nodes_by_name, not_found, require_label};
use crate::diagnostics::{begun_moves, is_lasting};
use crate::placement::index::Index;
use crate::placement::model::{Key, Name};

/// The command's argument.
#[derive(Clone)]
pub enum Target {
    Node(String),
    Label { key: Name, value: Name },
    Pod(String),
}

/// The nodes that a target meant when the run began. A pod that has moved since is not moved again.
#[derive(Clone)]
pub struct Origin {
    pub nodes: Vec<Name>,
    pub pod: Option<Key>,
}

impl FromStr for Target {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match (text.split_once('='), text.split_once('/')) {
            (Some((key, value)), _) => Ok(Self::Label { key: key.into(), value: value.into() }),
            (None, Some(("pod" | "pods", name))) => Ok(Self::Pod(name.into())),
            (None, Some(("node" | "nodes", name))) => Ok(Self::Node(name.into())),
            (None, Some(_)) => Err("give NODE, KEY=VALUE or pod/NAME, and a pod's namespace with -n"),
            (None, None) => Ok(Self::Node(text.into())),
        }
    }
}

impl Target {
    pub fn resolve(&self, index: &Index, namespace: &str) -> Result<Origin, Unanswerable> {
        match self {
            Self::Node(name) => {
                node_named(index, name).map(|_| Origin { nodes: vec![name.as_str().into()], pod: None })
            }
            Self::Label { key, value } => {
                require_label(index, key)?;
                let all = nodes_by_name(index).into_iter().map(|(_, entry)| &entry.node);
                let labelled = all.clone().filter(|node| node.labels.get(key) == Some(value));
                let nodes = Vec::from_iter(labelled.map(|node| node.name.clone()));
                if nodes.is_empty() {
                    let known = all.filter_map(|node| node.labels.get(key)).map(|value| &**value);
                    return Err(not_found(&format!("a node whose {key} is"), value, known));
                }
                Ok(Origin { nodes, pod: None })
            }
            Self::Pod(name) => {
                let pod = Key::new(namespace, name.as_str());
                Ok(Origin { nodes: vec![node_of_replica(index, &pod)?], pod: Some(pod) })
            }
        }
    }
}

/// The node that an unfinished move is taking the pod from, or else the one with its local volumes.
fn node_of_replica(index: &Index, key: &Key) -> Result<Name, Unanswerable> {
    let mut begun = begun_moves(index, &key.namespace).into_iter();
    if let Some(begun) = begun.find(|begun| begun.pod == *key && index.nodes().id(&begun.node).is_some()) {
        return Ok(begun.node);
    }
    let Some(pod) = index.pods().any(key) else {
        let known = index.pods().values().filter(|pod| pod.key.namespace == key.namespace);
        return Err(not_found(
            &format!("in namespace {}, pod", key.namespace),
            &key.name,
            known.map(|it| &*it.key.name),
        ));
    };
    let home = index.claims_of(&pod).filter(|entry| is_lasting(&entry.claim)).find_map(|entry| index.home_of(entry));
    let none = || Unanswerable::Invalid(format!("pod {key} has no lasting local volume on a node that exists"));
    home.map(|node| node.name.clone()).ok_or_else(none)
}
