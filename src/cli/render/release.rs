//! The text of `berth release`.

use super::page::Page;
use super::{Render, size};
use crate::answers::release::unattended::UnattendedRelease;
use crate::answers::release::{Fate, LostReplica, Release};
use crate::text::counted;

impl Render for Release {
    fn is_yes(&self) -> bool {
        !self.refused
    }

    fn render(&self) -> String {
        let rows = self.replicas.iter().map(|replica| {
            let tied = &replica.tied;
            [
                tied.claims.join(","),
                size(tied.bytes),
                replica.pods.join(","),
                if replica.last_copy { "yes" } else { "no" }.into(),
                tied.rebuild_on.clone().unwrap_or_default(),
                tied.reason.clone().unwrap_or_default(),
            ]
        });
        let claims_where = |test: fn(&LostReplica) -> bool| {
            self.replicas.iter().filter(move |it| test(it)).flat_map(|it| it.tied.claims.clone())
        };
        let released = self.replicas.iter().filter(|replica| !replica.refused);
        Page::default()
            .line(self.summary())
            .table(["CLAIMS", "SIZE", "PODS", "LAST COPY", "REBUILD ON", "WHY NOT"], rows)
            .list(
                "No copy of these is known, so they stay unless you give --allow-data-loss:",
                claims_where(|it| it.refused),
            )
            .list(
                "No copy of these is known, so their pods need a backup:",
                claims_where(|it| it.last_copy && !it.refused),
            )
            .list(
                "These volumes are kept, with the reclaim policy Retain, and `berth doctor` lists them:",
                released.flat_map(|replica| replica.volumes.clone()),
            )
            .list(
                "No StatefulSet makes these again, so their operator or their manifest must:",
                claims_where(|it| !it.made_again && !it.refused),
            )
            .list("These stay, as their data may be intact:", self.kept.clone())
            .lines(self.warnings.clone())
            .finish()
    }
}

impl Release {
    fn summary(&self) -> String {
        let node = &self.node;
        if self.replicas.is_empty() {
            if self.refused {
                return format!(
                    "Refused: node {node} {}. Its data may be intact.{}",
                    self.state(),
                    self.override_hint()
                );
            }
            return format!("No claim is left on node {node}, which {}.", self.state());
        }
        let state = match self.fate {
            Fate::Unreachable => "is dead, as you say",
            Fate::ReImaged => "was re-imaged, as you say",
            _ => "is gone",
        };
        let last_copies = self.replicas.iter().filter(|replica| replica.refused).count();
        let but = if last_copies > 0 { ", except for the last copies" } else { "" };
        if last_copies == self.replicas.len() {
            let outcome = if self.refused { "Refused" } else { "With --yes, this is refused" };
            format!("Node {node} {state}. {outcome}, as it has only last copies.")
        } else if self.done {
            format!("Node {node} {state}. These claims and pods have been deleted{but}.")
        } else {
            format!("Node {node} {state}. With --yes, these claims and pods are deleted{but}.")
        }
    }

    /// The words that follow "node NAME" when nothing is released.
    fn state(&self) -> String {
        match (self.fate, &self.sign_of_life) {
            (Fate::Unregistered, Some(sign)) => format!("has no Node object, but {sign}"),
            (Fate::Unreachable, Some(sign)) => format!("is marked unreachable, but {sign}"),
            (Fate::Gone, _) if self.refused => {
                "is gone, but nothing proves that its volumes were on its own disks".into()
            }
            (Fate::Gone | Fate::Unregistered, _) => "is gone".into(),
            (Fate::ReImaged, _) => "may have been re-imaged, but only its free space says so".into(),
            (Fate::Unreachable, None) => "does not answer, and may return".into(),
            (Fate::RegisteredAgain, _) => "has registered again, and nothing shows that its disks were wiped".into(),
            (Fate::Present, _) => "is in the cluster".into(),
        }
    }

    /// The sentence that names the flag which overrides a refusal, if one does.
    fn override_hint(&self) -> &'static str {
        match self.fate {
            Fate::Unreachable if self.sign_of_life.is_none() => " If you know that it is off for good, give --dead.",
            Fate::ReImaged | Fate::RegisteredAgain => " If you know that its disks were wiped, give --reimaged.",
            _ => "",
        }
    }
}

impl Render for UnattendedRelease {
    fn is_yes(&self) -> bool {
        self.halted.is_none()
    }

    fn render(&self) -> String {
        let released = counted(self.replicas.iter().filter(|replica| replica.stays.is_none()).count(), "replica");
        let summary = match &self.halted {
            Some(why) => format!("Nothing is released: {why}."),
            None if self.replicas.is_empty() => "No pod waits for a node that is gone.".into(),
            None if self.done => format!("Released {released}. Old volumes are kept, and `berth doctor` lists them."),
            None => format!("With --yes, this releases {released}."),
        };
        let rows = self
            .replicas
            .iter()
            .map(|it| [it.pod.clone(), it.claims.join(","), it.node.clone(), it.stays.clone().unwrap_or_default()]);
        Page::default().line(summary).table(["POD", "CLAIMS", "NODE", "STAYS BECAUSE"], rows).finish()
    }
}
