//! Expands volumes in their pools, and finds those that cannot expand.

use std::collections::{BTreeMap, BTreeSet};

use super::ClusterSnapshot;
use crate::placement::capacity::{AllocationOwner, PoolChange};
use crate::placement::filters::{AssumedClaim, Facts};
use crate::placement::index::{ClaimEntry, ClaimId, PoolId, Reach};
use crate::placement::model::{Bytes, ClaimSpec, Key, Name, PoolKey, Ratio, Shared};
use crate::quantity::human;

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
    /// A sentence for each class whose space cannot be checked.
    unchecked: BTreeSet<String>,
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
pub fn grow(snapshot: &mut ClusterSnapshot, growth: Ratio) -> (Vec<Shortage>, BTreeSet<String>) {
    snapshot.growth = growth;
    let mut tally = Tally::default();
    for (id, entry) in snapshot.index().claims().iter() {
        tally.add(snapshot, id, entry);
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
    (shortages, tally.unchecked)
}

/// What the pool lacks now that the claims have expanded, if anything.
fn shortage_in(snapshot: &ClusterSnapshot, Draw { pool, thin }: Draw, claims: Vec<Key>) -> Option<Shortage> {
    let Facts { index, capacity, .. } = snapshot.facts();
    let missing = -capacity.pool(pool)?.spare_for(thin);
    if missing <= 0 {
        return None;
    }
    let PoolKey { name, node_selector, .. } = &index.pools().get(pool)?.key;
    let node =
        if let Reach::One(node) = index.nodes().reach(node_selector) { Some(snapshot.name_of(node)) } else { None };
    let place = node.as_ref().map_or_else(|| node_selector.to_string(), ToString::to_string);
    let reason = format!("pool {name} on {place} lacks {}", human(missing));
    Some(Shortage { claims, reason, disk: Some((node, name.clone(), missing)) })
}

impl Tally {
    /// Counts one claim, if it is resized or grows.
    fn add(&mut self, snapshot: &ClusterSnapshot, id: ClaimId, entry: &ClaimEntry) {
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
        if node.is_some() && metered.is_none() {
            self.unchecked.insert(format!("Class {class_name} has no figure that growth could be checked by."));
        }
        if wanted <= claim.spec.bytes.max(volume_size) {
            return;
        }
        if class.is_none_or(|class| !class.class.expands) {
            self.refuse(&claim.key, format!("class {class_name} does not allow volume expansion"));
            return;
        }
        let Some(class) = metered else { return };
        if class.shares_blocks(&claim.spec) {
            return;
        }
        let owner = volume.map_or(AllocationOwner::Claim(id), |(id, _)| AllocationOwner::Volume(id));
        for (pool, counted) in capacity.shares_of(owner) {
            let expansion = self.by_pool.entry(Draw { pool, thin: snapshot.is_thin(&claim.spec) }).or_default();
            expansion.bytes += (Bytes::from(class.cost(wanted, claim.spec.modes.block)) - counted).max(0);
            expansion.claims.push(claim.key.clone());
        }
    }

    fn refuse(&mut self, claim: &Key, reason: String) {
        self.by_refusal.entry(reason).or_default().push(claim.clone());
    }
}
