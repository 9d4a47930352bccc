use std::hash::{BuildHasher, Hash};
use std::sync::Arc;

use foldhash::fast::FixedState;

use crate::placement::model::{Labels, Name, NodeSelector, Requirement};

/// While a copy of the state lives, each write duplicates one.
const SHARDS: usize = 512;

/// The hash of something that a value is found by. A collision only adds a candidate, so every look-up tests its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Tag(u32);

impl Tag {
    pub fn of(value: impl Hash) -> Self {
        Self(FixedState::default().hash_one(value) as u32)
    }

    /// A label in a namespace or in any; or without a label, that scope itself.
    pub fn of_label(namespace: Option<&Name>, label: Option<(&Name, &Name)>) -> Self {
        Self::of((namespace, label))
    }

    pub fn of_labels<'a>(namespace: Option<&'a Name>, labels: &'a Labels) -> impl Iterator<Item = Self> {
        labels.iter().map(Some).chain([None]).map(move |label| Self::of_label(namespace, label))
    }

    /// Whatever meets an `In` requirement has one of these.
    pub(super) fn of_values(namespace: Option<&Name>, requirement: &Requirement) -> Vec<Self> {
        requirement.values.iter().map(|value| Self::of_label(namespace, Some((&requirement.key, value)))).collect()
    }

    /// Every node in the site has one of these.
    pub fn of_site(site: &NodeSelector) -> impl Iterator<Item = Self> {
        site.terms().iter().flat_map(|term| {
            let narrowest = term.lists().min_by_key(|it| (!it.seems_to_name_nodes(), it.is_regional()));
            narrowest.map_or_else(|| vec![Self::of_label(None, None)], |it| Self::of_values(None, it))
        })
    }
}

/// The slots that have each tag. A clone shares each shard until one side changes it.
///
/// A shard is a sorted list. A tree takes twice the memory, and to move even 50,000 entries takes only microseconds.
#[derive(Clone)]
pub(super) struct TagIndex(Vec<Arc<Shard>>);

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
        for entry in tags.into_iter().map(|tag| (tag, slot as u32)) {
            if let Some(shard) = self.shard(entry.0)
                && let Err(at) = shard.binary_search(&entry)
            {
                // Doubling would leave a third of the memory empty.
                shard.reserve_exact(if shard.len() == shard.capacity() { shard.len() / 8 + 4 } else { 0 });
                shard.insert(at, entry);
            }
        }
    }

    pub fn remove(&mut self, tags: impl IntoIterator<Item = Tag>, slot: usize) {
        for entry in tags.into_iter().map(|tag| (tag, slot as u32)) {
            if let Some(shard) = self.shard(entry.0)
                && let Ok(at) = shard.binary_search(&entry)
            {
                shard.remove(at);
            }
        }
    }

    fn shard(&mut self, tag: Tag) -> Option<&mut Shard> {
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
        assert_ne!(Vec::from_iter(Tag::of_site(&a)), Vec::from_iter(Tag::of_site(&b)));
    }
}
