//! Volumes that grow where they are.

use std::collections::{BTreeMap, BTreeSet};

use crate::placement::capacity::{AllocationOwner, PoolChange};
use crate::placement::filters::AssumedClaim;
use crate::placement::filters::Facts;
use crate::placement::index::{ClaimEntry, ClaimId, PoolId, Reach, VolumeEntry};
use crate::placement::model::{Bytes, ClaimSpec, Key, Name, PoolKey, Ratio, Shared};
use crate::quantity::human;
use crate::simulation::snapshot::ClusterSnapshot;

/// Claims that cannot have the size that is asked for.
pub struct Shortage {
    pub claims: Vec<Key>,
    pub reason: String,
    /// The node, unless several share the pool, the pool, and the bytes that would have to be added there.
    pub disk: Option<(Option<Name>, Name, Bytes)>,
}

impl ClusterSnapshot {
    pub fn with_growth(&self, spec: &Shared<ClaimSpec>) -> Shared<ClaimSpec> {
        match self.growth {
            Ratio::ONE => spec.clone(),
            growth => Shared::new(ClaimSpec { bytes: scale(growth, spec.bytes), ..(**spec).clone() }),
        }
    }
}

fn scale(growth: Ratio, bytes: u64) -> u64 {
    growth.times(bytes.into()).try_into().unwrap_or(u64::MAX)
}

#[derive(Default)]
struct Tally {
    /// And by whether they are thin.
    by_pool: BTreeMap<(PoolId, bool), (Bytes, Vec<Key>)>,
    by_refusal: BTreeMap<String, Vec<Key>>,
    unchecked: BTreeSet<String>,
}

/// Gives each claim the size that the snapshot supposes, and each local one `growth` times that. Also returns what could
/// not be checked.
pub fn grow(snapshot: &mut ClusterSnapshot, growth: Ratio) -> (Vec<Shortage>, BTreeSet<String>) {
    snapshot.growth = growth;
    let mut survey = Tally::default();
    snapshot.index().claims().iter().for_each(|claim| _ = survey.add(snapshot, claim));
    for ((pool, thin), (taken, _)) in &survey.by_pool {
        snapshot.change_pool(*pool, PoolChange { taken: *taken, thin: *thin, ..PoolChange::default() });
    }
    let Facts { index, capacity, .. } = snapshot.facts();
    let overdrawn = survey.by_pool.into_iter().filter_map(|((id, thin), (_, claims))| {
        let missing = Some(-capacity.pool(id)?.spare_for(thin)).filter(|missing| *missing > 0)?;
        let PoolKey { name, site, .. } = &index.pools().get(id)?.key;
        let node = if let Reach::One(node) = index.nodes().reach(site) { Some(snapshot.name_of(node)) } else { None };
        let place = node.as_ref().map_or_else(|| site.to_string(), ToString::to_string);
        let reason = format!("pool {name} on {place} lacks {}", human(missing));
        Some(Shortage { claims, reason, disk: Some((node, name.clone(), missing)) })
    });
    let refused = survey.by_refusal.into_iter().map(|(reason, claims)| Shortage { claims, reason, disk: None });
    let mut shortages = Vec::from_iter(refused.chain(overdrawn));
    shortages.iter_mut().for_each(|shortage| shortage.claims.sort());
    shortages.sort_by(|a, b| a.reason.cmp(&b.reason));
    (shortages, survey.unchecked)
}

impl Tally {
    fn add(
        &mut self,
        snapshot: &ClusterSnapshot,
        (id, entry @ ClaimEntry { claim, .. }): (ClaimId, &ClaimEntry),
    ) -> Option<()> {
        let Facts { index, capacity, .. } = snapshot.facts();
        let resized = match snapshot.claims.get(&claim.key) {
            Some(AssumedClaim::Resized(spec)) => Some(spec.bytes),
            None if snapshot.growth != Ratio::ONE && index.is_placed(claim) => None,
            _ => return None,
        };
        let (volume, class) = (index.volumes().of_claim(claim), index.class_of(claim));
        let node = volume.and_then(|(_, it)| it.home()).or(entry.home());
        (!claim.terminating && !node.is_some_and(|node| snapshot.is_out(node))).then_some(())?;
        let is_sized = !class.is_some_and(|it| it.class.charges_request);
        let size = volume.filter(|_| is_sized).map_or(0, |(_, VolumeEntry { volume, .. })| volume.bytes);
        let mut refuse = |reason: String| {
            self.by_refusal.entry(reason).or_default().push(claim.key.clone());
            None
        };
        if resized.is_some_and(|bytes| bytes < claim.spec.bytes.min(size)) {
            return refuse("a volume cannot shrink".into());
        }
        let asked = resized.unwrap_or(claim.spec.bytes).max(size);
        let metered = class.filter(|class| class.has_checked_space() && class.allocates());
        let wanted = if metered.is_some() { scale(snapshot.growth, asked) } else { asked };
        if node.is_some() && metered.is_none() {
            let name = class.map_or("\"\"", |class| &class.class.name);
            self.unchecked.insert(format!("Class {name} has no figure that growth could be checked by."));
        }
        (wanted > claim.spec.bytes.max(size)).then_some(())?;
        if class.is_none_or(|class| !class.class.expands) {
            return refuse(format!(
                "class {} does not allow volume expansion",
                class.map_or("\"\"", |it| &it.class.name)
            ));
        }
        let class = metered.filter(|class| !class.shares_blocks(&claim.spec))?;
        for (pool, counted) in
            capacity.shares_of(volume.map_or(AllocationOwner::Claim(id), |(id, _)| AllocationOwner::Volume(id)))
        {
            let (taken, claims) = self.by_pool.entry((pool, snapshot.is_thin(&claim.spec))).or_default();
            *taken += (Bytes::from(class.cost(wanted, claim.spec.modes.block)) - counted).max(0);
            claims.push(claim.key.clone());
        }
        Some(())
    }
}
