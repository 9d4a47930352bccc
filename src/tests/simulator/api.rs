//! The API server, and Berth's watches of it: in order within a kind, in any order between kinds, and sometimes down.

use std::collections::BTreeMap;
use std::time::Duration;

use super::world::{World, note};
use crate::placement::index::{Listed, View};
use crate::placement::model::{Claim, Key, Kind, Name, Object, Pod, Time, Volume, kinds};

pub const LVM_NODES: Kind = "lvmnodes";
pub const WATCHED: [Kind; 9] = [
    kinds::NODES,
    kinds::NAMESPACES,
    kinds::CLASSES,
    kinds::PODS,
    kinds::CLAIMS,
    kinds::VOLUMES,
    kinds::STATEFUL_SETS,
    kinds::CAPACITIES,
    LVM_NODES,
];
/// The longest that an event is on its way, or that a dead watch goes unnoticed.
pub const LONGEST_DELAY: Duration = Duration::from_secs(2);

#[derive(Default)]
struct Watch {
    /// Events of an earlier connection are lost.
    connection: u64,
    open: bool,
    current: bool,
    last_delivery: Time,
    delay_ms: u64,
}

pub struct Api {
    objects: BTreeMap<Kind, BTreeMap<Key, Object>>,
    watches: BTreeMap<Kind, Watch>,
    version: u64,
    pub last_write: Time,
}

impl Api {
    pub fn new(dice: &mut fastrand::Rng) -> Self {
        let mut watch = || Watch {
            delay_ms: dice.choice([5, 20, 20, 300, LONGEST_DELAY.as_millis() as u64]).unwrap(),
            ..Watch::default()
        };
        Self {
            objects: WATCHED.map(|kind| (kind, BTreeMap::new())).into(),
            watches: WATCHED.map(|kind| (kind, watch())).into(),
            version: 0,
            last_write: Time::LONG_AGO,
        }
    }

    pub fn is_watched(&self, kind: Kind) -> bool {
        self.watches[kind].open
    }

    pub fn pod(&self, key: &Key) -> Option<&Pod> {
        self.objects[kinds::PODS].get(key).and_then(|it| if let Object::Pod(pod) = it { Some(pod) } else { None })
    }

    pub fn claim(&self, key: &Key) -> Option<&Claim> {
        self.objects[kinds::CLAIMS]
            .get(key)
            .and_then(|it| if let Object::Claim(claim) = it { Some(claim) } else { None })
    }

    pub fn volume(&self, name: &Name) -> Option<&Volume> {
        let object = self.objects[kinds::VOLUMES].get(&Key::global(name.clone()));
        object.and_then(|it| if let Object::Volume(volume) = it { Some(volume) } else { None })
    }

    pub fn pods(&self) -> impl Iterator<Item = &Pod> {
        self.objects[kinds::PODS].values().filter_map(|it| if let Object::Pod(pod) = it { Some(pod) } else { None })
    }

    pub fn claims(&self) -> impl Iterator<Item = &Claim> {
        self.objects[kinds::CLAIMS]
            .values()
            .filter_map(|it| if let Object::Claim(claim) = it { Some(claim) } else { None })
    }

    pub fn volumes(&self) -> impl Iterator<Item = &Volume> {
        self.objects[kinds::VOLUMES].values().filter_map(|it| if let Object::Volume(it) = it { Some(it) } else { None })
    }

    pub fn objects(&self) -> impl Iterator<Item = (Kind, &Key, &Object)> {
        self.objects.iter().flat_map(|(kind, objects)| objects.iter().map(|(key, object)| (*kind, key, object)))
    }

    pub fn close_watches(&mut self) {
        self.watches.values_mut().for_each(Watch::close);
    }
}

impl Watch {
    fn close(&mut self) {
        self.connection += 1;
        (self.open, self.current) = (false, false);
    }
}

impl World {
    /// `None` deletes the object. Returns the new resource version.
    pub fn write(&mut self, kind: Kind, key: Key, mut object: Option<Object>) -> u64 {
        self.api.version += 1;
        // A hold that lasts is renewed for ever, and the cluster is quiet all the same.
        if !self.api.pod(&key).is_some_and(|old| old.note().is_some() && object.is_some()) {
            self.api.last_write = self.now;
        }
        self.note_change(&key);
        if let Some(Object::Pod(pod)) = object.clone().or_else(|| self.api.pod(&key).cloned().map(Object::Pod)) {
            self.note_pod_change(&pod);
        }
        match &mut object {
            Some(Object::Claim(claim)) => claim.version = self.api.version,
            Some(Object::Pod(Pod { pending: Some(pending), .. })) => pending.version = self.api.version,
            _ => {}
        }
        let objects = self.api.objects.get_mut(kind).unwrap();
        match object.clone() {
            Some(object) => objects.insert(key.clone(), object),
            None => objects.remove(&key),
        };
        if kind == kinds::CAPACITIES && self.now < self.extender.started + LONGEST_DELAY {
            self.excuse_first_sight();
        }
        let arrival = self.soon(1..self.api.watches[kind].delay_ms + 1);
        let watch = self.api.watches.get_mut(kind).unwrap();
        if watch.open {
            watch.last_delivery = watch.last_delivery.max(arrival);
            let (connection, arrival, version) = (watch.connection, watch.last_delivery, self.api.version);
            self.at(arrival, move |world| {
                if world.api.watches[kind].connection == connection {
                    note!(
                        world,
                        "  berth hears of {kind} {key} (v{version}){}",
                        if object.is_none() { " going" } else { "" }
                    );
                    world.deliver(kind, key, object);
                }
            });
        }
        self.api.version
    }

    pub fn edit_claim(&mut self, key: &Key, edit: impl FnOnce(&mut Claim)) -> Option<u64> {
        let mut claim = self.api.claim(key)?.clone();
        edit(&mut claim);
        Some(self.write(kinds::CLAIMS, key.clone(), Some(Object::Claim(claim))))
    }

    pub fn edit_pod(&mut self, key: &Key, edit: impl FnOnce(&mut Pod)) {
        if let Some(old) = self.api.pod(key) {
            let mut pod = old.clone();
            edit(&mut pod);
            if pod != *old {
                self.write(kinds::PODS, key.clone(), Some(Object::Pod(pod)));
            }
        }
    }

    pub fn edit_volume(&mut self, name: &Name, edit: impl FnOnce(&mut Volume)) {
        if let Some(mut volume) = self.api.volume(name).cloned() {
            edit(&mut volume);
            self.write(kinds::VOLUMES, Key::global(name.clone()), Some(Object::Volume(volume)));
        }
    }

    /// Lists a kind and opens its watch, as the real watcher does.
    pub fn list(&mut self, kind: Kind) {
        if kind == kinds::CAPACITIES {
            self.excuse_first_sight();
        }
        let objects = self.api.objects[kind].clone();
        let mut listed = Listed::default();
        for (key, object) in objects {
            listed.insert(&key);
            self.deliver(kind, key, Some(object));
        }
        let now = self.now;
        let Some(state) = &mut self.extender.state else { return };
        state.retain(kind, listed, now);
        state.set_view(kind, View::Listed, now);
        let watch = self.api.watches.get_mut(kind).unwrap();
        watch.open = true;
        // The first watch ends after a second, and that news is as late as any event.
        let delay = watch.delay_ms;
        self.while_connection_lasts(kind, 1000 + delay..1001 + delay, move |world| {
            world.set_view(kind, View::Current { until: Time::NEVER });
            world.api.watches.get_mut(kind).unwrap().current = true;
            if kinds::ESSENTIAL.iter().all(|kind| world.api.watches[kind].current) {
                world.extender.outages.end(world.now);
            }
        });
    }

    pub fn drop_watch(&mut self, kind: Kind) {
        let watch = self.api.watches.get_mut(kind).unwrap();
        if !watch.open {
            return;
        }
        let unnoticed = LONGEST_DELAY.as_millis() as u64 - watch.delay_ms;
        watch.close();
        if kinds::ESSENTIAL.contains(&kind) {
            // Events that were on their way are lost with it.
            self.extender.outages.begin(self.now);
        }
        note!(self, "the watch of {kind} dies");
        self.while_connection_lasts(kind, 0..unnoticed + 1, move |world| {
            world.set_view(kind, View::Stale);
            world.while_connection_lasts(kind, 100..6000, move |world| {
                note!(world, "berth lists {kind} again");
                world.list(kind);
            });
        });
    }

    pub fn while_connection_lasts(
        &mut self,
        kind: Kind,
        delay: std::ops::Range<u64>,
        action: impl FnOnce(&mut Self) + 'static,
    ) {
        let connection = self.api.watches[kind].connection;
        self.after(delay, move |world| {
            if world.api.watches[kind].connection == connection {
                action(world);
            }
        });
    }

    fn set_view(&mut self, kind: Kind, view: View) {
        if let Some(state) = &mut self.extender.state {
            state.set_view(kind, view, self.now);
        }
    }
}
