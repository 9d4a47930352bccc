//! The truth about every node's disks, which only the driver knows.

use std::collections::{BTreeMap, HashMap};

/// A volume group or ZFS pool.
#[derive(Clone, Copy, Debug)]
pub struct Group {
    pub size: u64,
    pub used: u64,
}

impl Group {
    pub fn free(&self) -> u64 {
        self.size - self.used
    }
}

#[derive(Clone, Debug)]
pub struct Volume {
    pub node: String,
    /// The index among the node's groups.
    pub group: usize,
    pub bytes: u64,
}

#[derive(Default)]
pub struct Disks {
    pub nodes: BTreeMap<String, Vec<Group>>,
    /// By the name of the PV.
    pub volumes: HashMap<String, Volume>,
}

impl Disks {
    /// Takes the group with the least free space that fits, as OpenEBS does. `None` means that the node is full.
    pub fn carve(&mut self, name: &str, node: &str, bytes: u64) -> Option<Volume> {
        let fitting = self.nodes.get_mut(node)?.iter_mut().enumerate().filter(|(_, group)| group.free() >= bytes);
        let (index, group) = fitting.min_by_key(|(_, group)| group.free())?;
        group.used += bytes;
        let volume = Volume { node: node.to_owned(), group: index, bytes };
        self.volumes.insert(name.to_owned(), volume.clone());
        Some(volume)
    }

    pub fn erase(&mut self, name: &str) -> Option<Volume> {
        let volume = self.volumes.remove(name)?;
        self.nodes.get_mut(&volume.node).unwrap()[volume.group].used -= volume.bytes;
        Some(volume)
    }
}
