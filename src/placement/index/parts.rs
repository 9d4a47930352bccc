//! Reports that a driver spreads over several objects.

use crate::placement::model::{Key, Kind, Name, Part};
use crate::placement::store::{Entry, Table, Tag};

#[derive(Clone)]
pub(super) struct PartEntry {
    pub id: (Kind, Key),
    pub part: Part,
}

impl Entry for PartEntry {
    type Key = (Kind, Key);

    fn key(&self) -> Option<&Self::Key> {
        Some(&self.id)
    }

    fn tags(&self) -> impl Iterator<Item = Tag> {
        let Part { source, node, assemble, .. } = &self.part;
        let speaking = assemble.iter().flat_map(move |_| [Tag::of(source), Tag::of((node, source))]);
        speaking.chain([Tag::of((source, node))])
    }
}

impl Table<PartEntry> {
    /// Those that speak for a node, or for any.
    pub(super) fn speakers(&self, source: &Name, node: &Option<Name>) -> Vec<PartEntry> {
        let near = self.tagged(if node.is_some() { Tag::of((node, source)) } else { Tag::of(source) });
        near.map(|(_, it)| it).filter(|it| it.part.source == *source && it.part.assemble.is_some()).cloned().collect()
    }

    /// Only those of its own namespace, which is the driver's.
    pub(super) fn concerning(
        &self,
        PartEntry { id: (_, key), part: Part { source, node, .. } }: &PartEntry,
    ) -> Vec<&Part> {
        let near = self.tagged_any([Tag::of((source, node)), Tag::of((source, &None::<Name>))]);
        let own = near.filter(|(_, it)| it.id.1.namespace == key.namespace).map(|(_, it)| &it.part);
        own.filter(|it| it.source == *source && (it.node.is_none() || it.node == *node)).collect()
    }
}
