//! The pools that drivers report, and the look-ups of pools by node, class, volume and reporting object.

use smallvec::SmallVec;

use crate::placement::model::{
    CAPACITY_OBJECTS, DECLARED, Key, Kind, Labels, Name, PoolKey, ReportedCapacity, Role, Uid,
};
use crate::placement::store::{Entry, Id, Table, Tag};

pub type PoolId = Id<PoolEntry>;
pub type PoolIds = SmallVec<[PoolId; 2]>;

/// A pool that is reported, or that was and still has something allocated in it.
#[derive(Clone)]
pub struct PoolEntry {
    pub key: PoolKey,
    /// The kind of object that reports it.
    pub kind: Kind,
    pub(super) reports: Vec<PoolReport>,
}

/// What one object reports of a pool.
#[derive(Clone)]
pub(super) struct PoolReport {
    pub reporter: Key,
    pub capacity: ReportedCapacity,
}

impl PoolEntry {
    /// The pool's reported capacity. Several reports are duplicates, and the one with the least free bytes counts.
    pub fn reported(&self) -> Option<&ReportedCapacity> {
        self.reports.iter().map(|report| &report.capacity).min_by_key(|capacity| capacity.free)
    }

    /// The name by which a class or a volume knows the pool: its volume group's for a thin pool, and else its own.
    pub(super) fn group(&self) -> &Name {
        match self.reported().map(|capacity| &capacity.role) {
            Some(Role::ThinIn(group)) => group,
            _ => &self.key.name,
        }
    }

    /// The class that the pool is named after, if it is declared or comes from CSIStorageCapacity objects.
    pub fn class(&self) -> Option<&Name> {
        (self.key.source == *CAPACITY_OBJECTS || self.is_declared()).then_some(&self.key.name)
    }

    pub fn is_declared(&self) -> bool {
        self.key.source == *DECLARED
    }
}

impl Entry for PoolEntry {
    type Key = PoolKey;

    fn key(&self) -> Option<&Self::Key> {
        Some(&self.key)
    }

    fn tags(&self) -> impl Iterator<Item = Tag> {
        let PoolKey { source, node_selector, .. } = &self.key;
        let reporters = self.reports.iter().map(|report| Tag::of((self.kind, &report.reporter)));
        let own =
            [Tag::of((source, node_selector))].into_iter().chain(self.class().map(|class| Tag::of((source, class))));
        let listed = self.reports.iter().flat_map(|report| &report.capacity.listing).flat_map(|listing| listing.keys());
        own.chain(Tag::of_node_selector(node_selector)).chain(reporters).chain(listed.map(Tag::of))
    }
}

impl Table<PoolEntry> {
    /// The pools with the same source and node selector as this one. Only these can be one shared pool.
    pub fn family_of(&self, pool: &PoolKey) -> PoolIds {
        let candidates = self.tagged(Tag::of((&pool.source, &pool.node_selector)));
        candidates
            .filter(|(_, other)| other.key.source == pool.source && other.key.node_selector == pool.node_selector)
            .map(|(id, _)| id)
            .collect()
    }

    /// The source's pools that are named after the class.
    pub(super) fn of_class<'a>(&'a self, source: &Name, class: &Name) -> impl Iterator<Item = &'a PoolEntry> {
        let candidates = self.tagged(Tag::of((source, class))).map(|(_, pool)| pool);
        candidates.filter(move |pool| pool.key.source == *source && pool.key.name == *class)
    }

    /// The pools whose report lists the volume.
    pub fn listing(&self, volume: Uid) -> PoolIds {
        let candidates = self.tagged(Tag::of(volume));
        candidates
            .filter(|(_, pool)| pool.reported().is_some_and(|capacity| capacity.lists(volume)))
            .map(|(id, _)| id)
            .collect()
    }

    /// The pools that a node with these labels can use.
    pub(super) fn serving(&self, node: &Labels) -> PoolIds {
        let candidates = self.tagged_any(Tag::of_labels(None, node));
        candidates.filter(|(_, pool)| pool.key.node_selector.contains(node)).map(|(id, _)| id).collect()
    }

    pub(super) fn reported_by(&self, kind: Kind, from: &Key) -> PoolIds {
        let is_reported =
            |pool: &PoolEntry| pool.kind == kind && pool.reports.iter().any(|report| report.reporter == *from);
        self.tagged(Tag::of((kind, from))).filter(|(_, pool)| is_reported(pool)).map(|(id, _)| id).collect()
    }
}
