//! Volumes that hold space and that nothing uses. Their data may well be wanted.

use super::workloads::replica_of;
use crate::placement::capacity::AllocationOwner;
use crate::placement::filters::Facts;

/// Why nothing uses a volume.
#[derive(Clone, Copy, PartialEq, derive_more::Display)]
pub enum Disuse {
    #[display("Released")]
    Released,
    #[display("left by a scale-down")]
    ScaledAway,
    #[display("without a pod")]
    Podless,
}

/// `None` if the volume is in use, or its pod is expected back.
pub fn disuse_of(Facts { index, reservations, now, .. }: Facts<'_>, owner: AllocationOwner) -> Option<Disuse> {
    let volume = owner.volume(index)?;
    if volume.is_released() {
        return Some(Disuse::Released);
    }
    let (id, entry) = index.claim_of(volume)?;
    if index.pods().users_of(&entry.claim.key).next().is_some() {
        return None;
    }
    let tenancy = reservations.tenancy(id);
    let since = match replica_of(index, &entry.claim.key) {
        Some((set, ordinal)) if !set.ordinals.contains(&ordinal) => return Some(Disuse::ScaledAway),
        // Its set wants it, so its pod may only be restarting, however old the claim is.
        Some(_) => tenancy.absent_since?,
        // A dump that leaves pods out says nothing about a claim's.
        None if index.pods().has_none() => tenancy.absent_since?,
        None => tenancy.podless_since(&entry.claim),
    };
    let may_return = now < since + index.policy_of(&entry.claim).absent_pod_hold;
    if may_return { None } else { Some(Disuse::Podless) }
}
