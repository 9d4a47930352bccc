//! The admission plugin ResourceQuota, as of 1.37, for pods and claims.
//!
//! A quota starts from what its status says is used, less what a simulation takes away. Where the status says nothing,
//! the use is counted from the objects.

use std::collections::BTreeMap;

use crate::placement::filters::AssumedClaim;
use crate::placement::index::{ClaimEntry, Index};
use crate::placement::model::{
    CPU, ClaimSpec, EPHEMERAL_STORAGE, Labels, MEMORY, Map, Name, POD_COUNT, Pod, PodResources, ResourceQuota,
    ResourceRequirements, quantity_of,
};
use crate::simulation::ClusterSnapshot;

/// The one scope that selects claims. All others select pods.
const CLAIM_SCOPE: &str = "VolumeAttributesClass";
/// What every container must state once a quota limits it.
const MUST_BE_STATED: [&str; 6] = [CPU, MEMORY, "requests.cpu", "requests.memory", "limits.cpu", "limits.memory"];

/// What one pod or claim is charged.
pub struct Usage {
    is_claim: bool,
    /// The scopes that it is in, each with its value if it has one.
    scopes: Labels,
    /// By the names that a quota has in `hard`.
    amounts: Vec<(String, u64)>,
}

impl Usage {
    pub fn of_pod(pod: &Pod) -> Self {
        let mut amounts = vec![("pods".into(), 1), ("count/pods".into(), 1)];
        for (resource, amount) in pod.requests.amounts.iter().filter(|(resource, _)| *resource != POD_COUNT) {
            amounts.push((format!("requests.{resource}"), amount));
            if !resource.contains('/') {
                amounts.push((resource.into(), amount));
            }
        }
        let limits =
            pod.limits.amounts.iter().filter(|(resource, _)| [CPU, MEMORY, EPHEMERAL_STORAGE].contains(resource));
        amounts.extend(limits.map(|(resource, amount)| (format!("limits.{resource}"), amount)));
        let is_best_effort =
            [CPU, MEMORY].iter().all(|it| pod.requests.amounts.get(it) == 0 && pod.limits.amounts.get(it) == 0);
        let mut scopes = vec![
            (if pod.limits.has_deadline { "Terminating" } else { "NotTerminating" }, ""),
            (if is_best_effort { "BestEffort" } else { "NotBestEffort" }, ""),
        ];
        scopes.extend(pod.priority_class.as_deref().map(|class| ("PriorityClass", class)));
        if pod.rules.looks_across_namespaces {
            scopes.push(("CrossNamespacePodAffinity", ""));
        }
        Self { is_claim: false, scopes: scopes.into_iter().collect(), amounts }
    }

    pub fn of_claim(index: &Index, spec: &ClaimSpec) -> Self {
        let own = [("persistentvolumeclaims", 1), ("requests.storage", spec.bytes)];
        let mut amounts = Vec::from_iter(own.map(|(name, amount)| (name.to_owned(), amount)));
        amounts.push(("count/persistentvolumeclaims".into(), 1));
        if let Some(class) = spec.class.as_ref().or_else(|| Some(&index.class_named(None)?.class.name)) {
            amounts.extend(own.map(|(name, amount)| (format!("{class}.storageclass.storage.k8s.io/{name}"), amount)));
        }
        let scopes = spec.modes.attributes_class.iter().map(|class| (CLAIM_SCOPE, class.clone())).collect();
        Self { is_claim: true, scopes, amounts }
    }

    /// Only the bytes, for a claim that is counted already.
    pub fn without_counts(mut self) -> Self {
        self.amounts.retain(|(name, _)| name.ends_with("requests.storage"));
        self
    }

    fn is_within(&self, quota: &ResourceQuota) -> bool {
        let mut scopes = quota.scopes.requirements().iter();
        scopes.all(|scope| (*scope.key == *CLAIM_SCOPE) == self.is_claim) && quota.scopes.matches(&self.scopes)
    }
}

/// One quota, and what is used of each resource that it limits.
#[derive(Clone)]
struct Ledger {
    name: Name,
    quota: ResourceQuota,
    used: BTreeMap<Name, u64>,
}

impl Ledger {
    /// The amounts of `usage` that the quota limits.
    fn charges(&self, usage: &Usage) -> Vec<(Name, u64)> {
        if !usage.is_within(&self.quota) {
            return Vec::new();
        }
        let named =
            usage.amounts.iter().filter(|(_, amount)| *amount > 0).map(|(name, amount)| (Name::from(&**name), *amount));
        named.filter(|(name, _)| self.quota.hard.contains_key(name)).collect()
    }

    /// Takes note of an object that exists now. It `stays` unless the simulation takes it away.
    fn count(&mut self, usage: &Usage, stays: bool) {
        for (resource, amount) in self.charges(usage) {
            let is_in_status = self.quota.used.contains_key(&resource);
            let used = self.used.entry(resource).or_default();
            if stays && !is_in_status {
                *used = used.saturating_add(amount);
            } else if !stays && is_in_status {
                *used = used.saturating_sub(amount);
            }
        }
    }
}

/// The quotas of each namespace.
#[derive(Clone, Default)]
pub struct Quotas(Map<Name, Vec<Ledger>>);

impl Quotas {
    /// The quotas once the snapshot's claims are erased, and the pods that do not pass `stays` are gone.
    pub fn new(snapshot: &ClusterSnapshot, stays: impl Fn(&Pod) -> bool) -> Self {
        let index = snapshot.index();
        let mut by_namespace = Map::<_, Vec<_>>::default();
        for (key, quota) in index.resource_quotas() {
            let ledger = Ledger { name: key.name.clone(), quota: quota.clone(), used: quota.used.clone() };
            by_namespace.entry(key.namespace.clone()).or_default().push(ledger);
        }
        if by_namespace.is_empty() {
            return Self::default();
        }
        for pod in index.pods().all().filter(|pod| !pod.finished) {
            for ledger in by_namespace.get_mut(&pod.key.namespace).into_iter().flatten() {
                ledger.count(&Usage::of_pod(&pod), !pod.terminating && stays(&pod));
            }
        }
        for ClaimEntry { claim, .. } in index.claims().values() {
            if snapshot.created_claims.contains(&claim.key) {
                continue;
            }
            let is_erased = matches!(snapshot.claims.get(&claim.key), Some(AssumedClaim::Unbound(_)));
            for ledger in by_namespace.get_mut(&claim.key.namespace).into_iter().flatten() {
                ledger.count(&Usage::of_claim(index, &claim.spec), !claim.terminating && !is_erased);
            }
        }
        Self(by_namespace)
    }

    /// Charges every quota of the namespace, or none if one would be exceeded.
    pub(super) fn charge(&mut self, namespace: &Name, usage: &Usage) -> Result<(), String> {
        let Some(ledgers) = self.0.get_mut(namespace) else { return Ok(()) };
        for ledger in ledgers.iter() {
            for (resource, amount) in ledger.charges(usage) {
                let [hard, used] =
                    [&ledger.quota.hard, &ledger.used].map(|map| map.get(&resource).copied().unwrap_or(0));
                if used.saturating_add(amount) > hard {
                    let [hard, used, amount] = [hard, used, amount].map(|it| quantity_of(&resource, it));
                    let name = &ledger.name;
                    return Err(format!(
                        "ResourceQuota {name} allows {hard} of {resource}, and {amount} more on top of {used} exceeds that"
                    ));
                }
            }
        }
        for ledger in ledgers {
            for (resource, amount) in ledger.charges(usage) {
                *ledger.used.entry(resource).or_default() += amount;
            }
        }
        Ok(())
    }
}

/// A quota on CPU or memory refuses a pod unless each container states what it limits, or the pod as a whole does.
pub fn check_stated(index: &Index, pod: &Pod, resources: &PodResources) -> Result<(), String> {
    if resources.pod_level != ResourceRequirements::default() {
        return Ok(());
    }
    let usage = Usage::of_pod(pod);
    let quotas = index.resource_quotas_in(&pod.key.namespace).filter(|(_, quota)| usage.is_within(quota));
    for (key, quota) in quotas {
        for limited in quota.hard.keys().filter(|name| MUST_BE_STATED.contains(&&***name)) {
            let resource = Name::from(limited.rsplit('.').next().unwrap_or_default());
            let states = |it: &ResourceRequirements| {
                if limited.starts_with("limits.") {
                    it.limits.contains_key(&resource)
                } else {
                    it.requests.contains_key(&resource)
                }
            };
            if let Some(container) = resources.containers.iter().find(|container| !states(&container.resources)) {
                return Err(format!(
                    "ResourceQuota {} requires container {} to state {limited}",
                    key.name, container.name
                ));
            }
        }
    }
    Ok(())
}

/// A quota that has been lowered below its use refuses even a pod that only replaces another.
pub fn check_replacement(index: &Index, pod: &Pod) -> Result<(), String> {
    for (key, quota) in index.resource_quotas_in(&pod.key.namespace) {
        let ledger = Ledger { name: key.name.clone(), quota: quota.clone(), used: quota.used.clone() };
        for (resource, _) in ledger.charges(&Usage::of_pod(pod)) {
            if quota.used.get(&resource) > quota.hard.get(&resource) {
                return Err(format!("ResourceQuota {} is exceeded in {resource}", key.name));
            }
        }
    }
    Ok(())
}
