//! Reads a Pod, or the pod template of a controller.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::claim::non_empty;
use super::pod_volume::PodVolume;
use super::requests::{self, Container, ContainerStatus, Resources};
use super::rules::{self, Affinity, Constraint, TolerationManifest};
use crate::manifest::{
    Flag, Integer, ListedFields, Manifest, Meta, Present, ResourceList, Text, TextMap, WithUnjudged, is_default,
    or_default,
};
use crate::placement::model::fields::{Fields, POD_FIELDS};
use crate::placement::model::{
    Controller, ControllerRef, Key, Limits, Mark, NO_SUCH_NODE, Name, Object, Pending, Pod, REASON_PREFIX,
    ReservationNote, Rules, ScaleUpNote, Shared, Template, Time, Workload,
};

pub const ASK_ANNOTATION: &str = "berth.scheduler/ask";
pub const HOLD_ANNOTATION: &str = "berth.scheduler/hold";
pub const NODE_GONE_ANNOTATION: &str = "berth.scheduler/node-gone-since";
pub const RETRY_ANNOTATION: &str = "berth.scheduler/retry";
const GANG_LABELS: [&str; 2] = ["scheduling.x-k8s.io/pod-group", "pod-group.scheduling.sigs.k8s.io"];
/// What the scheduler says when the extenders have dropped all of its candidates for preemption.
const NO_CANDIDATE: &str = "no candidate node for preemption";
const MAX_MESSAGE: usize = 2048;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PodManifest {
    #[serde(deserialize_with = "or_default")]
    metadata: Meta,
    #[serde(deserialize_with = "or_default")]
    spec: WithUnjudged<Spec>,
    #[serde(deserialize_with = "or_default")]
    status: Status,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: Option<Text>,
    scheduler_name: Option<Text>,
    priority: Option<Integer<i32>>,
    priority_class_name: Option<Text>,
    preemption_policy: Option<Text>,
    #[serde(deserialize_with = "or_default")]
    scheduling_gates: Vec<Gate>,
    scheduling_group: Option<SchedulingGroup>,
    restart_policy: Option<Text>,
    runtime_class_name: Option<Text>,
    active_deadline_seconds: Option<Integer<i64>>,
    host_users: Option<Flag>,
    #[serde(deserialize_with = "or_default")]
    containers: Vec<Container>,
    #[serde(deserialize_with = "or_default")]
    init_containers: Vec<Container>,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    resources: Resources,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    overhead: ResourceList,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    host_network: Flag,
    #[serde(deserialize_with = "or_default")]
    volumes: Vec<PodVolume>,
    affinity: Option<Affinity>,
    #[serde(deserialize_with = "or_default")]
    topology_spread_constraints: Vec<Constraint>,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    node_selector: TextMap,
    #[serde(deserialize_with = "or_default")]
    tolerations: Vec<TolerationManifest>,
    #[serde(deserialize_with = "or_default")]
    resource_claims: Vec<Present>,
}

impl ListedFields for Spec {
    const FIELDS: &[Fields] = POD_FIELDS;
}

impl Spec {
    /// As `InferForPodScheduling` in component-helpers has it for 1.37.
    fn node_features(&self) -> Box<[&'static str]> {
        let containers = || self.init_containers.iter().chain(&self.containers);
        let features = [
            ("RestartAllContainersOnContainerExits", containers().any(Container::may_restart_all_containers)),
            ("UserNamespacesHostNetworkSupport", self.host_network.0 && self.host_users == Some(Flag(false))),
            ("VolumeBindMountOptions", containers().any(Container::has_bind_mount_options)),
        ];
        features.into_iter().filter(|(_, is_needed)| *is_needed).map(|(feature, _)| feature).collect()
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Gate {
    name: Text,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct SchedulingGroup {
    pod_group_name: Option<Text>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: Option<Text>,
    nominated_node_name: Option<Text>,
    #[serde(deserialize_with = "or_default")]
    conditions: Vec<Condition>,
    #[serde(deserialize_with = "or_default")]
    container_statuses: Vec<ContainerStatus>,
    #[serde(deserialize_with = "or_default")]
    init_container_statuses: Vec<ContainerStatus>,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    resources: Resources,
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    allocated_resources: ResourceList,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: Text,
    status: Text,
    #[serde(skip_serializing_if = "is_default")]
    reason: Text,
    #[serde(skip_serializing_if = "is_default")]
    message: Text,
    last_transition_time: Option<Time>,
}

impl Condition {
    /// The latest time at which the pod can have been bound, as the condition's time is cut to whole seconds.
    fn bound_at(&self) -> Option<Time> {
        let is_scheduled = &*self.r#type == "PodScheduled" && self.status.eq_ignore_ascii_case("True");
        if is_scheduled { Some(self.last_transition_time? + Duration::from_millis(999)) } else { None }
    }

    fn is_failed_scheduling(&self) -> bool {
        &*self.r#type == "PodScheduled" && self.status.eq_ignore_ascii_case("False")
    }

    fn is_ready(&self) -> bool {
        &*self.r#type == "Ready" && self.status.eq_ignore_ascii_case("True")
    }

    fn is_infeasible_resize(&self) -> bool {
        &*self.r#type == "PodResizePending" && &*self.reason == "Infeasible"
    }
}

impl Status {
    /// Whether the pod has mounted its volumes. After its node's restart a pod stays Running while its containers wait,
    /// so those decide.
    fn shows_a_start(&self) -> bool {
        let mut containers = self.container_statuses.iter().chain(&self.init_container_statuses).peekable();
        match self.phase.as_deref() {
            Some("Failed") => false,
            phase if containers.peek().is_none() => matches!(phase, Some("Running" | "Succeeded")),
            _ => !containers.all(ContainerStatus::may_await_volumes),
        }
    }
}

impl PodManifest {
    pub fn pod(&self, key: &Key) -> Pod {
        let Self { metadata: meta, spec, status } = self;
        let node = non_empty(spec.node_name.as_ref());
        let pending = if node.is_none() { Some(self.pending()) } else { None };
        let resources = self.resources();
        Pod {
            key: key.clone(),
            uid: meta.uid(key),
            labels: meta.labels(),
            node,
            bound_at: status.conditions.iter().find_map(Condition::bound_at),
            grown_at: None,
            priority: spec.priority.map_or(0, |it| it.0),
            priority_class: non_empty(spec.priority_class_name.as_ref()),
            may_preempt: spec.preemption_policy.as_deref() != Some("Never"),
            started: status.shows_a_start(),
            has_container_statuses: !status.container_statuses.is_empty(),
            waiting_reason: status
                .init_container_statuses
                .iter()
                .chain(&status.container_statuses)
                .find_map(ContainerStatus::waiting_reason),
            ready: status.conditions.iter().any(Condition::is_ready),
            terminating: meta.deletion_timestamp.is_some(),
            finished: matches!(status.phase.as_deref(), Some("Succeeded" | "Failed")),
            runs_once: matches!(spec.restart_policy.as_deref(), Some("Never" | "OnFailure")),
            controller: meta.controller(),
            controller_ref: meta.controller_ref(),
            is_controlled: meta.is_controlled(),
            is_replicated: meta.is_replicated(),
            mark: self.mark().map(Box::new),
            scheduler: spec.scheduler_name.as_deref().unwrap_or("default-scheduler").into(),
            requests: Shared::new(resources.requests()),
            limits: Shared::new(Limits {
                amounts: resources.limits(),
                containers: resources.count_running().try_into().unwrap_or(u8::MAX),
                has_deadline: spec.active_deadline_seconds.is_some(),
            }),
            rules: Shared::new(self.rules()),
            claims: spec.volumes.iter().filter_map(|volume| volume.claim(key)).collect(),
            pending: pending.map(Box::new),
        }
    }

    /// The fields that matter only while the pod has no node.
    fn pending(&self) -> Pending {
        let Self { metadata: meta, spec, status } = self;
        let failure = status.conditions.iter().find(|it| it.is_failed_scheduling()).map(|it| &*it.message);
        Pending {
            version: meta.version(),
            created: meta.creation_timestamp,
            nominated: non_empty(status.nominated_node_name.as_ref()),
            failure: failure.map(|message| crate::text::truncate(message, MAX_MESSAGE).into()),
            refused_by_filter: failure.is_some_and(|message| message.contains(REASON_PREFIX)),
            refused_by_preempt: failure.is_some_and(|message| message.contains(NO_CANDIDATE)),
            preferred: Shared::new(self.rule_sources().preferred()),
            gang: self.gang(),
            node_gone_since: meta
                .annotation(NODE_GONE_ANNOTATION)
                .and_then(|text| text.parse::<Timestamp>().ok())
                .map(Time::from),
            refusal: None,
            gated: !spec.scheduling_gates.is_empty(),
            note: meta.annotation(HOLD_ANNOTATION).and_then(|text| ReservationNote::parse(text)).map(Box::new),
            scale_up_note: meta.annotation(ASK_ANNOTATION).and_then(|text| ScaleUpNote::parse(text)).map(Box::new),
        }
    }

    /// The name of the pod's group for gang scheduling, from its spec or else from a label.
    fn gang(&self) -> Option<Name> {
        let of_spec = self.spec.scheduling_group.as_ref().and_then(|group| group.pod_group_name.as_ref());
        [of_spec].into_iter().chain(GANG_LABELS.map(|label| self.metadata.labels.get(label))).find_map(non_empty)
    }

    /// What Berth has left on the pod to wake it: a nomination to a node that does not exist, or the retry annotation.
    fn mark(&self) -> Option<Mark> {
        if self.status.nominated_node_name.as_deref() == Some(NO_SUCH_NODE) {
            Some(Mark { nominated_at: Some(self.metadata.version()) })
        } else if self.metadata.annotation(RETRY_ANNOTATION).is_some() {
            Some(Mark { nominated_at: None })
        } else {
            None
        }
    }

    fn resources(&self) -> requests::Sources<'_> {
        let Self { spec, status, .. } = self;
        let statuses = status.container_statuses.iter().chain(&status.init_container_statuses);
        requests::Sources {
            containers: &spec.containers,
            init_containers: &spec.init_containers,
            statuses: statuses.map(|it| (&*it.name, it)).collect(),
            pod_level: &spec.resources,
            pod_status: requests::Resized { allocated: &status.allocated_resources, actuated: &status.resources },
            overhead: &spec.overhead,
            host_network: spec.host_network.0,
            resize_is_infeasible: status.conditions.iter().any(Condition::is_infeasible_resize),
        }
    }

    fn rule_sources(&self) -> rules::Sources<'_> {
        let spec = &self.spec;
        rules::Sources {
            labels: &self.metadata.labels,
            affinity: spec.affinity.as_ref(),
            spread: &spec.topology_spread_constraints,
            node_selector: &spec.node_selector,
            tolerations: &spec.tolerations,
        }
    }

    fn rules(&self) -> Rules {
        let spec = &self.spec;
        let sources = self.rule_sources();
        // A DaemonSet's pod or a static pod never moves. The rules that hold it to its node are unlike any other pod's,
        // so keeping them would only cost memory.
        let stays = spec.node_name.is_some() && self.metadata.controller() == Controller::Node;
        let disks = spec.volumes.iter().filter_map(PodVolume::inline_disk).collect();
        if stays {
            return Rules { anti_affinity: sources.anti_affinity(), disks, ..Rules::default() };
        }
        let mut unjudged = Vec::from_iter(spec.unjudged());
        if !spec.resource_claims.is_empty() {
            unjudged.push("resourceClaims".into());
        }
        if spec.scheduling_group.is_some() {
            unjudged.push("schedulingGroup".into());
        }
        Rules { disks, node_features: spec.node_features(), unjudged: Shared::new(unjudged.into()), ..sources.rules() }
    }

    /// Reads this manifest as a controller's pod template. Volumes named in `replaced` are left out, as the controller
    /// supplies them.
    pub fn template(&self, kind: &str, owner: &Key, replaced: &[&Text]) -> Template {
        let volumes = self.spec.volumes.iter().filter(|volume| !replaced.contains(&&volume.name));
        let mut pod = Pod { claims: volumes.filter_map(|volume| volume.claim(owner)).collect(), ..self.pod(owner) };
        pod.controller_ref = Some(ControllerRef::new(kind, owner.name.clone()));
        // A cluster may have thousands of templates.
        pod.pending.take_if(|pending| **pending == Pending::default());
        self.template_of(pod)
    }

    /// Reads this manifest as a pod that has yet to be created.
    pub fn workload(&self, key: &Key) -> Workload {
        Workload::Pod(self.template_of(self.pod(key)))
    }

    fn template_of(&self, prototype: Pod) -> Template {
        let runtime_class = non_empty(self.spec.runtime_class_name.as_ref());
        Template { prototype, resources: Shared::new(self.resources().by_container()), runtime_class }
    }

    pub fn uses_host_network(&self) -> bool {
        self.spec.host_network.0
    }

    /// Adds a label as a controller would. Call it before the pod's rules are read, as `matchLabelKeys` uses labels.
    pub fn add_label(&mut self, key: &str, value: &str) {
        self.metadata.labels.insert(key.into(), value.into());
    }
}

impl Manifest for PodManifest {
    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn reduce(&self, key: &Key) -> Object {
        Object::Pod(self.pod(key))
    }

    fn redact(&mut self) {
        let Spec { volumes, containers, init_containers, .. } = &mut *self.spec;
        volumes.retain(PodVolume::is_judged);
        containers.iter_mut().chain(init_containers).for_each(Container::redact);
        self.status.conditions.retain_mut(|it| {
            let is_scheduled = it.bound_at().is_some();
            if !is_scheduled {
                it.last_transition_time = None;
            }
            is_scheduled || it.is_failed_scheduling() || it.is_ready() || it.is_infeasible_resize()
        });
    }
}
