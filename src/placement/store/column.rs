//! Extra data on the values of a table, kept outside of it.

use derive_where::derive_where;

use super::id::Id;
use super::slots::Slots;

/// A map from the ids of a `Table<V>` to `T`. It keeps each whole id, so a later value in the same slot does not
/// inherit the data.
#[derive_where(Clone, Default)]
pub struct Column<V, T>(Slots<(Id<V>, T)>);

impl<V, T: Clone> Column<V, T> {
    #[inline]
    pub fn get(&self, id: Id<V>) -> Option<&T> {
        self.0.get(id.slot()).filter(|(own, _)| *own == id).map(|(_, value)| value)
    }

    pub fn get_mut(&mut self, id: Id<V>) -> Option<&mut T> {
        self.0.get_mut(id.slot()).filter(|(own, _)| *own == id).map(|(_, value)| value)
    }

    pub fn insert(&mut self, id: Id<V>, value: T) {
        self.0.insert(id.slot(), (id, value));
    }

    pub fn remove(&mut self, id: Id<V>) -> Option<T> {
        self.get(id)?;
        self.0.remove(id.slot()).map(|(_, value)| value)
    }
}
