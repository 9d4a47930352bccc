//! A pod's effective requests and host ports, as kube-scheduler computes them.

use serde::{Deserialize, Serialize};

use crate::manifest::{Integer, ResourceList, Text, is_default, or_default};
use crate::placement::model::{
    Amounts, ContainerResources, ContainerRole, HostPort, Map, Name, PodResources, Requests, ResourceMap,
    ResourceRequirements, limits_with_overhead, requests_with_overhead, sum_of_containers, with_pod_level,
};

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Resources {
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    requests: ResourceList,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    limits: ResourceList,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    name: Text,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    resources: Resources,
    #[serde(deserialize_with = "or_default")]
    ports: Vec<Port>,
    restart_policy: Option<Text>,
    #[serde(deserialize_with = "or_default")]
    restart_policy_rules: Vec<RestartRule>,
    #[serde(deserialize_with = "or_default")]
    volume_mounts: Vec<VolumeMount>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct RestartRule {
    action: Text,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct VolumeMount {
    #[serde(deserialize_with = "or_default")]
    bind_mount_options: Vec<Text>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Port {
    container_port: Option<Integer<u16>>,
    host_port: Option<Integer<u16>>,
    #[serde(rename = "hostIP")]
    host_ip: Option<Text>,
    protocol: Option<Text>,
}

/// What a container has now, which differs from its spec during a resize.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerStatus {
    pub name: Text,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    resources: Resources,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    allocated_resources: ResourceList,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    state: ContainerState,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct ContainerState {
    waiting: Option<Waiting>,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Waiting {
    reason: Text,
}

impl ContainerStatus {
    /// Why the container waits, unless that is only a step of its start.
    pub fn waiting_reason(&self) -> Option<Name> {
        if self.may_await_volumes() { None } else { Some((&self.state.waiting.as_ref()?.reason).into()) }
    }

    /// The kubelet mounts a pod's volumes before it does anything else for a container, even before it pulls an image.
    pub fn may_await_volumes(&self) -> bool {
        self.state
            .waiting
            .as_ref()
            .is_some_and(|it| matches!(&*it.reason, "" | "ContainerCreating" | "PodInitializing"))
    }
}

/// The parts of a pod that its requests come from.
pub struct Sources<'a> {
    pub containers: &'a [Container],
    pub init_containers: &'a [Container],
    /// By the container's name.
    pub statuses: Map<&'a str, &'a ContainerStatus>,
    pub pod_level: &'a Resources,
    /// What the whole pod has now, which differs from `pod_level` during a resize.
    pub pod_status: Resized<'a>,
    pub overhead: &'a ResourceList,
    pub host_network: bool,
    pub resize_is_infeasible: bool,
}

/// What the kubelet has set aside for a container or a pod, and what it has put into effect.
#[derive(Clone, Copy)]
pub struct Resized<'a> {
    pub allocated: &'a ResourceList,
    pub actuated: &'a Resources,
}

impl Resources {
    /// A limit stands in for a missing request, as the API server has it.
    fn defaulted_requests(&self) -> impl Iterator<Item = (&str, u64)> {
        self.limits.iter().chain(self.requests.iter())
    }
}

impl Container {
    /// Whether an init container keeps running beside the pod's containers.
    fn is_sidecar(&self) -> bool {
        self.restart_policy.as_deref() == Some("Always")
    }

    pub fn may_restart_all_containers(&self) -> bool {
        self.restart_policy_rules.iter().any(|rule| &*rule.action == "RestartAllContainers")
    }

    pub fn has_bind_mount_options(&self) -> bool {
        self.volume_mounts.iter().any(|mount| !mount.bind_mount_options.is_empty())
    }

    pub fn redact(&mut self) {
        self.volume_mounts.retain(|mount| !mount.bind_mount_options.is_empty());
    }
}

impl Sources<'_> {
    /// As `PodRequests` in component-helpers has it for 1.37. During a resize, the containers' sizes are added up
    /// before the largest sum is taken. The spec is left out if the resize is infeasible.
    pub fn requests(&self) -> Requests {
        let of_spec = self.sum(|container| container.resources.defaulted_requests().collect());
        let mut amounts = self.sum_of_statuses().unwrap_or_else(|| of_spec.clone());
        if !self.resize_is_infeasible {
            amounts.raise_to(&of_spec);
        }
        let mut pod_level = Amounts::from(self.pod_level_requests(&of_spec));
        let Resized { allocated, actuated } = self.pod_status;
        if !pod_level.is_empty() && !is_default(actuated) {
            let mut resized = larger_of(allocated, &actuated.requests);
            if !self.resize_is_infeasible {
                resized.raise_to(&pod_level);
            }
            pod_level = resized;
        }
        let amounts = requests_with_overhead(with_pod_level(amounts, &pod_level), &self.overhead.iter().collect());
        Requests { amounts, ports: self.host_ports().collect() }
    }

    pub fn count_running(&self) -> usize {
        self.with_roles().filter(|(role, _)| *role != ContainerRole::Init).count()
    }

    pub fn limits(&self) -> Amounts {
        let of_containers = self.sum(|container| container.resources.limits.iter().collect());
        let limits = with_pod_level(of_containers, &self.pod_level.limits.iter().collect());
        limits_with_overhead(limits, &self.overhead.iter().collect())
    }

    /// Each container's resources, as the API server has them before admission.
    pub fn by_container(&self) -> PodResources {
        let containers = self.with_roles().map(|(role, Container { name, resources, .. })| {
            let requests = resources.defaulted_requests().map(|(resource, amount)| (resource.into(), amount)).collect();
            let resources = ResourceRequirements { requests, limits: resources.limits.to_map() };
            ContainerResources { name: name.into(), role, resources }
        });
        let of_containers = self.sum(|container| container.resources.defaulted_requests().collect());
        PodResources {
            containers: containers.collect(),
            pod_level: ResourceRequirements {
                requests: self.pod_level_requests(&of_containers),
                limits: self.pod_level.limits.to_map(),
            },
            overhead: self.overhead.iter().collect(),
        }
    }

    /// The pod's own limit stands in for its request only if no container requests the resource.
    fn pod_level_requests(&self, of_containers: &Amounts) -> ResourceMap {
        let by_limit = self.pod_level.limits.iter().filter(|(resource, _)| of_containers.get(resource) == 0);
        by_limit.chain(self.pod_level.requests.iter()).map(|(resource, amount)| (resource.into(), amount)).collect()
    }

    /// The larger of what is allocated and what is in effect. `None` if the status has neither.
    fn sum_of_statuses(&self) -> Option<Amounts> {
        let Resized { allocated, actuated } = self.pod_status;
        if !is_default(allocated) && !is_default(&actuated.requests) {
            return Some(larger_of(allocated, &actuated.requests));
        }
        if self.statuses.values().all(|it| is_default(&it.allocated_resources) && is_default(&it.resources.requests)) {
            return None;
        }
        // Each container counts with the first of these lists that its status has, or else with its spec.
        let sum_by = |lists: fn(&ContainerStatus) -> [&ResourceList; 2]| {
            self.sum(|container| {
                let mut stated = self.statuses.get(&*container.name).into_iter().flat_map(|status| lists(status));
                match stated.find(|list| !is_default(*list)) {
                    Some(list) => list.iter().collect(),
                    None => container.resources.defaulted_requests().collect(),
                }
            })
        };
        let mut amounts = sum_by(|status| [&status.allocated_resources, &status.resources.requests]);
        amounts.raise_to(&sum_by(|status| [&status.resources.requests, &status.allocated_resources]));
        Some(amounts)
    }

    fn sum(&self, amounts_of: impl Fn(&Container) -> Amounts) -> Amounts {
        sum_of_containers(self.with_roles().map(|(role, container)| (role, amounts_of(container))))
    }

    fn with_roles(&self) -> impl Iterator<Item = (ContainerRole, &Container)> {
        let role_of = |init: &Container| if init.is_sidecar() { ContainerRole::Sidecar } else { ContainerRole::Init };
        let init = self.init_containers.iter().map(move |container| (role_of(container), container));
        init.chain(self.containers.iter().map(|container| (ContainerRole::App, container)))
    }

    fn host_ports(&self) -> impl Iterator<Item = HostPort> {
        let lasting = self.init_containers.iter().filter(|it| it.is_sidecar()).chain(self.containers);
        lasting.flat_map(|container| &container.ports).filter_map(|it| {
            // On the host's network, a container port is a host port.
            let numbers = [it.host_port, if self.host_network { it.container_port } else { None }];
            Some(HostPort {
                port: numbers.into_iter().flatten().map(|number| number.0).find(|number| *number > 0)?,
                protocol: it.protocol.as_deref().filter(|it| !it.is_empty()).unwrap_or("TCP").into(),
                address: it.host_ip.as_deref().filter(|it| !matches!(*it, "" | "0.0.0.0")).map(Name::from),
            })
        })
    }
}

fn larger_of(one: &ResourceList, other: &ResourceList) -> Amounts {
    let mut amounts = Amounts::from_iter(one.iter());
    amounts.raise_to(&other.iter().collect());
    amounts
}
