//! What etcd is to an API server: current objects, versions, and recent history for watches.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use jiff::Timestamp;
use tokio::sync::watch;

use super::objects::{Kind, Object};

/// Changes kept for each kind: more than a minute's worth, which outlasts any list.
const HISTORY: usize = 100_000;

pub struct Stored {
    pub object: Object,
    pub version: u64,
    created: Timestamp,
}

impl Stored {
    pub fn write_json(&self, out: &mut String) {
        self.object.write_json(out, self.version, self.created);
    }

    pub fn json(&self) -> String {
        let mut out = String::new();
        self.write_json(&mut out);
        out
    }
}

/// A watch event's type and object.
pub type Change = (&'static str, Arc<Stored>);

#[derive(Default)]
struct Collection {
    objects: BTreeMap<String, Arc<Stored>>,
    history: VecDeque<Change>,
    /// No watch can resume from an earlier version.
    oldest: u64,
    changed: watch::Sender<()>,
}

pub struct Store {
    version: u64,
    collections: BTreeMap<Kind, Collection>,
}

impl Store {
    pub fn new() -> Self {
        Self { version: 1, collections: Kind::SERVED.map(|(kind, ..)| (kind, Collection::default())).into() }
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn get(&self, kind: Kind, key: &str) -> Option<Arc<Stored>> {
        self.collections[&kind].objects.get(key).cloned()
    }

    pub fn list(&self, kind: Kind) -> Vec<Arc<Stored>> {
        self.collections[&kind].objects.values().cloned().collect()
    }

    /// `None` if that part of history is gone.
    pub fn changes_after(&self, kind: Kind, version: u64) -> Option<Vec<Change>> {
        let Collection { history, oldest, .. } = &self.collections[&kind];
        let first = history.partition_point(|(_, stored)| stored.version <= version);
        (version >= *oldest).then(|| history.range(first..).cloned().collect())
    }

    pub fn subscribe(&self, kind: Kind) -> watch::Receiver<()> {
        self.collections[&kind].changed.subscribe()
    }

    pub fn create(&mut self, object: Object, created: Timestamp) -> Arc<Stored> {
        self.commit("ADDED", object, created)
    }

    pub fn update(&mut self, kind: Kind, key: &str, change: impl FnOnce(&mut Object)) -> Option<Arc<Stored>> {
        let old = self.get(kind, key)?;
        let mut object = old.object.clone();
        change(&mut object);
        Some(self.commit("MODIFIED", object, old.created))
    }

    pub fn delete(&mut self, kind: Kind, key: &str) {
        let old = self.get(kind, key).expect("only what exists is deleted");
        self.commit("DELETED", old.object.clone(), old.created);
        self.collections.entry(kind).or_default().objects.remove(key);
    }

    /// Forgets all history, so that every watch, open or resumed, gets 410 Gone.
    pub fn compact(&mut self) {
        self.version += 1;
        for collection in self.collections.values_mut() {
            collection.history.clear();
            collection.oldest = self.version;
            collection.changed.send_replace(());
        }
    }

    fn commit(&mut self, event: &'static str, object: Object, created: Timestamp) -> Arc<Stored> {
        self.version += 1;
        let collection = self.collections.entry(object.kind()).or_default();
        let stored = Arc::new(Stored { object, version: self.version, created });
        collection.objects.insert(stored.object.key(), stored.clone());
        collection.history.push_back((event, stored.clone()));
        if collection.history.len() > HISTORY
            && let Some((_, dropped)) = collection.history.pop_front()
        {
            collection.oldest = dropped.version;
        }
        collection.changed.send_replace(());
        stored
    }
}
