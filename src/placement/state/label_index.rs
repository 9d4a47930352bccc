use std::collections::BTreeSet;
use std::hash::BuildHasher;

use foldhash::fast::FixedState;

use crate::placement::{Labels, Name, Operator, Requirement, Selector, Site};

/// The hash of a label within a scope, or of the scope alone. Collisions only add candidates, which callers test.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tag(u32);

impl Tag {
    pub fn of(scope: Option<&Name>, label: Option<(&Name, &Name)>) -> Self {
        Self(FixedState::default().hash_one((scope, label)) as u32)
    }

    /// The tags that an object with these labels carries.
    pub fn all<'a>(scope: Option<&'a Name>, labels: &'a Labels) -> impl Iterator<Item = Self> + 'a {
        labels.iter().map(Some).chain([None]).map(move |label| Self::of(scope, label))
    }

    fn any_of(scope: Option<&Name>, requirement: &Requirement) -> impl Iterator<Item = Self> {
        requirement.values.iter().map(move |value| Self::of(scope, Some((&requirement.key, value))))
    }
}

/// Finds the objects that may match a selector, or the selectors that may match an object, without a scan.
#[derive(Debug, Default)]
pub struct LabelIndex(BTreeSet<(Tag, u32)>);

impl LabelIndex {
    /// Returns whether any entry was new.
    pub fn insert(&mut self, tags: impl IntoIterator<Item = Tag>, id: u32) -> bool {
        tags.into_iter().fold(false, |new, tag| self.0.insert((tag, id)) | new)
    }

    pub fn remove(&mut self, tags: impl IntoIterator<Item = Tag>, id: u32) {
        for tag in tags {
            self.0.remove(&(tag, id));
        }
    }

    /// An id comes once for each of its tags that is asked for.
    pub fn find(&self, tags: impl IntoIterator<Item = Tag>) -> impl Iterator<Item = u32> {
        tags.into_iter().flat_map(|tag| self.0.range((tag, 0)..=(tag, u32::MAX)).map(|(_, id)| *id))
    }

    /// Tags of which every match of the selector carries one, chosen to be rare in this index.
    pub fn anchors(&self, scope: Option<&Name>, selector: &Selector) -> Vec<Tag> {
        // Counting further would cost more than a poor choice does.
        const ENOUGH: usize = 64;
        let positive = selector.requirements().iter().filter(|it| it.operator == Operator::In);
        let tags = positive.map(|requirement| Tag::any_of(scope, requirement).collect::<Vec<_>>());
        tags.min_by_key(|tags| self.find(tags.iter().copied()).take(ENOUGH).count())
            .unwrap_or_else(|| vec![Tag::of(scope, None)])
    }

    /// A superset of the selector's matches, in ascending order.
    pub fn candidates(&self, scope: Option<&Name>, selector: &Selector) -> Vec<u32> {
        self.distinct(self.anchors(scope, selector))
    }

    pub fn distinct(&self, tags: impl IntoIterator<Item = Tag>) -> Vec<u32> {
        let mut ids: Vec<u32> = self.find(tags).collect();
        ids.sort_unstable();
        ids.dedup();
        ids
    }
}

/// The label keys that rules select by. Most labels are in no rule, and are left out of an index to save memory.
#[derive(Debug, Default)]
pub struct UsedKeys(Vec<Name>);

impl UsedKeys {
    /// Each new key costs one pass over all that is indexed.
    const MAX: usize = 64;

    /// Returns whether the selectors brought a new key.
    pub fn learn<'a>(&mut self, selectors: impl Iterator<Item = &'a Selector>) -> bool {
        let known = self.0.len();
        for requirement in selectors.flat_map(Selector::requirements).filter(|it| it.operator == Operator::In) {
            if self.0.len() < Self::MAX && !self.0.contains(&requirement.key) {
                self.0.push(requirement.key.clone());
            }
        }
        self.0.len() > known
    }

    pub fn tags<'a>(&'a self, scope: &'a Name, labels: &'a Labels) -> impl Iterator<Item = Tag> {
        labels.iter().filter(|(key, _)| self.0.contains(key)).map(|label| Tag::of(Some(scope), Some(label)))
    }

    /// The part of a selector that the index can answer.
    pub fn part_of(&self, selector: &Selector) -> Selector {
        let is_indexed = |it: &&Requirement| it.operator == Operator::In && self.0.contains(&it.key);
        selector.requirements().iter().filter(is_indexed).cloned().collect()
    }
}

/// Tags of which every node in the site carries one. They depend on the site alone, so they need not be stored.
pub fn site_tags(site: &Site) -> impl Iterator<Item = Tag> {
    site.terms().iter().flat_map(|term| {
        let positive = term.requirements().iter().filter(|it| it.operator == Operator::In);
        match positive.min_by_key(|it| it.is_regional()) {
            Some(requirement) => Tag::any_of(None, requirement).collect(),
            None => vec![Tag::of(None, None)],
        }
    })
}
