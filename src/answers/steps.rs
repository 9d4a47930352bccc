//! The writes that give up some claims, in an order that is safe to interrupt. `release` and `evacuate` share them.

use itertools::Itertools;

use crate::cluster::{Precondition, ReleaseStep};
use crate::placement::model::{Name, ReleaseNote};

/// Every volume is kept before the first delete, so that a failure to keep one deletes nothing, and the run can be
/// killed between any two steps.
#[derive(Default)]
pub(super) struct Steps {
    checks: Vec<Precondition>,
    retains: Vec<ReleaseStep>,
    deletes: Vec<ReleaseStep>,
}

impl Steps {
    /// Adds one replica. `volumes` has each PV's name and note, and `removals` the steps that take its pods away.
    pub fn add(
        &mut self,
        volumes: Vec<(Name, ReleaseNote)>,
        preconditions: Vec<Precondition>,
        removals: impl Iterator<Item = ReleaseStep>,
    ) {
        for (volume, note) in volumes {
            self.deletes.extend(preconditions.iter().cloned().map(ReleaseStep::Check));
            self.deletes.push(ReleaseStep::DeleteClaim { claim: note.claim_key(), uid: note.claim_uid });
            self.retains.push(ReleaseStep::RetainVolume { volume, note });
        }
        // Claims go first: a pod that went first would return to them.
        self.deletes.extend(removals);
        self.checks.extend(preconditions);
    }

    pub fn finish(self) -> Vec<ReleaseStep> {
        self.checks.into_iter().unique().map(ReleaseStep::Check).chain(self.retains).chain(self.deletes).collect()
    }
}
