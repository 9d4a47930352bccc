//! LINSTOR publishes CSIStorageCapacity for each node, but with remote access each is a sum over many nodes.
//!
//! It mirrors `GetCapacity` in `pkg/driver/driver.go` and `CapacityBytes` in `pkg/client/linstor.go`, linstor-csi 1.12.

use itertools::Itertools;
use serde::Deserialize;

use super::driver::{Driver, Parameters};
use crate::input::Dialect;
use crate::placement::model::{Name, Profile, ReplicaRules, Replication};

const PROVISIONER: &str = "linstor.csi.linbit.com";

pub struct Source;

/// One entry of the parameter `allowRemoteVolumeAccess`, where that is a YAML list.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AccessRule {
    /// The node labels that a pod's node must share with a replica's.
    #[serde(default)]
    from_same: Vec<Name>,
}

impl Driver for Source {
    fn profile(&self, provisioner: &str, parameters: &Parameters<'_>) -> Option<Profile> {
        if provisioner != PROVISIONER {
            return None;
        }
        // A parameter may be written with or without the provisioner's prefix.
        let get = |key: &str| {
            parameters.get_in_any_case(&format!("{PROVISIONER}/{key}")).or_else(|| parameters.get_in_any_case(key))
        };
        let count = match get("nodeList") {
            Some(nodes) => u32::try_from(nodes.split_whitespace().count()).ok(),
            None => get("placementCount").or_else(|| get("autoPlace")).and_then(|count| count.parse().ok()),
        };
        let count = count.unwrap_or(1).max(1);
        let has_network_layer = get("layerList").is_none_or(|layers| {
            layers.split_whitespace().any(|it| it.eq_ignore_ascii_case("drbd") || it.eq_ignore_ascii_case("nvme"))
        });
        let replication = match get("allowRemoteVolumeAccess").map(str::trim) {
            Some("false" | "False" | "FALSE" | "f" | "F" | "0") => Replication::Beside(count),
            None if !has_network_layer => Replication::Beside(count),
            rules => {
                let rules: Vec<Vec<AccessRule>> =
                    rules.and_then(|it| Dialect::Config.parse(it).ok()).unwrap_or_default();
                Replication::Summed(
                    count,
                    rules.into_iter().flatten().flat_map(|it| it.from_same).sorted().dedup().collect(),
                )
            }
        };
        // Each entry is `LABEL` or `LABEL=VALUE`.
        let labels = |key| get(key).unwrap_or("").split_whitespace().map(|it| it.strip_prefix("Aux/").unwrap_or(it));
        let with_value = |entry: &str| match entry.split_once('=') {
            Some((label, value)) => (label.into(), Some(value.into())),
            None => (entry.into(), None),
        };
        let replicas = ReplicaRules {
            // With a value, it only names nodes to avoid where that is possible.
            on_different: labels("replicasOnDifferent").filter(|it| !it.contains('=')).map(Name::from).collect(),
            on_same: labels("replicasOnSame").map(with_value).collect(),
            ..ReplicaRules::default()
        };
        Some(Profile {
            replicas,
            store: get("storagePool").map(|pools| pools.split_whitespace().sorted().join(" ").as_str().into()),
            known_local: replication == Replication::Beside(1),
            replication,
            // Nothing in a class says whether its storage pool is thin.
            may_report_real_space: true,
            ..Profile::default()
        })
    }
}
