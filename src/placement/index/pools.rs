//! What drivers say of their pools.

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
    /// By the object that gives each.
    pub(super) reports: Vec<(Key, ReportedCapacity)>,
}

impl PoolEntry {
    /// The least of the reports, which are duplicates if there are several.
    pub fn figure(&self) -> Option<&ReportedCapacity> {
        self.reports.iter().map(|(_, figure)| figure).min_by_key(|figure| figure.free)
    }

    /// The name by which a class or a volume knows it.
    pub(super) fn group(&self) -> &Name {
        match self.figure().map(|figure| &figure.role) {
            Some(Role::ThinIn(group)) => group,
            _ => &self.key.name,
        }
    }

    /// The class that it is named after: it is declared for that, or that one's capacity objects report it.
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
        let PoolKey { source, site, .. } = &self.key;
        let reporters = self.reports.iter().map(|(from, _)| Tag::of((self.kind, from)));
        let own = [Tag::of((source, site))].into_iter().chain(self.class().map(|class| Tag::of((source, class))));
        let listed = self.reports.iter().flat_map(|(_, figure)| &figure.listing).flat_map(|listing| listing.keys());
        own.chain(Tag::of_site(site)).chain(reporters).chain(listed.map(Tag::of))
    }
}

impl Table<PoolEntry> {
    /// The pools of one source at one site. Only these can be twins.
    pub fn family_of(&self, pool: &PoolKey) -> PoolIds {
        let near = self.tagged(Tag::of((&pool.source, &pool.site)));
        near.filter(|(_, it)| it.key.source == pool.source && it.key.site == pool.site).map(|(id, _)| id).collect()
    }

    pub(super) fn of_class<'a>(&'a self, source: &Name, class: &Name) -> impl Iterator<Item = &'a PoolEntry> {
        let near = self.tagged(Tag::of((source, class))).map(|(_, pool)| pool);
        near.filter(move |pool| pool.key.source == *source && pool.key.name == *class)
    }

    /// Those whose figure includes the volume.
    pub fn listing(&self, volume: Uid) -> PoolIds {
        let near = self.tagged(Tag::of(volume));
        near.filter(|(_, pool)| pool.figure().is_some_and(|it| it.lists(volume))).map(|(id, _)| id).collect()
    }

    pub(super) fn serving(&self, node: &Labels) -> PoolIds {
        let near = self.tagged_any(Tag::of_labels(None, node));
        near.filter(|(_, pool)| pool.key.site.contains(node)).map(|(id, _)| id).collect()
    }

    pub(super) fn reported_by(&self, kind: Kind, from: &Key) -> PoolIds {
        let is_its = |pool: &PoolEntry| pool.kind == kind && pool.reports.iter().any(|(own, _)| own == from);
        self.tagged(Tag::of((kind, from))).filter(|(_, pool)| is_its(pool)).map(|(id, _)| id).collect()
    }
}
