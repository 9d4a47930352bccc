//! What holds a pool's bytes, and the claims that an operator must act on.

use itertools::Itertools;

use crate::placement::ledger::{DriverRefusal, Payer};
use crate::placement::*;

/// Some bytes of a pool.
pub struct Share {
    /// The claim, or the volume if it has none.
    pub holder: String,
    pub claim: Option<Key>,
    pub purpose: Purpose,
    pub bytes: u64,
    pub released: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Trouble {
    ImpossiblePin,
    ImpossibleGrowth,
    PodlessPin,
    Stranded,
    Unreachable,
    DriverRefused,
}

impl Trouble {
    pub const ALL: [Self; 6] = [
        Self::ImpossiblePin,
        Self::ImpossibleGrowth,
        Self::PodlessPin,
        Self::Stranded,
        Self::Unreachable,
        Self::DriverRefused,
    ];

    /// Also the reason of its Kubernetes event.
    pub fn code(self) -> &'static str {
        match self {
            Self::ImpossiblePin => "ClaimCanNeverFit",
            Self::ImpossibleGrowth => "GrowthCanNeverFit",
            Self::PodlessPin => "PinnedWithoutPod",
            Self::Stranded => "NodeGone",
            Self::Unreachable => "VolumeUnreachable",
            Self::DriverRefused => "DriverRefused",
        }
    }
}

#[derive(Clone, Debug)]
pub struct ClaimProblem {
    pub claim: Key,
    pub uid: Uid,
    pub trouble: Trouble,
    pub message: String,
    pub fix: String,
}

impl ClaimProblem {
    fn new(claim: &Claim, trouble: Trouble, message: String, fix: impl Into<String>) -> Self {
        Self { claim: claim.key.clone(), uid: claim.uid, trouble, message, fix: fix.into() }
    }

    /// For a claim that has no volume yet.
    pub fn too_large(claim: &Claim, message: String) -> Self {
        let fix = "Give the pod a new claim of a size that fits, or add a larger disk.";
        Self::new(claim, Trouble::ImpossiblePin, message, fix)
    }
}

impl State {
    pub fn shares<'a>(&'a self, pool: &'a Pool) -> impl Iterator<Item = Share> + 'a {
        pool.charges.iter().flat_map(move |charge| {
            let volume =
                if let Payer::Volume(id) = charge.payer { self.volumes.get(id).map(|it| &it.volume) } else { None };
            let claim = self.claim_behind(charge.payer).map(|entry| entry.claim.key.clone());
            let holder =
                claim.as_ref().map(Key::to_string).or(volume.map(|it| format!("pv/{}", it.name))).unwrap_or_default();
            let released = volume.is_some_and(|volume| volume.is_released());
            (charge.parts(pool.room, pool.tallied_at)).map(move |(purpose, bytes)| Share {
                holder: holder.clone(),
                claim: claim.clone(),
                purpose,
                bytes,
                released,
            })
        })
    }

    pub fn claim_problems(&self) -> Vec<ClaimProblem> {
        let void = self.pools.values().filter(|pool| pool.has_void_charges && pool.figure.is_some());
        let void = void.flat_map(|pool| self.shares(pool).filter_map(|share| self.void_charge(pool, share)));
        let unsettled = self.unsettled_claims.iter().filter_map(|id| self.claims.get(*id));
        let stranded = unsettled.filter(|it| !it.claim.terminating).filter_map(|it| self.stranding(&it.claim));
        let refusals = self.pools.values().flat_map(|pool| &pool.refusals).unique_by(|refusal| &refusal.claim);
        void.chain(stranded).chain(refusals.filter_map(|refusal| self.refused_claim(refusal))).collect()
    }

    fn void_charge(&self, pool: &Pool, share: Share) -> Option<ClaimProblem> {
        let claim = &self.claims.find(&share.claim?)?.claim;
        let [asked, room] = [claim.spec.bytes.into(), pool.room].map(crate::quantity::human);
        let too_large = format!("It asks for {asked}, but the whole of pool {} holds {room}.", pool.key.name);
        match share.purpose {
            Purpose::ImpossiblePin => Some(ClaimProblem::too_large(claim, too_large)),
            Purpose::ImpossibleGrowth => {
                let fix = "Lower the claim's request, or grow the disk.";
                Some(ClaimProblem::new(claim, Trouble::ImpossibleGrowth, too_large, fix))
            }
            Purpose::PodlessPin => {
                let message = format!("It has a node but neither a volume nor a pod, so its {asked} are not held.");
                let fix = "Check the driver's logs for why it made no volume.";
                Some(ClaimProblem::new(claim, Trouble::PodlessPin, message, fix))
            }
            Purpose::Volume | Purpose::Growth | Purpose::Pin => None,
        }
    }

    fn stranding(&self, claim: &Claim) -> Option<ClaimProblem> {
        if let Some(lost) = self.lost_volume(claim) {
            let message = "Its volume is on a node that is gone.".into();
            return Some(ClaimProblem::new(claim, Trouble::Stranded, message, lost.advice()));
        }
        if let Some(site) = self.site_of(claim).filter(|_| self.class_of(claim).is_some_and(ClassEntry::is_managed)) {
            let message = format!("No node has {site}, which its volume needs. Its data may be intact.");
            let fix = "Bring back such a node or its label, or have the driver move the volume.";
            return Some(ClaimProblem::new(claim, Trouble::Unreachable, message, fix));
        }
        let node = claim.selected.as_ref().filter(|_| !self.is_placed(claim))?;
        self.class_of(claim).filter(|class| class.is_managed() && self.locality_of(class) >= Locality::Tied)?;
        let fix = "It has no volume yet. Take the annotation volume.kubernetes.io/selected-node off it, so that the \
                   scheduler chooses again.";
        Some(ClaimProblem::new(claim, Trouble::Stranded, format!("It is pinned to node {node}, which is gone."), fix))
    }

    /// A refusal may outlast its claim's wait, and is then no longer that claim's problem.
    fn refused_claim(&self, refusal: &DriverRefusal) -> Option<ClaimProblem> {
        let claim = &self.claims.find(&refusal.claim)?.claim;
        let message =
            format!("The driver refused it on node {}, although the figures said that it fitted.", refusal.node);
        let fix = "Look for use of the pool that bypasses Berth, and check the class's lag and multiplier.";
        (refusal.is_news || claim.volume.is_none())
            .then(|| ClaimProblem::new(claim, Trouble::DriverRefused, message, fix))
    }
}
