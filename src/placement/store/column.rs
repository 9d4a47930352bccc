use derive_where::derive_where;

use super::id::Id;

/// What one part knows of the values in another's table.
#[derive_where(Default)]
pub struct Column<V, T>(Vec<Option<(Id<V>, T)>>);

impl<V, T> Column<V, T> {
    #[inline]
    pub fn get(&self, id: Id<V>) -> Option<&T> {
        self.0.get(id.slot())?.as_ref().filter(|(own, _)| *own == id).map(|(_, value)| value)
    }

    pub fn get_mut(&mut self, id: Id<V>) -> Option<&mut T> {
        self.0.get_mut(id.slot())?.as_mut().filter(|(own, _)| *own == id).map(|(_, value)| value)
    }

    pub fn insert(&mut self, id: Id<V>, value: T) {
        self.0.resize_with(self.0.len().max(id.slot() + 1), || None);
        if let Some(slot) = self.0.get_mut(id.slot()) {
            *slot = Some((id, value));
        }
    }

    pub fn remove(&mut self, id: Id<V>) -> Option<T> {
        self.0.get_mut(id.slot())?.take_if(|(own, _)| *own == id).map(|(_, value)| value)
    }
}
