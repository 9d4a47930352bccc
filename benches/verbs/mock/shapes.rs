//! What each kind looks like on the wire, with the bulk that a real API server sends and Berth has to skip.

use std::sync::LazyLock;

use serde_json::{Map, Value, json};

use super::template::Template;
use support::kit::objects::{self, GI, HOSTNAME, Json, ZONE, merged, term};

pub const CLAIM_BYTES: u64 = 10 * GI;
pub const REPLICAS_A_SET: usize = 3;
pub const CLASS: &str = "local-ssd";
pub const REVISION: &str = "5d8f7c6b9";
pub const REPLICA_PRIORITY: i32 = 1000;
const NAME: &str = "${name}";
const NAMESPACED: &str = "${namespace}/${name}";
const DRIVER: &str = "topolvm.io";
const LONG_AGO: &str = "2025-01-01T00:00:00Z";
const DIGEST: &str = "sha256:9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08";
/// Brings a Node to 8 kB.
const IMAGES_A_NODE: usize = 22;

pub static NODE: LazyLock<Template> = LazyLock::new(|| Template::new(&node()));
pub static NAMESPACE: LazyLock<Template> = LazyLock::new(|| Template::new(&namespace()));
pub static STORAGE_CLASS: LazyLock<Template> = LazyLock::new(|| Template::new(&storage_class()));
pub static CSI_DRIVER: LazyLock<Template> = LazyLock::new(|| Template::new(&csi_driver()));
pub static STATELESS_POD: LazyLock<Template> = LazyLock::new(|| Template::new(&running(stateless_pod())));
pub static PENDING_STATELESS_POD: LazyLock<Template> = LazyLock::new(|| Template::new(&stateless_pod()));
pub static REPLICA: LazyLock<Template> = LazyLock::new(|| Template::new(&running(replica())));
pub static PENDING_REPLICA: LazyLock<Template> = LazyLock::new(|| Template::new(&replica()));
pub static STATEFUL_SET: LazyLock<Template> = LazyLock::new(|| Template::new(&stateful_set()));
pub static CLAIM: LazyLock<Template> = LazyLock::new(|| Template::new(&bound(claim())));
pub static PENDING_CLAIM: LazyLock<Template> = LazyLock::new(|| Template::new(&claim()));
pub static VOLUME: LazyLock<Template> = LazyLock::new(|| Template::new(&volume()));
pub static LOGICAL_VOLUME: LazyLock<Template> = LazyLock::new(|| Template::new(&logical_volume()));

/// Adds what the API server gives every object.
fn stored(object: Json) -> Value {
    object.meta(json!({"uid": "${uid}", "resourceVersion": "${version}", "creationTimestamp": "${created}"})).0
}

/// Adds `managedFields`, which repeats every key of the object and is often a third of its size.
fn managed(mut object: Value) -> Value {
    fn keys(value: &Value) -> Value {
        match value {
            Value::Object(fields) => fields.iter().map(|(key, value)| (format!("f:{key}"), keys(value))).collect(),
            Value::Array(items) => items.first().map_or_else(|| json!({}), |item| json!({"k:0": keys(item)})),
            _ => Value::Object(Map::new()),
        }
    }
    let entry = |manager: &str, part: &str| {
        json!({"manager": manager, "operation": "Update", "apiVersion": object["apiVersion"], "time": LONG_AGO,
            "fieldsType": "FieldsV1", "fieldsV1": {format!("f:{part}"): keys(&object[part])}})
    };
    object["metadata"]["managedFields"] = json!([entry("kube-controller-manager", "spec"), entry("kubelet", "status")]);
    object
}

fn node() -> Value {
    let resources = json!({"cpu": "32", "memory": "263921456Ki", "ephemeral-storage": "209702892Ki", "pods": "110",
        "hugepages-1Gi": "0", "hugepages-2Mi": "0"});
    let conditions = ["MemoryPressure", "DiskPressure", "PIDPressure", "Ready"].map(|kind| {
        json!({"type": kind, "status": if kind == "Ready" { "True" } else { "False" },
            "lastHeartbeatTime": LONG_AGO, "lastTransitionTime": LONG_AGO,
            "reason": format!("KubeletReports{kind}"), "message": format!("kubelet is posting its {kind} status")})
    });
    let images = (0..IMAGES_A_NODE).map(|index| {
        let image = format!("registry.example/platform/service-{index}");
        json!({"names": [format!("{image}@{DIGEST}"), format!("{image}:v1.24.3")], "sizeBytes": 184_320_517})
    });
    let metadata = json!({
        "labels": {
            "kubernetes.io/arch": "amd64", "kubernetes.io/os": "linux",
            "beta.kubernetes.io/arch": "amd64", "beta.kubernetes.io/os": "linux",
            "node.kubernetes.io/instance-type": "storage.8xlarge", "topology.kubernetes.io/region": "region-1",
            "topology.kubernetes.io/zone": "zone-${zone}", "topology.topolvm.io/node": "${name}",
        },
        "annotations": {
            "capacity.topolvm.io/00default": "${free}", "capacity.topolvm.io/ssd": "${free}",
            "csi.volume.kubernetes.io/nodeid": r#"{"topolvm.io":"${name}"}"#, "node.alpha.kubernetes.io/ttl": "60",
            "volumes.kubernetes.io/controller-managed-attach-detach": "true",
        },
        "finalizers": ["topolvm.io/node"],
    });
    let status = json!({
        "capacity": resources, "allocatable": resources, "conditions": conditions,
        "addresses": [{"type": "InternalIP", "address": "192.0.2.10"}, {"type": "Hostname", "address": "${name}"}],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": 10250}},
        "nodeInfo": {"machineID": "${uid}", "systemUUID": "${uid}", "bootID": "${uid}", "kernelVersion": "6.8.0",
            "osImage": "Linux", "containerRuntimeVersion": "containerd://2.1.4", "kubeletVersion": "v1.34.3",
            "kubeProxyVersion": "", "operatingSystem": "linux", "architecture": "amd64"},
        "images": images.collect::<Value>(),
    });
    let spec = json!({"podCIDR": "10.244.0.0/24", "podCIDRs": ["10.244.0.0/24"], "providerID": "metal://${name}"});
    managed(stored(objects::node(NAME).meta(metadata).spec(spec).with(json!({"status": status}))))
}

fn namespace() -> Value {
    stored(objects::namespace(NAME).label("kubernetes.io/metadata.name", NAME).phase("Active"))
}

fn storage_class() -> Value {
    let parameters = json!({"topolvm.io/device-class": "ssd", "csi.storage.k8s.io/fstype": "xfs"});
    stored(
        objects::class(NAME, DRIVER, parameters).with(json!({"reclaimPolicy": "Delete", "allowVolumeExpansion": true})),
    )
}

fn csi_driver() -> Value {
    stored(objects::csi_driver(NAME, false).spec(json!({"podInfoOnMount": true, "storageCapacity": false})))
}

fn pod(owner_kind: &str, own_volume: &Value) -> Json {
    let environment = ["LOG_LEVEL", "LISTEN_ADDRESS", "METRICS_ADDRESS", "CLUSTER_NAME"]
        .map(|name| json!({"name": name, "value": "a-setting-of-usual-length"}));
    let container = json!({
        "name": "main", "image": "registry.example/platform/service-1:v1.24.3", "imagePullPolicy": "IfNotPresent",
        "env": environment, "ports": [{"name": "main", "containerPort": 8080, "protocol": "TCP"}],
        "resources": {"requests": {"cpu": "250m", "memory": "512Mi"}, "limits": {"memory": "1Gi"}},
        "volumeMounts": [{"name": "data", "mountPath": "/data"},
            {"name": "kube-api-access", "readOnly": true, "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount"}],
        "readinessProbe": {"httpGet": {"path": "/ready", "port": 8080, "scheme": "HTTP"}, "periodSeconds": 10},
        "terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File",
    });
    let token = json!({"name": "kube-api-access", "projected": {"defaultMode": 420, "sources": [
        {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
        {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
    ]}});
    let tolerations = ["not-ready", "unreachable"].map(|taint| {
        json!({"key": format!("node.kubernetes.io/{taint}"), "operator": "Exists", "effect": "NoExecute",
            "tolerationSeconds": 300})
    });
    let metadata = json!({
        "generateName": "${app}-", "labels": {"app": "${app}"},
        "ownerReferences": [{"apiVersion": "apps/v1", "kind": owner_kind, "name": "${app}", "uid": "${ownerUid}",
            "controller": true, "blockOwnerDeletion": true}],
    });
    let spec = json!({
        "volumes": [own_volume, token], "containers": [container], "tolerations": tolerations,
        "restartPolicy": "Always", "terminationGracePeriodSeconds": 30, "dnsPolicy": "ClusterFirst",
        "serviceAccountName": "default", "securityContext": {}, "schedulerName": "berth", "enableServiceLinks": true,
        "preemptionPolicy": "PreemptLowerPriority", "priority": 0,
    });
    let status = json!({"phase": "Pending", "qosClass": "Burstable"});
    objects::pod(NAMESPACED).meta(metadata).spec(spec).with(json!({"status": status}))
}

fn stateless_pod() -> Value {
    managed(stored(
        pod("ReplicaSet", &json!({"name": "data", "emptyDir": {}})).label("pod-template-hash", "7c9d5b6f48"),
    ))
}

fn replica() -> Value {
    let revision = format!("${{app}}-{REVISION}");
    let labels = json!({"apps.kubernetes.io/pod-index": "${ordinal}", "controller-revision-hash": revision,
        "statefulset.kubernetes.io/pod-name": "${name}"});
    let spec = json!({
        "hostname": "${name}", "subdomain": "${app}", "priorityClassName": "database", "priority": REPLICA_PRIORITY,
    });
    let volume = json!({"name": "data", "persistentVolumeClaim": {"claimName": "data-${name}"}});
    let replica = pod("StatefulSet", &volume).meta(json!({"labels": labels})).spec(spec);
    managed(stored(replica.avoiding(term(HOSTNAME, "${app}")).spreading(term(ZONE, "${app}"))))
}

fn stateful_set() -> Value {
    let unadmitted = json!({"volumes": [], "tolerations": null, "priority": null, "hostname": null});
    let pod = Json(json!({"spec": replica()["spec"]})).spec(unadmitted);
    let set = objects::stateful_set("${app}", REPLICAS_A_SET as u32, pod, &[(CLASS, CLAIM_BYTES / GI)]);
    managed(stored(set.meta(json!({"namespace": "${namespace}"}))))
}

fn running(pod: Value) -> Value {
    let conditions = ["PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"]
        .map(|kind| json!({"type": kind, "status": "True", "lastProbeTime": null, "lastTransitionTime": "${created}"}));
    let container = json!({"name": "main", "state": {"running": {"startedAt": "${created}"}}, "lastState": {},
        "ready": true, "started": true, "restartCount": "@{restarts}@", "containerID": "containerd://${uid}",
        "image": "registry.example/platform/service-1:v1.24.3",
        "imageID": format!("registry.example/platform/service-1@{DIGEST}")});
    let status = json!({"phase": "Running", "conditions": conditions, "hostIP": "192.0.2.10", "podIP": "10.244.0.7",
        "podIPs": [{"ip": "10.244.0.7"}], "startTime": "${created}", "containerStatuses": [container]});
    managed(merged(pod, json!({"spec": {"nodeName": "${node}"}, "status": status})))
}

fn claim() -> Value {
    let metadata = json!({"labels": {"app": "${app}"}, "annotations": "@{annotations}@",
        "finalizers": ["kubernetes.io/pvc-protection"]});
    let claim = objects::claim(NAMESPACED, CLASS, 0).requesting("${size}").spec(json!({"volumeMode": "Filesystem"}));
    managed(stored(claim.meta(metadata).phase("Pending")))
}

fn bound(claim: Value) -> Value {
    let status = json!({"phase": "Bound", "accessModes": ["ReadWriteOnce"], "capacity": {"storage": "${size}"}});
    managed(merged(claim, json!({"spec": {"volumeName": "pvc-${uid}"}, "status": status})))
}

fn volume() -> Value {
    let metadata = json!({"annotations": {"pv.kubernetes.io/provisioned-by": DRIVER},
        "finalizers": ["external-provisioner.volume.kubernetes.io/finalizer", "kubernetes.io/pv-protection"]});
    let claim = objects::claim("${claimNamespace}/${claim}", CLASS, 0)
        .requesting("${size}")
        .meta(json!({"uid": "${claimUid}"}));
    let spec = json!({
        "volumeMode": "Filesystem", "claimRef": {"kind": "PersistentVolumeClaim", "apiVersion": "v1"},
        "csi": {"volumeHandle": "${handle}", "fsType": "xfs",
            "volumeAttributes": {"storage.kubernetes.io/csiProvisionerIdentity": "1735689600000-8081-topolvm.io"}},
    });
    let status = json!({"phase": "Bound", "lastPhaseTransitionTime": "${created}"});
    let volume = objects::volume_for(NAME, &claim.0, DRIVER, ("topology.topolvm.io/node", "${node}"));
    managed(stored(volume.meta(metadata).spec(spec).with(json!({"status": status}))))
}

fn logical_volume() -> Value {
    let body = json!({
        "metadata": {"finalizers": ["topolvm.io/logicalvolume"]},
        "spec": {"name": "${name}", "nodeName": "${node}", "deviceClass": "ssd", "size": "${size}"},
        "status": {"volumeID": "${handle}", "currentSize": "${size}"},
    });
    managed(stored(objects::global("topolvm.io/v1", "LogicalVolume", NAME).with(body)))
}
