//! A pod's effective requests and host ports, as kube-scheduler computes them.

use serde::{Deserialize, Serialize};

use crate::manifest::{Integer, ResourceList, Text, is_default, or_default};
use crate::placement::model::{Amounts, CPU, HostPort, MEMORY, Map, Name, POD_COUNT, Requests};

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
    pub overhead: &'a ResourceList,
    pub host_network: bool,
    pub resize_is_infeasible: bool,
}

impl Container {
    /// Whether an init container keeps running beside the pod's containers.
    fn is_sidecar(&self) -> bool {
        self.restart_policy.as_deref() == Some("Always")
    }
}

impl Sources<'_> {
    /// The larger of what the running pod and its start need. Pod-level resources replace that, and overhead is added.
    pub fn requests(&self) -> Requests {
        let mut amounts = Amounts::default();
        let mut at_start = Amounts::default();
        for container in self.init_containers {
            // An init container runs beside the sidecars that were started before it.
            let own = self.requests_of(container);
            let together =
                own.iter().map(|(resource, amount)| (resource, amount.saturating_add(amounts.get(resource))));
            at_start.raise_to(&together.collect());
            if container.is_sidecar() {
                amounts.add(&own);
            }
        }
        for container in self.containers {
            amounts.add(&self.requests_of(container));
        }
        amounts.raise_to(&at_start);

        let by_limit = Vec::from_iter(self.pod_level.limits.iter().filter(|(resource, _)| amounts.get(resource) == 0));
        for (resource, amount) in by_limit.into_iter().chain(self.pod_level.requests.iter()) {
            if matches!(resource, CPU | MEMORY) || resource.starts_with("hugepages-") {
                amounts.set(resource, amount);
            }
        }
        amounts.add(&self.overhead.iter().collect());
        amounts.set(POD_COUNT, 1);
        Requests { amounts, ports: self.host_ports().collect() }
    }

    /// One container's requests. During a resize they are the larger of spec and status, unless it is infeasible.
    fn requests_of(&self, container: &Container) -> Amounts {
        // A limit stands in for a missing request, as the API server has it.
        let Resources { requests, limits } = &container.resources;
        let asked = limits.iter().chain(requests.iter()).collect();
        let Some(status) = self.statuses.get(&*container.name) else { return asked };
        let mut amounts = Amounts::from_iter(status.resources.requests.iter());
        amounts.raise_to(&status.allocated_resources.iter().collect());
        if !self.resize_is_infeasible || is_default(&amounts) {
            amounts.raise_to(&asked);
        }
        amounts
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
