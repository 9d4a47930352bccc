//! Filter's verdict on one node, and the state of the pools behind it.

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::answers::clamp;
use crate::answers::pools::{Holder, holders};
use crate::placement::filters::{Facts, Optimism, PreFilterState, Reason, VolumeNeed};
use crate::placement::index::{NodeEntry, NodeId, PoolId};
use crate::placement::model::{Bytes, Map, Name};
use crate::placement::reservations::{Phase, Reservation};
use crate::simulation::{ClusterSnapshot, PodCheck};

/// How many of the claims in a pool are listed.
const MAX_HOLDERS: usize = 20;

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeVerdict {
    pub node: String,
    /// Whether filter would pass it.
    pub fits: bool,
    /// The refusal as metrics name it, such as `no-space`.
    pub code: Option<String>,
    pub reason: Option<String>,
    pub pools: Vec<PoolView>,
    pub barred_by: Option<Bar>,
    /// The first cause that the scheduler has besides filter's.
    pub excluded_by_scheduler: Option<String>,
    /// All that keeps the whole pod off the node.
    #[serde(default)]
    pub causes: Vec<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PoolView {
    pub pool: String,
    /// All of the pod's new claims that may draw on the pool.
    pub need_bytes: u64,
    pub size_bytes: u64,
    pub reported_free_bytes: u64,
    pub available_bytes: u64,
    /// The largest. Of a pool that several nodes share, only the first of those has them.
    pub held_by: Vec<Holder>,
    /// How many more there are. `pools` lists them all.
    #[serde(default, skip_serializing_if = "crate::manifest::is_default")]
    pub not_listed: usize,
    /// The earlier node under which the pool's holders are.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub listed_under: Option<String>,
}

/// A claim that stands in for its pod.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Bar {
    pub pod: String,
    pub claim: String,
    pub node: String,
    pub topology_key: String,
    /// `bound`, `not bound` or `absent`.
    pub pod_state: String,
    /// When an absent pod's rules become a mere preference.
    pub held_until: Option<String>,
}

/// Whether filter passes the node, and why not. `listed` has the node under which each pool's holders have been given.
pub fn verdict(
    snapshot: &ClusterSnapshot,
    check: &PodCheck<'_>,
    filters: &PreFilterState<'_>,
    id: NodeId,
    entry: &NodeEntry,
    listed: &mut Map<PoolId, Name>,
) -> NodeVerdict {
    let facts = snapshot.facts();
    let refusal = filters.filter(id).err();
    let causes = check.reasons(id);
    let is_only_schedulers = |cause: &&Reason| {
        let is_filters = cause.is_about_space() || **cause == Reason::ResourcesReserved;
        let is_same = refusal.is_some_and(|refusal| refusal.code() == cause.code());
        // A claim's fault is the same on every node. It is named only where the node would otherwise seem to fit.
        let is_needless = matches!(cause, Reason::ClaimFault(_)) && refusal.is_some();
        !is_filters && !is_same && !is_needless
    };
    let needs = filters.space.needs.iter();
    let drawn_on = needs.flat_map(|need| entry.pools_for(&need.class.class.name).iter().map(move |pool| (*pool, need)));
    let view = |(pool, needs): (PoolId, Vec<_>)| pool_view(snapshot, filters, &entry.node.name, pool, &needs, listed);
    let bar = |(topology_key, neighbour)| bar_of(facts, topology_key, neighbour);
    NodeVerdict {
        node: entry.node.name.to_string(),
        fits: refusal.is_none(),
        code: refusal.map(|refusal| refusal.code().into()),
        reason: refusal.map(|refusal| filters.describe(refusal)),
        pools: drawn_on.into_group_map().into_iter().filter_map(view).sorted_by(|a, b| a.pool.cmp(&b.pool)).collect(),
        barred_by: refusal.and_then(|refusal| filters.reservation_behind(refusal, &entry.node)).and_then(bar),
        excluded_by_scheduler: causes.iter().find(is_only_schedulers).map(|cause| check.describe(*cause)),
        causes: causes.iter().map(|cause| check.describe(*cause)).collect(),
    }
}

/// One pool of `node`, as filter sees it for the claims in `needs`. Its holders are given only if it is not yet `listed`.
fn pool_view(
    snapshot: &ClusterSnapshot,
    filters: &PreFilterState<'_>,
    node: &Name,
    id: PoolId,
    needs: &[&VolumeNeed<'_>],
    listed: &mut Map<PoolId, Name>,
) -> Option<PoolView> {
    let facts = snapshot.facts();
    let space = &filters.space;
    let pool = facts.capacity.pool(id)?;
    let reserved = space.reserved.list.iter().filter(|(_, reservation)| reservation.pools.contains(id));
    let promised = reserved.map(|(optimism, reservation)| Holder {
        claim: reservation.claim.to_string(),
        bytes: reservation.bytes,
        kind: if *optimism == Optimism::WithoutNominations { "nominated" } else { "offered" }.into(),
        unused: None,
    });
    let first_node = listed.entry(id).or_insert_with(|| node.clone());
    let listed_under = if first_node == node { None } else { Some(first_node.to_string()) };
    let mut held_by =
        if listed_under.is_none() { holders(facts, snapshot.reimages(), id, promised) } else { Vec::new() };
    let not_listed = held_by.len().saturating_sub(MAX_HOLDERS);
    held_by.truncate(MAX_HOLDERS);
    Some(PoolView {
        not_listed,
        listed_under,
        pool: facts.index.pools().get(id)?.key.name.to_string(),
        need_bytes: clamp(needs.iter().map(|need| Bytes::from(need.cost)).sum()),
        size_bytes: clamp(pool.whole_size()),
        reported_free_bytes: pool.free()?,
        available_bytes: clamp(needs.iter().map(|need| space.available(id, need.class, Optimism::Now)).min()?),
        held_by,
    })
}

/// Describes the reservation of another pod's claim, which keeps the pod out of a topology domain.
fn bar_of(facts: Facts<'_>, topology_key: &Name, neighbour: &Reservation) -> Option<Bar> {
    let (pod_state, held_until) = match neighbour.phase {
        Phase::Bound(_) => ("bound", None),
        Phase::Absent(_) => ("absent", Some(neighbour.until.to_string())),
        _ => ("not bound", None),
    };
    Some(Bar {
        pod: neighbour.pod_key().to_string(),
        claim: neighbour.claim.to_string(),
        node: facts.index.nodes().get(neighbour.node()?)?.node.name.to_string(),
        topology_key: topology_key.to_string(),
        pod_state: pod_state.into(),
        held_until,
    })
}
