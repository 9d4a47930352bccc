//! Where the source of a clone or a restore is.

use super::nodes::NodeId;
use super::objects::Index;
use super::storage::VolumeEntry;
use super::{ClassEntry, Locality};
use crate::placement::model::{Backing, Clones, Key, Lineage, Origin, Replication, Uid, kinds};
use crate::placement::store::Tag;

/// Where the data of a clone's or a restore's source is.
pub enum SourceNode {
    On(NodeId),
    /// Its node has left the cluster.
    Gone,
    /// It exists, but nothing ties it to a node.
    Anywhere,
}

impl Index {
    /// Whether the class's clones and restores must be made on their source's node. A local driver that Berth knows
    /// no better is taken to see only its own node's volumes.
    pub fn restores_in_place(&self, entry: &ClassEntry) -> bool {
        entry.policy.restores_in_place.unwrap_or_else(|| match &entry.class.layout {
            Some(layout) => layout.clones != Clones::Anywhere,
            None => entry.class.replication == Replication::None && self.locality_of(entry) == Locality::Local,
        })
    }

    /// The class of the claim that is cloned, or that the snapshot was taken of, while that claim exists.
    pub fn source_class(&self, origin: &Origin) -> Option<&ClassEntry> {
        let claim = match origin {
            Origin::Claim(claim) => claim.clone(),
            Origin::Snapshot(snapshot) => match self.lineage(kinds::SNAPSHOTS, snapshot)? {
                Lineage::Snapshot { claim, .. } => snapshot.sibling(claim.as_ref()?),
                Lineage::Content { .. } => return None,
            },
        };
        self.class_of(&self.claims.find(&claim)?.claim)
    }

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
        if let Some(volume) = self.driver_volumes.with_handle(wanted) {
            return Some(self.nodes.id(&volume.node).map_or(SourceNode::Gone, SourceNode::On));
        }
        let has_handle =
            |entry: &&VolumeEntry| matches!(&entry.volume.backing, Backing::Csi { handle, .. } if *handle == wanted);
        self.node_of_volume(self.volumes.tagged(Tag::of(wanted)).map(|(_, entry)| entry).find(has_handle)?)
    }
}
