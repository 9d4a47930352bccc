//! The requests and limits of single containers, and how they add up to a pod's.

use std::collections::BTreeMap;

use super::{Amounts, CPU, MEMORY, Name, POD_COUNT};

/// A `ResourceList` in which a stated 0 differs from an absent resource. CPU is in millicores.
pub type ResourceMap = BTreeMap<Name, u64>;

/// A container's or a pod's `resources`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ResourceRequirements {
    pub requests: ResourceMap,
    pub limits: ResourceMap,
}

/// When a container runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ContainerRole {
    Init,
    /// An init container that goes on running beside the pod's other containers.
    Sidecar,
    App,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ContainerResources {
    pub name: Name,
    pub role: ContainerRole,
    pub resources: ResourceRequirements,
}

/// The resources of a pod template, container by container, as admission reads and completes them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodResources {
    /// The init containers come first.
    pub containers: Vec<ContainerResources>,
    /// The pod's own `spec.resources`.
    pub pod_level: ResourceRequirements,
    pub overhead: Amounts,
}

/// The most that a pod may use. Only admission goes by it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Limits {
    pub amounts: Amounts,
    /// How many containers share that, with sidecars.
    pub containers: u8,
    /// The pod has `activeDeadlineSeconds`.
    pub has_deadline: bool,
}

impl PodResources {
    /// The pod's requests or limits, whichever `side` picks, without its overhead.
    pub fn total(&self, side: fn(&ResourceRequirements) -> &ResourceMap) -> Amounts {
        let containers = self.containers.iter().map(|it| (it.role, side(&it.resources).clone().into()));
        with_pod_level(sum_of_containers(containers), &side(&self.pod_level).clone().into())
    }
}

/// The larger of what a pod's containers take once it runs, and at any step of its start. Init containers come first.
pub fn sum_of_containers(containers: impl Iterator<Item = (ContainerRole, Amounts)>) -> Amounts {
    let mut running = Amounts::default();
    let mut at_start = Amounts::default();
    for (role, mut amounts) in containers {
        if role == ContainerRole::Init {
            amounts.add(&running); // It runs beside the sidecars that were started before it.
            at_start.raise_to(&amounts);
        } else {
            running.add(&amounts);
        }
    }
    running.raise_to(&at_start);
    running
}

/// Replaces the containers' sum of each resource that is stated for the whole pod.
pub fn with_pod_level(mut sum: Amounts, pod_level: &Amounts) -> Amounts {
    for (resource, amount) in pod_level.iter() {
        if matches!(resource, CPU | MEMORY) || resource.starts_with("hugepages-") {
            sum.set(resource, amount);
        }
    }
    sum
}

/// What a pod with these requests takes of a node.
pub fn requests_with_overhead(mut requests: Amounts, overhead: &Amounts) -> Amounts {
    requests.add(overhead);
    requests.set(POD_COUNT, 1);
    requests
}

/// Overhead is added only to the resources that have a limit.
pub fn limits_with_overhead(mut limits: Amounts, overhead: &Amounts) -> Amounts {
    let added = Amounts::from_iter(overhead.iter().filter(|(resource, _)| limits.get(resource) > 0));
    limits.add(&added);
    limits
}
