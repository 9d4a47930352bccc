//! The record that Berth leaves on a replica's claim. If its format drifts from this one, Berth rewrites the claims
//! at start-up, and the report shows how many.

use jiff::Timestamp;
use serde_json::json;

use super::objects::{Replica, node_name};
use super::shapes::{self, CLAIM_BYTES};
use support::kit::objects::RECORD;

pub fn annotation(replica: Replica, node: usize, pool_size: u64, time: Timestamp) -> (String, String) {
    let labels = json!({
        "app": replica.app(),
        "apps.kubernetes.io/pod-index": replica.ordinal.to_string(),
        "controller-revision-hash": format!("{}-{}", replica.app(), shapes::REVISION),
        "statefulset.kubernetes.io/pod-name": replica.pod_name(),
    });
    let apart = json!({
        "topologyKey": "kubernetes.io/hostname",
        "selector": [{"key": "app", "operator": "In", "values": [replica.app()]}],
    });
    let record = json!({
        "version": 1, "claimUid": replica.claim_uid(), "node": node_name(node), "bytes": CLAIM_BYTES,
        "pool": "ssd", "poolBytes": pool_size, "time": time, "reason": "Placed",
        "pod": {"name": replica.pod_name(), "uid": replica.pod_uid(), "labels": labels,
            "priority": shapes::REPLICA_PRIORITY, "antiAffinity": [apart]},
    });
    (RECORD.to_owned(), record.to_string())
}
