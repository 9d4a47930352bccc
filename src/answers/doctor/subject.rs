//! What a finding is about.

use crate::placement::model::{Key, Name};
use crate::text::in_shell;

#[derive(Clone, PartialEq, Eq, Hash, derive_more::Display)]
pub enum Subject {
    #[display("node {_0}")]
    Node(Name),
    #[display("pool {node} {name}")]
    Pool { node: Name, name: Name },
    #[display("claim {_0}")]
    Claim(Key),
    #[display("volume {_0}")]
    Volume(Name),
    #[display("class {_0}")]
    Class(Name),
    #[display("pod {_0}")]
    Pod(Key),
    #[display("statefulset {_0}")]
    StatefulSet(Key),
    #[display("scheduler {_0}")]
    Scheduler(Name),
    /// Berth's own pods, by their namespace.
    #[display("namespace {_0}")]
    Berth(Name),
    /// A node's cordon, the driver on a node, and a class's free space. These only link a cause to what follows from it.
    #[display("cordon of {_0}")]
    Cordon(Name),
    #[display("driver on {_0}")]
    DriverOn(Name),
    #[display("space of {_0}")]
    SpaceOf(Name),
    #[display("{name}")]
    Other { name: String, command: String },
}

impl Subject {
    pub fn other(name: impl Into<String>, command: impl Into<String>) -> Self {
        Self::Other { name: name.into(), command: command.into() }
    }

    /// A command that shows more of it, and changes nothing.
    pub fn command(&self) -> String {
        let describe = |kind, key: &Key| {
            format!("kubectl -n {} describe {kind} {}", in_shell(&key.namespace), in_shell(&key.name))
        };
        match self {
            Self::Node(name) | Self::Cordon(name) | Self::DriverOn(name) => {
                format!("kubectl describe node {}", in_shell(name))
            }
            // A pool that several nodes share is named by a selector.
            Self::Pool { node, .. } if node.contains([' ', '=', '*']) => "berth pools --claims".into(),
            Self::Pool { node, .. } => format!("berth pools --claims --node {}", in_shell(node)),
            Self::Claim(key) => describe("pvc", key),
            Self::Volume(name) => format!("kubectl describe pv {}", in_shell(name)),
            Self::Class(name) | Self::SpaceOf(name) => format!("berth config {}", in_shell(name)),
            Self::Pod(key) => format!("berth explain {}", in_shell(&key.to_string())),
            Self::StatefulSet(key) => describe("statefulset", key),
            Self::Scheduler(name) => {
                format!("kubectl get pods -A --field-selector spec.schedulerName={}", in_shell(name))
            }
            Self::Berth(namespace) => {
                format!("kubectl -n {} describe pods -l app.kubernetes.io/name=berth", in_shell(namespace))
            }
            Self::Other { command, .. } => command.clone(),
        }
    }
}
