//! Derives where nodes' pools, volumes and claims are, always afresh from the objects that exist now.
//!
//! So events may come in any order, and the audit can do it again to look for drift.

use std::ops::Range;

use super::changes::{Changes, Event};
use super::classes::{ClassEntry, Evidence};
use super::nodes::{Choices, NodeId, Reach};
use super::objects::Index;
use super::storage::{ClaimEntry, ClaimId, VolumeEntry, VolumeId, Whereabouts};
use super::views::View;
use crate::placement::model::{
    CAPACITY_OBJECTS, DECLARED, Labels, NODE_NAME, Name, NodeSelector, PoolKey, RecordReason, Time, Volume, kinds,
};
use crate::placement::store::Tag;

impl Index {
    /// Brings all that has been touched up to date, and hands it on.
    pub fn take_changes(&mut self, now: Time) -> Changes {
        let starts = !self.started && self.views.essentials_are_whole(now);
        if starts {
            self.start(now);
        } else if !self.started {
            // The start touches everything anyway.
            (self.stale_nodes, self.stale_loads, self.stale_volumes, self.stale_claims) = Default::default();
        }
        let mut done = Changes::default();
        loop {
            if let Some(class) = self.started.then(|| self.stale_sums.pop_first()).flatten() {
                self.refile_reports(&class);
            } else if let Some(id) = self.stale_nodes.pop_first() {
                done.moved += u64::from(self.link_pools(id));
            } else if let Some(id) = self.stale_loads.pop_first() {
                done.moved += u64::from(self.add_up_load(id).unwrap_or_default());
            } else if let Some(tag) = self.stale_sites.pop_first() {
                let near = self.volumes.tagged(tag).filter(|(_, it)| self.site_that_matters(&it.volume).is_some());
                self.stale_volumes.extend(Vec::from_iter(near.map(|(id, _)| id)));
            } else if let Some(id) = self.stale_volumes.pop_first() {
                done.moved += u64::from(self.locate_volume(id).unwrap_or_default());
                done.volumes.push(id);
            } else if let Some(id) = self.stale_claims.pop_first() {
                // What the first lists had was not seen to happen.
                let seen_at = (!starts && self.views.is_fresh(kinds::CLAIMS, now)).then_some(now);
                done.moved += u64::from(self.locate_claim(id, seen_at).unwrap_or_default());
                done.claims.push(id);
            } else {
                break;
            }
        }
        Changes { events: std::mem::take(&mut self.events), ..done }
    }

    fn start(&mut self, now: Time) {
        self.started = true;
        self.touch_slots(0..usize::MAX);
        self.events.push(Event::Started);
        self.events.extend(self.pods.iter().filter(|(_, it)| it.awaits_node()).map(|(id, _)| Event::Pod(id)));
        let leaving = self.pods.values().filter(|it| it.terminating && it.takes_room());
        self.events.extend(leaving.map(|it| Event::PodLeaving(Box::new(it.clone()))));
        // A PV does not say when it was resized, but its claim's record does.
        let resized_at = |entry: &VolumeEntry| {
            let claim = &self.claim_of(&entry.volume)?.1.claim;
            let record = claim.record.as_ref()?;
            let unrecorded = (record.bytes < claim.spec.bytes).then_some(now);
            unrecorded.or((record.reason == RecordReason::Resized).then_some(record.time.min(now)))
        };
        for (id, at) in Vec::from_iter(self.volumes.iter().filter_map(|(id, entry)| Some((id, resized_at(entry)?)))) {
            self.volumes.edit(id, |entry| entry.sized_at = entry.sized_at.max(at));
        }
    }

    /// Touches whatever is in these slots of any table, and returns how many slots there are.
    pub fn touch_slots(&mut self, slots: Range<usize>) -> usize {
        let limit = self.nodes.slots().max(self.claims.slots()).max(self.volumes.slots());
        for slot in slots.start..slots.end.min(limit) {
            self.stale_nodes.extend(self.nodes.id_at(slot));
            self.stale_loads.extend(self.nodes.id_at(slot));
            self.stale_claims.extend(self.claims.id_at(slot));
            self.stale_volumes.extend(self.volumes.id_at(slot));
        }
        limit
    }

    pub fn touch_claim(&mut self, id: ClaimId) {
        self.stale_claims.insert(id);
    }

    pub(super) fn touch_claims(&mut self, tag: Tag) {
        self.stale_claims.extend(self.claims.tagged(tag).map(|(id, _)| id));
    }

    pub(super) fn touch_volumes_where(&mut self, test: impl Fn(&Volume) -> bool) {
        let volumes = self.volumes.iter().take_while(|_| self.started);
        self.stale_volumes.extend(volumes.filter(|(_, it)| test(&it.volume)).map(|(id, _)| id));
    }

    /// Whatever may lie on a node with these labels.
    pub(super) fn touch_near(&mut self, node: &Labels) {
        if let Some(name) = node.get(&NODE_NAME).filter(|_| self.started) {
            self.stale_sites.extend(Tag::of_labels(None, node));
            self.touch_claims(Tag::of(name));
        }
    }

    pub(super) fn touch_class(&mut self, name: &Name) {
        self.touch_volumes_where(|volume| volume.class.as_ref().is_none_or(|class| class == name));
        let is_its = |entry: &ClaimEntry| entry.claim.spec.class.as_ref().is_none_or(|class| class == name);
        let claims = self.claims.iter().take_while(|_| self.started);
        self.stale_claims.extend(claims.filter(|(_, entry)| is_its(entry)).map(|(id, _)| id));
    }

    /// A driver may choose among its own pools by their figures. Capacity objects matter only by being there.
    pub(super) fn touch_site(&mut self, pool: &PoolKey, came_or_went: bool) {
        if came_or_went && [&*CAPACITY_OBJECTS, &*DECLARED].contains(&&pool.source) {
            self.weigh_evidence(&pool.name);
        }
        let has_choice = |it: &ClassEntry| {
            it.class.layout.as_ref().is_some_and(|it| it.source == pool.source && !it.allocator.names_one_pool())
        };
        if self.started && (came_or_went || self.classes.values().any(has_choice)) {
            self.stale_nodes.extend(self.nodes.within(&pool.site));
        }
    }

    pub(super) fn touch_what_had(&mut self, volume: &Volume) {
        self.stale_claims.extend(self.claims.candidate_for(volume).map(|(id, _)| id));
        self.touch_claims(Tag::of(&volume.name));
        if let Some(class) = &volume.class {
            self.weigh_evidence(class);
        }
    }

    pub(super) fn weigh_evidence(&mut self, name: &Name) {
        let Some(entry) = self.classes.get_mut(name) else { return };
        let is_served = entry.class.layout.as_ref().is_some_and(|layout| self.views.get(layout.kind) != View::Absent);
        let [has_capacity_objects, has_sizes] = [&*CAPACITY_OBJECTS, &*DECLARED]
            .map(|source| self.pools.of_class(source, name).any(|it| !it.is_declared() || it.figure().is_some()));
        let (has_tied_volumes, is_reported) =
            (self.volumes.tied_in(name).next().is_some(), is_served || has_capacity_objects);
        let evidence = Evidence {
            metered: is_reported || has_sizes,
            has_capacity_objects,
            declared: has_sizes && !is_reported,
            has_tied_volumes,
        };
        let sum_up = |it: &ClassEntry| (it.is_metered(), it.concerns_berth(), it.evidence.declared);
        let (before, was_declared) = (sum_up(entry), entry.evidence.declared);
        entry.evidence = evidence;
        if before != sum_up(entry) {
            self.touch_class(name);
        }
        if was_declared != evidence.declared {
            self.stale_nodes.extend(self.nodes.iter().map(|(id, _)| id));
        }
    }

    fn link_pools(&mut self, id: NodeId) -> bool {
        let Some(entry) = self.nodes.get(id) else { return false };
        let (labels, ids) = (entry.node.labels.clone(), self.pools.serving(&entry.node.labels));
        let pools = Vec::from_iter(ids.iter().filter_map(|id| Some((*id, self.pools.get(*id)?))));
        let choices = self.classes.iter().map(|(name, class)| (name.clone(), class.choose(&pools, None)));
        let mut choices = Choices::from_iter(choices.filter(|(_, pools)| !pools.is_empty()));
        let reported = pools.iter().filter(|(_, pool)| pool.figure().is_some()).count();
        let drivers = self.drivers.get(&entry.node.name).cloned();
        if (&entry.pools, &entry.choices, entry.reported, &entry.drivers) == (&ids, &choices, reported, &drivers) {
            return false;
        }
        choices.shrink_to_fit();
        self.nodes.table.edit(id, |entry| {
            (entry.pools, entry.choices, entry.reported, entry.drivers) = (ids, choices, reported, drivers)
        });
        self.touch_near(&labels);
        true
    }

    fn add_up_load(&mut self, id: NodeId) -> Option<bool> {
        let entry = self.nodes.get(id)?;
        let load = self.pods.residents_of(&entry.node.name).map(|it| it.requests).sum();
        if entry.load == load {
            Some(false)
        } else {
            self.nodes.table.edit(id, |entry| entry.load = load).map(|()| true)
        }
    }

    /// A cloud disk's zone can hold thousands of nodes, and is none of Berth's business.
    fn site_that_matters<'a>(&self, volume: &'a Volume) -> Option<&'a NodeSelector> {
        let is_metered = || self.class_of_volume(volume).is_some_and(ClassEntry::is_metered);
        volume.site.as_ref().filter(|site| site.is_narrow() || is_metered())
    }

    fn locate_volume(&mut self, id: VolumeId) -> Option<bool> {
        let entry = self.volumes.get(id)?;
        let volume = &entry.volume;
        let reach = self.site_that_matters(volume).map_or(Reach::Nowhere, |site| self.nodes.reach(site));
        let (locality, class) = (self.weigh_locality(volume, reach), volume.class.clone());
        let moved = (entry.reach, entry.locality) != (reach, locality);
        self.stale_claims.extend(self.claims.candidate_for(volume).map(|(id, _)| id));
        self.stale_claims.extend(self.claims.naming(&volume.name).map(|(id, _)| id));
        self.volumes.edit(id, |entry| (entry.reach, entry.locality) = (reach, locality));
        if let Some(class) = &class {
            self.weigh_evidence(class);
        }
        Some(moved)
    }

    fn locate_claim(&mut self, id: ClaimId, seen_at: Option<Time>) -> Option<bool> {
        let entry = self.claims.get(id)?;
        let claim = &entry.claim;
        let (volume, class) = (self.volumes.of_claim(claim).map(|(_, volume)| volume), self.class_of(claim));
        // A bound claim whose PV has not been seen yet is still paid for as a pin.
        let selected = claim.selected.as_ref().filter(|_| volume.is_none() && !entry.had_volume && !claim.lost);
        let pin = selected.and_then(|node| self.nodes.id(node));
        let by_selection =
            volume.is_some_and(|it| it.volume.site.is_none()) && class.is_some_and(|it| it.class.known_local);
        let home = match volume {
            Some(_) if !self.minds(claim) => None,
            Some(_) if by_selection => claim.selected.as_ref().and_then(|node| self.nodes.id(node)),
            Some(volume) => volume.home(),
            None => pin.filter(|_| class.is_some_and(ClassEntry::concerns_berth)),
        };
        let is_being_filled = pin.is_some() && self.claims.has_filler_of(claim);
        let adrift = volume.map_or(selected.is_some() && pin.is_none(), |it| it.is_tied() && it.home().is_none());
        let named_by_volume = volume.is_some_and(|it| it.volume.claim.as_ref() == Some(&claim.key));
        let whereabouts = Whereabouts { pin, home, adrift, named_by_volume, by_selection, is_being_filled };
        let has_volume = volume.is_some() && claim.volume.is_some();
        let newly_pinned = entry.whereabouts.pin.is_none() && pin.is_some();
        self.events.extend(newly_pinned.then_some(Event::Pinned(id)));
        self.claims.edit(id, |entry| {
            entry.had_volume |= has_volume;
            entry.pinned_at = seen_at.filter(|_| newly_pinned).or(entry.pinned_at);
            std::mem::replace(&mut entry.whereabouts, whereabouts) != whereabouts
        })
    }
}
