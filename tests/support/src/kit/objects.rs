//! Kubernetes objects as JSON. Sizes are in GiB, and a name may start with `namespace/`.

use serde_json::{Value, json};

pub const GI: u64 = 1 << 30;
pub const MI: u64 = 1 << 20;
pub const HOSTNAME: &str = "kubernetes.io/hostname";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const HOLD: &str = "berth.scheduler/hold";
pub const RECORD: &str = "berth.scheduler/placement";
pub const RELEASED: &str = "berth.scheduler/released";
pub const REPLICATED: &str = "berth.scheduler/replicated";
pub const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

#[derive(Clone, Debug)]
pub struct Json(pub Value);

pub fn object(api_version: &str, kind: &str, name: &str) -> Json {
    let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
    Json(json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": namespace, "name": name}}))
}

/// Of a kind that has no namespace.
pub fn global(api_version: &str, kind: &str, name: &str) -> Json {
    object(api_version, kind, name).meta(json!({"namespace": null}))
}

pub fn node(name: &str) -> Json {
    global("v1", "Node", name).label(HOSTNAME, name)
}

pub fn namespace(name: &str) -> Json {
    global("v1", "Namespace", name)
}

pub fn class(name: &str, provisioner: &str, parameters: Value) -> Json {
    global("storage.k8s.io/v1", "StorageClass", name).with(
        json!({"provisioner": provisioner, "parameters": parameters, "volumeBindingMode": "WaitForFirstConsumer"}),
    )
}

pub fn claim(name: &str, class: &str, gib: u64) -> Json {
    object("v1", "PersistentVolumeClaim", name)
        .spec(json!({"storageClassName": class, "accessModes": ["ReadWriteOnce"]}))
        .requesting(format!("{gib}Gi"))
}

/// An Available volume on the node with this hostname.
pub fn volume(name: &str, class: &str, gib: u64, host: &str) -> Json {
    let spec = json!({"storageClassName": class, "accessModes": ["ReadWriteOnce"], "capacity": {"storage": gib * GI}});
    global("v1", "PersistentVolume", name).spec(spec).reachable_from(HOSTNAME, host)
}

/// What a provisioner makes for a claim that has a UID.
pub fn volume_for(name: &str, claim: &Value, driver: &str, (key, value): (&str, &str)) -> Json {
    let (meta, spec) = (&claim["metadata"], &claim["spec"]);
    global("v1", "PersistentVolume", name).reachable_from(key, value).spec(json!({
        "accessModes": spec["accessModes"],
        "capacity": spec["resources"]["requests"],
        "claimRef": {"namespace": meta["namespace"], "name": meta["name"], "uid": meta["uid"]},
        "csi": {"driver": driver, "volumeHandle": name},
        "persistentVolumeReclaimPolicy": "Delete",
        "storageClassName": spec["storageClassName"],
    }))
}

/// Uses the claim `<name>-data`.
pub fn pod(name: &str) -> Json {
    let pod = object("v1", "Pod", name);
    let claim = format!("{}-data", pod.0["metadata"]["name"].as_str().unwrap());
    pod.using(&[&claim])
}

/// A pod with the label `app: db`, which keeps away from others with that label.
pub fn replica(name: &str) -> Json {
    pod(name).label("app", "db").avoiding(term(HOSTNAME, "db"))
}

/// Has an ephemeral volume with the spec of each claim. The first one's claim is `<name>-data`.
pub fn pod_with(name: &str, claims: &[Json]) -> Json {
    let volume = |(index, claim): (usize, &Json)| json!({"name": volume_name(index), "ephemeral": {"volumeClaimTemplate": {"spec": claim.0["spec"]}}});
    pod(name).spec(json!({"volumes": Vec::from_iter(claims.iter().enumerate().map(volume))}))
}

/// A pod that needs new volumes of these classes and sizes.
pub fn asking(sizes: &[(&str, u64)]) -> Json {
    pod_with("asking", &Vec::from_iter(sizes.iter().map(|(class, gib)| claim("template", class, *gib))))
}

/// A controller of this kind whose pods are like `pod`, and have the label `app: <name>`.
pub fn controller(kind: &str, name: &str, replicas: u32, pod: Json) -> Json {
    let Json(pod) = pod.label("app", name);
    let template = json!({"metadata": {"labels": pod["metadata"]["labels"]}, "spec": pod["spec"]});
    match kind {
        "Job" => object("batch/v1", kind, name).spec(json!({"parallelism": replicas, "template": template})),
        _ => object("apps/v1", kind, name)
            .spec(json!({"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template})),
    }
}

/// Its replicas start together, and each has the claims `data-<pod>`, `data1-<pod>` and so on.
pub fn stateful_set(name: &str, replicas: u32, pod: Json, claims: &[(&str, u64)]) -> Json {
    let template = |(index, (class, gib)): (usize, &(&str, u64))| json!({"metadata": {"name": volume_name(index)}, "spec": claim("template", class, *gib).0["spec"]});
    let templates = Vec::from_iter(claims.iter().enumerate().map(template));
    controller("StatefulSet", name, replicas, pod)
        .spec(json!({"podManagementPolicy": "Parallel", "volumeClaimTemplates": templates}))
}

/// Has no claim.
pub fn bare_pod(name: &str) -> Json {
    object("v1", "Pod", name)
}

fn volume_name(index: usize) -> String {
    if index == 0 { "data".into() } else { format!("data{index}") }
}

pub fn term(topology_key: &str, app: &str) -> Value {
    json!({"topologyKey": topology_key, "labelSelector": {"matchLabels": {"app": app}}})
}

/// The Lease of a node's kubelet.
pub fn node_lease(node: &str, renewed: impl Into<Value>) -> Json {
    object("coordination.k8s.io/v1", "Lease", &format!("kube-node-lease/{node}"))
        .spec(json!({"leaseDurationSeconds": 40, "renewTime": renewed.into()}))
}

/// A PodDisruptionBudget for the pods with the label `app: <name>`.
pub fn budget(name: &str, spec: Value) -> Json {
    object("policy/v1", "PodDisruptionBudget", name)
        .spec(json!({"selector": {"matchLabels": {"app": name}}}))
        .spec(spec)
}

pub fn capacity(name: &str, class: &str, (key, value): (&str, &str), gib: u64) -> Json {
    object("storage.k8s.io/v1", "CSIStorageCapacity", name)
        .with(json!({"storageClassName": class, "nodeTopology": {"matchLabels": {key: value}}, "capacity": gib * GI}))
}

pub fn csi_driver(name: &str, attaches: bool) -> Json {
    global("storage.k8s.io/v1", "CSIDriver", name).spec(json!({"attachRequired": attaches}))
}

pub fn lvm_node(name: &str, groups: &[Value]) -> Json {
    object("local.openebs.io/v1alpha1", "LVMNode", name).with(json!({"volumeGroups": groups}))
}

pub fn group(name: &str, size: u64, free: u64) -> Value {
    json!({"name": name, "size": format!("{size}Gi"), "free": free * GI})
}

/// A JSON merge patch.
pub fn merged(mut target: Value, patch: Value) -> Value {
    json_patch::merge(&mut target, &patch);
    target
}

impl Json {
    pub fn name(&self) -> String {
        let [namespace, name] = ["namespace", "name"].map(|field| self.0["metadata"][field].as_str().unwrap());
        format!("{namespace}/{name}")
    }

    pub fn with(self, patch: Value) -> Self {
        Self(merged(self.0, patch))
    }

    pub fn meta(self, patch: Value) -> Self {
        self.with(json!({"metadata": patch}))
    }

    pub fn spec(self, patch: Value) -> Self {
        self.with(json!({"spec": patch}))
    }

    pub fn label(self, key: &str, value: &str) -> Self {
        self.meta(json!({"labels": {key: value}}))
    }

    pub fn annotation(self, key: &str, value: impl Into<Value>) -> Self {
        self.meta(json!({"annotations": {key: value.into()}}))
    }

    pub fn phase(self, phase: &str) -> Self {
        self.with(json!({"status": {"phase": phase}}))
    }

    /// A pod that runs and is Ready.
    pub fn ready(self) -> Self {
        self.with(json!({"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}))
    }

    pub fn controlled_by(self, kind: &str, name: &str) -> Self {
        self.meta(json!({"ownerReferences": [{"kind": kind, "name": name, "controller": true}]}))
    }

    pub fn terminating(self) -> Self {
        self.meta(json!({"deletionTimestamp": "2030-01-01T00:00:00Z"}))
    }

    /// A node that is ready, with room for many pods.
    pub fn with_cpus(self, cpus: u32) -> Self {
        let resources = json!({"cpu": cpus.to_string(), "memory": "256Gi", "pods": "250"});
        let conditions = json!([{"type": "Ready", "status": "True"}]);
        self.with(json!({"status": {"capacity": resources, "allocatable": resources, "conditions": conditions}}))
    }

    /// TopoLVM's report for one of a node's device classes.
    pub fn reporting(self, device_class: &str, gib: u64) -> Self {
        self.annotation(&format!("capacity.topolvm.io/{device_class}"), (gib * GI).to_string())
    }

    pub fn requesting(self, size: impl Into<Value>) -> Self {
        self.spec(json!({"resources": {"requests": {"storage": size.into()}}}))
    }

    /// As the claim is once both the scheduler and the PV controller have written to it.
    pub fn pinned_to(self, node: &str) -> Self {
        self.annotation(SELECTED_NODE, node).annotation("volume.kubernetes.io/storage-provisioner", "some")
    }

    pub fn reachable_from(self, key: &str, value: &str) -> Self {
        let term = json!({"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]});
        self.spec(json!({"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}))
    }

    pub fn using(self, claims: &[&str]) -> Self {
        let volume = |name| json!({"name": name, "persistentVolumeClaim": {"claimName": name}});
        self.spec(json!({"volumes": Vec::from_iter(claims.iter().map(volume))}))
    }

    pub fn avoiding(self, term: Value) -> Self {
        self.spec(json!({"affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}))
    }

    pub fn seeking(self, term: Value) -> Self {
        self.spec(json!({"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}))
    }

    pub fn tainted(self, key: &str, effect: &str) -> Self {
        self.spec(json!({"taints": [{"key": key, "effect": effect}]}))
    }

    pub fn tolerating(self, key: &str) -> Self {
        self.spec(json!({"tolerations": [{"key": key, "operator": "Exists"}]}))
    }

    /// For a pod that has its container.
    pub fn on_host_port(mut self, port: u16) -> Self {
        self.0["spec"]["containers"][0]["ports"] = json!([{"containerPort": port, "hostPort": port}]);
        self
    }

    pub fn spreading(self, constraint: Value) -> Self {
        let defaults = json!({"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"});
        self.spec(json!({"topologySpreadConstraints": [merged(defaults, constraint)]}))
    }

    /// Gives the pod one container, which asks for this.
    pub fn needing(self, requests: Value) -> Self {
        self.spec(json!({"containers": [{"name": "main", "resources": {"requests": requests}}]}))
    }

    pub fn needing_cpus(self, cpus: u32) -> Self {
        self.needing(json!({"cpu": cpus}))
    }

    pub fn owned_by(self, kind: &str) -> Self {
        self.meta(json!({"ownerReferences": [{"apiVersion": "apps/v1", "kind": kind, "name": "owner"}]}))
    }

    pub fn running_once(self) -> Self {
        self.spec(json!({"restartPolicy": "Never"}))
    }

    pub fn priority(self, priority: i32) -> Self {
        self.spec(json!({"priority": priority}))
    }

    pub fn bound_to(self, node: &str) -> Self {
        self.spec(json!({"nodeName": node}))
    }

    pub fn nominated_to(self, node: &str) -> Self {
        self.with(json!({"status": {"nominatedNodeName": node}}))
    }

    pub fn unschedulable(self, message: &str) -> Self {
        self.with(json!({"status": {"conditions": [{"type": "PodScheduled", "status": "False", "message": message}]}}))
    }
}
