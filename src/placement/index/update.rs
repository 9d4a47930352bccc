//! Takes objects in and out, and notes what must be derived afresh for that.

use super::changes::Event;
use super::claimless::Fingerprint;
use super::classes::{ClassEntry, Evidence};
use super::nodes::Reach;
use super::objects::{Index, UnreadablePin};
use super::outdated::{ClaimRead, Outdated};
use super::pools::PoolId;
use super::storage::{ClaimEntry, ClaimId, Locality, VolumeEntry};
use super::views::View;
use crate::placement::model::durations::VIEW_SKEW;
use crate::placement::model::{
    Backing, Claim, Class, Key, Kind, Name, Node, NodeDriver, NodeSelector, Object, Pod, Record, Replication, Shared,
    StatefulSet, Time, Uid, Volume, kinds,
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
    /// Adds or replaces one object.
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
                self.pods.set_times(&mut pod, is_watched, now);
                self.set_pod(&key, Some(pod));
            }
            Object::Claim(claim) => self.put_claim(claim, now),
            Object::Volume(volume) => self.put_volume(volume, now),
            Object::Reports(reports) => self.set_reports(kind, &key, reports),
            Object::StatefulSet(set) => self.set_stateful_set(&key, Some(set)),
            // Only commands read these, and a command reads the cluster once, so none expires later.
            Object::SignOfLife(sign) if !sign.holds_at(now) => self.set_other(kind, key, None),
            Object::DriverVolume(volume) => self.set_driver_volume(kind, &key.name, Some(volume)),
            Object::Unread => self.remove(kind, &key),
            Object::DeviceClass(_)
            | Object::LimitRange(_)
            | Object::PriorityClass(_)
            | Object::ResourceQuota(_)
            | Object::RuntimeClass(_)
            | Object::VolumeAttachment(_)
            | Object::DisruptionBudget(_)
            | Object::Driver(_)
            | Object::Karpenter(_)
            | Object::Lineage(_)
            | Object::Namespace(_)
            | Object::SignOfLife(_) => self.set_other(kind, key, Some(object)),
            // Its last good version stands, except for capacity: an old report could pass for free space.
            Object::Unreadable { pinned } => {
                self.set_part(kind, &key, None);
                self.set_reports(kind, &key, Vec::new());
                let pin = pinned.map(|(claim_uid, node)| UnreadablePin { claim_uid, node });
                self.unreadable.insert((kind, key), pin);
            }
        }
    }

    /// Removes one object, and whatever it reported.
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
                self.set_driver_volume(kind, &key.name, None);
                self.set_other(kind, key.clone(), None);
            }
        }
        self.set_reports(kind, key, Vec::new());
        self.unreadable.remove(&(kind, key.clone()));
    }

    /// Ends a list by removing the objects that it lacked. Those were deleted while nobody watched, and get no event.
    pub fn retain(&mut self, kind: Kind, Listed(mut listed): Listed) {
        listed.sort_unstable();
        let is_listed = |fingerprint| listed.binary_search(&fingerprint).is_ok();
        let unlisted = std::collections::BTreeSet::from_iter(self.keys_of(kind).filter(|key| !is_listed(key.into())));
        for key in unlisted {
            self.remove(kind, &key);
        }
        match kind {
            kinds::CLAIMS => self.outdated = Outdated::default(),
            kinds::PODS => {
                for pod in self.pods.retain_claimless(is_listed) {
                    self.touch_claims(Tag::of(pod.uid));
                    self.stale_loads.extend(self.nodes.id(&pod.node));
                }
            }
            _ => {}
        }
    }

    /// The key of every object of the kind that the index has anything of, except claimless pods. A key may repeat.
    fn keys_of(&self, kind: Kind) -> impl Iterator<Item = Key> {
        let global = |name: &Name| Key::global(name.clone());
        let stored: Box<dyn Iterator<Item = Key>> = match kind {
            kinds::NODES => Box::new(self.nodes.values().map(move |entry| global(&entry.node.name))),
            kinds::CLASSES => Box::new(self.classes.keys().map(global)),
            kinds::PODS => Box::new(self.pods.values().map(|pod| pod.key.clone())),
            kinds::CLAIMS => Box::new(self.claims.values().map(|entry| entry.claim.key.clone())),
            kinds::VOLUMES => Box::new(self.volumes.values().map(move |entry| global(&entry.volume.name))),
            kinds::STATEFUL_SETS => Box::new(self.stateful_sets.values().map(|set| set.key().clone())),
            kinds::CSI_NODES => Box::new(self.drivers.keys().map(global)),
            _ => {
                let parts = self.parts.values().filter(move |part| part.key.kind == kind).map(|part| &part.key.object);
                let volumes =
                    self.driver_volumes.values().filter(move |it| it.kind == kind).map(move |it| global(&it.name));
                Box::new(self.all_of(kind).map(|(key, _)| key).chain(parts).cloned().chain(volumes))
            }
        };
        let pools = self.pools.values().filter(move |pool| pool.kind == kind);
        let reporters = pools.flat_map(|pool| &pool.reports).map(|report| &report.reporter);
        let unreadable = self.unreadable.keys().filter(move |(own, _)| *own == kind).map(|(_, key)| key);
        stored.chain(reporters.chain(unreadable).cloned())
    }

    /// Takes a change in a kind's freshness. Whether a driver's kind is served at all decides if its classes are
    /// metered.
    pub fn set_view(&mut self, kind: Kind, view: View, now: Time) {
        let was_absent = self.views.get(kind) == View::Absent;
        self.views.set(kind, view, now);
        if was_absent != (view == View::Absent) {
            for class in Vec::from_iter(self.classes.keys().cloned()) {
                self.weigh_evidence(&class);
            }
        }
    }

    /// Takes the result of reading a claim. `expected` is the UID that Berth had before.
    pub fn confirm(&mut self, read: ClaimRead, expected: Option<Uid>, now: Time) {
        let own = self.claims.find(&read.claim).map(|entry| &entry.claim);
        self.outdated.compare(read, own, expected, now);
    }

    /// Takes a record that Berth has just written, before the watch shows it. `version` is the claim's after the write.
    pub fn note_record(&mut self, id: ClaimId, record: Record, version: u64) {
        self.claims.edit(id, |entry| {
            if entry.claim.version <= version {
                entry.claim.record = Some(Box::new(record));
                entry.recorded_version = version;
            }
        });
    }

    /// Removes a pool. It is for one that is no longer reported, once nothing is allocated in it.
    pub fn drop_pool(&mut self, id: PoolId) {
        if let Some(pool) = self.pools.remove(id) {
            self.touch_pool(&pool.key, true);
        }
    }

    /// Sets or removes an object of a kind that has no table of its own. A changed CSIDriver touches its volumes.
    fn set_other(&mut self, kind: Kind, key: Key, object: Option<Object>) {
        let name = key.name.clone();
        let before = self.csi_driver(&name);
        let all = std::sync::Arc::make_mut(self.others.entry(kind).or_default());
        match object {
            Some(object) => all.insert(key, object),
            None => all.remove(&key),
        };
        if before != self.csi_driver(&name) {
            self.touch_volumes_where(
                |volume| matches!(&volume.backing, Backing::Csi { driver, .. } if *driver == name),
            );
        }
    }

    fn set_stateful_set(&mut self, key: &Key, set: Option<StatefulSet>) {
        if self.stateful_sets.find(key) == set.as_ref() {
            return;
        }
        if let Some(id) = self.stateful_sets.id(key) {
            self.stateful_sets.remove(id);
        }
        if let Some(set) = set {
            self.stateful_sets.insert(set);
        }
    }

    fn set_drivers(&mut self, node: &Name, drivers: Option<Shared<Box<[NodeDriver]>>>) {
        match drivers {
            Some(drivers) => self.drivers.insert(node.clone(), drivers),
            None => self.drivers.remove(node),
        };
        self.stale_nodes.extend(self.nodes.id(node));
    }

    /// Sets or removes a node. Only a change of labels touches anything; a node that comes or goes counts as one.
    fn set_node(&mut self, name: &Name, node: Option<Node>) {
        let new = node.as_ref().map(|node| node.labels.clone()).unwrap_or_default();
        let old = self.nodes.set(name, node);
        if old == new {
            return;
        }
        self.stale_nodes.extend(self.nodes.id(name));
        self.stale_loads.extend(self.nodes.id(name));
        self.events.extend(self.pods.near_nomination(name).map(Event::Pod));
        self.touch_near(&old);
        self.touch_near(&new);
        for ClassEntry { class, .. } in self.classes.values() {
            if matches!(&class.replication, Replication::Summed(_, keys) if !keys.is_empty()) {
                self.stale_sums.insert(class.name.clone());
            }
        }
        // One node's labels can change whether a key names nodes, and so the locality of every volume that uses it.
        for key in self.nodes.relabel(&old, &new) {
            self.touch_volumes_where(|volume| {
                volume
                    .node_selector
                    .iter()
                    .flat_map(NodeSelector::requirements)
                    .any(|requirement| requirement.key == key)
            });
        }
    }

    /// Sets or removes a class, which has the profile that its parameters alone give.
    pub(super) fn set_class(&mut self, name: Name, class: Option<Class>) {
        let entry = class.map(|mut class| {
            let resolved = self.profile_of(&class);
            let stated = std::mem::replace(&mut class.profile, resolved);
            ClassEntry { class, stated, policy: self.policies.of(&name).clone(), evidence: Evidence::default() }
        });
        let old = self.classes.get(&name);
        if old.map(|it| (&it.class, &it.stated)) == entry.as_ref().map(|it| (&it.class, &it.stated)) {
            return;
        }
        match entry {
            Some(entry) => self.classes.insert(name.clone(), entry),
            None => self.classes.remove(&name),
        };
        self.weigh_evidence(&name);
        self.touch_class(&name);
        self.stale_sums.insert(name.clone());
        self.stale_nodes.extend(self.nodes.iter().map(|(id, _)| id));
        let allowed =
            self.pools.iter().filter(|(_, pool)| self.classes.get(&name).is_some_and(|class| class.allows(pool)));
        self.events.extend(allowed.map(|(id, _)| Event::Pool(id)));
    }

    /// Sets or removes a pod, touches its claims and its node's load, and gives the events that follow.
    fn set_pod(&mut self, key: &Key, mut pod: Option<Pod>) {
        // Any pod can carry a reservation pod's annotation.
        if let Some(pending) = pod.as_mut().and_then(|pod| pod.pending.as_mut())
            && !self.policies.reservation_pods.are_believed_in(&key.namespace)
        {
            pending.note = None;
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
        if self.started {
            self.announce_leaving(old.as_ref(), pod.as_ref());
        }
        let new_uid = pod.as_ref().map(|pod| pod.uid);
        let id = pod.and_then(|pod| self.pods.insert(pod));
        if let Some(old) = old {
            let is_deleted = Some(old.uid) != new_uid;
            let is_newly_bound_without_claims = id.is_none() && old.node.is_none();
            if is_deleted || is_newly_bound_without_claims {
                self.events.push(Event::PodGone(Box::new(old)));
            }
        }
        if let Some(id) = id {
            self.events.push(Event::Pod(id));
        }
    }

    /// Gives [`Event::PodLeaving`] for a pod with claims that has vanished while running, is stopping or has just
    /// finished. `old` and `new` have the same name, but may be different pods.
    fn announce_leaving(&mut self, old: Option<&Pod>, new: Option<&Pod>) {
        let was_running = old.filter(|old| old.is_running());
        if let Some(old) = was_running
            && new.is_none_or(|new| new.uid != old.uid)
            && !old.claims.is_empty()
        {
            self.events.push(Event::PodLeaving(Box::new(old.clone())));
        }
        let Some(new) = new else { return };
        let is_stopping = new.terminating && new.counts_against_node();
        let has_just_finished = new.finished && was_running.is_some_and(|old| old.uid == new.uid);
        if (is_stopping || has_just_finished) && !new.claims.is_empty() {
            self.events.push(Event::PodLeaving(Box::new(new.clone())));
        }
    }

    /// Adds or updates a claim. One of the same name with another UID is removed first.
    fn put_claim(&mut self, mut claim: Claim, now: Time) {
        claim.record.take_if(|record| record.is_postdated(now));
        if self.claims.find(&claim.key).is_some_and(|old| old.claim.uid != claim.uid) {
            self.remove_claim(&claim.key);
        }
        self.outdated.resolve(&claim.key, Some(&claim));
        if let Some(target) = claim.fills() {
            self.touch_claims(Tag::of(target));
        }
        let Some(id) = self.claims.id(&claim.key) else {
            self.stale_claims.insert(self.claims.insert(ClaimEntry::new(claim)));
            return;
        };
        let watching = self.views.is_fresh(kinds::CLAIMS, now);
        let unpinned = self.claims.edit(id, |entry| {
            // A version from before Berth's last write lacks that record. Version 0 is unknown, and not older.
            if (1..entry.recorded_version).contains(&claim.version) {
                claim.record = entry.claim.record.take();
            }
            if claim.spec.bytes > entry.claim.spec.bytes && watching {
                // The reported capacity may have answered the request before this watch showed it.
                entry.grown_at = Some(now - VIEW_SKEW);
            }
            let is_unpinned = claim.selected != entry.claim.selected && claim.volume.is_none();
            entry.claim = claim;
            if !is_unpinned {
                return None;
            }
            let node = entry.location.pin.take()?;
            Some(Event::Unpinned { claim: id, node, pinned_at: entry.pinned_at.take() })
        });
        if let Some(event) = unpinned.flatten() {
            self.events.push(event);
        }
        self.stale_claims.insert(id);
    }

    fn remove_claim(&mut self, key: &Key) {
        self.outdated.resolve(key, None);
        if let Some(id) = self.claims.id(key)
            && let Some(entry) = self.claims.remove(id)
        {
            self.stale_volumes.extend(self.volumes.of_claim(&entry.claim).map(|(id, _)| id));
            if let Some(target) = entry.claim.fills() {
                self.touch_claims(Tag::of(target));
            }
            self.events.push(Event::ClaimGone(id, Box::new(entry.claim)));
        }
    }

    /// Adds or updates a volume, and notes when it got its size.
    fn put_volume(&mut self, volume: Volume, now: Time) {
        let concerns_profiles =
            volume.is_shared_path() || self.volumes.find(&volume.name).is_some_and(|old| old.volume.is_shared_path());
        let id = match self.volumes.entry(&volume.name) {
            Some((_, old)) if old.volume == volume => return,
            Some((id, _)) => {
                let previous = self.volumes.edit(id, |entry| {
                    if volume.bytes > entry.volume.bytes {
                        entry.sized_at = now;
                    }
                    std::mem::replace(&mut entry.volume, volume)
                });
                if let Some(previous) = &previous {
                    self.touch_claims_and_class_of(previous);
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
        if concerns_profiles {
            self.renew_profiles();
        }
    }

    fn remove_volume(&mut self, name: &Name) {
        if let Some(id) = self.volumes.id(name)
            && let Some(entry) = self.volumes.remove(id)
        {
            self.events.push(Event::VolumeGone(id));
            self.touch_claims_and_class_of(&entry.volume);
            if entry.volume.is_shared_path() {
                self.renew_profiles();
            }
        }
    }
}
