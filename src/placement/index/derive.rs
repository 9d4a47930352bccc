//! Derives each node's pools and load, and where volumes and claims are, always afresh from the objects that exist now.
//!
//! So events may come in any order, and the audit can do it again to look for drift. To *touch* something is to put it
//! in one of the index's `stale_*` sets, which [`Index::take_changes`] empties.
//!
//! # Example
//!
//! Node `n1` is deleted. It had 2 local PVs, each bound to a PVC.
//!
//! 1. `touch_near` puts the tags of the node's labels in `stale_node_labels`.
//! 2. Those tags find the 2 PVs by their node affinity, and the PVs go to `stale_volumes`.
//! 3. `locate_volume` changes each PV's reach from `One(n1)` to `Nowhere`, and touches its PVC.
//! 4. `locate_claim` takes each PVC's home away, and marks it as adrift.
//!
//! The [`Changes`] list 2 volumes and 2 claims, and `moved` is 4.

use std::ops::Range;

use super::changes::{Changes, Event};
use super::classes::{ClassEntry, Evidence};
use super::nodes::{Choices, NodeId, Reach};
use super::objects::Index;
use super::storage::{ClaimEntry, ClaimId, ClaimLocation, VolumeEntry, VolumeId};
use super::views::View;
use crate::placement::model::{
    CAPACITY_OBJECTS, Claim, DECLARED, Labels, NODE_NAME, Name, NodeSelector, PoolKey, RecordReason, Time, Volume,
    kinds,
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
            self.stale_nodes.clear();
            self.stale_loads.clear();
            self.stale_volumes.clear();
            self.stale_claims.clear();
        }
        let mut done = Changes::default();
        loop {
            // Each step may touch what another derives, so the earliest set that is not empty always goes first.
            if self.started
                && let Some(class) = self.stale_sums.pop_first()
            {
                self.refile_reports(&class);
            } else if let Some(id) = self.stale_nodes.pop_first() {
                done.moved += u64::from(self.link_pools(id));
            } else if let Some(id) = self.stale_loads.pop_first() {
                done.moved += u64::from(self.add_up_load(id).unwrap_or_default());
            } else if let Some(tag) = self.stale_node_labels.pop_first() {
                let near =
                    self.volumes.tagged(tag).filter(|(_, entry)| self.relevant_affinity(&entry.volume).is_some());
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

    /// Touches everything once the first lists are in, and makes up for the events that came before.
    fn start(&mut self, now: Time) {
        self.started = true;
        self.touch_slots(0..usize::MAX);
        self.events.push(Event::Started);
        self.events.extend(self.pods.iter().filter(|(_, pod)| pod.awaits_node()).map(|(id, _)| Event::Pod(id)));
        let leaving = self.pods.values().filter(|pod| pod.terminating && pod.counts_against_node());
        self.events.extend(leaving.map(|pod| Event::PodLeaving(Box::new(pod.clone()))));
        let resized = self.volumes.iter().filter_map(|(id, entry)| Some((id, self.resized_at(entry, now)?)));
        for (id, at) in Vec::from_iter(resized) {
            self.volumes.edit(id, |entry| entry.sized_at = entry.sized_at.max(at));
        }
    }

    /// When a volume was last resized. A PV does not say, but its claim's record does.
    fn resized_at(&self, entry: &VolumeEntry, now: Time) -> Option<Time> {
        let (_, ClaimEntry { claim, .. }) = self.claim_of(&entry.volume)?;
        let record = claim.record.as_ref()?;
        if record.bytes < claim.spec.bytes {
            // The claim has grown since the record was written, perhaps only just.
            Some(now)
        } else if record.reason == RecordReason::Resized {
            Some(record.time.min(now))
        } else {
            None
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

    /// Has the claim derived afresh at the next [`Self::take_changes`].
    pub fn touch_claim(&mut self, id: ClaimId) {
        self.stale_claims.insert(id);
    }

    pub(super) fn touch_claims(&mut self, tag: Tag) {
        self.stale_claims.extend(self.claims.tagged(tag).map(|(id, _)| id));
    }

    pub(super) fn touch_volumes_where(&mut self, test: impl Fn(&Volume) -> bool) {
        if !self.started {
            return;
        }
        self.stale_volumes.extend(self.volumes.iter().filter(|(_, entry)| test(&entry.volume)).map(|(id, _)| id));
    }

    /// Touches the volumes and claims that may lie on a node with these labels.
    pub(super) fn touch_near(&mut self, node: &Labels) {
        if self.started
            && let Some(name) = node.get(&NODE_NAME)
        {
            self.stale_node_labels.extend(Tag::of_labels(None, node));
            self.touch_claims(Tag::of(name));
        }
    }

    /// Touches the volumes and claims of the class, and those that name no class.
    pub(super) fn touch_class(&mut self, name: &Name) {
        if !self.started {
            return;
        }
        self.touch_volumes_where(|volume| volume.class.as_ref().is_none_or(|class| class == name));
        let may_be_in_class = |entry: &ClaimEntry| entry.claim.spec.class.as_ref().is_none_or(|class| class == name);
        self.stale_claims.extend(self.claims.iter().filter(|(_, entry)| may_be_in_class(entry)).map(|(id, _)| id));
    }

    /// Touches the nodes of a pool whose report has changed, if that can change which pools their volumes go to. It can
    /// if the report came or went, or if a driver chooses among its own pools by their capacity.
    pub(super) fn touch_pool(&mut self, pool: &PoolKey, came_or_went: bool) {
        if came_or_went && [&*CAPACITY_OBJECTS, &*DECLARED].contains(&&pool.source) {
            self.weigh_evidence(&pool.name);
        }
        let has_choice = |entry: &ClassEntry| {
            entry
                .class
                .layout
                .as_ref()
                .is_some_and(|layout| layout.source == pool.source && !layout.allocator.names_one_pool())
        };
        if self.started && (came_or_went || self.classes.values().any(has_choice)) {
            self.stale_nodes.extend(self.nodes.within(&pool.node_selector));
        }
    }

    /// Touches what depended on a volume that has just been replaced or removed.
    pub(super) fn touch_claims_and_class_of(&mut self, volume: &Volume) {
        self.stale_claims.extend(self.claims.candidate_for(volume).map(|(id, _)| id));
        self.touch_claims(Tag::of(&volume.name));
        if let Some(class) = &volume.class {
            self.weigh_evidence(class);
        }
    }

    /// Derives the class's [`Evidence`] afresh, and touches whatever depends on a part of it that has changed.
    pub(super) fn weigh_evidence(&mut self, name: &Name) {
        let Some(entry) = self.classes.get_mut(name) else { return };
        let is_served = entry.class.layout.as_ref().is_some_and(|layout| self.views.get(layout.kind) != View::Absent);
        let has_capacity_objects = self.pools.of_class(&CAPACITY_OBJECTS, name).next().is_some();
        let has_declared_sizes = self.pools.of_class(&DECLARED, name).any(|pool| pool.reported().is_some());
        let is_reported = is_served || has_capacity_objects;
        let evidence = Evidence {
            metered: is_reported || has_declared_sizes,
            has_capacity_objects,
            declared: has_declared_sizes && !is_reported,
            has_tied_volumes: self.volumes.tied_in(name).next().is_some(),
        };
        let concerned_berth = entry.concerns_berth();
        let before = std::mem::replace(&mut entry.evidence, evidence);
        let declared_changed = before.declared != evidence.declared;
        if declared_changed || before.metered != evidence.metered || concerned_berth != entry.concerns_berth() {
            self.touch_class(name);
        }
        if declared_changed {
            self.stale_nodes.extend(self.nodes.iter().map(|(id, _)| id));
        }
    }

    /// Derives a node's pools, each class's choice among them, and its CSI drivers. Returns whether any changed.
    fn link_pools(&mut self, id: NodeId) -> bool {
        let Some(entry) = self.nodes.get(id) else { return false };
        let labels = entry.node.labels.clone();
        let ids = self.pools.serving(&labels);
        let pools = Vec::from_iter(ids.iter().filter_map(|id| Some((*id, self.pools.get(*id)?))));
        let choices = self.classes.iter().map(|(name, class)| (name.clone(), class.choose(&pools, None)));
        let mut choices = Choices::from_iter(choices.filter(|(_, pools)| !pools.is_empty()));
        let reported = pools.iter().filter(|(_, pool)| pool.reported().is_some()).count();
        let drivers = self.drivers.get(&entry.node.name).cloned();
        if entry.pools == ids && entry.choices == choices && entry.reported == reported && entry.drivers == drivers {
            return false;
        }
        choices.shrink_to_fit();
        self.nodes.table.edit(id, |entry| {
            entry.pools = ids;
            entry.choices = choices;
            entry.reported = reported;
            entry.drivers = drivers;
        });
        self.touch_near(&labels);
        true
    }

    /// Sums the requests of a node's pods. Returns whether the sum changed, or `None` if the node is gone.
    fn add_up_load(&mut self, id: NodeId) -> Option<bool> {
        let entry = self.nodes.get(id)?;
        let load = self.pods.residents_of(&entry.node.name).map(|pod| pod.requests).sum();
        if entry.load == load {
            Some(false)
        } else {
            self.nodes.table.edit(id, |entry| entry.load = load).map(|()| true)
        }
    }

    /// The volume's node affinity, if it is narrow or the class is metered. A cloud disk's zone can hold thousands of
    /// nodes, which are not worth looking up.
    fn relevant_affinity<'a>(&self, volume: &'a Volume) -> Option<&'a NodeSelector> {
        let is_metered = || self.class_of_volume(volume).is_some_and(ClassEntry::is_metered);
        volume.node_selector.as_ref().filter(|node_selector| node_selector.is_narrow() || is_metered())
    }

    /// Derives a volume's reach and locality, and touches its claim. Returns whether either changed, or `None` if the
    /// volume is gone.
    fn locate_volume(&mut self, id: VolumeId) -> Option<bool> {
        let entry = self.volumes.get(id)?;
        let volume = &entry.volume;
        let reach =
            self.relevant_affinity(volume).map_or(Reach::Nowhere, |node_selector| self.nodes.reach(node_selector));
        let locality = self.weigh_locality(volume, reach);
        let class = volume.class.clone();
        let moved = entry.reach != reach || entry.locality != locality;
        self.stale_claims.extend(self.claims.candidate_for(volume).map(|(id, _)| id));
        self.stale_claims.extend(self.claims.naming(&volume.name).map(|(id, _)| id));
        self.volumes.edit(id, |entry| {
            entry.reach = reach;
            entry.locality = locality;
        });
        if let Some(class) = &class {
            self.weigh_evidence(class);
        }
        Some(moved)
    }

    /// Derives a claim's [`ClaimLocation`]. Returns whether they changed, or `None` if the claim is gone.
    ///
    /// `seen_at` is the time to give a new pin. It is `None` if the pin may be older than Berth's sight of it.
    fn locate_claim(&mut self, id: ClaimId, seen_at: Option<Time>) -> Option<bool> {
        let entry = self.claims.get(id)?;
        let volume = self.volumes.of_claim(&entry.claim).map(|(_, volume)| volume);
        let location = match volume {
            Some(volume) => self.whereabouts_by_volume(&entry.claim, volume),
            None => self.whereabouts_by_pin(entry),
        };
        let has_volume = volume.is_some() && entry.claim.volume.is_some();
        let newly_pinned = entry.location.pin.is_none() && location.pin.is_some();
        if newly_pinned {
            self.events.push(Event::Pinned(id));
        }
        self.claims.edit(id, |entry| {
            entry.had_volume |= has_volume;
            if newly_pinned && seen_at.is_some() {
                entry.pinned_at = seen_at;
            }
            std::mem::replace(&mut entry.location, location) != location
        })
    }

    /// Where a claim is whose PV exists.
    fn whereabouts_by_volume(&self, claim: &Claim, entry: &VolumeEntry) -> ClaimLocation {
        let by_selection =
            entry.volume.node_selector.is_none() && self.class_of(claim).is_some_and(|class| class.class.known_local);
        let home = if !self.manages(claim) {
            None
        } else if by_selection {
            claim.selected.as_ref().and_then(|node| self.nodes.id(node))
        } else {
            entry.home()
        };
        ClaimLocation {
            pin: None,
            home,
            adrift: entry.is_tied() && entry.home().is_none(),
            named_by_volume: entry.volume.claim.as_ref() == Some(&claim.key),
            by_selection,
            is_being_filled: false,
        }
    }

    /// Where a claim is that has no PV. A bound claim whose PV has not been seen yet is still charged as a pin.
    fn whereabouts_by_pin(&self, entry: &ClaimEntry) -> ClaimLocation {
        let claim = &entry.claim;
        if entry.had_volume || claim.lost {
            return ClaimLocation::default();
        }
        let Some(selected) = &claim.selected else { return ClaimLocation::default() };
        let Some(node) = self.nodes.id(selected) else {
            return ClaimLocation { adrift: true, ..ClaimLocation::default() };
        };
        ClaimLocation {
            pin: Some(node),
            home: self.class_of(claim).is_some_and(ClassEntry::concerns_berth).then_some(node),
            is_being_filled: self.claims.has_filler_of(claim),
            ..ClaimLocation::default()
        }
    }
}
