//! The data that a loss takes, and the workloads that it leaves degraded.

use super::page::Page;
use super::{MAX_ROWS, size};
use crate::answers::damage::{Allowed, Damage};
use crate::text::first_few;

const MAX_NAMES: usize = 5;

impl Damage {
    pub(super) fn lost_claims(&self) -> String {
        first_few(&Vec::from_iter(self.last_copies.iter().map(|it| &it.claim)), MAX_NAMES)
    }

    pub(super) fn degraded_workloads(&self) -> String {
        first_few(&Vec::from_iter(self.degraded.iter().map(|it| &it.workload)), MAX_NAMES)
    }

    /// Whether every one of so many stuck pods belongs to a workload that keeps its majority.
    pub(super) fn is_only_degraded(&self, stuck_pods: usize) -> bool {
        !self.degraded.is_empty() && self.degraded.iter().map(|it| it.pods.len()).sum::<usize>() >= stuck_pods
    }
}

impl Page {
    pub(super) fn damage(self, Damage { last_copies, degraded }: &Damage) -> Self {
        let last_copies =
            last_copies.iter().take(MAX_ROWS).map(|it| [it.claim.clone(), size(it.bytes), it.reason.clone()]);
        let degraded = degraded
            .iter()
            .take(MAX_ROWS)
            .map(|it| [it.workload.clone(), format!("{} of {}", it.kept, it.replicas), first_few(&it.pods, MAX_NAMES)]);
        self.table(["LAST COPY", "SIZE", "WHY"], last_copies).table(["DEGRADED", "KEEPS", "WITHOUT A NODE"], degraded)
    }

    /// Names the flags that would accept some of the damage.
    pub(super) fn allowances<'a>(self, allowed: Allowed, damages: impl Iterator<Item = &'a Damage>) -> Self {
        let damages = Vec::from_iter(damages);
        let mut hints = Vec::new();
        if !allowed.data_loss && damages.iter().any(|damage| !damage.last_copies.is_empty()) {
            hints.push("--allow-data-loss accepts the loss of a last copy, as for data that has a backup.".into());
        }
        if !allowed.degraded && damages.iter().any(|damage| !damage.degraded.is_empty()) {
            hints.push("--allow-degraded accepts a workload that keeps a majority, but cannot be rebuilt.".into());
        }
        self.lines(hints)
    }
}
