//! Any CSI driver may publish a CSIStorageCapacity for each class and topology segment.
//!
//! This describes the objects that external-provisioner 6.3 writes.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::driver::Driver;
use crate::manifest::{LabelSelector, Manifest, Meta, Quantity, Resource, Text};
use crate::placement::model::{CAPACITY_OBJECTS, Key, Object, PoolKey, Report, ReportedCapacity, Role, kinds};

/// How long an object may be out of date: a poll every minute, on top of the driver's own poll and a queue that drains
/// at one write a second.
const LAG: Duration = Duration::from_secs(150);

static RESOURCES: [Resource; 1] =
    [Resource::namespaced::<Capacity>(kinds::CAPACITIES, "storage.k8s.io/v1", "CSIStorageCapacity")];

pub struct Source;

impl Driver for Source {
    fn resources(&self) -> &'static [Resource] {
        &RESOURCES
    }
}

/// A CSIStorageCapacity.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Capacity {
    metadata: Meta,
    storage_class_name: Text,
    /// Absent matches no node, and empty matches all.
    node_topology: Option<LabelSelector>,
    capacity: Option<Quantity>,
    maximum_volume_size: Option<Quantity>,
}

impl Manifest for Capacity {
    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn reduce(&self, _: &Key) -> Object {
        let capacity = self.capacity.map(|size| size.0);
        let maximum = self.maximum_volume_size.map(|size| size.0);
        // Drivers often give the free space as the largest volume. That is no limit of its own: freed space lifts it.
        let largest_volume = if maximum == capacity { None } else { maximum };
        // As for kube-scheduler, an object with neither field has no space.
        let free = capacity.or(maximum).unwrap_or(0);
        let node_selector = self.node_topology.iter().map(LabelSelector::reduce).collect();
        Object::Reports(vec![Report {
            pool: PoolKey { source: CAPACITY_OBJECTS.clone(), node_selector, name: (&self.storage_class_name).into() },
            reported: ReportedCapacity { largest_volume, role: Role::MaybeShared, ..ReportedCapacity::new(free, LAG) },
        }])
    }
}
