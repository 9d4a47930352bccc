//! The objects of DirectPV, Longhorn and TopoLVM, with the fields that their CRDs have. Sizes are in bytes.

use serde_json::{Value, json};

use super::objects::{Json, global, merged, object};

pub const DIRECTPV_NODE: &str = "directpv.min.io/node";
const LONGHORN: &str = "longhorn.io/v1beta2";

/// `volumes` are the names and sizes of those on it.
pub fn drive(node: &str, name: &str, size: u64, volumes: &[(&str, u64)]) -> Json {
    let used: u64 = volumes.iter().map(|(_, bytes)| bytes).sum();
    let finalizers = Vec::from_iter(volumes.iter().map(|(name, _)| format!("directpv.min.io.volume/{name}")));
    let status =
        json!({"status": "Ready", "totalCapacity": size, "allocatedCapacity": used, "freeCapacity": size - used});
    global("directpv.min.io/v1beta1", "DirectPVDrive", &format!("{node}-{name}"))
        .label(DIRECTPV_NODE, node)
        .meta(json!({"finalizers": finalizers}))
        .with(json!({"status": status}))
}

fn healthy() -> Value {
    json!([{"type": "Ready", "status": "True"}, {"type": "Schedulable", "status": "True"}])
}

/// Without disks.
pub fn longhorn_node(name: &str) -> Json {
    object(LONGHORN, "Node", name)
        .spec(json!({"allowScheduling": true}))
        .with(json!({"status": {"conditions": healthy()}}))
}

/// Its name is that of [`Json::with_disk`].
pub fn longhorn_replica(volume: &str, node: &str, disk: &str, bytes: u64) -> Json {
    let spec = json!({"volumeName": volume, "volumeSize": bytes.to_string(), "nodeID": node, "diskID": format!("{node}-{disk}")});
    object(LONGHORN, "Replica", &format!("{volume}-r-{node}")).spec(spec)
}

pub fn longhorn_setting(name: &str, value: &str) -> Json {
    object(LONGHORN, "Setting", name).with(json!({"value": value}))
}

impl Json {
    /// For a Longhorn node. `volumes` are those that have a replica on the disk.
    pub fn with_disk(self, disk: &str, size: u64, volumes: &[(&str, u64)]) -> Self {
        let node = self.0["metadata"]["name"].as_str().unwrap().to_owned();
        let scheduled =
            volumes.iter().fold(json!({}), |all, (it, bytes)| merged(all, json!({format!("{it}-r-{node}"): bytes})));
        let status = json!({
            "conditions": healthy(),
            "diskUUID": format!("{node}-{disk}"),
            "storageMaximum": size,
            "storageAvailable": size,
            "storageScheduled": volumes.iter().map(|(_, bytes)| bytes).sum::<u64>(),
            "scheduledReplica": scheduled,
        });
        self.spec(json!({"disks": {disk: {"allowScheduling": true, "diskType": "filesystem", "storageReserved": 0}}}))
            .with(json!({"status": {"diskStatus": {disk: status}}}))
    }
}

/// TopoLVM's ConfigMap, in which the device class `ssd` is `thin` or `thick`.
pub fn lvmd_config(provisioning: &str) -> Json {
    let file = format!("device-classes: [{{name: ssd, default: true, type: {provisioning}}}]");
    object("v1", "ConfigMap", "topolvm-system/topolvm-lvmd-0").with(json!({"data": {"lvmd.yaml": file}}))
}
