//! Filter, preempt and bind: each checks and takes its offer in one step.

use std::collections::BTreeMap;
use std::time::Duration;

use fixedbitset::FixedBitSet;
use smallvec::SmallVec;

use super::holds::HoldBuilder;
use super::node_order::in_memory_order;
use super::offers::Hold;
use super::space::Takes;
use super::*;
use crate::placement::*;

/// The scheduler gives up after 5 s, and every other pod waits behind this one.
const PATIENCE: Duration = Duration::from_millis(1500);
/// The scheduler's watch is often a moment ahead of Berth's.
const PATIENCE_FOR_NEWS: Duration = Duration::from_millis(300);

#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub pod: &'a Pod,
    pub arrived: Time,
    /// Changes nothing, and waits for nothing.
    pub dry_run: bool,
}

impl Request<'_> {
    fn may_wait(&self, patience: Duration, now: Time) -> bool {
        !self.dry_run && now < self.arrived + patience
    }

    fn awaits_news(&self, doubt: &Doubt, now: Time) -> bool {
        !matches!(doubt, Doubt::Stale(_)) && self.may_wait(PATIENCE_FOR_NEWS, now)
    }
}

#[derive(Debug, Default)]
pub struct Filtered {
    /// In the order of the request. Empty if the pod is none of Berth's business.
    pub refusals: Vec<Option<Refusal>>,
    pub reasons: BTreeMap<Refusal, String>,
}

pub type VictimUids = SmallVec<[Uid; 2]>;

/// A node on which the scheduler could make room by evicting these pods.
pub struct Candidate<'a> {
    pub node: &'a str,
    pub victims: VictimUids,
}

impl State {
    /// `None` means that the answer may soon be better: ask again after a change, or a few milliseconds.
    pub fn filter(&mut self, request: Request<'_>, names: &[impl AsRef<str>], now: Time) -> Option<Filtered> {
        let pod = request.pod;
        self.advance(now);
        if !request.dry_run {
            self.offers.supersede(pod.uid, now);
        }
        let opening = match self.inquire(pod, now) {
            Opening::Ready(inquiry) if self.offers.is_full() && !inquiry.needs().is_empty() => {
                Opening::Undecided(Doubt::TooManyOffers)
            }
            opening => opening,
        };
        let nodes = || self.node_ids(names);
        let (nodes, filtered, offer) = match opening {
            Opening::NotLocal => (Vec::new(), Filtered::default(), None),
            Opening::Undecided(doubt) if request.awaits_news(&doubt, now) => return None,
            Opening::Undecided(doubt) => {
                let reasons = BTreeMap::from([(Refusal::Undecided, doubt.to_string())]);
                (nodes(), Filtered { refusals: vec![Some(Refusal::Undecided); names.len()], reasons }, None)
            }
            Opening::Ready(inquiry) => {
                let nodes = nodes();
                let unlocated = inquiry.unlocated_offers(request, &nodes, now);
                if unlocated.worth_waiting && request.may_wait(PATIENCE, now) {
                    unlocated.unread.into_iter().for_each(|offer| self.offers.check_now(offer, now));
                    return None;
                }
                let (filtered, offer) = inquiry.sift(&nodes, &unlocated.nodes, request.may_wait(PATIENCE, now), now)?;
                (nodes, filtered, offer)
            }
        };
        if !request.dry_run {
            if let Some((nodes, holds)) = offer {
                self.offers.open(pod, nodes, holds, false, now);
                self.records.note_offer(now);
            }
            let nominated = pod.nominated().and_then(|node| self.nodes.id(node));
            self.waiters.filtered(pod, nominated, &nodes, &filtered.refusals, now);
        }
        Some(filtered)
    }

    /// Says for each candidate whether evicting its victims would let the pod in. `None` is as for filter.
    pub fn preempt(&mut self, request: Request<'_>, candidates: &[Candidate<'_>], now: Time) -> Option<Vec<bool>> {
        let pod = request.pod;
        self.advance(now);
        let known: Vec<_> =
            candidates.iter().map(|it| self.node_id(it.node).filter(|_| !it.victims.is_empty())).collect();
        let (mut useful, mut offer, mut deferred) = (vec![false; candidates.len()], None, true);
        match self.inquire(pod, now) {
            Opening::NotLocal => return Some(candidates.iter().map(|it| !it.victims.is_empty()).collect()),
            Opening::Undecided(doubt) if request.awaits_news(&doubt, now) => return None,
            Opening::Undecided(_) => {}
            Opening::Ready(inquiry) => {
                let (mut builder, mut takes, mut nodes) =
                    (HoldBuilder::new(inquiry.needs()), Takes::new(), FixedBitSet::new());
                // A node that filter has only just refused, and may soon pass, makes every eviction needless.
                deferred = self
                    .waiters
                    .refused_provisionally(pod)
                    .any(|id| inquiry.judge(id).err().is_none_or(Refusal::is_provisional));
                for (position, id) in in_memory_order(&known) {
                    let Some((candidate, useful)) = candidates.get(position).zip(useful.get_mut(position)) else {
                        continue;
                    };
                    match inquiry.judge_after(id, Some(&|victim| candidate.victims.contains(&victim)), &mut takes) {
                        Ok(()) => {
                            *useful = true;
                            builder.add(&takes);
                            nodes.grow_and_insert(id as usize);
                        }
                        Err(Refusal::Offered { closing: true }) if request.may_wait(PATIENCE, now) => return None,
                        Err(refusal) => deferred |= refusal.is_provisional(),
                    }
                }
                offer = Some((nodes, builder.finish())).filter(|(nodes, holds)| !nodes.is_clear() && !holds.is_empty());
            }
        }
        if deferred {
            useful.fill(false);
        }
        if !request.dry_run {
            if let Some((nodes, holds)) = offer.filter(|_| !deferred && !self.offers.is_full()) {
                self.offers.supersede(pod.uid, now);
                self.offers.open(pod, nodes, holds, true, now);
            }
            let refused = candidates.iter().zip(known).take(if useful.contains(&true) { 0 } else { usize::MAX });
            self.waiters.preempted(
                pod,
                refused.filter_map(|(it, id)| Some((id?, it.victims.clone()))).collect(),
                deferred,
                now,
            );
        }
        Some(useful)
    }

    /// Notes the scheduler's choice, and returns the pod's claims, whose records should be written first.
    pub fn binding(&mut self, pod: &Key, uid: Uid, node: &str) -> Vec<Key> {
        if let Some(node) = self.node_id(node).and_then(|id| Some((id, self.nodes.get(id)?))) {
            self.offers.bind(uid, node);
        }
        self.pods.find(pod).filter(|pod| pod.uid == uid).into_iter().flat_map(Pod::claim_keys).collect()
    }
}

/// The nodes of an offer, and what it holds on them.
type Terms = (FixedBitSet, Vec<Hold>);

/// Open offers to pods that this pod's rules concern, or whose rules concern it.
#[derive(Default)]
struct Unlocated {
    /// Their claims must be read to learn whether they have a node.
    unread: Vec<OfferId>,
    /// Where the unread ones may be.
    nodes: FixedBitSet,
    worth_waiting: bool,
}

impl Inquiry<'_> {
    /// The scheduler applies the rules to pods that it has just placed, but not after it has restarted or given up on them.
    fn unlocated_offers(&self, request: Request<'_>, nodes: &[Option<NodeId>], now: Time) -> Unlocated {
        let (pod, mut unlocated) = (self.pod, Unlocated::default());
        if self.at_home || request.dry_run {
            return unlocated;
        }
        let candidates =
            std::cell::LazyCell::new(|| nodes.iter().flatten().map(|id| *id as usize).collect::<FixedBitSet>());
        let counts_differ = self.spreads.iter().any(|check| check.knows_more);
        for (id, offer) in
            self.state.offers.iter().filter(|(_, offer)| offer.destination().is_none() && offer.pod.uid != pod.uid)
        {
            let counted = spread::counts(pod, &offer.pod);
            let repelled = self.state.repelling_keys(pod, &offer.pod).next().is_some();
            let forgotten = (counted || repelled)
                && offer.may_be_forgotten(request.arrived, repelled && offer.nodes.is_subset(&candidates));
            // Where Berth's count is its own, it is no help that the scheduler remembers the pod.
            if forgotten || (counted && counts_differ && offer.is_overdue(request.arrived, now)) {
                unlocated.unread.push(id);
                unlocated.nodes.union_with(&offer.nodes);
                unlocated.worth_waiting = true;
            }
            unlocated.worth_waiting |= counted && counts_differ && offer.is_young(now);
        }
        unlocated
    }

    /// The first of the nodes that prioritize would rank highest.
    fn best_scored(&self, nodes: &FixedBitSet, now: Time) -> Option<NodeId> {
        let ids = || nodes.ones().map(|id| id as NodeId);
        let scores = self.state.scores(self.pod, &Vec::from_iter(ids().map(Some)), now)?;
        ids().zip(scores).min_by_key(|(_, score)| std::cmp::Reverse(*score)).map(|(id, _)| id)
    }

    /// Judges every node, and says what to offer. `None` if an offer that is about to close stands in the way.
    fn sift(
        &self,
        nodes: &[Option<NodeId>],
        unlocated: &FixedBitSet,
        may_wait: bool,
        now: Time,
    ) -> Option<(Filtered, Option<Terms>)> {
        let (mut builder, mut takes) = (HoldBuilder::new(self.needs()), Takes::new());
        let mut passed = FixedBitSet::with_capacity(self.state.nodes.id_limit());
        let mut refusals = vec![Some(Refusal::UnknownNode); nodes.len()];
        for (position, id) in in_memory_order(nodes) {
            let Some(refusal) = refusals.get_mut(position) else { continue };
            *refusal = match self.judge_after(id, None, &mut takes) {
                Err(Refusal::Offered { closing: true }) if may_wait => return None,
                Err(refusal) => Some(refusal),
                Ok(()) if unlocated.contains(id as usize) => Some(Refusal::Unlocated),
                Ok(()) => {
                    builder.add(&takes);
                    passed.grow_and_insert(id as usize);
                    None
                }
            };
        }
        let mut holds = builder.finish();
        let in_gang = self.pod.is_in_gang() && !holds.is_empty();
        if let Some(best) = in_gang.then(|| self.best_scored(&passed, now)).flatten() {
            let others =
                refusals.iter_mut().zip(nodes).filter(|(refusal, node)| refusal.is_none() && **node != Some(best));
            others.for_each(|(refusal, _)| *refusal = Some(Refusal::NotChosen));
            (passed, holds) = (FixedBitSet::from_iter([best as usize]), self.holds_on(best));
        }
        let mut reasons = BTreeMap::new();
        for refusal in refusals.iter().flatten() {
            reasons.entry(*refusal).or_insert_with(|| self.reason(*refusal));
        }
        let offer = (!passed.is_clear() && !holds.is_empty()).then_some((passed, holds));
        Some((Filtered { refusals, reasons }, offer))
    }
}
