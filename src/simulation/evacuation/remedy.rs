//! The smallest replica whose move would give a pool the space that it lacks.

use itertools::Itertools;

use super::replica::template_of;
use super::{LocalData, Replica, operators};
use crate::diagnostics::{Replicated, Shortfall};
use crate::placement::capacity::PoolChange;
use crate::placement::index::Reach;
use crate::placement::model::Bytes;
use crate::quantity::{exact, human};
use crate::simulation::{ClusterSnapshot, Verdict};
use crate::text::in_shell;

/// How many of the replicas that would free enough are tried, the smallest first.
const MAX_TRIED: usize = 5;

#[derive(derive_more::Display)]
#[display("{advice} See `{command}`.")]
pub struct SuggestedMove {
    /// Whole sentences.
    pub advice: String,
    pub command: String,
}

/// It leaves the snapshot as it was.
pub fn smallest_move(snapshot: &mut ClusterSnapshot, shortfall: Shortfall) -> Option<SuggestedMove> {
    smallest_move_that(snapshot, shortfall, |_| true)
}

/// Like [`smallest_move`]. `helps` is asked once the replica has moved and its old volumes are erased.
pub fn smallest_move_that(
    snapshot: &mut ClusterSnapshot,
    shortfall: Shortfall,
    helps: impl Fn(&mut ClusterSnapshot) -> bool,
) -> Option<SuggestedMove> {
    candidates(snapshot, shortfall).into_iter().take(MAX_TRIED).find_map(|Candidate { replica, frees }| {
        snapshot.with_fork(|snapshot| {
            let simulated = snapshot.evacuating(&[replica.node], |snapshot| replica.rebuild(snapshot));
            let to = simulated.placed.first()?.node;
            snapshot.change_pool(shortfall.pool, PoolChange { added: frees, ..PoolChange::default() });
            if simulated.verdict != Verdict::Yes || !helps(snapshot) {
                return None;
            }
            let pod = &replica.pod.key;
            let advice = format!(
                "Move pod {pod} to {}{}. That frees {} on {}, once you remove the old volume that is kept.",
                snapshot.name_of(to),
                precondition(snapshot, &replica).unwrap_or_default(),
                human(replica.bytes(snapshot.index()).min(frees)),
                snapshot.name_of(replica.node),
            );
            let command = format!("berth evacuate pod/{} -n {}", in_shell(&pod.name), in_shell(&pod.namespace));
            Some(SuggestedMove { advice, command })
        })
    })
}

struct Candidate {
    replica: Replica,
    /// What its volumes take of the pool, with any growth that they wait for.
    frees: Bytes,
}

/// The replicas that may be moved and would free enough, the smallest first.
fn candidates(snapshot: &ClusterSnapshot, Shortfall { pool, bytes: lacking }: Shortfall) -> Vec<Candidate> {
    let index = snapshot.index();
    let Some(Reach::One(node)) = index.pools().get(pool).map(|it| index.nodes().reach(&it.key.node_selector)) else {
        return Vec::new();
    };
    let allocations = || snapshot.facts().capacity.same_store(pool).flat_map(|(_, pool)| &pool.allocations);
    let nodes = [node];
    let claims = snapshot.copies().claims_on(&nodes).filter_map(|id| index.claims().get(id));
    let mut candidates = Vec::new();
    for data in LocalData::of(index, claims) {
        let Ok(replica) = data.as_replica(index, &Replicated::default()) else { continue };
        let own =
            allocations().filter(|it| it.owner.claim(index).is_some_and(|it| data.claims.contains(&it.claim.key)));
        let frees = own
            .map(|allocation| {
                Bytes::from(allocation.bytes) + Bytes::from(allocation.volume().map_or(0, |it| it.growth))
            })
            .sum();
        if frees >= lacking && !operators::is_primary(&replica.pod) && replica.has_copy(snapshot) {
            candidates.push(Candidate { replica, frees });
        }
    }
    candidates.into_iter().sorted_by_key(|candidate| candidate.replica.bytes(index)).collect()
}

/// The words for a claim template that must first be raised to what its claim asks for.
fn precondition(snapshot: &ClusterSnapshot, replica: &Replica) -> Option<String> {
    let index = snapshot.index();
    replica.claims.iter().find_map(|claim| {
        let asked = index.claims().find(claim)?.claim.spec.bytes;
        if template_of(index, claim)?.bytes >= asked {
            return None;
        }
        Some(format!(", after raising its StatefulSet's claim template to {}", exact(asked)))
    })
}
