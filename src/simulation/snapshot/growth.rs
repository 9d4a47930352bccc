//! Expands volumes in their pools, and finds those that cannot expand.

use std::collections::{BTreeMap, BTreeSet};

use super::ClusterSnapshot;
use crate::placement::capacity::{AllocationOwner, PoolChange};
use crate::placement::filters::{AssumedClaim, Facts};
use crate::placement::index::{ClaimEntry, ClaimId, PoolId, Reach};
use crate::placement::model::{Bytes, ClaimSpec, Key, Name, NodeSelector, PoolKey, Ratio, Shared, Unknown};
use crate::quantity::human;
use crate::simulation::admission::{Quotas, admit_growth};

/// Claims that cannot have the size that is asked for.
pub struct Shortage {
    pub claims: Vec<Key>,
    pub reason: String,
    /// The node, unless several share the pool, the pool, and the bytes that would have to be added there.
    pub disk: Option<(Option<Name>, Name, Bytes)>,
}

impl ClusterSnapshot {
    /// The spec with its size multiplied by the snapshot's growth.
    pub(super) fn with_growth(&self, spec: &Shared<ClaimSpec>) -> Shared<ClaimSpec> {
        match self.growth {
            Ratio::ONE => spec.clone(),
            growth => Shared::new(ClaimSpec { bytes: scale(growth, spec.bytes), ..(**spec).clone() }),
        }
    }
}

fn scale(growth: Ratio, bytes: u64) -> u64 {
    growth.times(bytes.into()).try_into().unwrap_or(u64::MAX)
}

/// What the expansion of all claims comes to.
#[derive(Default)]
struct Tally {
    by_pool: BTreeMap<Draw, Expansion>,
    /// The claims that cannot be resized at all, by the reason.
    by_refusal: BTreeMap<String, Vec<Key>>,
    /// The classes whose space cannot be checked.
    unknowns: BTreeSet<Unknown>,
}

/// A pool, and whether the volumes that draw on it are thin.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Draw {
    pool: PoolId,
    thin: bool,
}

/// The bytes that some claims take in addition.
#[derive(Default)]
struct Expansion {
    bytes: Bytes,
    claims: Vec<Key>,
}

/// Gives each claim the size that the snapshot assumes, and each local one `growth` times that. Returns the shortages,
/// and what could not be checked.
pub fn grow(snapshot: &mut ClusterSnapshot, growth: Ratio, quotas: &mut Quotas) -> (Vec<Shortage>, BTreeSet<Unknown>) {
    snapshot.growth = growth;
    let mut tally = Tally::default();
    for (id, entry) in snapshot.index().claims().iter() {
        tally.add(snapshot, id, entry, quotas);
    }
    for (&Draw { pool, thin }, expansion) in &tally.by_pool {
        snapshot.change_pool(pool, PoolChange { taken: expansion.bytes, thin, ..PoolChange::default() });
    }
    let overdrawn =
        tally.by_pool.into_iter().filter_map(|(draw, expansion)| shortage_in(snapshot, draw, expansion.claims));
    let refused = tally.by_refusal.into_iter().map(|(reason, claims)| Shortage { claims, reason, disk: None });
    let mut shortages = Vec::from_iter(refused.chain(overdrawn));
    for shortage in &mut shortages {
        shortage.claims.sort();
    }
    shortages.sort_by(|a, b| a.reason.cmp(&b.reason));
    (shortages, tally.unknowns)
}

/// What the pool lacks now that the claims have expanded, if anything.
fn shortage_in(snapshot: &ClusterSnapshot, Draw { pool, thin }: Draw, claims: Vec<Key>) -> Option<Shortage> {
    let Facts { index, capacity, .. } = snapshot.facts();
    let missing = -capacity.pool(pool)?.spare_for(thin);
    if missing <= 0 {
        return None;
    }
    let PoolKey { name, node_selector, .. } = &index.pools().get(pool)?.key;
    let node = node_of(snapshot, node_selector);
    let place = node.as_ref().map_or_else(|| node_selector.to_string(), ToString::to_string);
    let reason = format!("pool {name} on {place} lacks {}", human(missing));
    Some(Shortage { claims, reason, disk: Some((node, name.clone(), missing)) })
}

/// The name of the one node that has a pool.
fn node_of(snapshot: &ClusterSnapshot, pool: &NodeSelector) -> Option<Name> {
    if let Reach::One(node) = snapshot.index().nodes().reach(pool) { Some(snapshot.name_of(node)) } else { None }
}

impl Tally {
    /// Counts one claim, if it is resized or grows.
    fn add(&mut self, snapshot: &ClusterSnapshot, id: ClaimId, entry: &ClaimEntry, quotas: &mut Quotas) {
        let Facts { index, capacity, .. } = snapshot.facts();
        let claim = &entry.claim;
        let resized = match snapshot.claims.get(&claim.key) {
            Some(AssumedClaim::Resized(spec)) => Some(spec.bytes),
            None if snapshot.growth != Ratio::ONE && index.is_placed(claim) => None,
            _ => return,
        };
        let volume = index.volumes().of_claim(claim);
        let node = volume.and_then(|(_, volume)| volume.home()).or(entry.home());
        if claim.terminating || node.is_some_and(|node| snapshot.is_out(node)) {
            return;
        }
        let class = index.class_of(claim);
        let class_name: &str = class.map_or("\"\"", |class| &class.class.name);
        let charges_request = class.is_some_and(|class| class.class.charges_request);
        let volume_size = match volume {
            Some((_, entry)) if !charges_request => entry.volume.bytes,
            _ => 0,
        };
        if resized.is_some_and(|bytes| bytes < claim.spec.bytes.min(volume_size)) {
            self.refuse(&claim.key, "a volume cannot shrink".into());
            return;
        }
        let asked = resized.unwrap_or(claim.spec.bytes).max(volume_size);
        let metered = class.filter(|class| class.has_checked_space() && class.allocates());
        let wanted = if metered.is_some() { scale(snapshot.growth, asked) } else { asked };
        let is_growing = wanted > claim.spec.bytes.max(volume_size);
        let is_unchecked = node.is_some() && metered.is_none() && !class.is_some_and(|class| class.policy.ignored);
        if is_unchecked && (is_growing || snapshot.growth != Ratio::ONE) {
            self.unknowns.insert(Unknown::of_capacity(class_name));
        }
        if !is_growing {
            return;
        }
        if class.is_none_or(|class| !class.class.expands) {
            self.refuse(&claim.key, format!("class {class_name} does not allow volume expansion"));
            return;
        }
        if let Err(reason) = admit_growth(index, quotas, claim, wanted) {
            self.refuse(&claim.key, reason);
            return;
        }
        let Some(class) = metered else { return };
        if class.shares_blocks(&claim.spec) {
            return;
        }
        let owner = volume.map_or(AllocationOwner::Claim(id), |(id, _)| AllocationOwner::Volume(id));
        for (pool, counted) in capacity.shares_of(owner) {
            let added = (Bytes::from(class.cost(wanted, claim.spec.modes.block)) - counted).max(0);
            let most = capacity.pool(pool).and_then(|pool| pool.reported.as_ref()?.largest_growth);
            if let Some(most) = most.filter(|most| added > Bytes::from(*most))
                && let Some(PoolKey { name, node_selector, .. }) = index.pools().get(pool).map(|entry| &entry.key)
            {
                let place =
                    node_of(snapshot, node_selector).map_or_else(|| node_selector.to_string(), |it| it.to_string());
                let most = human(most.into());
                self.refuse(
                    &claim.key,
                    format!("by the space that is really free, pool {name} on {place} lets a volume grow by {most}"),
                );
                return;
            }
            let expansion = self.by_pool.entry(Draw { pool, thin: snapshot.is_thin(&claim.spec) }).or_default();
            expansion.bytes += added;
            expansion.claims.push(claim.key.clone());
        }
    }

    fn refuse(&mut self, claim: &Key, reason: String) {
        self.by_refusal.entry(reason).or_default().push(claim.clone());
    }
}
