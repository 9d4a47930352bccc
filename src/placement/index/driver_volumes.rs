//! Drivers' own objects for their volumes and snapshots, and which of them nothing refers to any more.

use super::Index;
use crate::placement::model::durations::PROVISIONING;
use crate::placement::model::{DriverVolume, Kind, Lineage, Name, Object, Set, Time, Uid, kinds};
use crate::placement::store::{Entry, Table, Tag};

#[derive(Clone)]
pub struct DriverVolumeEntry {
    /// The kind of its object, as kubectl takes it.
    pub kind: Kind,
    pub name: Name,
    pub volume: DriverVolume,
}

impl Entry for DriverVolumeEntry {
    type Key = Name;

    fn key(&self) -> Option<&Name> {
        Some(&self.name)
    }

    fn tags(&self) -> impl Iterator<Item = Tag> {
        self.volume.handle.map(Tag::of).into_iter().chain([Tag::of(&self.volume.node)])
    }
}

impl Table<DriverVolumeEntry> {
    pub(super) fn with_handle(&self, handle: Uid) -> Option<&DriverVolume> {
        self.tagged(Tag::of(handle)).map(|(_, entry)| &entry.volume).find(|volume| volume.handle == Some(handle))
    }
}

impl Index {
    pub(super) fn set_driver_volume(&mut self, kind: Kind, name: &Name, volume: Option<DriverVolume>) {
        if let Some((id, old)) = self.driver_volumes.entry(name)
            && old.kind == kind
        {
            self.driver_volumes.remove(id);
        }
        if let Some(volume) = volume
            && self.driver_volumes.id(name).is_none()
        {
            self.driver_volumes.insert(DriverVolumeEntry { kind, name: name.clone(), volume });
        }
    }

    /// The volumes on a node that take space, although no PV, claim or snapshot refers to them.
    pub fn leaked_volumes_on(&self, node: &Name, now: Time) -> Vec<&DriverVolumeEntry> {
        let is_suspect = |entry: &&DriverVolumeEntry| {
            let DriverVolumeEntry { name, volume, .. } = entry;
            let claim = Uid::of_volume(name);
            let owners = if volume.is_snapshot { kinds::SNAPSHOT_CONTENTS } else { kinds::VOLUMES };
            volume.node == *node
                && !volume.terminating
                && now >= volume.created + PROVISIONING
                && self.views.has_all_of(owners, now)
                && self.volumes.id(name).is_none()
                && !self.claims.tagged(Tag::of(claim)).any(|(_, entry)| entry.claim.uid == claim)
        };
        let on_node = self.driver_volumes.tagged(Tag::of(node)).map(|(_, entry)| entry);
        let mut leaked = Vec::from_iter(on_node.filter(is_suspect));
        if leaked.is_empty() {
            return leaked;
        }
        // A snapshot's object has no PV, and a restored cluster's PVs may have other names.
        let handles = self.handles_in_use(node);
        leaked.retain(|entry| entry.volume.handle.is_none_or(|handle| !handles.contains(&handle)));
        leaked.sort_by_key(|entry| &entry.name);
        leaked
    }

    /// The handles of all snapshots, and of the PVs that may be on the node.
    fn handles_in_use(&self, node: &Name) -> Set<Uid> {
        let of_snapshots = self.all_of(kinds::SNAPSHOT_CONTENTS).filter_map(|(_, object)| match object {
            Object::Lineage(Lineage::Content { snapshot_handle, .. }) => *snapshot_handle,
            _ => None,
        });
        let labels = self.nodes.find(node).into_iter().flat_map(|entry| Tag::of_labels(None, &entry.node.labels));
        let near = self.volumes.tagged_any(labels).filter_map(|(_, entry)| Some(entry.volume.attached()?.handle));
        of_snapshots.chain(near).collect()
    }
}
