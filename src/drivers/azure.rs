//! Azure's local disks publish CSIStorageCapacity. Their PVs have no node affinity, and a pod that starts on another
//! node gets an empty volume while the old one is erased.
//!
//! This describes release 0.3 of the driver.

use super::VolumeFacts;
use super::driver::{Driver, Parameters};
use crate::manifest::{Meta, TextMap};
use crate::placement::model::{Name, Profile, Refusals};

const PROVISIONER: &str = "localdisk.csi.acstor.io";
/// The PV annotation that the driver writes once it has recreated a volume on another node.
const PRESENT_NODE: &str = "localdisk.csi.acstor.io/selected-node";
/// The volume attribute that names the node on which the volume was created.
const FIRST_NODE: &str = "localdisk.csi.acstor.io/selected-initial-node";
/// The volume attribute that is `durability` if a pod must wait for its node, and otherwise `availability`.
const FAILOVER_MODE: &str = "localdisk.csi.acstor.io/failover-mode";

pub struct Source;

impl Driver for Source {
    fn is_local(&self, provisioner: &str) -> bool {
        provisioner == PROVISIONER
    }

    fn profile(&self, provisioner: &str, _: &Parameters<'_>) -> Option<Profile> {
        if !self.is_local(provisioner) {
            return None;
        }
        Some(Profile { refuses: Refusals::SEVERAL_NODES, ..Profile::default() })
    }

    fn volume_facts(&self, driver: &str, volume: &Meta, attributes: &TextMap) -> Option<VolumeFacts> {
        if driver != PROVISIONER {
            return None;
        }
        let mut stated = volume.annotation(PRESENT_NODE).into_iter().chain(attributes.get(FIRST_NODE));
        Some(VolumeFacts {
            node: stated.find(|node| !node.is_empty()).map(Name::from),
            fails_over: attributes.get(FAILOVER_MODE).is_none_or(|mode| &**mode != "durability"),
            ..VolumeFacts::default()
        })
    }
}
