//! Tags, the hashes by which a table finds its values, and the index from a tag to its slots.

use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use foldhash::fast::FixedState;

use crate::placement::model::{Labels, Name, NodeSelector, Requirement};

/// How many lists the index is split into. While a copy of the state lives, a write duplicates one of them.
const SHARDS: usize = 512;

/// The hash of something that a value is found by. A collision only adds a candidate, so every look-up tests its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tag(u32);

impl Tag {
    pub fn of(value: impl Hash) -> Self {
        Self(FixedState::default().hash_one(value) as u32)
    }

    /// The tag of a label in one namespace, or in any for `None`. Without a label, it is the tag of that scope itself.
    pub fn of_label(namespace: Option<&Name>, label: Option<(&Name, &Name)>) -> Self {
        Self::of((namespace, label))
    }

    /// The tag of each label, and the tag of the scope itself.
    pub fn of_labels<'a>(namespace: Option<&'a Name>, labels: &'a Labels) -> impl Iterator<Item = Self> {
        labels.iter().map(Some).chain([None]).map(move |label| Self::of_label(namespace, label))
    }

    /// The tags under which a selector that matches these labels is filed: in their namespace, or across namespaces.
    pub fn of_labels_in_any_scope<'a>(namespace: &'a Name, labels: &'a Labels) -> impl Iterator<Item = Self> {
        [Some(namespace), None].into_iter().flat_map(|scope| Self::of_labels(scope, labels))
    }

    /// Whatever meets an `In` requirement has one of these.
    pub(super) fn of_values(namespace: Option<&Name>, requirement: &Requirement) -> Vec<Self> {
        requirement.values.iter().map(|value| Self::of_label(namespace, Some((&requirement.key, value)))).collect()
    }

    /// Tags of which every node that matches the selector has at least one. Each term gives those of its narrowest `In`
    /// requirement, or else the tag that all nodes have.
    pub fn of_node_selector(node_selector: &NodeSelector) -> impl Iterator<Item = Self> {
        node_selector.terms().iter().flat_map(|term| {
            let narrowest = term.lists().min_by_key(|list| (!list.seems_to_name_nodes(), list.is_regional()));
            match narrowest {
                Some(list) => Self::of_values(None, list),
                None => vec![Self::of_label(None, None)],
            }
        })
    }
}

/// The slots that have each tag. A clone shares each shard until one side changes it.
///
/// A shard is a sorted list. A tree takes twice the memory, and to move even 50,000 entries takes only microseconds.
#[derive(Clone)]
pub(super) struct TagIndex(Vec<Arc<Shard>>);

/// Pairs of a tag and a slot, sorted.
type Shard = Vec<(Tag, u32)>;

impl Default for TagIndex {
    fn default() -> Self {
        Self(std::iter::repeat_n(Arc::default(), SHARDS).collect())
    }
}

impl TagIndex {
    pub fn slots(&self, tag: Tag) -> impl Iterator<Item = usize> {
        let shard = self.0.get(tag.0 as usize % SHARDS).map_or(&[][..], |shard| shard);
        let from = shard.iter().skip(shard.partition_point(|(own, _)| *own < tag));
        from.take_while(move |(own, _)| *own == tag).map(|(_, slot)| *slot as usize)
    }

    pub fn insert(&mut self, tags: impl IntoIterator<Item = Tag>, slot: usize) {
        for tag in tags {
            let entry = (tag, slot as u32);
            if let Some(shard) = self.shard_mut(tag)
                && let Err(at) = shard.binary_search(&entry)
            {
                // Doubling would leave a third of the memory empty.
                if shard.len() == shard.capacity() {
                    shard.reserve_exact(shard.len() / 8 + 4);
                }
                shard.insert(at, entry);
            }
        }
    }

    pub fn remove(&mut self, tags: impl IntoIterator<Item = Tag>, slot: usize) {
        for tag in tags {
            let entry = (tag, slot as u32);
            if let Some(shard) = self.shard_mut(tag)
                && let Ok(at) = shard.binary_search(&entry)
            {
                shard.remove(at);
            }
        }
    }

    fn shard_mut(&mut self, tag: Tag) -> Option<&mut Shard> {
        self.0.get_mut(tag.0 as usize % SHARDS).map(Arc::make_mut)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_site_is_filed_under_its_node_and_not_under_what_all_nodes_share() {
        let of_directpv = |node| {
            let pairs = [("identity", "directpv-min-io"), ("node", node), ("rack", "default"), ("zone", "default")];
            let term = pairs.map(|(key, value)| Requirement::equals(&*format!("directpv.min.io/{key}"), value));
            NodeSelector::from_iter([term.into_iter().collect()])
        };
        let [a, b] = ["a", "b"].map(of_directpv);
        assert_ne!(Vec::from_iter(Tag::of_node_selector(&a)), Vec::from_iter(Tag::of_node_selector(&b)));
    }
}
