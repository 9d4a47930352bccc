//! Where the source of a clone or a restore is.

use super::nodes::NodeId;
use super::objects::Index;
use super::storage::VolumeEntry;
use crate::placement::model::{Backing, Key, Lineage, Object, Origin, Uid, kinds};

/// Where the data of a clone's or a restore's source is.
pub enum SourceNode {
    On(NodeId),
    /// Its node has left the cluster.
    Gone,
    /// It exists, but nothing ties it to a node.
    Anywhere,
}

impl Index {
    /// Where the source's data is. `None` while the source does not exist or is not ready.
    pub fn source_node(&self, origin: &Origin) -> Option<SourceNode> {
        let snapshot = match origin {
            Origin::Claim(key) => return self.node_of_claim(key),
            Origin::Snapshot(key) => key,
        };
        let Lineage::Snapshot { content, claim, .. } = self.lineage(kinds::SNAPSHOTS, snapshot)? else {
            return None;
        };
        let of_source_claim = || self.node_of_claim(&snapshot.sibling(claim.as_ref()?));
        let content = content.clone().and_then(|name| self.lineage(kinds::SNAPSHOT_CONTENTS, &Key::global(name)));
        let Some(Lineage::Content { snapshot_handle, volume_handle, .. }) = content else {
            return of_source_claim();
        };
        let by_handle =
            [snapshot_handle, volume_handle].into_iter().flatten().find_map(|handle| self.node_of_handle(*handle));
        // A claim of the source's name may be a new one on another node, so it is only the last resort.
        Some(by_handle.or_else(of_source_claim).unwrap_or(SourceNode::Anywhere))
    }

    fn node_of_claim(&self, key: &Key) -> Option<SourceNode> {
        let entry = self.claims.find(key)?;
        match self.volumes.of_claim(&entry.claim) {
            Some((_, volume)) => self.node_of_volume(volume),
            None => entry.home().map(SourceNode::On),
        }
    }

    fn node_of_volume(&self, volume: &VolumeEntry) -> Option<SourceNode> {
        match volume.home() {
            Some(node) => Some(SourceNode::On(node)),
            None if self.is_lost(volume, None) => Some(SourceNode::Gone),
            None if volume.is_tied() => None,
            None => Some(SourceNode::Anywhere),
        }
    }

    /// The node of a snapshot or volume handle, by the driver's own object or else by the PV with that handle.
    fn node_of_handle(&self, wanted: Uid) -> Option<SourceNode> {
        for object in self.others.values().flat_map(|objects| objects.values()) {
            if let Object::Lineage(Lineage::Handle { handle, node }) = object
                && *handle == Some(wanted)
            {
                return Some(self.nodes.id(node).map_or(SourceNode::Gone, SourceNode::On));
            }
        }
        let has_handle =
            |entry: &&VolumeEntry| matches!(&entry.volume.backing, Backing::Csi { handle, .. } if *handle == wanted);
        self.node_of_volume(self.volumes.values().find(has_handle)?)
    }
}
