//! What holds a pool's bytes, and the claims that an operator must act on.

use crate::placement::ledger::Payer;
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
    DriverRefused,
}

impl Trouble {
    pub const ALL: [Self; 5] =
        [Self::ImpossiblePin, Self::ImpossibleGrowth, Self::PodlessPin, Self::Stranded, Self::DriverRefused];

    /// Also the reason of its Kubernetes event.
    pub fn code(self) -> &'static str {
        match self {
            Self::ImpossiblePin => "ClaimCanNeverFit",
            Self::ImpossibleGrowth => "GrowthCanNeverFit",
            Self::PodlessPin => "PinnedWithoutPod",
            Self::Stranded => "NodeGone",
            Self::DriverRefused => "DriverRefused",
        }
    }

    pub fn fix(self) -> &'static str {
        match self {
            Self::ImpossiblePin => "Delete the claim and create it with a size that fits.",
            Self::ImpossibleGrowth => "Lower the claim's request, or grow the disk.",
            Self::PodlessPin => "Check the driver's logs, or delete the claim if nothing needs it.",
            Self::Stranded => {
                "Bring the node back, or delete the claim and its pod so that the volume is made again elsewhere."
            }
            Self::DriverRefused => {
                "Look for use of the pool that bypasses Berth, and check the class's lag and multiplier."
            }
        }
    }
}

#[derive(Clone, Debug)]
pub struct ClaimProblem {
    pub claim: Key,
    pub uid: Uid,
    pub trouble: Trouble,
    pub message: String,
}

impl State {
    pub fn shares<'a>(&'a self, pool: &'a Pool) -> impl Iterator<Item = Share> + 'a {
        pool.charges.iter().flat_map(move |charge| {
            let volume =
                if let Payer::Volume(id) = charge.payer { self.volumes.get(id).map(|it| &it.volume) } else { None };
            let claim = self.claim_behind(charge.payer).map(|entry| entry.claim.key.clone());
            let holder =
                claim.as_ref().map(Key::to_string).or(volume.map(|it| format!("pv/{}", it.name))).unwrap_or_default();
            let released = volume.is_some_and(|volume| volume.released);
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
        let mut problems = Vec::new();
        let mut report = |claim: &Claim, trouble, message| {
            problems.push(ClaimProblem { claim: claim.key.clone(), uid: claim.uid, trouble, message });
        };
        for pool in self.pools.values().filter(|pool| pool.has_void_charges && pool.figure.is_some()) {
            for share in self.shares(pool) {
                let Some(ClaimEntry { claim, .. }) = share.claim.and_then(|key| self.claims.find(&key)) else {
                    continue;
                };
                let [asked, room] = [claim.spec.bytes.into(), pool.room].map(crate::quantity::human);
                let too_large = format!("It asks for {asked}, but the whole of pool {} holds {room}.", pool.key.name);
                match share.purpose {
                    Purpose::ImpossiblePin => report(claim, Trouble::ImpossiblePin, too_large),
                    Purpose::ImpossibleGrowth => report(claim, Trouble::ImpossibleGrowth, too_large),
                    Purpose::PodlessPin => {
                        report(
                            claim,
                            Trouble::PodlessPin,
                            format!("It has a node but neither a volume nor a pod, so its {asked} are not held."),
                        );
                    }
                    Purpose::Volume | Purpose::Growth | Purpose::Pin => {}
                }
            }
        }
        for entry in
            self.unsettled_claims.iter().filter_map(|id| self.claims.get(*id)).filter(|it| !it.claim.terminating)
        {
            let claim = &entry.claim;
            if self.is_stranded(entry) {
                report(claim, Trouble::Stranded, "Its volume is on a node that is gone.".into());
            } else if let Some(node) = claim.selected.as_ref().filter(|_| !self.is_placed(claim))
                && self.class_of(claim).is_some_and(|class| self.is_local(class))
            {
                report(claim, Trouble::Stranded, format!("It is pinned to node {node}, which is gone."));
            }
        }
        for (uid, rebuff) in self.rebuffs.iter().filter_map(|(uid, rebuffs)| Some((*uid, rebuffs.last()?))) {
            let message =
                format!("The driver refused it on node {}, although the figures said that it fitted.", rebuff.node);
            problems.push(ClaimProblem { claim: rebuff.claim.clone(), uid, trouble: Trouble::DriverRefused, message });
        }
        problems
    }
}
