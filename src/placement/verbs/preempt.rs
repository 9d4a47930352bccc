//! The verb preempt: on which of the scheduler's candidates the evictions would let the pod in.
//!
//! Evicting a pod frees the claims that it owns and no others. While the pod is refused somewhere only provisionally,
//! for an offer, a stale view or space that is being freed, no candidate is kept. Space is being freed for up to a lag
//! after its pod starts to terminate, if the volume goes with the pod, and for up to a lag after the pod or claim has
//! gone.
//!
//! A nominated pod holds its bytes and its rules on its node against pods of equal or lower priority, also while its
//! victims' volumes are being erased. Of two equals that are nominated to one node, the first by name goes first.

use smallvec::SmallVec;

use super::node_order::in_memory_order;
use super::request::{Request, Wait};
use super::victims::spare_tied_pods;
use crate::placement::filters::{Facts, PreFilterResult, PreFilterState, Reason, Takes};
use crate::placement::index::NodeId;
use crate::placement::model::Uid;
use crate::placement::model::durations::MAX_WAIT;
use crate::placement::reservations::Offer;

/// The pods to evict from one node.
pub type VictimUids = SmallVec<[Uid; 2]>;

/// A node on which the scheduler could make room by evicting these pods.
pub struct Candidate<'a> {
    pub node: &'a str,
    pub victims: VictimUids,
    pub pdb_violations: i64,
}

/// Preempt's answer.
pub struct Preempted {
    /// For each candidate, whether evicting its victims would let the pod in.
    pub useful: Vec<bool>,
    /// No candidate is useful for now, because the pod may yet get a node without these evictions.
    pub deferred: bool,
    /// The offer to make on the useful candidates.
    pub offer: Option<Box<Offer>>,
}

impl Preempted {
    pub fn deferred(candidates: &[Candidate<'_>]) -> Self {
        Self { useful: vec![false; candidates.len()], deferred: true, offer: None }
    }
}

/// Checks each candidate as if its victims had gone.
///
/// `nodes` has the id of each candidate that is known and has victims. `provisional` has the nodes that filter has just
/// refused for a provisional reason. `just_preempted_on` is the only node that may be kept, if there is one.
pub fn preempt(
    facts: Facts<'_>,
    request: Request<'_>,
    (candidates, nodes): (&[Candidate<'_>], &[Option<NodeId>]),
    mut provisional: impl Iterator<Item = NodeId>,
    just_preempted_on: Option<NodeId>,
) -> Result<Preempted, Wait> {
    let deferred = || Preempted::deferred(candidates);
    if just_preempted_on.is_some() && !nodes.contains(&just_preempted_on) {
        return Ok(deferred());
    }
    let is_allowed = |node: Option<NodeId>| just_preempted_on.is_none() || node == just_preempted_on;
    let may_evict = candidates.iter().zip(nodes).map(|(it, node)| !it.victims.is_empty() && is_allowed(*node));
    let filters = match PreFilterState::for_extender(facts, request.pod) {
        PreFilterResult::Ready(filters) => filters,
        PreFilterResult::Undecided(undecided) if request.awaits_news(&undecided, facts.now) => {
            return Err(Wait::default());
        }
        PreFilterResult::Undecided(_) => return Ok(deferred()),
        PreFilterResult::Skip => {
            let mut useful = Vec::from_iter(may_evict);
            spare_tied_pods(facts.index, candidates, nodes, &mut useful);
            return Ok(Preempted { useful, deferred: false, offer: None });
        }
    };
    let mut offer = filters.empty_offer();
    let mut takes = Takes::new();
    // Evict nobody while a node that filter refused passes by now, or still may.
    let mut defers = provisional.any(|id| filters.filter(id).err().is_none_or(Reason::is_provisional));
    // The loop visits only known nodes. An unknown one is of use only to a pod without local claims.
    let mut useful = Vec::from_iter(may_evict.map(|may_evict| may_evict && !filters.volumes.is_local()));
    for (position, id) in in_memory_order(nodes) {
        if !is_allowed(Some(id)) {
            continue;
        }
        let Some((candidate, useful)) = candidates.get(position).zip(useful.get_mut(position)) else { continue };
        let verdict = filters.offer(&mut offer, id, &candidate.victims, &mut takes);
        *useful = verdict.is_ok();
        match verdict {
            Ok(()) => {}
            Err(Reason::Offered { closing: true }) if request.may_wait(MAX_WAIT, facts.now) => {
                return Err(Wait::default());
            }
            Err(refusal) => defers |= refusal.is_provisional(),
        }
    }
    if defers {
        return Ok(deferred());
    }
    spare_tied_pods(facts.index, candidates, nodes, &mut useful);
    let offer = if offer.holds_something() && !facts.reservations.is_full() { Some(offer) } else { None };
    Ok(Preempted { useful, deferred: false, offer })
}
