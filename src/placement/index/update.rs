//! Takes objects in and out, and notes what must be derived afresh for that.

use super::changes::Event;
use super::claimless::Fingerprint;
use super::classes::{ClassEntry, Evidence};
use super::nodes::Reach;
use super::objects::Index;
use super::outdated::{ClaimRead, Outdated};
use super::pools::PoolId;
use super::storage::{ClaimEntry, ClaimId, Locality, VolumeEntry};
use super::views::View;
use crate::placement::model::durations::VIEW_SKEW;
use crate::placement::model::{
    Backing, Claim, Class, Key, Kind, Name, Node, NodeSelector, Object, Pod, Record, Replication, Shared, StatefulSet,
    Time, Uid, Volume, kinds,
};
use crate::placement::store::Tag;

/// The objects that one list had. A hash set would take three times the memory while it grows.
#[derive(Default)]
pub struct Listed(Vec<Fingerprint>);

impl Listed {
    pub fn insert(&mut self, key: &Key) {
        self.0.push(key.into());
    }
}

impl Index {
    pub fn put(&mut self, kind: Kind, key: Key, object: Object, now: Time) {
        self.views.note_object(kind, now);
        if !self.unreadable.is_empty() {
            self.unreadable.remove(&(kind, key.clone()));
        }
        match object {
            Object::Node(node, reports) => {
                self.set_node(&key.name, Some(node));
                self.set_reports(kind, &key, self.with_declared(&key.name, reports));
            }
            Object::Part(part) => self.set_part(kind, &key, Some(part)),
            Object::Registered(drivers) => self.set_drivers(&key.name, Some(drivers)),
            Object::Class(class) => self.set_class(key.name, Some(class)),
            Object::Pod(mut pod) => {
                let is_watched = matches!(self.views.get(kind), View::Current { until } if now < until);
                self.pods.date(&mut pod, is_watched, now);
                self.set_pod(&key, Some(pod));
            }
            Object::Claim(claim) => self.put_claim(claim, now),
            Object::Volume(volume) => self.put_volume(volume, now),
            Object::Reports(reports) => self.set_reports(kind, &key, reports),
            Object::StatefulSet(set) => self.set_stateful_set(&key, Some(set)),
            // Only commands read these, and a command reads the cluster once, so none expires later.
            Object::SignOfLife(sign) if !sign.holds_at(now) => self.set_other(kind, key, None),
            Object::DisruptionBudget(_)
            | Object::Driver(_)
            | Object::Karpenter(_)
            | Object::Lineage(_)
            | Object::Namespace(_)
            | Object::SignOfLife(_) => self.set_other(kind, key, Some(object)),
            // Its last good version stands, except for figures: an old one could pass for free space.
            Object::Unreadable { pinned } => {
                self.set_part(kind, &key, None);
                self.set_reports(kind, &key, Vec::new());
                self.unreadable.insert((kind, key), pinned);
            }
        }
    }

    pub fn remove(&mut self, kind: Kind, key: &Key) {
        match kind {
            kinds::NODES => self.set_node(&key.name, None),
            kinds::CLASSES => self.set_class(key.name.clone(), None),
            kinds::PODS => self.set_pod(key, None),
            kinds::CLAIMS => self.remove_claim(key),
            kinds::VOLUMES => self.remove_volume(&key.name),
            kinds::STATEFUL_SETS => self.set_stateful_set(key, None),
            kinds::CSI_NODES => self.set_drivers(&key.name, None),
            _ => {
                self.set_part(kind, key, None);
                self.set_other(kind, key.clone(), None);
            }
        }
        self.set_reports(kind, key, Vec::new());
        self.unreadable.remove(&(kind, key.clone()));
    }

    /// Ends a list: objects that were deleted while nobody watched get no event of their own.
    pub fn retain(&mut self, kind: Kind, Listed(mut listed): Listed) {
        listed.sort_unstable();
        let is_listed = |fingerprint| listed.binary_search(&fingerprint).is_ok();
        let global = |name: &Name| Key::global(name.clone());
        let own: Box<dyn Iterator<Item = Key>> = match kind {
            kinds::NODES => Box::new(self.nodes.values().map(|it| global(&it.node.name))),
            kinds::CLASSES => Box::new(self.classes.keys().map(global)),
            kinds::PODS => Box::new(self.pods.values().map(|it| it.key.clone())),
            kinds::CLAIMS => Box::new(self.claims.values().map(|it| it.claim.key.clone())),
            kinds::VOLUMES => Box::new(self.volumes.values().map(|it| global(&it.volume.name))),
            kinds::STATEFUL_SETS => Box::new(self.stateful_sets.values().map(|it| it.key().clone())),
            kinds::CSI_NODES => Box::new(self.drivers.keys().map(global)),
            _ => {
                let parts = self.parts.values().filter(|it| it.id.0 == kind).map(|it| &it.id.1);
                Box::new(self.all_of(kind).map(|(key, _)| key).chain(parts).cloned())
            }
        };
        let reporters = self.pools.values().filter(|it| it.kind == kind).flat_map(|it| &it.reports).map(|(key, _)| key);
        let unreadable = self.unreadable.keys().filter(|(own, _)| *own == kind).map(|(_, key)| key);
        let all = own.chain(reporters.chain(unreadable).cloned());
        for key in std::collections::BTreeSet::from_iter(all.filter(|key| !is_listed(key.into()))) {
            self.remove(kind, &key);
        }
        match kind {
            kinds::CLAIMS => self.outdated = Outdated::default(),
            kinds::PODS => {
                for (uid, node) in self.pods.retain_claimless(is_listed) {
                    self.touch_claims(Tag::of(uid));
                    self.stale_loads.extend(self.nodes.id(&node));
                }
            }
            _ => {}
        }
    }

    pub fn set_view(&mut self, kind: Kind, view: View, now: Time) {
        let was_absent = self.views.get(kind) == View::Absent;
        self.views.set(kind, view, now);
        if was_absent != (view == View::Absent) {
            Vec::from_iter(self.classes.keys().cloned()).iter().for_each(|class| self.weigh_evidence(class));
        }
    }

    /// Takes the result of reading a claim. `expected` is the UID that Berth had before.
    pub fn confirm(&mut self, read: ClaimRead, expected: Option<Uid>, now: Time) {
        let own = self.claims.find(&read.claim).map(|entry| &entry.claim);
        self.outdated.compare(read, own, expected, now);
    }

    /// Berth's own record, before the watch shows it.
    pub fn note_record(&mut self, id: ClaimId, record: Record, version: u64) {
        self.claims.edit(id, |entry| {
            if entry.claim.version <= version {
                (entry.claim.record, entry.recorded_version) = (Some(Box::new(record)), version);
            }
        });
    }

    /// For a pool without a figure, once nothing is allocated in it.
    pub fn drop_pool(&mut self, id: PoolId) {
        if let Some(pool) = self.pools.remove(id) {
            self.touch_site(&pool.key, true);
        }
    }

    fn set_other(&mut self, kind: Kind, key: Key, object: Option<Object>) {
        let (name, before) = (key.name.clone(), self.csi_driver(&key.name));
        let all = std::sync::Arc::make_mut(self.others.entry(kind).or_default());
        match object {
            Some(object) => all.insert(key, object),
            None => all.remove(&key),
        };
        if before != self.csi_driver(&name) {
            self.touch_volumes_where(|it| matches!(&it.backing, Backing::Csi { driver, .. } if *driver == name));
        }
    }

    fn set_stateful_set(&mut self, key: &Key, set: Option<StatefulSet>) {
        if self.stateful_sets.find(key) != set.as_ref() {
            self.stateful_sets.id(key).and_then(|id| self.stateful_sets.remove(id));
            set.into_iter().for_each(|set| _ = self.stateful_sets.insert(set));
        }
    }

    fn set_drivers(&mut self, node: &Name, drivers: Option<Shared<Box<[Name]>>>) {
        match drivers {
            Some(drivers) => self.drivers.insert(node.clone(), drivers),
            None => self.drivers.remove(node),
        };
        self.stale_nodes.extend(self.nodes.id(node));
    }

    fn set_node(&mut self, name: &Name, node: Option<Node>) {
        let new = node.as_ref().map(|node| node.labels.clone()).unwrap_or_default();
        let old = self.nodes.set(name, node);
        if old != new {
            self.stale_nodes.extend(self.nodes.id(name));
            self.stale_loads.extend(self.nodes.id(name));
            self.events.extend(self.pods.near_nomination(name).map(Event::Pod));
            [&old, &new].into_iter().for_each(|labels| self.touch_near(labels));
            let sums_by_label =
                |it: &&Class| matches!(&it.replication, Replication::Summed(_, keys) if !keys.is_empty());
            self.stale_sums
                .extend(self.classes.values().map(|it| &it.class).filter(sums_by_label).map(|it| it.name.clone()));
            // One node's labels can change what a key says of every volume that has it.
            for key in self.nodes.relabel(&old, &new) {
                self.touch_volumes_where(|it| {
                    it.site.iter().flat_map(NodeSelector::requirements).any(|it| it.key == key)
                });
            }
        }
    }

    fn set_class(&mut self, name: Name, class: Option<Class>) {
        if self.classes.get(&name).map(|entry| &entry.class) == class.as_ref() {
            return;
        }
        let policy = self.policies.of(&name).clone();
        match class {
            Some(class) => {
                self.classes.insert(name.clone(), ClassEntry { class, policy, evidence: Evidence::default() })
            }
            None => self.classes.remove(&name),
        };
        self.weigh_evidence(&name);
        self.touch_class(&name);
        self.stale_sums.insert(name.clone());
        self.stale_nodes.extend(self.nodes.iter().map(|(id, _)| id));
        let allowed = self.pools.iter().filter(|(_, pool)| self.classes.get(&name).is_some_and(|it| it.allows(pool)));
        self.events.extend(allowed.map(|(id, _)| Event::Pool(id)));
    }

    fn set_pod(&mut self, key: &Key, mut pod: Option<Pod>) {
        if let Some(pending) = pod.as_mut().and_then(|pod| pod.pending.as_mut()) {
            pending.note.take_if(|_| !self.policies.reservation_pods.are_believed_in(&key.namespace));
        }
        if pod.as_ref().is_some_and(|pod| self.pods.has(pod)) {
            return;
        }
        let old = self.pods.take(key);
        for version in old.iter().chain(&pod) {
            self.touch_claims(Tag::of(version.uid));
            self.stale_claims.extend(version.claim_keys().filter_map(|key| self.claims.id(&key)));
            self.stale_loads.extend(version.node.as_ref().and_then(|node| self.nodes.id(node)));
        }
        let uid = pod.as_ref().map(|pod| pod.uid);
        let was_running = old.as_ref().filter(|old| old.is_running());
        let vanished = was_running.filter(|old| Some(old.uid) != uid);
        let has_stopped = |new: &&Pod| {
            (new.terminating && new.takes_room()) || (new.finished && was_running.is_some_and(|old| old.uid == new.uid))
        };
        let leaving = vanished.into_iter().chain(pod.iter().filter(has_stopped));
        let leaving = leaving.filter(|it| self.started && !it.claims.is_empty());
        self.events.extend(leaving.map(|it| Event::PodLeaving(Box::new(it.clone()))));
        let id = pod.and_then(|pod| self.pods.insert(pod));
        let gone = old.filter(|old| Some(old.uid) != uid || (id.is_none() && old.node.is_none()));
        self.events.extend(gone.map(|old| Event::PodGone(Box::new(old))));
        self.events.extend(id.map(Event::Pod));
    }

    fn put_claim(&mut self, mut claim: Claim, now: Time) {
        claim.record.take_if(|record| record.is_postdated(now));
        if self.claims.find(&claim.key).is_some_and(|old| old.claim.uid != claim.uid) {
            self.remove_claim(&claim.key);
        }
        self.outdated.resolve(&claim.key, Some(&claim));
        claim.fills().into_iter().for_each(|target| self.touch_claims(Tag::of(target)));
        let Some(id) = self.claims.id(&claim.key) else {
            self.stale_claims.insert(self.claims.insert(ClaimEntry::new(claim)));
            return;
        };
        let watching = self.views.is_fresh(kinds::CLAIMS, now);
        let unpinned = self.claims.edit(id, |entry| {
            if (1..entry.recorded_version).contains(&claim.version) {
                claim.record = entry.claim.record.take();
            }
            if claim.spec.bytes > entry.claim.spec.bytes && watching {
                // The figure may have answered the request before this watch showed it.
                entry.grown_at = Some(now - VIEW_SKEW);
            }
            let is_unpinned = claim.selected != entry.claim.selected && claim.volume.is_none();
            entry.claim = claim;
            let node = entry.whereabouts.pin.take_if(|_| is_unpinned)?;
            Some(Event::Unpinned { claim: id, node, pinned_at: entry.pinned_at.take() })
        });
        self.events.extend(unpinned.flatten());
        self.stale_claims.insert(id);
    }

    fn remove_claim(&mut self, key: &Key) {
        self.outdated.resolve(key, None);
        if let Some((id, entry)) = self.claims.id(key).and_then(|id| Some((id, self.claims.remove(id)?))) {
            self.stale_volumes.extend(self.volumes.of_claim(&entry.claim).map(|(id, _)| id));
            entry.claim.fills().into_iter().for_each(|target| self.touch_claims(Tag::of(target)));
            self.events.push(Event::ClaimGone(id, Box::new(entry.claim)));
        }
    }

    fn put_volume(&mut self, volume: Volume, now: Time) {
        let id = match self.volumes.entry(&volume.name) {
            Some((_, old)) if old.volume == volume => return,
            Some((id, _)) => {
                let previous = self.volumes.edit(id, |entry| {
                    entry.sized_at = if volume.bytes > entry.volume.bytes { now } else { entry.sized_at };
                    std::mem::replace(&mut entry.volume, volume)
                });
                if let Some(previous) = &previous {
                    self.touch_what_had(previous);
                }
                id
            }
            None => {
                let sized_at = match volume.claim {
                    // Nobody provisioned it for a claim, so its bytes were on the disk before it.
                    None => Time::LONG_AGO,
                    Some(_) if self.views.is_fresh(kinds::VOLUMES, now) => now,
                    Some(_) => volume.created.min(now),
                };
                self.volumes.insert(VolumeEntry {
                    volume,
                    reach: Reach::Nowhere,
                    locality: Locality::Unproved,
                    sized_at,
                })
            }
        };
        self.stale_volumes.insert(id);
    }

    fn remove_volume(&mut self, name: &Name) {
        if let Some((id, entry)) = self.volumes.id(name).and_then(|id| Some((id, self.volumes.remove(id)?))) {
            self.events.push(Event::VolumeGone(id));
            self.touch_what_had(&entry.volume);
        }
    }
}
