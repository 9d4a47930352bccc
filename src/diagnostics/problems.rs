//! The claims that an operator must act on.

use std::time::Duration;

use itertools::Itertools;

use super::losses::Loss;
use super::pools::Shortfall;
use super::reimages::Reimages;
use super::resource_reservations::{all_resource_reservations, shortfall};
use crate::placement::capacity::{AllocationOwner, DriverRefusal, Pool, Purpose};
use crate::placement::filters::Facts;
use crate::placement::index::{ClaimEntry, Index, Locality, PoolId};
use crate::placement::model::{Claim, Key, Name, Provisioning, Resize, Time, Uid};
use crate::quantity::human;

/// A local volume grows in seconds.
const SLOW_RESIZE: Duration = Duration::from_secs(600);

/// What is wrong with a claim. A *pin* is its `selected-node` annotation, before its volume exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum ClaimProblemKind {
    ImpossiblePin,
    ImpossibleGrowth,
    PodlessPin,
    Stranded,
    Unreachable,
    DriverRefused,
    RoomNotHeld,
    NeverMade,
    BlockedGrowth,
    VolumeMissing,
    Wiped,
    NodeSilent,
}

impl ClaimProblemKind {
    pub const ALL: [Self; 12] = [
        Self::ImpossiblePin,
        Self::ImpossibleGrowth,
        Self::PodlessPin,
        Self::Stranded,
        Self::Unreachable,
        Self::DriverRefused,
        Self::RoomNotHeld,
        Self::NeverMade,
        Self::BlockedGrowth,
        Self::VolumeMissing,
        Self::Wiped,
        Self::NodeSilent,
    ];

    /// Whether no pod can start with such a claim.
    pub fn stops_its_pod(self) -> bool {
        !matches!(
            self,
            Self::ImpossibleGrowth | Self::BlockedGrowth | Self::PodlessPin | Self::DriverRefused | Self::RoomNotHeld
        )
    }

    /// The name of the problem in `doctor` and in metrics, and the reason of its Kubernetes event.
    pub fn code(self) -> &'static str {
        match self {
            Self::ImpossiblePin => "ClaimCanNeverFit",
            Self::ImpossibleGrowth => "GrowthCanNeverFit",
            Self::PodlessPin => "PinnedWithoutPod",
            Self::Stranded => "NodeGone",
            Self::Unreachable => "VolumeUnreachable",
            Self::DriverRefused => "DriverRefused",
            Self::RoomNotHeld => "RoomNotHeld",
            Self::NeverMade => "VolumeNeverMade",
            Self::BlockedGrowth => "ResizeCannotFinish",
            Self::VolumeMissing => "ClaimLost",
            Self::Wiped => "NodeReimaged",
            Self::NodeSilent => "NodeUnreachable",
        }
    }
}

/// One problem of one claim, with what the operator should do about it.
#[derive(Clone, Debug)]
pub struct ClaimProblem {
    pub claim: Key,
    pub uid: Uid,
    pub kind: ClaimProblemKind,
    pub message: String,
    pub fix: String,
    /// The node that is the cause, as it is for its other claims.
    pub node: Option<Name>,
    /// For a volume that cannot grow, the space that would let it.
    pub shortfall: Option<Shortfall>,
}

impl ClaimProblem {
    fn new(claim: &Claim, kind: ClaimProblemKind, message: String, fix: impl Into<String>) -> Self {
        Self { claim: claim.key.clone(), uid: claim.uid, kind, message, fix: fix.into(), node: None, shortfall: None }
    }

    fn caused_by(self, node: &Name) -> Self {
        Self { node: Some(node.clone()), ..self }
    }

    /// The problem of a claim that has no volume yet, and is larger than its pool.
    pub fn too_large(claim: &Claim, message: String) -> Self {
        let fix = "Give the pod a new claim of a size that fits, or add a larger disk.";
        Self::new(claim, ClaimProblemKind::ImpossiblePin, message, fix)
    }
}

/// Every problem of every claim. A claim has each kind of problem at most once.
pub fn claim_problems(facts @ Facts { index, capacity, now, .. }: Facts<'_>) -> Vec<ClaimProblem> {
    let pools = || index.pools().iter().filter_map(|(id, _)| Some((id, capacity.pool(id)?)));
    let has_pins_or_growth = |pool: &Pool| pool.has_uncounted_parts || pool.totals.pins + pool.totals.growth > 0;
    let unsettled = pools().filter(|(_, pool)| pool.reported.is_some() && has_pins_or_growth(pool));
    let of_allocations = unsettled.flat_map(|(id, pool)| {
        pool.parts()
            .filter_map(move |(allocation, purpose, _)| pin_or_growth_problem(facts, allocation.owner, purpose, id))
    });
    let adrift = index.claims().adrift().filter(|entry| !entry.claim.terminating);
    let refusals = pools().flat_map(|(_, pool)| &pool.refusals).unique_by(|refusal| &refusal.claim);
    let reimages = Reimages::find(facts);
    of_allocations
        .chain(Loss::all(index, &reimages).filter(|loss| !loss.claim.terminating).map(lost_volume_problem))
        .chain(adrift.filter_map(|entry| missing_node_problem(index, &entry.claim)))
        .chain(unreachable_node_problems(index))
        .chain(refusals.filter_map(|refusal| driver_refusal_problem(index, refusal, now)))
        .chain(index.claims().lost_or_resizing().filter_map(|claim| status_problem(index, claim, now)))
        .chain(reservation_problems(facts))
        .unique_by(|problem| (problem.uid, problem.kind))
        .collect()
}

/// The problem that the claim's own status shows: it is Lost, or its resize has failed or is overdue.
fn status_problem(index: &Index, claim: &Claim, now: Time) -> Option<ClaimProblem> {
    // A populator's claim is Lost for a moment, once it has handed its volume over.
    let is_populators = || claim.fills().is_some_and(|uid| index.claims().values().any(|other| other.claim.uid == uid));
    if claim.terminating || (claim.lost && is_populators()) {
        return None;
    }
    let (kind, message, fix) = match claim.resize.as_deref() {
        _ if claim.lost => (
            ClaimProblemKind::VolumeMissing,
            format!("It is Lost: PersistentVolume {} is gone, or is another claim's.", claim.volume.as_ref()?),
            "Create that PersistentVolume again. Its data may still be on the disk.",
        ),
        Some(Resize::Refused(bytes)) if claim.target_bytes() == 0 => (
            ClaimProblemKind::BlockedGrowth,
            format!("The driver has refused to grow it to {}. That growth holds no space.", human((*bytes).into())),
            "Lower the claim's request. Its conditions have the driver's reason.",
        ),
        Some(Resize::RefusedOnNode) => (
            ClaimProblemKind::BlockedGrowth,
            "Its volume has grown, but its file system could not.".into(),
            "Look at the claim's conditions, and at the log of the driver on its node.",
        ),
        _ => (
            ClaimProblemKind::BlockedGrowth,
            format!(
                "The driver has been trying to grow it since {}.",
                claim.resizing_since.filter(|at| now.since(*at) > SLOW_RESIZE)?
            ),
            "Look at the claim's conditions and events, and at the log of the driver's resizer.",
        ),
    };
    Some(ClaimProblem::new(claim, kind, message, fix))
}

/// A problem for each pod whose requests are not fully reserved against other schedulers. It goes on the pod's first claim.
fn reservation_problems(facts: Facts<'_>) -> impl Iterator<Item = ClaimProblem> {
    all_resource_reservations(facts).filter_map(move |(node, reservation)| {
        let why = shortfall(facts, node, &reservation)?;
        let message = format!("Pod {} is not safe on its node. {why}", reservation.pod.key.name);
        let fix = "Let Berth create such a pod in its own namespace: see that namespace's quotas and policies.";
        let claim = &facts.index.claims_of(reservation.pod).next()?.claim;
        Some(ClaimProblem::new(claim, ClaimProblemKind::RoomNotHeld, message, fix))
    })
}

/// The problem of a claim whose pin or resize waits for bytes in the pool `id`, if it is overdue or cannot get them.
fn pin_or_growth_problem(
    Facts { index, capacity, now, .. }: Facts<'_>,
    owner: AllocationOwner,
    purpose: Purpose,
    id: PoolId,
) -> Option<ClaimProblem> {
    if purpose == Purpose::Volume {
        return None;
    }
    let entry @ ClaimEntry { claim, .. } = owner.claim(index)?;
    let pool = capacity.pool(id)?;
    let pool_name = &index.pools().get(id)?.key.name;
    let asked = human(claim.target_bytes().into());
    let ceiling = human(pool.ceiling);
    let too_large = format!("It asks for {asked}, but the whole of pool {pool_name} holds {ceiling}.");
    match purpose {
        Purpose::ImpossiblePin => Some(ClaimProblem::too_large(claim, too_large)),
        Purpose::ImpossibleGrowth => {
            let fix = "Lower the claim's request, or grow the disk.";
            // No other replica takes so much of the pool, so only its own move helps.
            let shortfall = Some(Shortfall { pool: id, bytes: claim.target_bytes().into() });
            Some(ClaimProblem {
                shortfall,
                ..ClaimProblem::new(claim, ClaimProblemKind::ImpossibleGrowth, too_large, fix)
            })
        }
        Purpose::PodlessPin => {
            let message = format!("It has a node but neither a volume nor a pod, so its {asked} are not held.");
            let fix = "Check the driver's logs for why it made no volume.";
            Some(ClaimProblem::new(claim, ClaimProblemKind::PodlessPin, message, fix))
        }
        Purpose::Pin => {
            let since = index.overdue_since(entry, now)?;
            let node = claim.selected.as_ref()?;
            let message = format!("It has had node {node} since {since}, and no volume has appeared.");
            Some(
                ClaimProblem::new(
                    claim,
                    ClaimProblemKind::NeverMade,
                    message,
                    "Check that the driver runs on that node, and read its log.",
                )
                .caused_by(node),
            )
        }
        Purpose::Growth => {
            let is_thin = index.class_of(claim)?.provisioning() == Provisioning::Thin;
            let lacking = -pool.spare_for(is_thin) - pool.totals.pins;
            if lacking <= 0 {
                return None;
            }
            let message = format!(
                "It is to grow to {asked}, but pool {pool_name} lacks {} for all that is to grow there.",
                human(lacking)
            );
            let fix = "Lower the claim's request, or grow the disk.";
            let shortfall = Some(Shortfall { pool: id, bytes: lacking });
            Some(ClaimProblem { shortfall, ..ClaimProblem::new(claim, ClaimProblemKind::BlockedGrowth, message, fix) })
        }
        Purpose::Volume => None,
    }
}

fn lost_volume_problem(loss @ Loss { claim, node, reimage_sign, .. }: Loss<'_>) -> ClaimProblem {
    let (kind, message) = match reimage_sign {
        Some(sign) => (
            ClaimProblemKind::Wiped,
            format!("Node {node} may have been re-imaged: it is younger than the claim's volume, and {sign}."),
        ),
        None => (ClaimProblemKind::Stranded, format!("Its volume was on {node}, which is gone.")),
    };
    ClaimProblem::new(claim, kind, message, loss.advice()).caused_by(node)
}

/// A problem for each bound claim whose node does not answer.
fn unreachable_node_problems(index: &Index) -> Vec<ClaimProblem> {
    if !index.nodes().values().any(|entry| entry.node.unreachable) {
        return Vec::new();
    }
    index.claims().values().filter_map(|entry| unreachable_node_problem(index, entry)).collect()
}

fn unreachable_node_problem(index: &Index, entry @ ClaimEntry { claim, .. }: &ClaimEntry) -> Option<ClaimProblem> {
    let node = index.home_of(entry)?;
    if !node.unreachable || claim.volume.is_none() || claim.terminating {
        return None;
    }
    let name = &node.name;
    let message = format!("Its volume is on node {name}, which does not answer. Its data may be intact.");
    let mut fix = format!(
        "Bring the node back: look at its power, its network and its kubelet. If it is dead for good, see \
         `berth release {name} --dead`."
    );
    if let Some(warning) = index.class_of(claim).and_then(|class| class.class.deletes_claims_with_node) {
        fix = format!("{fix} {warning}");
    }
    Some(ClaimProblem::new(claim, ClaimProblemKind::NodeSilent, message, fix).caused_by(name))
}

/// The problem of a claim whose PV or pin names no node that exists, although its data is not known to be lost.
fn missing_node_problem(index: &Index, claim: &Claim) -> Option<ClaimProblem> {
    if index.lost_volume(claim).is_some() {
        return None; // Reported separately, as a lost volume.
    }
    if let Some((_, entry)) = index.volumes().of_claim(claim)
        && let Some((node, sign)) = index.unregistered_node(&entry.volume, claim)
        && index.manages(claim)
    {
        let message = format!("Its volume is on {node}, which has no Node object, but {sign}. Its data may be intact.");
        let fix = "Restart the kubelet there, so that it registers again. For a dump, add the Node to it.";
        return Some(ClaimProblem::new(claim, ClaimProblemKind::Unreachable, message, fix).caused_by(node));
    }
    if let Some(affinity) = index.node_selector_of(claim)
        && index.manages(claim)
    {
        let message = format!("No node has {affinity}, which its volume needs. Its data may be intact.");
        let fix = "Bring back such a node or its label, or have the driver move the volume.";
        return Some(ClaimProblem::new(claim, ClaimProblemKind::Unreachable, message, fix));
    }
    let node = claim.selected.as_ref()?;
    if index.is_placed(claim) {
        return None;
    }
    let class = index.class_of(claim)?;
    if !class.is_managed() || index.locality_of(class) < Locality::Tied {
        return None;
    }
    let message = format!("The scheduler chose node {node} for it, which is gone. It has no volume yet.");
    let fix =
        "Take the annotation volume.kubernetes.io/selected-node off the claim, so that the scheduler chooses again.";
    Some(ClaimProblem::new(claim, ClaimProblemKind::Stranded, message, fix).caused_by(node))
}

/// The problem of a claim that the driver refused to provision. It ends once the claim is bound and the refusal is old.
fn driver_refusal_problem(index: &Index, refusal: &DriverRefusal, now: Time) -> Option<ClaimProblem> {
    let claim = &index.claims().find(&refusal.claim)?.claim;
    if now >= refusal.news_until && claim.volume.is_some() {
        return None;
    }
    let message =
        format!("The driver refused it on node {}, although the pool seemed to have the space.", refusal.node);
    let fix = "Look for use of the pool that bypasses Berth, and check the class's lag and multiplier.";
    Some(ClaimProblem::new(claim, ClaimProblemKind::DriverRefused, message, fix))
}
