//! Rancher's local-path makes a directory of any size, and reports no capacity. Its ConfigMap says on which nodes.
//!
//! It mirrors `pickConfig` and `getPathOnNode` in `provisioner.go`, local-path-provisioner 0.0.37.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::driver::{Driver, Parameters};
use crate::manifest::{Manifest, Meta, Resource, Text, TextMap, or_default};
use crate::placement::model::{
    BySettings, Key, NODE_NAME, Name, NodeSelector, Object, Operator, Part, Profile, Refusals, Requirement, Selector,
    Settings,
};

const SOURCE: &str = "local-path";
const CONFIG_FILE: &str = "config.json";
const OTHER_NODES: &str = "DEFAULT_PATH_FOR_NON_LISTED_NODES";
/// Where the project's manifests and k3s put the ConfigMap. Anyone could make one of that name in another namespace.
const NAMESPACES: [&str; 2] = ["local-path-storage", "kube-system"];

static RESOURCES: [Resource; 1] = [Resource::namespaced::<ConfigMap>("configmaps.local-path", "v1", "ConfigMap")
    .only_named("local-path-config")
    .optional()];

pub struct Source;

impl Driver for Source {
    fn resources(&self) -> &'static [Resource] {
        &RESOURCES
    }

    fn is_local(&self, provisioner: &str) -> bool {
        // Rancher's chart names its provisioner after the release.
        provisioner == "rancher.io/local-path" || provisioner.ends_with("local-path-provisioner")
    }

    fn profile(&self, provisioner: &str, _: &Parameters<'_>) -> Option<Profile> {
        if !self.is_local(provisioner) {
            return None;
        }
        Some(Profile { by_settings: Some(BySettings(Arc::new(ByConfig))), ..on_each_node() })
    }
}

fn on_each_node() -> Profile {
    let refuses = Refusals { block: true, ..Refusals::SEVERAL_NODES };
    Profile { known_local: true, may_be_shared: true, refuses, ..Profile::default() }
}

/// A class has no parameter that matters, so its ConfigMap decides alone.
#[derive(Debug)]
struct ByConfig;

impl Settings for ByConfig {
    fn source(&self) -> &'static str {
        SOURCE
    }

    fn profile(&self, class: &Name, settings: &[&Part]) -> Profile {
        // With two provisioners, nothing says which ConfigMap is whose.
        let [only] = settings else { return on_each_node() };
        let Some(config) = only.data.downcast_ref::<Config>() else { return on_each_node() };
        let config = config.storage_class_configs.get(&**class).unwrap_or(config);
        if !config.shared_file_system_path.is_empty() {
            return Profile { refuses: Refusals { block: true, ..Refusals::default() }, ..Profile::default() };
        }
        Profile { nodes: config.nodes_with_a_path(), ..on_each_node() }
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct ConfigMap {
    metadata: Meta,
    #[serde(deserialize_with = "or_default")]
    data: TextMap,
}

/// The file `config.json`, or the part of it for one class.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    #[serde(deserialize_with = "or_default")]
    node_path_map: Vec<NodePaths>,
    shared_file_system_path: Text,
    #[serde(deserialize_with = "or_default")]
    storage_class_configs: BTreeMap<String, Config>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct NodePaths {
    node: Text,
    #[serde(deserialize_with = "or_default")]
    paths: Vec<Text>,
}

impl Config {
    /// `None` if every node has a path, or the file lists none at all.
    fn nodes_with_a_path(&self) -> Option<NodeSelector> {
        let (others, listed): (Vec<_>, Vec<_>) = self.node_path_map.iter().partition(|it| &*it.node == OTHER_NODES);
        let (without, with): (Vec<_>, Vec<_>) = listed.into_iter().partition(|it| it.paths.is_empty());
        let others_have_one = others.iter().any(|it| !it.paths.is_empty());
        if self.node_path_map.is_empty() || (others_have_one && without.is_empty()) {
            return None;
        }
        let (operator, nodes) = if others_have_one { (Operator::NotIn, without) } else { (Operator::In, with) };
        let values = nodes.iter().map(|it| Name::from(&it.node)).collect();
        Some(NodeSelector::from_iter([Selector::from_iter([Requirement { key: NODE_NAME.clone(), operator, values }])]))
    }
}

impl Manifest for ConfigMap {
    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn reduce(&self, key: &Key) -> Object {
        match self.data.get(CONFIG_FILE).and_then(|text| serde_json::from_str::<Config>(text).ok()) {
            Some(config) if NAMESPACES.contains(&&*key.namespace) => Object::Part(Part::new(SOURCE, None, config)),
            _ => Object::Unread,
        }
    }

    /// The other files are scripts and a helper pod, with its image.
    fn redact(&mut self) {
        self.data.retain(|file, _| file == CONFIG_FILE);
    }
}
