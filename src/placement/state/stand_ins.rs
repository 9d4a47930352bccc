//! A claim with a node stands in for its pod, whether or not the pod is bound, or even exists.

use std::cmp::Reverse;

use slab::Slab;
use smallvec::SmallVec;

use super::label_index::{LabelIndex, Tag, UsedKeys};
use super::{ClaimId, NodeId, State, Timer};
use crate::placement::*;

#[derive(Clone, Debug, PartialEq)]
pub struct StandIn {
    pub claim: Key,
    pub node: NodeId,
    pub pod: Shared<Occupant>,
    pub presence: Presence,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Presence {
    Bound,
    /// The pod exists, but has no node yet or is terminating. `offered_at` is when this Berth let it through.
    Unbound {
        offered_at: Option<Time>,
    },
    /// Its rules bind until `held_until`, and are a preference afterwards.
    Absent {
        held_until: Time,
    },
}

impl StandIn {
    /// A pod that is gone is known only from what its tenant could have written, so it reaches no other namespace.
    pub fn reaches_abroad(&self) -> bool {
        !matches!(self.presence, Presence::Absent { .. })
    }

    fn tags<'a>(&'a self, keys: &'a UsedKeys) -> impl Iterator<Item = Tag> {
        let home = &self.claim.namespace;
        keys.tags(home, &self.pod.labels).chain([Tag::of(Some(home), None)])
    }
}

#[derive(Debug, Default)]
pub struct StandIns {
    slots: Slab<(StandIn, SmallVec<[Tag; 4]>)>,
    by_label: LabelIndex,
    keys: UsedKeys,
    /// Under a tag that any pod which one of its terms selects must carry.
    by_term: LabelIndex,
}

impl StandIns {
    pub fn get(&self, id: u32) -> Option<&StandIn> {
        self.slots.get(id as usize).map(|(stand_in, _)| stand_in)
    }

    pub fn iter(&self) -> impl Iterator<Item = &StandIn> {
        self.slots.iter().map(|(_, (stand_in, _))| stand_in)
    }

    pub fn selected_by<'a>(&'a self, namespace: &'a Name, selector: &'a Selector) -> impl Iterator<Item = &'a StandIn> {
        let candidates = self.by_label.candidates(Some(namespace), &self.keys.part_of(selector));
        candidates
            .into_iter()
            .filter_map(|id| self.get(id))
            .filter(move |it| it.claim.namespace == *namespace && selector.matches(&it.pod.labels))
    }

    /// A superset of those with a term that selects the pod.
    pub fn wary_of<'a>(&'a self, pod: &Pod) -> impl Iterator<Item = &'a StandIn> + use<'a> {
        let tags = Tag::all(Some(&pod.key.namespace), &pod.labels).chain(Tag::all(None, &pod.labels));
        self.by_term.distinct(tags).into_iter().filter_map(|id| self.get(id))
    }

    /// Starts to index the labels that a pod's rules select by.
    pub(super) fn index_keys_of(&mut self, rules: &Rules) {
        let of_spread = rules.spread.iter().filter_map(|constraint| constraint.selector.as_ref());
        if self.keys.learn(rules.anti_affinity.iter().map(|term| &term.selector).chain(of_spread)) {
            for (id, (stand_in, _)) in &self.slots {
                self.by_label.insert(stand_in.tags(&self.keys), id as u32);
            }
        }
    }

    fn insert(&mut self, stand_in: StandIn) -> u32 {
        let id = self.slots.vacant_key() as u32;
        let home = &stand_in.claim.namespace;
        self.by_label.insert(stand_in.tags(&self.keys), id);
        let anchors_of = |term: &Term| {
            let scope = (term.stays_at_home() || !stand_in.reaches_abroad()).then_some(home);
            self.by_label.anchors(scope, &term.selector)
        };
        let anchors: SmallVec<_> = stand_in.pod.anti_affinity.iter().flat_map(anchors_of).collect();
        self.by_term.insert(anchors.iter().copied(), id);
        self.slots.insert((stand_in, anchors));
        id
    }

    pub(super) fn remove(&mut self, id: u32) {
        if let Some((stand_in, anchors)) = self.slots.try_remove(id as usize) {
            self.by_label.remove(stand_in.tags(&self.keys), id);
            self.by_term.remove(anchors, id);
        }
    }

    /// The claim that the stand-in in this slot says it belongs to.
    pub(super) fn owner(&self, id: u32) -> Option<&Key> {
        self.get(id).map(|stand_in| &stand_in.claim)
    }

    pub(super) fn id_limit(&self) -> usize {
        self.slots.capacity()
    }
}

impl State {
    /// Returns whether the claim's stand-ins changed.
    pub(super) fn refresh_stand_ins(&mut self, id: ClaimId, now: Time) -> bool {
        self.refresh_occupant(id, now);
        let Some(entry) = self.claims.get(id) else { return false };
        let mut wanted = Vec::new();
        if let Some(node) = entry.home.filter(|_| !entry.claim.terminating) {
            let stand_in = |pod, presence| StandIn { claim: entry.claim.key.clone(), node, pod, presence };
            for pod in self.present_users(&entry.claim.key, entry.occupant.as_deref()) {
                let bound = pod.node.is_some() && pod.is_active();
                let presence = if bound { Presence::Bound } else { Presence::Unbound { offered_at: entry.offered_at } };
                wanted.push(stand_in(pod.occupant(), presence));
            }
            if let (Some(pod), Some(since), Some(class)) =
                (&entry.occupant, entry.absent_since, self.class_of(&entry.claim))
            {
                wanted
                    .push(stand_in(pod.clone(), Presence::Absent { held_until: since + class.policy.absent_pod_hold }));
            }
        }
        if entry.stand_ins.iter().filter_map(|id| self.stand_ins.get(*id)).eq(&wanted) {
            return false;
        }
        let Some(entry) = self.claims.get_mut(id) else { return false };
        for old in entry.stand_ins.drain(..) {
            self.stand_ins.remove(old);
        }
        entry.stand_ins.extend(wanted.into_iter().map(|stand_in| self.stand_ins.insert(stand_in)));
        true
    }

    /// The kubelet marks every pod Succeeded or Failed just before it lets a deletion through. Such a pod is leaving,
    /// not done, unless it had finished before it was deleted and so is no longer the occupant.
    fn present_users<'a>(
        &'a self,
        claim: &Key,
        occupant: Option<&Occupant>,
    ) -> impl Iterator<Item = &'a Pod> + use<'a> {
        let occupant = occupant.map(|occupant| occupant.uid);
        self.users_of(claim).filter(move |pod| !pod.finished || (pod.terminating && occupant == Some(pod.uid)))
    }

    fn refresh_occupant(&mut self, id: ClaimId, now: Time) {
        let Some(entry) = self.claims.get(id) else { return };
        let rank = |pod: &&Pod| (pod.is_active(), !pod.rules.anti_affinity.is_empty(), Reverse(pod.key.name.clone()));
        let present = |known: Option<&Occupant>| {
            Some((Some(self.present_users(&entry.claim.key, known).max_by_key(rank)?.occupant()), None))
        };
        let (occupant, absent_since) = present(entry.occupant.as_deref()).unwrap_or_else(|| {
            let (recorded, since) = self.absent_occupant(entry, now);
            // After a restart, only the record tells a pod that is leaving from one that was done.
            present(recorded.as_deref()).unwrap_or((recorded, Some(since)))
        });
        let has_met_pod = entry.has_met_pod || absent_since.is_none();
        if let Some(at) = entry.offered_at.filter(|_| entry.claim.owner.is_some() && !has_met_pod && occupant.is_some())
        {
            self.timers.add(Timer::Claim(id), at + VIEW_SKEW);
        }
        if let Some(entry) = self.claims.get_mut(id) {
            (entry.occupant, entry.absent_since, entry.has_met_pod) = (occupant, absent_since, has_met_pod);
        }
    }

    /// Whom a claim without a pod stands in for, and since when it has had none.
    fn absent_occupant(&self, entry: &ClaimEntry, now: Time) -> (Option<Shared<Occupant>>, Time) {
        let since = entry.absent_since.unwrap_or(now);
        if entry.claim.owner.is_some() && self.owner_is_terminating(&entry.claim) != Some(false) {
            // The claim goes with its owner, which never returns but may not have been heard of yet.
            let unheard = !entry.has_met_pod && entry.offered_at.is_some_and(|at| now < at + VIEW_SKEW);
            return (entry.occupant.clone().filter(|_| unheard), since);
        }
        let home = entry.home.and_then(|id| self.nodes.get(id)).map(|home| &home.node.name);
        // What this Berth saw wins, except over a later record of the absence: so two Berths come to agree.
        let witnessed = entry.has_met_pod || entry.offered_at.is_some();
        let believed = |record: &&Record| {
            Some(&record.node) == home && (!witnessed || (record.absent_since.is_some() && record.time > since))
        };
        let (occupant, since) = match entry.record().filter(believed) {
            Some(record) => (record.pod.clone(), record.absent_since.unwrap_or(since)),
            None => (entry.occupant.clone(), since),
        };
        let is_done =
            |uid| self.users_of(&entry.claim.key).any(|pod| pod.uid == uid && pod.finished && !pod.terminating);
        (occupant.filter(|occupant| !is_done(occupant.uid)), since)
    }
}
