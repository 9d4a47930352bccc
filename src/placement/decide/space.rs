//! Whether all of a pod's new volumes fit on a node together.

use std::cell::Cell;

use smallvec::SmallVec;

use super::glance::PlainDemand;
use super::holds::{Holds, Tier};
use super::packing::{self, Bin, Item};
use super::{Need, Refusal};
use crate::placement::ledger::{Basis, Payer};
use crate::placement::state::{FigureRule, PoolId, PoolIds, Reach, VolumeEntry, VolumeId};
use crate::placement::*;

/// How hopeful a check is. Each outlook grants all that the one before does.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Outlook {
    Now,
    AfterClosingOffers,
    AfterAllOffers,
    AfterFreeing,
    WithoutNominations,
}

impl Outlook {
    pub fn tiers_waived(self) -> usize {
        match self {
            Self::Now => 0,
            Self::AfterClosingOffers => 1,
            Self::AfterAllOffers | Self::AfterFreeing => 2,
            Self::WithoutNominations => 3,
        }
    }

    pub fn counts(self, tier: Tier) -> bool {
        tier as usize >= self.tiers_waived()
    }
}

/// What one need would take on a node: an existing volume, bytes in one of some pools, or nothing.
#[derive(Default)]
pub struct Take {
    pub volume: Option<VolumeId>,
    pub pools: PoolIds,
}

pub type Takes = SmallVec<[Take; 4]>;
/// Says by UID whether a pod is to be evicted.
pub type Victims<'a> = Option<&'a dyn Fn(Uid) -> bool>;
type NodeRef<'a> = (NodeId, &'a NodeEntry);

/// Available volumes that satisfy one need.
#[derive(Default)]
struct Spares<'a> {
    by_node: Map<NodeId, Vec<(VolumeId, &'a VolumeEntry)>>,
    roaming: Vec<(VolumeId, &'a VolumeEntry)>,
}

pub struct Space<'a> {
    pub(super) state: &'a State,
    pub(super) plain: Option<PlainDemand<'a>>,
    pub needs: Vec<Need<'a>>,
    pub holds: Holds,
    spares: Vec<Spares<'a>>,
    /// Nodes with a pinned claim whose size cannot be read.
    obscured: Vec<NodeId>,
    search_budget: Cell<u32>,
}

impl<'a> Space<'a> {
    pub fn new(state: &'a State, needs: Vec<Need<'a>>, holds: Holds) -> Self {
        let unreadable =
            state.unreadable.values().flatten().filter(|(uid, _)| !state.volume_by_claim.contains_key(uid));
        let mut space = Self {
            state,
            plain: None,
            spares: needs.iter().map(|need| Spares::of(state, need)).collect(),
            obscured: unreadable.filter_map(|(_, node)| state.nodes.id(node)).collect(),
            search_budget: Cell::new(packing::BUDGET),
            needs,
            holds,
        };
        space.plain = space.plain_demand();
        space
    }

    fn plain_demand(&self) -> Option<PlainDemand<'a>> {
        let class = self.needs.first()?.class;
        let is_plain = class.metered
            && class.provisioning() == Provisioning::Thick
            && self
                .needs
                .iter()
                .all(|need| std::ptr::eq(need.class, class) && need.figure_rule != FigureRule::UnlessDiskless)
            && self.spares.iter().all(Spares::is_empty)
            && self.obscured.is_empty();
        is_plain.then(|| PlainDemand { class, bytes: self.needs.iter().map(|need| Bytes::from(need.cost)).sum() })
    }

    /// On a pass, `takes` says what each need would take.
    pub fn judge(&self, node: NodeRef<'_>, victims: Victims<'_>, takes: &mut Takes) -> Result<(), Refusal> {
        match self.glance(node.1) {
            Some(sight) if sight.left >= 0 => {
                takes.clear();
                (0..self.needs.len())
                    .for_each(|_| takes.push(Take { volume: None, pools: smallvec::smallvec![sight.pool] }));
                return Ok(());
            }
            Some(sight) if sight.hopeless && victims.is_none() => return Err(Refusal::NoSpace),
            _ => {}
        }
        let Err(refusal) = self.fit(node, Outlook::Now, victims, takes) else { return Ok(()) };
        let mut fits = |outlook| self.fit(node, outlook, victims, takes).is_ok();
        // Nothing bounds how long a pin takes to land, and a provisional refusal would hold up every other candidate.
        let awaits_landing = || {
            victims.is_some() && self.waiting_claims(node.1, Outlook::WithoutNominations).iter().any(Item::has_choice)
        };
        Err(if !fits(Outlook::WithoutNominations) {
            refusal
        } else if fits(Outlook::AfterClosingOffers) {
            Refusal::Offered { closing: true }
        } else if fits(Outlook::AfterAllOffers) {
            Refusal::Offered { closing: false }
        } else if awaits_landing() {
            refusal
        } else if fits(Outlook::AfterFreeing) {
            Refusal::Freeing
        } else {
            Refusal::Reserved
        })
    }

    pub fn fit(
        &self,
        node: NodeRef<'_>,
        outlook: Outlook,
        victims: Victims<'_>,
        takes: &mut Takes,
    ) -> Result<(), Refusal> {
        takes.clear();
        for index in 0..self.needs.len() {
            let take = self.take(index, node, outlook, takes)?;
            takes.push(take);
        }
        let paying = || self.needs.iter().zip(takes.iter()).filter(|(_, take)| !take.pools.is_empty());
        let mut tangled = false;
        for (index, (need, take)) in self.needs.iter().zip(takes.iter()).enumerate() {
            let single = if let [id] = take.pools[..] { self.state.pools.get(id).map(|pool| (id, pool)) } else { None };
            let Some((id, pool)) =
                single.filter(|(id, pool)| !pool.balance.has_floating_pins && !self.holds.on(*id).floating)
            else {
                tangled |= !take.pools.is_empty();
                continue;
            };
            let together =
                paying().filter(|(_, other)| other.pools.iter().any(|it| *it == id || pool.twins.contains(it)));
            let (bytes, count) = together.fold((0, 0), |sum, (need, _)| (sum.0 + Bytes::from(need.cost), sum.1 + 1));
            if self.available(id, pool, need.class, outlook, victims) < bytes {
                return Err(Refusal::NoSpace);
            }
            if need.was_refused(pool, bytes.try_into().unwrap_or(u64::MAX)) {
                return Err(Refusal::DriverRefused(index));
            }
            if pool.balance.slots.is_some_and(|slots| slots < count + self.holds.on(id).under(outlook).1) {
                return Err(Refusal::NoSlots);
            }
        }
        if tangled && !self.fits_whatever_the_driver_picks(node.1, outlook, victims, takes) {
            return Err(Refusal::NoSpace);
        }
        if self.obscured.contains(&node.0) && paying().next().is_some() { Err(Refusal::Undecided) } else { Ok(()) }
    }

    fn take(&self, index: usize, node: NodeRef<'_>, outlook: Outlook, earlier: &Takes) -> Result<Take, Refusal> {
        let Some(need) = self.needs.get(index).filter(|need| need.class.metered) else { return Ok(Take::default()) };
        let is_free = |id| !self.holds.keep(id, outlook) && earlier.iter().all(|take| take.volume != Some(id));
        if let Some(volume) = self.spares.get(index).and_then(|spares| spares.best(node, is_free)) {
            return Ok(Take { volume: Some(volume), pools: PoolIds::new() });
        }
        let mut pools = self.state.pools_for(need.class, node.1, None);
        if need.is_made_elsewhere(pools.iter().filter_map(|id| self.state.pools.get(*id))) {
            return Ok(Take::default());
        }
        let mut refusal = Refusal::NoFigure(index);
        pools.retain(|id| {
            let Some(pool) = self.state.pools.get(*id).filter(|pool| pool.sizes.is_some()) else { return false };
            let Some(figure) = pool.figure.as_ref().filter(|figure| !figure.read_only) else { return false };
            refusal = if figure.largest_volume.is_some_and(|largest| need.bytes() > largest) {
                if need.cost > figure.free { Refusal::NoSpace } else { Refusal::TooLarge(index) }
            } else if figure.slots == Some(0) {
                Refusal::NoSlots
            } else if need.was_refused(pool, need.cost) {
                Refusal::DriverRefused(index)
            } else {
                return true;
            };
            false
        });
        if pools.is_empty() { Err(refusal) } else { Ok(Take { volume: None, pools }) }
    }

    /// What a claim of the class may take from a pool.
    pub fn available(
        &self,
        id: PoolId,
        pool: &Pool,
        class: &ClassEntry,
        outlook: Outlook,
        victims: Victims<'_>,
    ) -> Bytes {
        self.spare(pool, outlook, victims) - self.held(id, pool, outlook) - class.policy.headroom.of(pool.balance.size)
    }

    pub fn held(&self, id: PoolId, pool: &Pool, outlook: Outlook) -> Bytes {
        std::iter::once(&id).chain(&pool.twins).map(|id| self.holds.on(*id).under(outlook).0).sum()
    }

    fn spare(&self, pool: &Pool, outlook: Outlook, victims: Victims<'_>) -> Bytes {
        let spare = if outlook >= Outlook::AfterFreeing { pool.balance.expected } else { pool.balance.spare };
        spare + victims.map_or(0, |is_victim| self.freed_by_eviction(pool, outlook, is_victim))
    }

    /// Evicting a pod frees the volumes of the claims that it owns, and no others.
    fn freed_by_eviction(&self, pool: &Pool, outlook: Outlook, is_victim: &dyn Fn(Uid) -> bool) -> Bytes {
        let goes_with_victim = |payer| {
            self.state.claim_behind(payer).is_some_and(|ClaimEntry { claim, .. }| {
                claim.owner.as_ref().is_some_and(|owner| is_victim(owner.uid))
                    && self.state.users_of(&claim.key).all(|pod| is_victim(pod.uid))
            })
        };
        let charges = self.state.same_store(pool).flat_map(|pool| &pool.charges);
        let erasable = charges.filter(|charge| match &charge.basis {
            Basis::Volume(volume) => {
                let counted = outlook >= Outlook::AfterFreeing && volume.is_leaving(charge.lag, pool.tallied_at);
                volume.ephemeral && !volume.retained && !counted
            }
            _ => false,
        });
        erasable.filter(|charge| goes_with_victim(charge.payer)).map(|charge| Bytes::from(charge.bytes)).sum()
    }

    /// Where the driver chooses among pools, the outcome depends on the order in which it takes the waiting claims.
    fn fits_whatever_the_driver_picks(
        &self,
        node: &NodeEntry,
        outlook: Outlook,
        victims: Victims<'_>,
        takes: &Takes,
    ) -> bool {
        let pools = || node.pools.iter().filter_map(|id| Some((*id, self.state.pools.get(*id)?)));
        let mut items = self.waiting_claims(node, outlook);
        // Other pods' claims land before any victim has gone, so the room that it leaves cannot draw them away.
        let victims = victims.filter(|_| outlook >= Outlook::AfterFreeing || !items.iter().any(Item::has_choice));
        let bin = |(id, pool): (PoolId, &Pool)| {
            let unpinned = self.spare(pool, outlook, victims) + pool.totals.pins;
            let capped = outlook < Outlook::AfterFreeing && victims.is_none();
            let pins = pool.charges.iter().filter(|charge| matches!(charge.basis, Basis::Pin { .. })).count() as u32;
            let figure = pool.figure.as_ref().filter(|figure| !figure.read_only)?;
            let slots = figure.slots.zip(pool.balance.slots).map(|(published, left)| published.min(left + pins));
            let free = if capped { unpinned.min(figure.free.into()) } else { unpinned };
            let unreported = Bytes::from(figure.free) + pool.totals.leaving + pool.totals.erased;
            Some(Bin { id, free, most: free.max(unreported), slots })
        };
        for (need, take) in self.needs.iter().zip(takes).filter(|(_, take)| !take.pools.is_empty()) {
            let headroom =
                |id: &PoolId| self.state.pools.get(*id).map_or(0, |it| need.class.policy.headroom.of(it.balance.size));
            items.push(Item::ours(need.cost, take.pools.clone(), take.pools.iter().map(headroom).collect()));
        }
        packing::always_fits(pools().filter_map(bin).collect(), items, &self.search_budget)
    }

    /// Other pods' claims that the driver has yet to take.
    fn waiting_claims(&self, node: &NodeEntry, outlook: Outlook) -> Vec<Item> {
        let mut items = Vec::new();
        for pool in node.pools.iter().filter_map(|id| self.state.pools.get(*id)) {
            for charge in
                pool.charges.iter().filter(|it| it.parts(pool.room, pool.tallied_at).any(|part| part.0 == Purpose::Pin))
            {
                let Payer::Claim(claim) = charge.payer else { continue };
                items.extend(self.state.claims.get(claim).map(|claim| Item::theirs(charge.bytes, claim.pools.clone())));
            }
        }
        for (_, hold) in self.holds.list.iter().filter(|(tier, _)| outlook.counts(*tier)) {
            let here = node.pools.iter().copied().filter(|id| hold.pools.contains(*id as usize)).collect();
            items.push(Item::theirs(hold.bytes, here));
        }
        items
    }

    /// The least share of a pool that is left afterwards, in tenths; for a class that packs, the share that is used.
    pub fn score(&self, node: NodeRef<'_>, takes: &mut Takes) -> Option<u8> {
        match self.glance(node.1).zip(self.plain) {
            Some((sight, plain)) if sight.left >= 0 => return Some(rate(sight.left, sight.size, plain.class)),
            Some((sight, _)) if sight.hopeless => return None,
            _ => self.fit(node, Outlook::AfterAllOffers, None, takes).ok()?,
        }
        let paying = || self.needs.iter().zip(takes.iter());
        let score_of = |(need, take): (&Need<'_>, &Take)| {
            let afterwards = |id: &PoolId| {
                let pool = self.state.pools.get(*id)?;
                let same_pools = paying().filter(|(_, other)| other.pools == take.pools);
                let taken: Bytes = same_pools.map(|(need, _)| Bytes::from(need.cost)).sum();
                Some((self.available(*id, pool, need.class, Outlook::Now, None) - taken, pool.balance.size))
            };
            let (left, size) =
                take.pools.iter().filter_map(afterwards).min_by_key(|(left, _)| (*left < 0, left.abs()))?;
            Some(rate(left, size, need.class))
        };
        // An existing volume costs no space, and nothing beats that.
        Some(paying().filter_map(score_of).min().unwrap_or(if takes.iter().any(|it| it.volume.is_some()) {
            10
        } else {
            0
        }))
    }
}

impl Need<'_> {
    fn was_refused(&self, pool: &Pool, bytes: u64) -> bool {
        pool.refusals.iter().any(|refusal| refusal.covers(&self.claim, &self.class.class.name, bytes))
    }

    /// Whether a node with these pools has no storage for the class, and may attach the volume all the same.
    fn is_made_elsewhere<'a>(&self, pools: impl Iterator<Item = &'a Pool>) -> bool {
        let mut reported = pools.filter(|pool| pool.figure.is_some());
        match self.figure_rule {
            FigureRule::Required => false,
            FigureRule::IfReported => reported.next().is_none(),
            FigureRule::UnlessDiskless => reported.all(|pool| pool.free() == Some(0) && pool.committed() == 0),
        }
    }
}

fn rate(left: Bytes, size: Bytes, class: &ClassEntry) -> u8 {
    let [left, size] = [left.max(0), size.max(1)].map(|bytes| i64::try_from(bytes).unwrap_or(i64::MAX) as f64);
    let tenths = (left * 10.0 / size + 0.5).min(10.0) as u8;
    if class.policy.packs { 10 - tenths } else { tenths }
}

impl<'a> Spares<'a> {
    fn is_empty(&self) -> bool {
        self.by_node.is_empty() && self.roaming.is_empty()
    }

    fn of(state: &'a State, need: &Need<'_>) -> Self {
        let mut spares = Self::default();
        let class = &need.class.class.name;
        let ids = state.available_volumes.range((class.clone(), 0)..=(class.clone(), VolumeId::MAX));
        for (id, entry) in
            ids.take_while(|_| need.class.metered).filter_map(|(_, id)| Some((*id, state.volumes.get(*id)?)))
        {
            match entry.reach {
                _ if !entry.volume.satisfies(need.spec) || state.claims_naming.contains_key(&entry.volume.name) => {}
                Reach::One(node) => spares.by_node.entry(node).or_default().push((id, entry)),
                _ => spares.roaming.push((id, entry)),
            }
        }
        spares
    }

    fn best(&self, (id, node): NodeRef<'_>, is_free: impl Fn(VolumeId) -> bool) -> Option<VolumeId> {
        if self.is_empty() {
            return None;
        }
        let reaches =
            |entry: &VolumeEntry| entry.volume.site.as_ref().is_none_or(|site| site.contains(&node.node.labels));
        let here =
            self.by_node.get(&id).into_iter().flatten().chain(self.roaming.iter().filter(|(_, entry)| reaches(entry)));
        here.filter(|(id, _)| is_free(*id)).min_by_key(|(_, entry)| entry.volume.bytes).map(|(id, _)| *id)
    }
}
