//! Findings about nodes that have local data, and take no pod. Those that are lost or silent are in `claims.rs`.

use std::time::Duration;

use itertools::Itertools;

use super::{Observation, Subject};
use crate::placement::filters::Facts;
use crate::placement::model::Time;
use crate::text::counted;

/// A kubelet that restarts is not Ready for a moment.
const PATIENCE: Duration = Duration::from_secs(120);

pub fn problems(Facts { index, now, .. }: Facts<'_>) -> Vec<Observation> {
    let by_node = index.claims().values().filter_map(|entry| Some((entry.home()?, &entry.claim))).into_group_map();
    let mut observations = Vec::new();
    for (id, claims) in by_node {
        let Some(node) = index.nodes().get(id).map(|entry| &entry.node) else { continue };
        let subject = Subject::Node(node.name.clone());
        let count = counted(claims.len(), "claim");
        let is_reported_as_silent = node.unreachable && claims.iter().any(|claim| claim.volume.is_some());
        let is_overdue = |since: Time| since == Time::NEVER || now.since(since) > PATIENCE;
        if !is_reported_as_silent && (node.unreachable || node.not_ready_since.is_some_and(is_overdue)) {
            let problem = format!("It is not Ready, and has {count}.");
            let fix =
                "Look at its conditions, and at its kubelet and container runtime. Its pods can run nowhere else.";
            observations
                .push(Observation::new("NodeNotReady", subject.clone(), problem, fix).explaining([subject.clone()]));
        }
        if node.cordoned {
            let problem = format!("It is cordoned, and has {count}.");
            let fix = "Uncordon it once its maintenance is over, and its pods return to their data.";
            let cordon = Observation::new("NodeCordoned", subject, problem, fix)
                .explaining([Subject::Cordon(node.name.clone())]);
            observations.push(Observation { is_heading: true, ..cordon });
        }
    }
    observations
}
