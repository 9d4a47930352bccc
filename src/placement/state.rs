//! Passes each change, request and moment through the parts, in their order.

use super::model::Choosing;
use super::verbs::Leeway;
use crate::placement::capacity::{Capacity, PoolChange, SavedCapacity};
use crate::placement::effects::{
    Effect, Marks, Outcome, RecordWrite, Records, ReservationPodKeeper, Steering, Waiters,
};
use crate::placement::filters::{self, Facts};
use crate::placement::index::{Changes, ClaimRead, Event, Index, Listed, PoolId, View};
use crate::placement::model::{Key, Kind, Name, Object, Policies, ReservationNote, Time, Uid, kinds};
use crate::placement::reservations::{ReservationId, Reservations};
use crate::placement::verbs::{self, Candidate, Filtered, Preempted, Request, Wait};

/// The whole decision core. Its methods are the only way to change any of its parts.
#[derive(Default)]
pub struct State {
    index: Index,
    reservations: Reservations,
    capacity: Capacity,
    records: Records,
    waiters: Waiters,
    steering: Steering,
    backlog: verbs::Backlog,
    preemptors: verbs::Preemptors,
    marks: Marks,
    keeper: ReservationPodKeeper,
    /// The table slot at which the next audit starts.
    audit_cursor: usize,
}

/// The parts that are read, borrowed apart from those that are changed.
macro_rules! facts {
    ($state:ident, $now:ident) => {
        Facts { index: &$state.index, reservations: &$state.reservations, capacity: &$state.capacity, now: $now }
    };
}

/// What the watches and the clock bring.
impl State {
    pub fn new(policies: Policies) -> Self {
        Self { index: Index::new(policies), ..Self::default() }
    }

    pub fn index(&self) -> &Index {
        &self.index
    }

    pub fn facts(&self, now: Time) -> Facts<'_> {
        facts!(self, now)
    }

    /// A snapshot of all that the filters read, for a simulation to change. It shares its memory with this state until
    /// either changes.
    pub fn copy(&self) -> Self {
        Self {
            index: self.index.clone(),
            reservations: self.reservations.clone(),
            capacity: self.capacity.clone(),
            ..Self::default()
        }
    }

    /// Changes a pool of a [copy](Self::copy). The change is gone once the pool is measured again.
    pub fn assume(&mut self, pool: PoolId, change: PoolChange) -> SavedCapacity {
        self.capacity.assume(pool, change)
    }

    /// Undoes [`Self::assume`].
    pub fn restore(&mut self, saved: SavedCapacity) {
        self.capacity.restore(saved);
    }

    pub fn put(&mut self, kind: Kind, key: Key, object: Object, now: Time) {
        self.index.put(kind, key, object, now);
        self.follow(now);
    }

    pub fn remove(&mut self, kind: Kind, key: &Key, now: Time) {
        self.index.remove(kind, key);
        self.follow(now);
    }

    /// Ends a list of one kind: removes the objects that it did not have.
    pub fn retain(&mut self, kind: Kind, listed: Listed, now: Time) {
        self.index.retain(kind, listed);
        self.follow(now);
    }

    /// Notes whether the watch of one kind is fresh or stale.
    pub fn set_view(&mut self, kind: Kind, view: View, now: Time) {
        self.index.set_view(kind, view, now);
        self.capacity.thaw();
        self.follow(now);
    }

    /// Takes a claim as it was read from the API server. `expected` is the UID that Berth had before the read.
    pub fn confirm(&mut self, read: ClaimRead, expected: Option<Uid>, now: Time) {
        self.index.confirm(read, expected, now);
    }

    /// Whether the watch of claims has missed something for good. If so it counts as stale until it is listed again.
    pub fn claims_need_relist(&mut self, now: Time) -> bool {
        let missed = self.index.outdated().is_overdue(now) && self.index.views().is_fresh(kinds::CLAIMS, now);
        if missed {
            self.set_view(kinds::CLAIMS, View::Stale, now);
        }
        missed
    }

    /// Applies all that time alone has changed by `now`.
    pub fn advance(&mut self, now: Time) {
        for claim in self.reservations.advance(now) {
            self.index.touch_claim(claim);
        }
        self.follow(now);
    }

    /// Derives the next `count` slots of every table afresh, and returns how many needed repair.
    pub fn audit(&mut self, count: usize, now: Time) -> u64 {
        self.advance(now);
        let end = self.audit_cursor.saturating_add(count);
        let slots = self.index.touch_slots(self.audit_cursor..end);
        self.audit_cursor = if end < slots { end } else { 0 };
        self.follow(now)
    }

    /// Has every part catch up with the index, and returns how much of what they derive has changed.
    fn follow(&mut self, now: Time) -> u64 {
        let Self { index, reservations, capacity, .. } = self;
        let Changes { events, claims, mut volumes, mut moved } = index.take_changes(now);
        for event in &events {
            capacity.follow(index, reservations, event, now);
            reservations.follow(index, event, now);
        }
        if !claims.is_empty() {
            for event in &events {
                if let Event::Pool(id) = event {
                    capacity.measure_before_pins_move(index, reservations, *id, now);
                }
            }
        }
        for &id in &claims {
            let stand_ins_changed = reservations.follow_claim(index, id, now);
            let allocations_changed = capacity.follow_claim(index, reservations, id);
            moved += u64::from(stand_ins_changed || allocations_changed);
            // A volume's allocation depends on its claim too.
            if let Some(entry) = index.claims().get(id)
                && let Some((volume, _)) = index.volumes().of_claim(&entry.claim)
            {
                volumes.push(volume);
            }
        }
        volumes.sort_unstable();
        volumes.dedup();
        for id in volumes {
            moved += u64::from(capacity.follow_volume(index, reservations, id, now));
        }
        let unused = capacity.measure(index, reservations, now);
        for event in &events {
            self.records.follow(facts!(self, now), event);
            self.waiters.follow(&self.index, event, now);
            self.steering.follow(&self.index, event);
            self.keeper.follow(&self.index, event, now);
        }
        for id in claims {
            self.records.review(facts!(self, now), id);
            self.keeper.follow_claim(facts!(self, now), id);
        }
        if !unused.is_empty() {
            for pool in unused {
                self.index.drop_pool(pool);
            }
            moved += self.follow(now);
        }
        moved
    }
}

/// The scheduler's calls. `None` means that the answer may soon be better: ask again after a change, or a moment.
impl State {
    /// Filters the nodes `names` for a pod. Unless it is a dry run, reserves the pod's place on those that pass, or
    /// keeps the pod to wake it later.
    pub fn filter(&mut self, request: Request<'_>, names: &[impl AsRef<str>], now: Time) -> Option<Filtered> {
        let pod = request.pod;
        self.advance(now);
        if !request.dry_run {
            self.reservations.supersede(pod.uid, now);
            self.keeper.note_call(now);
        }
        // With `roomHold` off, a pod without local claims is spared the look-up of thousands of names.
        let nodes = std::cell::LazyCell::new(|| self.index.nodes().ids(names));
        let leeway = self.leeway_for(request, names.len(), now);
        let (filtered, offer) = match verbs::filter(facts!(self, now), request, || &nodes, &leeway) {
            Ok(answer) => answer,
            Err(Wait(unread)) => {
                for offer in unread {
                    self.reservations.read_now(offer, now);
                }
                return None;
            }
        };
        if !request.dry_run {
            match offer {
                Some(offer) if filtered.target.is_some() => self.reservations.offer_until_nominated(offer),
                Some(offer) => {
                    let is_chosen = leeway.choose && offer.nodes.count() == 1;
                    self.reservations.offer(&self.index, offer, is_chosen);
                    self.backlog.note_pass(pod.uid, now);
                    self.records.note_offer(now);
                }
                None => {}
            }
            if filtered.passes_some() && self.index.policies().holds_room() {
                let passed =
                    nodes.iter().enumerate().filter(|(at, _)| filtered.passes(*at)).filter_map(|(_, node)| *node);
                self.reservations.pass(&self.index, pod, self.index.nodes().set_of(passed), now);
            }
            if filtered.passes_some() && pod.gang().is_some() {
                self.reservations.note_gang_member_passed(pod, now);
            }
            let nodes = if filtered.refusals.is_empty() { &[] } else { &nodes[..] };
            self.steering.filtered(pod, nodes, &filtered, now);
            self.waiters.filtered(&self.index, pod, nodes, &filtered, now);
            let provisional = self.waiters.refused_provisionally(pod);
            self.reservations.await_space(&self.index, pod, provisional, now);
        }
        Some(filtered)
    }

    fn leeway_for(&self, request: Request<'_>, nodes: usize, now: Time) -> Leeway {
        if request.dry_run {
            return Leeway::default();
        }
        let policies = self.index.policies();
        let is_sample = verbs::is_sample(&self.index, nodes);
        let choose = match policies.choosing {
            // With few nodes the scheduler's own scoring costs little.
            Choosing::InBacklog => nodes * 2 >= policies.smallest_sample.0 && self.backlog.exists(now),
            Choosing::Never => false,
            #[cfg(test)]
            Choosing::Always => true,
        };
        Leeway { steer: if is_sample { self.steering.allowance(request.pod, now) } else { None }, choose }
    }

    /// Says for each candidate whether evicting its victims would let the pod in.
    pub fn preempt(&mut self, request: Request<'_>, candidates: &[Candidate<'_>], now: Time) -> Option<Vec<bool>> {
        self.advance(now);
        let node_of = |candidate: &Candidate<'_>| {
            if candidate.victims.is_empty() { None } else { self.index.nodes().id(candidate.node) }
        };
        let nodes = Vec::from_iter(candidates.iter().map(node_of));
        let just_preempted_on =
            if request.dry_run { None } else { self.preemptors.node_of(&self.index, request.pod, now) };
        let Preempted { useful, deferred, offer } =
            if !request.dry_run && self.steering.has_free_node(&self.index, request.pod) {
                Preempted::deferred(candidates)
            } else {
                let provisional = self.waiters.refused_provisionally(request.pod);
                let provisional = provisional.into_iter().flat_map(|nodes| self.index.nodes().members(nodes));
                verbs::preempt(facts!(self, now), request, (candidates, &nodes), provisional, just_preempted_on).ok()?
            };
        if request.dry_run {
            return Some(useful);
        }
        if self.waiters.refused_provisionally(request.pod).is_none() {
            self.reservations.await_space(&self.index, request.pod, None, now);
        }
        if let Some(offer) = offer {
            self.reservations.offer_until_nominated(offer);
        }
        let approved = || nodes.iter().zip(&useful).filter(|(_, useful)| **useful).filter_map(|(node, _)| *node);
        if self.index.policies().holds_room() {
            self.reservations.entitle_preemptor(&self.index, request.pod, approved(), now);
        }
        let refused = if useful.contains(&true) {
            self.preemptors.note(request.pod, self.index.nodes().set_of(approved()), now);
            self.steering.preempts(request.pod);
            Vec::new()
        } else {
            let known = candidates.iter().zip(&nodes);
            let refused = Vec::from_iter(known.filter_map(|(candidate, id)| Some(((*id)?, candidate.victims.clone()))));
            self.steering.cannot_preempt(request.pod, &refused);
            refused
        };
        self.waiters.preempted(&self.index, request.pod, refused, deferred, now);
        Some(useful)
    }

    /// Notes the scheduler's choice, and returns the pod's claims, whose records should be written first.
    pub fn bind(&mut self, pod: &Key, uid: Uid, node: &str, now: Time) -> Vec<Key> {
        if let Some(node) = self.index.nodes().id(node) {
            self.reservations.bind(&self.index, uid, node, now);
        }
        match self.index.pods().find_with_uid(pod, uid) {
            Some(pod) => pod.claim_keys().collect(),
            None => Vec::new(),
        }
    }

    /// Whether other pods have taken the room that the scheduler found for this one, which has no node yet.
    pub fn has_lost_room(&self, pod: &Key, uid: Uid, node: &str, now: Time) -> bool {
        let waiting = self.index.pods().find_with_uid(pod, uid).filter(|pod| pod.node.is_none());
        waiting.is_some_and(|pod| filters::has_lost_room(facts!(self, now), pod, node))
    }
}

/// Effects, and their results.
impl State {
    /// Starts the reads and writes that are due. While an essential view is stale, it starts only reads.
    pub fn effects(&mut self, now: Time) -> Vec<Effect> {
        self.advance(now);
        let reads = self.reservations.start_reads(now);
        let mut effects = Vec::from_iter(reads.into_iter().map(|(offer, claims)| Effect::ReadOffer(offer, claims)));
        if self.index.views().stale_essential(now).is_none() {
            self.review_entitlements(now);
            effects.extend(self.keeper.start_due(facts!(self, now)));
            effects.extend(self.steering.start_due(&self.index, now));
            effects.extend(self.marks.clear_next(&self.index, now));
            effects.extend(self.records.start_due(facts!(self, now)).into_iter().map(Effect::Record));
            effects.extend(self.waiters.wake_claim(&self.index, now));
            effects.extend(self.waiters.wake_pod(&self.index, now));
        }
        effects
    }

    /// Ends the entitlements of pods for which no room is held any more.
    fn review_entitlements(&mut self, now: Time) {
        while let Some(node) = self.reservations.next_node_to_review(now) {
            let entitled = filters::entitled_pods(facts!(self, now), &node);
            self.reservations.keep_entitlements(&node, &entitled, now);
        }
    }

    /// Pods have been evicted from the room that is due to `entitled`.
    pub fn room_repaired(&mut self, node: &Name, entitled: Uid, now: Time) {
        self.reservations.note_repair(node, entitled, now);
    }

    /// Whether a scheduler has called this Berth, and no other of the install is known to have been active since.
    pub fn serves_the_scheduler(&self) -> bool {
        self.keeper.serves_the_scheduler()
    }

    /// Answers [`Effect::ReadOffer`]. `reads` is `None` if the read of any claim failed.
    pub fn offer_read(&mut self, offer: ReservationId, began: Time, reads: Option<&[ClaimRead]>, now: Time) {
        self.reservations.end_read(&self.index, offer, began, reads, now);
    }

    /// Starts the records that a bind should write first, and says whether another write of one is under way.
    pub fn start_records_for_bind(&mut self, claims: &[Key], now: Time) -> (Vec<RecordWrite>, bool) {
        self.records.start_for_bind(facts!(self, now), claims)
    }

    /// Answers [`Effect::Record`]. `version` is the claim's after the write, or `None` if the write failed.
    pub fn record_written(&mut self, write: RecordWrite, version: Option<u64>, now: Time) {
        let Some(id) = self.records.end(&self.index, &write, now) else { return };
        if let Some(version) = version {
            self.records.note_admitted(&write.claim.namespace);
            self.index.note_record(id, write.record, version);
        }
        self.records.review(facts!(self, now), id);
    }

    /// The API server has refused a record for another reason than a change to its claim.
    pub fn record_refused(&mut self, namespace: &Name, now: Time) {
        self.records.note_refused(namespace, now);
    }

    /// Whether a hold has begun or ended, or a pod is being steered, which cannot wait for the next tick.
    pub fn has_urgent_effects(&self, now: Time) -> bool {
        self.keeper.has_work(now) || self.steering.has_work()
    }

    /// Answers [`Effect::Reserve`], [`Effect::Renew`] and [`Effect::Release`].
    pub fn reservation_pod_written(&mut self, pod: &Key, note: &ReservationNote, outcome: Outcome, now: Time) {
        self.keeper.end_write(&pod.name, note.node.clone(), &outcome, now);
        match outcome {
            Outcome::Written => self.reservations.note_refusal(note.holder(), None, now),
            Outcome::Refused(why) => self.reservations.note_refusal(note.holder(), Some(why), now),
            Outcome::Failed => {}
        }
    }

    /// Makes urgent the records that wait for a lull, for a process that is about to end.
    pub fn hasten_records(&mut self) {
        self.records.end_waiting(Time::NEVER);
    }

    pub fn records_due(&self) -> usize {
        self.records.count_due()
    }

    /// Checks whether the next refused pod would pass now. Returns false if none is up for review.
    pub fn review_next_waiter(&mut self, now: Time) -> bool {
        self.waiters.review_next(facts!(self, now), &self.steering)
    }

    /// Answers [`Effect::WakeClaim`].
    pub fn claim_woken(&mut self, outcome: &Outcome, now: Time) {
        self.waiters.claim_woken(outcome, now);
    }

    pub fn waiting_pods(&self) -> usize {
        self.waiters.count()
    }

    #[cfg(test)]
    pub fn forget_estimates(&mut self) {
        for (id, _) in self.index.pools().iter() {
            self.capacity.forget_estimate(id);
        }
    }
}
