use super::label_index::site_tags;
use super::{ClaimId, Keyed, Locality, NodeId, PoolIds, Reach, State, VolumeId, kinds, set_membership};
use crate::placement::ledger::{Basis, Carved, Charge, Leftover, Payer};
use crate::placement::*;

#[derive(Debug)]
pub struct VolumeEntry {
    pub volume: Volume,
    pub reach: Reach,
    pub locality: Locality,
    pub pools: PoolIds,
    sized_at: Time,
    asked_at: Option<Time>,
    /// How far it is on its way out, and since when.
    leaving: Option<(Exit, Time)>,
}

/// Each step may take a lag.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Exit {
    /// Only terminating pods keep its claim from being deleted.
    AwaitsPods,
    Abandoned,
}

impl VolumeEntry {
    /// Whether only one node can use it, or none any more.
    pub fn is_tied(&self) -> bool {
        self.locality >= Locality::Tied
    }

    pub fn home(&self) -> Option<NodeId> {
        match self.reach {
            Reach::One(node) if self.is_tied() => Some(node),
            _ => None,
        }
    }
}

impl Keyed for VolumeEntry {
    type Key = Name;

    fn key(&self) -> &Name {
        &self.volume.name
    }
}

impl State {
    pub(super) fn put_volume(&mut self, volume: Volume, now: Time) {
        let known = self.volumes.id(&volume.name);
        if known.and_then(|id| self.volumes.get(id)).is_some_and(|entry| entry.volume == volume) {
            return;
        }
        let former_claim = known.and_then(|id| self.unindex_volume(id));
        let id = match known.and_then(|id| Some((id, self.volumes.get_mut(id)?))) {
            Some((id, entry)) => {
                if volume.bytes > entry.volume.bytes {
                    entry.sized_at = now;
                }
                entry.volume = volume;
                id
            }
            None => {
                let sized_at = match volume.claim {
                    // Nobody provisioned it for a claim, so its bytes were on the disk before it.
                    None => Time::LONG_AGO,
                    Some(_) if self.views.is_fresh(kinds::VOLUMES, now) => now,
                    Some(_) => volume.created.min(now),
                };
                let (reach, locality, pools) = (Reach::Nowhere, Locality::Unproved, PoolIds::new());
                self.volumes.insert(VolumeEntry {
                    volume,
                    reach,
                    locality,
                    pools,
                    sized_at,
                    asked_at: None,
                    leaving: None,
                })
            }
        };
        self.index_volume(id);
        self.refresh_volume(id, now);
        if let Some(claim) = former_claim {
            self.refresh_claim(claim, now);
        }
    }

    pub(super) fn remove_volume(&mut self, name: &Name, now: Time) {
        let Some(id) = self.volumes.id(name) else { return };
        let claim = self.unindex_volume(id);
        let Some(entry) = self.volumes.remove(name) else { return };
        self.edit_pools(&entry.pools, |pool| pool.bury(Payer::Volume(id), now));
        self.count_as_tied(entry.volume.class.as_ref(), id, false, now);
        if let Some(claim) = claim {
            self.refresh_claim(claim, now);
        }
    }

    /// Returns whether the indexes lacked anything.
    pub(super) fn index_volume(&mut self, id: VolumeId) -> bool {
        let Some(VolumeEntry { volume, .. }) = self.volumes.get(id) else { return false };
        let mut new = volume.site.as_ref().is_some_and(|site| self.volumes_by_site.insert(site_tags(site), id));
        if let Some(uid) = volume.claim_uid {
            new |= self.volume_by_claim.insert(uid, id).is_none();
        } else if let Some(claim) = &volume.claim {
            let kept = self.volumes_kept_for.entry(claim.clone()).or_default();
            if !kept.contains(&id) {
                kept.push(id);
                new = true;
            }
        }
        if let Some(class) = volume.class.clone().filter(|_| volume.is_available()) {
            new |= self.available_volumes.insert((class, id));
        }
        new
    }

    /// Returns the claim that the volume belonged to.
    fn unindex_volume(&mut self, id: VolumeId) -> Option<ClaimId> {
        let VolumeEntry { volume, .. } = self.volumes.get(id)?;
        if let Some(site) = &volume.site {
            self.volumes_by_site.remove(site_tags(site), id);
        }
        if let Some(uid) = volume.claim_uid.filter(|uid| self.volume_by_claim.get(uid) == Some(&id)) {
            self.volume_by_claim.remove(&uid);
        }
        if let Some((claim, kept)) = volume.claim.as_ref().and_then(|it| Some((it, self.volumes_kept_for.get_mut(it)?)))
        {
            kept.retain(|other| *other != id);
            if kept.is_empty() {
                self.volumes_kept_for.remove(claim);
            }
        }
        if let Some(class) = &volume.class {
            self.available_volumes.remove(&(class.clone(), id));
        }
        self.claim_named_by(volume)
    }

    /// The claim that may have the volume, whichever of the two names the other.
    fn claim_named_by(&self, volume: &Volume) -> Option<ClaimId> {
        self.claims.id(volume.claim.as_ref().or_else(|| self.claims_naming.get(&volume.name))?)
    }

    pub(in crate::placement) fn claim_of(&self, volume: &Volume) -> Option<ClaimId> {
        let id = self.claim_named_by(volume)?;
        let claim = &self.claims.get(id)?.claim;
        let named =
            !volume.is_released() && self.volume_of(claim).is_some_and(|(_, own)| own.volume.name == volume.name);
        (volume.claim_uid == Some(claim.uid) || named).then_some(id)
    }

    pub(super) fn refresh_volume(&mut self, id: VolumeId, now: Time) -> bool {
        if !self.started {
            return false;
        }
        let moved = self.locate_volume(id, now);
        let claim = self.volumes.get(id).and_then(|entry| self.claim_named_by(&entry.volume));
        moved | claim.is_some_and(|claim| self.refresh_claim(claim, now)) | self.charge_volume(id, now)
    }

    pub(super) fn refresh_volumes(&mut self, test: impl Fn(&Volume) -> bool, now: Time) {
        if self.started {
            for id in self.volumes.iter().filter(|(_, it)| test(&it.volume)).map(|(id, _)| id).collect::<Vec<_>>() {
                self.refresh_volume(id, now);
            }
        }
    }

    pub(super) fn locate_volume(&mut self, id: VolumeId, now: Time) -> bool {
        let Some(VolumeEntry { volume, .. }) = self.volumes.get(id) else { return false };
        // A cloud disk's zone can hold thousands of nodes, and is none of Berth's business.
        let metered =
            volume.class.as_ref().and_then(|class| self.classes.get(class)).is_some_and(|class| class.metered);
        let reach =
            volume.site.as_ref().filter(|site| metered || site.is_narrow()).map_or(Reach::Nowhere, |it| self.reach(it));
        let locality = self.weigh_locality(volume, reach);
        let Some(entry) = self.volumes.get_mut(id) else { return false };
        let moved = (entry.reach, entry.locality) != (reach, locality);
        (entry.reach, entry.locality) = (reach, locality);
        let (class, tied) = (entry.volume.class.clone(), entry.is_tied());
        self.count_as_tied(class.as_ref(), id, tied, now);
        moved
    }

    fn count_as_tied(&mut self, class: Option<&Name>, id: VolumeId, tied: bool, now: Time) {
        if class.is_some_and(|class| set_membership(&mut self.tied_volumes, class, id, tied)) {
            self.refresh_unsettled_claims(now);
        }
    }

    pub(super) fn charge_volume(&mut self, id: VolumeId, now: Time) -> bool {
        let Some(entry) = self.volumes.get(id) else { return false };
        let volume = &entry.volume;
        let claim = self.claim_of(volume).and_then(|id| self.claims.get(id));
        let class = volume.class.as_ref().and_then(|class| self.classes.get(class)).filter(|class| class.metered);
        let leaving = (self.exit_of(volume, claim.map(|it| &it.claim)))
            .map(|exit| entry.leaving.filter(|(before, _)| *before == exit).unwrap_or((exit, now)));
        // A request for growth says nothing about the size that the volume has already.
        let fulfilled = claim.filter(|it| it.claim.spec.bytes <= volume.bytes);
        let asked_at = entry.asked_at.max(fulfilled.and_then(|claim| claim.asked_at));

        let pools = class.map(|class| self.pools_holding(entry, class)).unwrap_or_default();
        let charge_in = |pool: &u32| {
            let (class, block) = (class?, volume.shape.block);
            let bytes = class.cost(volume.bytes, block);
            let carved = Carved {
                growth: claim.map_or(0, |it| class.cost(it.claim.spec.bytes, block).saturating_sub(bytes)),
                sized_at: entry.sized_at,
                asked_at,
                moves_figure: class.provisioning() == Provisioning::Thick,
                retained: volume.retained,
                ephemeral: claim.is_some_and(|it| it.claim.owner.is_some()),
                doomed: volume.is_released() && !volume.retained,
                leaving_since: leaving.map(|(_, since)| since),
                sure: 0,
            };
            let lag = class.lag(self.pools.get(*pool)?);
            Some((*pool, Charge { payer: Payer::Volume(id), bytes, lag, basis: Basis::Volume(carved) }))
        };
        let charges = pools.iter().filter_map(charge_in).collect();
        let claim_uid = volume.claim_uid;

        let Some(entry) = self.volumes.get_mut(id) else { return false };
        (entry.leaving, entry.asked_at) = (leaving, asked_at);
        let before = std::mem::replace(&mut entry.pools, pools.clone());
        if let Some(uid) = claim_uid.filter(|_| before.is_empty()) {
            self.edit_pools(&pools, |pool| pool.remnants.retain(|remnant| remnant.kind != Leftover::Abandoned(uid)));
        }
        self.set_charges(Payer::Volume(id), &before, charges)
    }

    fn exit_of(&self, volume: &Volume, claim: Option<&Claim>) -> Option<Exit> {
        match claim {
            _ if volume.retained => None,
            _ if volume.is_released() => Some(Exit::Abandoned),
            None => volume.claim_uid.map(|_| Exit::Abandoned),
            Some(claim) => {
                let users = self.users_of(&claim.key).map(|pod| pod.terminating);
                let owner = self.owner_is_terminating(claim).filter(|_| !claim.terminating);
                let keepers =
                    users.chain(owner).try_fold(Exit::Abandoned, |_, leaves| leaves.then_some(Exit::AwaitsPods));
                keepers.filter(|_| claim.terminating || claim.owner.is_some())
            }
        }
    }

    fn pools_holding(&self, entry: &VolumeEntry, class: &ClassEntry) -> PoolIds {
        let taken = match &entry.volume.backing {
            _ if class.provisioning() == Provisioning::Sparse => return PoolIds::new(),
            Backing::Csi { driver, pool, .. } if *driver == class.class.provisioner => pool.as_ref(),
            Backing::Unstated => None,
            Backing::Csi { .. } | Backing::Path | Backing::Network => return PoolIds::new(),
        };
        match entry.reach {
            Reach::One(node) | Reach::Several(node) => {
                self.nodes.get(node).map(|node| self.pools_for(class, node, taken)).unwrap_or_default()
            }
            // Without node affinity it can only be in a pool that every node shares.
            Reach::Nowhere if entry.volume.site.is_none() => {
                let everywhere = Site::from_iter([Selector::default()]);
                let key =
                    PoolKey { source: CAPACITY_OBJECTS.clone(), site: everywhere, name: class.class.name.clone() };
                self.pools.id(&key).into_iter().collect()
            }
            Reach::Nowhere => PoolIds::new(),
        }
    }

    /// A PV does not say when it was resized, but its claim's record does.
    pub(super) fn doubt_resized_volumes(&mut self, now: Time) {
        let resized_at = |entry: &VolumeEntry| {
            let claim = &self.claims.get(self.claim_of(&entry.volume)?)?.claim;
            let record = claim.record.as_ref()?;
            let unrecorded = (record.bytes < claim.spec.bytes).then_some(now);
            unrecorded.or((record.reason == Cause::Resized).then_some(record.time.min(now)))
        };
        let resized: Vec<_> = self.volumes.iter().filter_map(|(id, entry)| Some((id, resized_at(entry)?))).collect();
        for (id, at) in resized {
            if let Some(entry) = self.volumes.get_mut(id) {
                entry.sized_at = entry.sized_at.max(at);
            }
        }
    }
}
