//! Holds the manifests' other objects against the quotas that count them, such as `services` or `count/secrets`.
//!
//! Berth does not read most of these kinds, so it cannot tell a new object from one that is only updated.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::placement::index::Index;
use crate::placement::model::{Key, Name, Unknown};
use crate::simulation::Refusal;

/// The core kinds that a quota may also count without `count/`.
const COUNTED_BY_PLURAL: [&str; 5] = ["configmaps", "replicationcontrollers", "resourcequotas", "secrets", "services"];
const STATEFUL_SETS: &str = "count/statefulsets.apps";

/// The names of the objects, by their namespace and the name under which a quota counts them.
#[derive(Default)]
pub struct ObjectCounts(BTreeMap<Key, BTreeSet<Name>>);

impl ObjectCounts {
    /// Pods and claims are left out, as admission charges each.
    pub fn add(&mut self, group: &str, kind: &str, namespace: &str, name: &str, json: &str) {
        if matches!(kind, "Pod" | "PersistentVolumeClaim") {
            return;
        }
        let plural = plural_of(kind);
        let mut resources = vec![format!("count/{plural}.{group}").trim_end_matches('.').to_owned()];
        if group.is_empty() && COUNTED_BY_PLURAL.contains(&&*plural) {
            resources.push(plural);
        }
        if kind == "Service" {
            self.add_service(namespace, name, &serde_json::from_str(json).unwrap_or_default());
        }
        for resource in resources {
            self.0.entry(Key::new(namespace, &*resource)).or_default().insert(name.into());
        }
    }

    fn add_service(&mut self, namespace: &str, name: &str, service: &Value) {
        let mut count =
            |resource, name: &str| self.0.entry(Key::new(namespace, resource)).or_default().insert(name.into());
        let of_type = service.pointer("/spec/type").and_then(Value::as_str);
        if of_type == Some("LoadBalancer") {
            count("services.loadbalancers", name);
        }
        let allocates = service.pointer("/spec/allocateLoadBalancerNodePorts") != Some(&false.into());
        if of_type == Some("NodePort") || (of_type == Some("LoadBalancer") && allocates) {
            for port in 0..service.pointer("/spec/ports").and_then(Value::as_array).map_or(0, Vec::len) {
                count("services.nodeports", &format!("{name}:{port}"));
            }
        }
    }

    /// Adds a refusal for each quota that is surely exceeded, and returns an unknown for each that may be.
    pub fn check(&self, index: &Index, refusals: &mut Vec<Refusal>) -> Vec<Unknown> {
        let mut unknowns = Vec::new();
        for (key, quota) in index.resource_quotas().filter(|(_, quota)| quota.scopes.requirements().is_empty()) {
            for (resource, hard) in &quota.hard {
                let Some(names) = self.0.get(&key.sibling(resource)) else { continue };
                let used = quota.used.get(resource).copied().unwrap_or(0);
                let is_known = **resource == *STATEFUL_SETS;
                let exists = |name: &&Name| is_known && index.stateful_sets().find(&key.sibling(name)).is_some();
                let new = names.iter().filter(|name| !exists(name)).count() as u64;
                if new == 0 || used.saturating_add(new) <= *hard {
                    continue;
                }
                let numbers = format!("allows {hard} of {resource}, {used} are in use, and the manifests have {new}");
                if is_known || new > *hard {
                    refusals.push(Refusal {
                        kind: "ResourceQuota",
                        keys: vec![key.clone()],
                        reason: format!("it {numbers}"),
                    });
                } else {
                    let reason = format!("ResourceQuota {key} {numbers}, which may be new.");
                    unknowns.push(Unknown::new("Quota", format_args!("{key}/{resource}"), reason));
                }
            }
        }
        unknowns
    }
}

/// As Kubernetes names a kind's resource by default.
fn plural_of(kind: &str) -> String {
    let kind = kind.to_lowercase();
    match kind.strip_suffix('y') {
        Some(stem) if !stem.ends_with(['a', 'e', 'o', 'u']) => format!("{stem}ies"),
        _ if kind.ends_with('s') => format!("{kind}es"),
        _ => format!("{kind}s"),
    }
}
