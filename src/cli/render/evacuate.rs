//! The text of `berth evacuate`.

use super::page::Page;
use super::{Render, size};
use crate::answers::evacuate::{Evacuation, MoveRow, Outcome};
use crate::simulation::Verdict;
use crate::text::{counted, first_few};

const MAX_NAMES: usize = 5;

impl Render for Evacuation {
    fn is_yes(&self) -> bool {
        self.left.is_empty()
            && match &self.outcome {
                None => self.obstacle().is_none() && self.waits_for().is_none(),
                Some(outcome) => *outcome == Outcome::Finished,
            }
    }

    fn render(&self) -> String {
        let moves = self.moves.iter().map(|row| {
            let bytes = if row.bytes == 0 { String::new() } else { size(row.bytes) };
            [
                row.pod.clone(),
                row.claims.join(","),
                bytes,
                row.from.clone(),
                row.to.clone().unwrap_or_default(),
                state_of(row),
            ]
        });
        let left = self.left.iter().map(|row| {
            [row.claims.join(","), row.pod.clone().unwrap_or_default(), row.node.clone(), row.reason.clone()]
        });
        let kept = self.moves.iter().filter(|row| row.done || row.begun).flat_map(|row| row.volumes.clone());
        let risk = "Each replica has a node in this plan. If the scheduler chooses others, the run may stop between two moves.";
        Page::default()
            .line(self.summary())
            .table(["POD", "CLAIMS", "SIZE", "FROM", "TO", "STATE"], moves)
            .table(["STAYS", "POD", "NODE", "WHY"], left)
            .list("With --yes:", self.steps())
            .line_if(self.outcome.is_none() && self.verdict == Verdict::Depends, risk.into())
            .list("These volumes are kept, with the reclaim policy Retain, and `berth doctor` lists them:", kept)
            .ignorable(&self.not_checked, self.verdict)
            .finish()
    }
}

fn state_of(row: &MoveRow) -> String {
    match (&row.obstacle, &row.waits_for) {
        _ if row.done => "moved".into(),
        (Some(obstacle), _) => format!("cannot move: {obstacle}"),
        (None, Some(cause)) => format!("must wait: {cause}"),
        (None, None) if row.begun => "has begun to move".into(),
        (None, None) => "can move".into(),
    }
}

impl Evacuation {
    fn summary(&self) -> String {
        let nodes = first_few(&self.nodes, MAX_NAMES);
        let replicas = counted(self.moves.len(), "replica");
        let left = counted(self.left.iter().map(|row| row.claims.len()).sum(), "claim");
        match (&self.outcome, self.obstacle()) {
            (Some(Outcome::Stopped(cause)), _) => {
                format!("Stopped, because {cause}. Once that is mended, the same command goes on.")
            }
            (Some(Outcome::Finished), _) if self.left.is_empty() => format!("Moved {replicas} off {nodes}."),
            (Some(Outcome::Finished), _) => format!("Moved {replicas} off {nodes}, and left {left} there."),
            (Some(Outcome::Refused), Some(obstacle)) => format!("Nothing was changed, because {obstacle}."),
            (Some(Outcome::Refused), None) => format!("Nothing was changed: {left} on {nodes} may not be moved."),
            (None, Some(obstacle)) => format!("No, {obstacle}."),
            (None, None) if !self.left.is_empty() => format!("No, {left} would stay on {nodes}."),
            (None, None) if let Some(cause) = self.waits_for() => format!("Not now: {cause}."),
            (None, None) if self.moves.is_empty() => format!("No claim has a local volume on {nodes}."),
            (None, None) => format!("Yes, {replicas} can move off {nodes}."),
        }
    }

    /// What `--yes` would do, if it would start.
    fn steps(&self) -> Vec<String> {
        let mut steps = Vec::new();
        if self.outcome.is_some() || !self.would_start() {
            return steps;
        }
        if self.cordons {
            steps.push(format!("Cordon {}.", first_few(&self.nodes, MAX_NAMES)));
        }
        for MoveRow { pod, claims, volumes, begun, .. } in &self.moves {
            if *begun {
                steps.push(format!("Finish the move of {pod}, and wait until its successor is Ready."));
                continue;
            }
            if self.obstacle().is_some() {
                break;
            }
            steps.push(format!(
                "Once its peers are Ready, set {} to Retain, delete {}, evict {pod}, and wait until its successor is Ready.",
                volumes.join(" and "),
                claims.join(" and ")
            ));
        }
        steps
    }
}
