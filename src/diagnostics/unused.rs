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
    let may_return = reservations
        .tenancy(id)
        .absent_since
        .is_some_and(|at| now < at + index.policy_of(&entry.claim).absent_pod_hold);
    match replica_of(index, &entry.claim.key) {
        Some((set, ordinal)) => (!set.ordinals.contains(&ordinal)).then_some(Disuse::ScaledAway),
        // A dump may have no pods at all.
        None => (!may_return && index.pods().values().next().is_some()).then_some(Disuse::Podless),
    }
}
