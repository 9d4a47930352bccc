//! The sparse, copy-on-write array under a table or a column.

use std::sync::Arc;

use derive_where::derive_where;

/// How many slots are copied together on the first write after a clone.
const CHUNK: usize = 32;

/// Values by slot. A clone shares each chunk until one side changes it, so the state is copied in a few milliseconds
/// while the scheduler waits. A persistent tree would do that too, but filter looks up thousands of slots a request.
#[derive_where(Clone, Default)]
pub(super) struct Slots<T>(Vec<Arc<[Option<T>; CHUNK]>>);

impl<T> Slots<T> {
    #[inline]
    pub fn get(&self, slot: usize) -> Option<&T> {
        self.0.get(slot / CHUNK)?.get(slot % CHUNK)?.as_ref()
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, &T)> {
        let all = self.0.iter().flat_map(|chunk| chunk.iter()).enumerate();
        all.filter_map(|(slot, value)| Some((slot, value.as_ref()?)))
    }
}

impl<T: Clone> Slots<T> {
    pub fn get_mut(&mut self, slot: usize) -> Option<&mut T> {
        self.place(slot)?.as_mut()
    }

    pub fn insert(&mut self, slot: usize, value: T) {
        self.0.resize_with(self.0.len().max(slot / CHUNK + 1), Arc::default);
        if let Some(place) = self.place(slot) {
            *place = Some(value);
        }
    }

    pub fn remove(&mut self, slot: usize) -> Option<T> {
        self.place(slot)?.take()
    }

    /// The slot for writing. Its chunk is copied first if a clone shares it.
    fn place(&mut self, slot: usize) -> Option<&mut Option<T>> {
        Arc::make_mut(self.0.get_mut(slot / CHUNK)?).get_mut(slot % CHUNK)
    }
}
