//! The scheduler does not say which node it chose, so until the choice is seen a pod's bytes are held on them all.
//!
//! An offer closes when Berth sees its claims placed or deleted. Every other sign that it is over comes from
//! another watch or from the clock, and could be ahead of a pin; so the claims are first read from the API server.

use std::collections::BTreeMap;
use std::time::Duration;

use fixedbitset::FixedBitSet;

use crate::placement::state::{PoolId, VolumeId};
use crate::placement::*;

pub const OFFER_LIFE: Duration = Duration::from_secs(30);
/// The scheduler's longest wait for a gang.
const GANG_LIFE: Duration = Duration::from_secs(15 * 60);
/// An offer from preempt only bridges the time until the nomination is seen.
const PREEMPTION_LIFE: Duration = Duration::from_secs(3);
/// Filter waits for offers younger than this.
const YOUTH: Duration = Duration::from_secs(1);
/// The scheduler may still be pinning a pod's claims for a moment after the pod has gone or failed.
const GRACE: Duration = Duration::from_millis(700);
/// After its pod has gone, how long the watch may take to show an ephemeral claim that came and went.
const UNSEEN_CLAIM_WAIT: Duration = Duration::from_secs(5);
const RECHECK: Duration = Duration::from_secs(2);
/// No scheduler restarts this fast, so for this long it still counts a pod that it has placed.
pub const REMEMBERED: Duration = Duration::from_millis(250);
const MAX_OPEN: usize = 4096;

pub type OfferId = u64;

/// One claim's share of an offer.
#[derive(Clone, Debug)]
pub struct Hold {
    pub claim: Key,
    pub uid: Option<Uid>,
    pub bytes: u64,
    pub pools: FixedBitSet,
    /// Existing volumes that the claim would take instead of bytes.
    pub volumes: Vec<VolumeId>,
    /// On some node the driver has a choice of pools.
    pub floating: bool,
}

#[derive(Debug)]
pub struct Offer {
    pub pod: Pod,
    pub made: Time,
    pub nodes: FixedBitSet,
    pub holds: Vec<Hold>,
    /// The node that the scheduler is known to have chosen.
    pub chosen: Option<NodeId>,
    for_preemption: bool,
    /// Its pod has been deleted, and an ephemeral claim may come and go before its watch shows any of it.
    orphaned_at: Option<Time>,
    ends: Time,
    check_at: Time,
    /// When the last finished read of its claims began.
    checked_at: Option<Time>,
    checking: bool,
}

impl Offer {
    pub fn is_closing(&self, now: Time) -> bool {
        let about_to_end = self.ends <= now + GRACE && now < self.ends + GRACE;
        self.chosen.is_none() && (now < self.made + YOUTH || about_to_end)
    }

    pub fn is_young(&self, now: Time) -> bool {
        now < self.made + YOUTH
    }

    /// The pod's node, if that is settled. A gang's member has been passed only one.
    pub fn destination(&self) -> Option<NodeId> {
        let only = || self.nodes.minimum().filter(|_| self.pod.is_in_gang() && !self.for_preemption);
        self.chosen.or_else(|| only().map(|id| id as NodeId))
    }

    /// Whether its claims should have been pinned by now, and have not been read since then nor since `asked`.
    pub fn is_overdue(&self, asked: Time, now: Time) -> bool {
        !self.for_preemption && !self.is_young(now) && self.checked_at < Some(asked.max(self.made + YOUTH))
    }

    /// Whether its claims could be pinned without either Berth or the scheduler taking the pod into account.
    /// `ignored` says that the scheduler's own checks show no trace of the pod.
    pub fn may_be_forgotten(&self, asked: Time, ignored: bool) -> bool {
        let remembered = !ignored && asked < self.made + REMEMBERED && asked + GRACE < self.ends;
        !self.for_preemption && !remembered && self.checked_at.is_none_or(|at| at < asked)
    }

    fn narrow(&mut self, (id, node): (NodeId, &NodeEntry)) {
        self.nodes = FixedBitSet::from_iter([id as usize]);
        for hold in &mut self.holds {
            hold.pools =
                node.pools.iter().map(|pool| *pool as usize).filter(|pool| hold.pools.contains(*pool)).collect();
        }
    }

    fn choose(&mut self, node: (NodeId, &NodeEntry)) {
        self.narrow(node);
        self.chosen = Some(node.0);
    }

    fn end_by(&mut self, at: Time) {
        self.ends = self.ends.min(at);
        self.check_at = self.check_at.min(at);
    }

    /// Returns whether it held anything for the claim.
    fn drop_hold(&mut self, claim: &Claim) -> bool {
        let before = self.holds.len();
        let is_it = |hold: &Hold| hold.uid.map_or(claim.is_owned_by(self.pod.uid), |uid| uid == claim.uid);
        self.holds.retain(|hold| !(hold.claim == claim.key && is_it(hold)));
        self.holds.len() != before
    }
}

#[derive(Debug, Default)]
pub struct Offers {
    open: BTreeMap<OfferId, Offer>,
    next_id: OfferId,
}

impl Offers {
    pub fn iter(&self) -> impl Iterator<Item = (OfferId, &Offer)> {
        self.open.iter().map(|(id, offer)| (*id, offer))
    }

    pub fn is_full(&self) -> bool {
        self.open.len() >= MAX_OPEN
    }

    pub fn bytes_on(&self, pool: PoolId) -> Bytes {
        let holds = self.open.values().filter(|offer| !offer.for_preemption).flat_map(|offer| &offer.holds);
        holds.filter(|hold| hold.pools.contains(pool as usize)).map(|hold| Bytes::from(hold.bytes)).sum()
    }

    pub(super) fn open(&mut self, pod: &Pod, nodes: FixedBitSet, holds: Vec<Hold>, for_preemption: bool, now: Time) {
        let life = match for_preemption {
            true => PREEMPTION_LIFE,
            false if pod.is_in_gang() => GANG_LIFE,
            false => OFFER_LIFE,
        };
        let (ends, pod) = (now + life, pod.clone());
        let offer = Offer {
            pod,
            made: now,
            nodes,
            holds,
            chosen: None,
            for_preemption,
            orphaned_at: None,
            ends,
            check_at: ends,
            checked_at: None,
            checking: false,
        };
        self.open.insert(self.next_id, offer);
        self.next_id += 1;
    }

    /// A new attempt at the pod shows that the earlier ones are over.
    pub(super) fn supersede(&mut self, pod: Uid, now: Time) {
        self.open.retain(|_, offer| !(offer.pod.uid == pod && offer.for_preemption));
        self.of_pod(pod).for_each(|offer| offer.end_by(now));
    }

    pub fn doubt(&mut self, pod: Uid, now: Time) {
        for offer in self.of_pod(pod) {
            offer.orphaned_at = Some(now);
            offer.end_by(now + GRACE);
        }
    }

    fn of_pod(&mut self, pod: Uid) -> impl Iterator<Item = &mut Offer> {
        self.open.values_mut().filter(move |offer| offer.pod.uid == pod)
    }

    /// Learns what it can from a pod's new state.
    pub fn observe<'a>(&mut self, pod: &Pod, find: impl Fn(&Name) -> Option<(NodeId, &'a NodeEntry)>, now: Time) {
        let version = |pod: &Pod| pod.pending.as_ref().map_or(0, |pending| pending.version);
        self.open.retain(|_, offer| {
            if offer.pod.uid != pod.uid || (1..=version(&offer.pod)).contains(&version(pod)) {
                return true;
            }
            if let Some(node) = pod.node.as_ref().and_then(&find) {
                offer.choose(node);
            } else if !pod.is_active() || (pod.failure().is_some() && pod.failure() != offer.pod.failure()) {
                offer.end_by(now + GRACE);
            }
            let nominated = pod.nominated().filter(|node| offer.pod.nominated() != Some(node)).and_then(&find);
            match nominated.filter(|(id, _)| offer.nodes.contains(*id as usize)) {
                // The nomination holds the space from here on.
                Some(_) if offer.for_preemption => return false,
                Some(node) => offer.narrow(node),
                None => {}
            }
            true
        });
    }

    pub(super) fn bind(&mut self, pod: Uid, node: (NodeId, &NodeEntry)) {
        self.of_pod(pod).filter(|offer| offer.nodes.contains(node.0 as usize)).for_each(|offer| offer.choose(node));
    }

    /// The claim has been placed. Returns when it was last on offer, and for whom.
    pub fn fulfil(&mut self, claim: &Claim, node: Option<(NodeId, &NodeEntry)>) -> Option<(Time, Shared<Occupant>)> {
        let mut last = None;
        self.open.retain(|_, offer| {
            if offer.drop_hold(claim) {
                last = Some((offer.made, offer.pod.occupant()));
                node.into_iter().for_each(|node| offer.choose(node));
            }
            !offer.holds.is_empty()
        });
        last
    }

    /// The claim has been deleted.
    pub fn release(&mut self, claim: &Claim) {
        self.fulfil(claim, None);
    }

    pub(super) fn check_now(&mut self, id: OfferId, now: Time) {
        if let Some(offer) = self.open.get_mut(&id).filter(|offer| !offer.checking) {
            offer.check_at = offer.check_at.min(now);
        }
    }

    /// Starts the reads that are due, at most `limit` being under way at once.
    pub(in crate::placement) fn start_checks(&mut self, limit: usize, now: Time) -> Vec<(OfferId, Vec<Key>)> {
        self.open.retain(|_, offer| !(offer.for_preemption && offer.ends <= now));
        let free = limit.saturating_sub(self.open.values().filter(|offer| offer.checking).count());
        let due = self.open.iter_mut().filter(|(_, offer)| !offer.checking && offer.check_at <= now).take(free);
        due.map(|(id, offer)| {
            offer.checking = true;
            (*id, offer.holds.iter().map(|hold| hold.claim.clone()).collect())
        })
        .collect()
    }
}

impl State {
    /// Takes the result of reading an offer's claims, which began at `began`. `None` means that the read failed.
    pub fn offer_checked(&mut self, id: OfferId, began: Time, sightings: Option<&[Sighting]>, now: Time) {
        let Some(offer) = self.offers.open.get_mut(&id) else { return };
        offer.checking = false;
        let over = offer.ends <= began;
        offer.check_at = if over { now + RECHECK } else { offer.ends };
        let Some(sightings) = sightings else { return };
        offer.checked_at = Some(began);
        let selected = sightings.iter().find_map(|it| self.nodes.id(it.found.as_ref()?.selected.as_ref()?));
        if let Some(node) = selected.and_then(|id| Some((id, self.nodes.get(id)?))) {
            offer.choose(node);
        }
        // A claim that is placed or gone stays held until its watch says so.
        let may_have_gone = offer.orphaned_at.is_some_and(|at| now < at + UNSEEN_CLAIM_WAIT);
        let unheard = |it: &Sighting| {
            it.found.as_ref().map_or(may_have_gone || self.claims.id(&it.claim).is_some(), |found| found.bound)
        };
        if over && selected.is_none() && !sightings.iter().any(unheard) {
            self.offers.open.remove(&id);
        }
    }

    pub fn open_offers(&self) -> usize {
        self.offers.open.len()
    }
}
