//! The objects from which a driver's reports are put together, for a driver that spreads them over several.

use crate::placement::model::{Key, Kind, Name, Part};
use crate::placement::store::{Entry, Table, Tag};

/// Identifies the API object that a part was read from.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct PartKey {
    pub kind: Kind,
    pub object: Key,
}

/// A part, and the object that it was read from.
#[derive(Clone)]
pub(super) struct PartEntry {
    pub key: PartKey,
    pub part: Part,
}

impl Entry for PartEntry {
    type Key = PartKey;

    fn key(&self) -> Option<&Self::Key> {
        Some(&self.key)
    }

    fn tags(&self) -> impl Iterator<Item = Tag> {
        let Part { source, node, assemble, replica, .. } = &self.part;
        // The order within a pair matters: (node, source) finds only assemblers, and (source, node) every part.
        let as_assembler = assemble.is_some().then(|| [Tag::of(source), Tag::of((node, source))]);
        as_assembler.into_iter().flatten().chain([Tag::of((source, node))]).chain(replica.map(|it| Tag::of(it.volume)))
    }
}

impl Table<PartEntry> {
    /// The source's parts that assemble the reports of this node, or of every node for `None`.
    pub(super) fn assemblers(&self, source: &Name, node: &Option<Name>) -> Vec<PartEntry> {
        let tag = if node.is_some() { Tag::of((node, source)) } else { Tag::of(source) };
        let candidates = self.tagged(tag).map(|(_, entry)| entry);
        candidates.filter(|entry| entry.part.source == *source && entry.part.assemble.is_some()).cloned().collect()
    }

    /// The source's parts that concern every node. If it has assemblers, only parts in their namespace count.
    pub(super) fn settings_of(&self, source: &str) -> Vec<&Part> {
        let source = Name::from(source);
        let of_source = |tag| self.tagged(tag).map(|(_, entry)| entry).filter(|entry| entry.part.source == source);
        let assembler = of_source(Tag::of(&source)).find(|entry| entry.part.assemble.is_some());
        let settings = of_source(Tag::of((&source, &None::<Name>))).filter(|entry| {
            entry.part.node.is_none()
                && assembler.is_none_or(|it| it.key.object.namespace == entry.key.object.namespace)
        });
        settings.map(|entry| &entry.part).collect()
    }

    /// The parts that an assembler builds its reports from: those of its source that are about its node or about every
    /// node. Only parts in its own namespace count, which is the driver's.
    pub(super) fn inputs_of(&self, assembler: &PartEntry) -> Vec<&Part> {
        let Part { source, node, .. } = &assembler.part;
        self.tagged_any([Tag::of((source, node)), Tag::of((source, &None::<Name>))])
            .filter(|(_, entry)| entry.key.object.namespace == assembler.key.object.namespace)
            .map(|(_, entry)| &entry.part)
            .filter(|part| part.source == *source && (part.node.is_none() || part.node == *node))
            .collect()
    }
}
