//! The verb preempt: on which of the scheduler's candidates the evictions would let the pod in.

use smallvec::SmallVec;

use super::node_order::in_memory_order;
use super::request::{Request, Wait};
use crate::placement::filters::{Facts, PreFilterResult, PreFilterState, Reason, Takes};
use crate::placement::index::NodeId;
use crate::placement::model::Uid;
use crate::placement::model::durations::MAX_WAIT;
use crate::placement::reservations::Offer;

pub type VictimUids = SmallVec<[Uid; 2]>;

/// A node on which the scheduler could make room by evicting these pods.
pub struct Candidate<'a> {
    pub node: &'a str,
    pub victims: VictimUids,
}

pub struct Preempted {
    /// For each candidate, whether evicting its victims would let the pod in.
    pub useful: Vec<bool>,
    /// None is, because a provisional refusal may yet make every eviction needless.
    pub deferred: bool,
    pub offer: Option<Box<Offer>>,
}

/// `nodes` has the candidates that are known and have victims. `provisional` has what filter has just refused so.
pub fn preempt(
    facts: Facts<'_>,
    request: Request<'_>,
    (candidates, nodes): (&[Candidate<'_>], &[Option<NodeId>]),
    mut provisional: impl Iterator<Item = NodeId>,
) -> Result<Preempted, Wait> {
    let deferred = || Preempted { useful: vec![false; candidates.len()], deferred: true, offer: None };
    let filters = match PreFilterState::for_extender(facts, request.pod) {
        PreFilterResult::Ready(filters) => filters,
        PreFilterResult::Undecided(doubt) if request.awaits_news(&doubt, facts.now) => return Err(Wait::default()),
        PreFilterResult::Undecided(_) => return Ok(deferred()),
        PreFilterResult::Skip => {
            let useful = candidates.iter().map(|it| !it.victims.is_empty()).collect();
            return Ok(Preempted { useful, deferred: false, offer: None });
        }
    };
    let (mut offer, mut takes) = (filters.empty_offer(), Takes::new());
    let mut defers = provisional.any(|id| filters.filter(id).err().is_none_or(Reason::is_provisional));
    let mut useful = Vec::from_iter(candidates.iter().map(|it| !filters.volumes.is_local() && !it.victims.is_empty()));
    for (position, id) in in_memory_order(nodes) {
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
    let offer = Some(offer).filter(|it| it.holds_something() && !facts.reservations.is_full());
    Ok(if defers { deferred() } else { Preempted { useful, deferred: false, offer } })
}
