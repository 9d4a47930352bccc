//! Where the source of a clone or a restore is.

use super::nodes::NodeId;
use super::objects::Index;
use super::storage::VolumeEntry;
use crate::placement::model::{Backing, Key, Lineage, Object, Origin, Uid, kinds};

pub enum SourceNode {
    On(NodeId),
    Gone,
    /// It exists, but nothing ties it to a node.
    Anywhere,
}

impl Index {
    /// `None` while the source does not exist or is not ready.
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
        let by_handle = [snapshot_handle, volume_handle].into_iter().flatten().find_map(|it| self.node_of_handle(*it));
        // A claim of the source's name may be a new one on another node, so it is only the last resort.
        Some(by_handle.or_else(of_source_claim).unwrap_or(SourceNode::Anywhere))
    }

    fn node_of_claim(&self, key: &Key) -> Option<SourceNode> {
        let entry = self.claims.find(key)?;
        self.volumes.of_claim(&entry.claim).map_or(entry.home().map(SourceNode::On), |(_, it)| self.node_of_volume(it))
    }

    fn node_of_volume(&self, volume: &VolumeEntry) -> Option<SourceNode> {
        match volume.home() {
            Some(node) => Some(SourceNode::On(node)),
            None if self.is_lost(volume, None) => Some(SourceNode::Gone),
            None => (!volume.is_tied()).then_some(SourceNode::Anywhere),
        }
    }

    fn node_of_handle(&self, wanted: Uid) -> Option<SourceNode> {
        let by_driver = self.others.values().flat_map(|all| all.values()).find_map(|object| match object {
            Object::Lineage(Lineage::Handle { handle, node }) if *handle == Some(wanted) => Some(self.nodes.id(node)),
            _ => None,
        });
        let has_handle =
            |it: &&VolumeEntry| matches!(&it.volume.backing, Backing::Csi { handle, .. } if *handle == wanted);
        let by_volume = || self.node_of_volume(self.volumes.values().find(has_handle)?);
        by_driver.map(|node| node.map_or(SourceNode::Gone, SourceNode::On)).or_else(by_volume)
    }
}
