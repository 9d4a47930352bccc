//! The text of `berth drain-check`.

use super::page::Page;
use super::{Render, size};
use crate::answers::drain::Drain;
use crate::simulation::Verdict;

impl Render for Drain {
    fn is_yes(&self) -> bool {
        self.fits
    }

    fn render(&self) -> String {
        let rows = self.pods.iter().map(|it| {
            let pod = it.pod.as_ref().map(|pod| if it.present { pod.clone() } else { format!("{pod} (absent)") });
            let [pod, node, reason] = [pod, it.rebuild_on.clone(), it.reason.clone()].map(Option::unwrap_or_default);
            [pod, it.claims.join(","), size(it.bytes), node, reason]
        });
        let budgets = self.budgets.iter().map(|it| [it.budget.clone(), it.pods.join(","), it.reason.clone()]);
        Page::default()
            .line(self.summary())
            .table(["POD", "CLAIMS", "SIZE", "REBUILD ON", "WHY"], rows)
            .damage(&self.damage)
            .table(["BUDGET", "PODS", "WHY"], budgets)
            .allowances(self.allowed, [&self.damage].into_iter())
            .ignorable(&self.not_checked, self.verdict)
            .finish()
    }
}

impl Drain {
    fn summary(&self) -> String {
        let node = &self.node;
        let stuck = self.pods.iter().filter(|pod| pod.rebuild_on.is_none()).count();
        let loses_data = !self.damage.last_copies.is_empty();
        let degraded = self.damage.degraded_workloads();
        match self.verdict {
            Verdict::No if loses_data && !self.allowed.data_loss => {
                format!("No, {node} has the last copy of {}.", self.damage.lost_claims())
            }
            Verdict::No if !self.budgets.is_empty() => {
                format!("No, a disruption budget would stop the drain of {node}.")
            }
            Verdict::No if self.damage.is_only_degraded(stuck) => format!("No, {degraded} would be degraded."),
            Verdict::No => format!("No, {stuck} of {} tied to {node} could not be rebuilt elsewhere.", self.pods.len()),
            Verdict::Unknown => format!("It is unknown whether {node} could be drained, and all on it be rebuilt."),
            Verdict::Depends => {
                format!("All that is tied to {node} could be rebuilt elsewhere, but not in every order.")
            }
            Verdict::Yes if self.pods.is_empty() => format!("No volume ties a pod to {node}."),
            Verdict::Yes if !degraded.is_empty() => {
                format!("Yes, but {degraded} would be degraded.")
            }
            Verdict::Yes => {
                format!("Yes, all that is tied to {node} could be rebuilt elsewhere. `berth evacuate` does that.")
            }
        }
    }
}
