//! The truth about every node's disks, which only the driver knows.

use std::collections::BTreeMap;

/// A volume group or ZFS pool.
#[derive(Clone, Copy, Debug)]
pub struct Group {
    /// Less foreign use.
    pub size: u64,
    pub used: u64,
}

impl Group {
    pub fn empty(size: u64) -> Self {
        Self { size, used: 0 }
    }

    pub fn free(&self) -> u64 {
        self.size - self.used
    }
}

#[derive(Clone, Debug)]
pub struct Volume<Node> {
    pub node: Node,
    /// The index among the node's groups.
    pub group: usize,
    pub bytes: u64,
}

pub struct Disks<Node, Name> {
    pub nodes: BTreeMap<Node, Vec<Group>>,
    pub volumes: BTreeMap<Name, Volume<Node>>,
}

impl<Node, Name> Default for Disks<Node, Name> {
    fn default() -> Self {
        Self { nodes: BTreeMap::new(), volumes: BTreeMap::new() }
    }
}

/// Of the allowed groups, the one with the least free space that fits, as OpenEBS takes it.
pub fn fullest(free: &[i128], allowed: &[usize], bytes: u64) -> Option<usize> {
    allowed.iter().copied().filter(|group| free[*group] >= bytes.into()).min_by_key(|group| free[*group])
}

/// As DirectPV takes it.
pub fn roomiest(free: &[i128], allowed: &[usize], bytes: u64) -> Option<usize> {
    allowed.iter().copied().filter(|group| free[*group] >= bytes.into()).max_by_key(|group| free[*group])
}

impl<Node: Ord + Clone, Name: Ord> Disks<Node, Name> {
    pub fn free(&self, node: &Node) -> Vec<i128> {
        self.nodes.get(node).into_iter().flatten().map(|group| group.free().into()).collect()
    }

    pub fn group_mut(&mut self, node: &Node, group: usize) -> &mut Group {
        &mut self.nodes.get_mut(node).unwrap()[group]
    }

    /// Makes a volume, or gives one its new size.
    pub fn carve(&mut self, name: Name, volume: Volume<Node>) {
        self.erase(&name);
        self.group_mut(&volume.node, volume.group).used += volume.bytes;
        self.volumes.insert(name, volume);
    }

    pub fn erase(&mut self, name: &Name) -> Option<Volume<Node>> {
        let volume = self.volumes.remove(name)?;
        self.group_mut(&volume.node, volume.group).used -= volume.bytes;
        Some(volume)
    }
}
