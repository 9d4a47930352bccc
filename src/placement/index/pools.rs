//! What drivers say of their pools.

use smallvec::SmallVec;

use crate::placement::model::{CAPACITY_OBJECTS, Figure, Key, Kind, Labels, Name, PoolKey, Role};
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
    pub(super) reports: Vec<(Key, Figure)>,
}

impl PoolEntry {
    /// The least of the reports, which are duplicates if there are several.
    pub fn figure(&self) -> Option<&Figure> {
        self.reports.iter().map(|(_, figure)| figure).min_by_key(|figure| figure.free)
    }

    /// The name by which a class or a volume knows it.
    pub(super) fn group(&self) -> &Name {
        match self.figure().map(|figure| &figure.role) {
            Some(Role::ThinIn(group)) => group,
            _ => &self.key.name,
        }
    }

    /// The class whose capacity objects report it.
    pub fn class(&self) -> Option<&Name> {
        (self.key.source == *CAPACITY_OBJECTS).then_some(&self.key.name)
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
        let own = [Tag::of((source, site))].into_iter().chain(self.class().map(Tag::of));
        own.chain(Tag::of_site(site)).chain(reporters)
    }
}

impl Table<PoolEntry> {
    /// The pools of one source at one site. Only these can be twins.
    pub fn family_of(&self, pool: &PoolKey) -> PoolIds {
        let near = self.tagged(Tag::of((&pool.source, &pool.site)));
        near.filter(|(_, it)| it.key.source == pool.source && it.key.site == pool.site).map(|(id, _)| id).collect()
    }

    pub(super) fn of_class(&self, class: &Name) -> impl Iterator<Item = &PoolEntry> {
        self.tagged(Tag::of(class)).map(|(_, pool)| pool).filter(move |pool| pool.class() == Some(class))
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
