//! Findings about what Berth cannot see.

use itertools::Itertools;

use super::{Observation, Subject};
use crate::answers::is_about;
use crate::cluster::{Cluster, resources};
use crate::placement::model::{Kind, Layout};

/// Missing rights, and the views that are stale for another reason.
/// `is_blind` says that a kind is stale without which no other check can run.
pub fn problems(cluster: &Cluster, stale: &[Kind], is_blind: bool) -> Vec<Observation> {
    let mut denied = cluster.denied();
    let layouts =
        cluster.read(|facts| facts.index.classes().values().filter_map(|it| it.class.layout.clone()).collect_vec());
    // The right to read a driver is missed only where a class is that driver's.
    let unneeded =
        resources().filter(|it| it.is_optional && !layouts.iter().flat_map(Layout::kinds).contains(&it.kind));
    let unneeded = unneeded.map(|it| it.kind).collect_vec();
    denied.retain(|action, _| !unneeded.iter().any(|kind| is_about(action, kind)));
    let grant = format!(
        "Grant what is missing in all namespaces, as the chart's ClusterRole does.{}",
        if is_blind { " Until then, nothing else can be checked." } else { "" }
    );
    let command = "kubectl auth can-i --list";
    let rights = Subject::other("rights", command);
    let mut missing = Vec::new();
    for (action, message) in &denied {
        missing.push(
            Observation::new("MissingRight", Subject::other(action, command), message, &grant)
                .following([rights.clone()]),
        );
    }
    if denied.len() > 1 {
        missing.push(Observation::heading(
            "MissingRight",
            rights,
            format!("{} rights are missing.", denied.len()),
            &grant,
        ));
    }
    let unexplained = stale.iter().filter(|kind| !denied.keys().any(|action| is_about(action, kind)));
    let stale = unexplained.map(|kind| {
        Observation::new(
            "StaleView",
            Subject::other(*kind, "kubectl get --raw '/readyz?verbose'"),
            "Berth's copy may be out of date, so new volumes are refused.",
            "Check the API server and Berth's log.",
        )
    });
    missing.into_iter().chain(stale).collect()
}
