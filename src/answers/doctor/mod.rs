//! `berth doctor`: runs every check on the cluster, and lists the findings.

mod autoscalers;
mod claims;
mod pods;
mod pools;
mod setup;
mod volumes;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::caveats::Caveats;
use super::{Question, Unanswerable, is_about, snapshot_of, unchecked_in};
use crate::cluster::{Cluster, resources};
use crate::diagnostics::Shortfall;
use crate::placement::model::{Ignored, Kind, Layout, kinds};
use crate::simulation::{ClusterSnapshot, Verdict, smallest_move};

/// How many names one finding lists.
const MAX_NAMES: usize = 20;
/// For how many pools and claims each a replica is looked for whose move would help.
const MAX_MOVES: usize = 20;
/// The codes that mean a pod or a volume is held up now. Any other code is a warning.
const CRITICAL: [&str; 15] = [
    "ClaimCanNeverFit",
    "ClaimLost",
    "GrowthCanNeverFit",
    "MissingRight",
    "NodeGone",
    "NodeReimaged",
    "NodeUnreachable",
    "PodCannotRun",
    "PoolBroken",
    "ReplicasShareNode",
    "ResizeCannotFinish",
    "SetCanNeverBeComplete",
    "StaleView",
    "VolumeNeverMade",
    "VolumeUnreachable",
];

#[derive(clap::Args, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Doctor {
    /// A scheduler that uses Berth, besides "berth" and those that records show to
    #[arg(long, value_name = "NAME")]
    scheduler: Option<String>,

    /// Leave out the finding with this id, or all whose id starts with it up to a "/" [may be repeated]
    #[arg(long, value_name = "ID")]
    #[serde(default)]
    ignore: Vec<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Diagnosis {
    pub healthy: bool,
    /// The worst first.
    pub findings: Vec<Finding>,
    /// How many more there are, which were to be ignored.
    #[serde(default)]
    pub ignored: usize,
    /// What could not be checked.
    #[serde(default)]
    pub unchecked: Vec<String>,
}

#[derive(
    Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema, derive_more::Display,
)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub enum Severity {
    Critical,
    #[default]
    Warning,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Finding {
    /// The code and the subject, such as `NodeGone/claim/shop/data-db-0`. It stays the same while the problem lasts.
    #[serde(default)]
    pub id: String,
    #[serde(default)]
    pub severity: Severity,
    /// The kind of problem, such as `ImmediateBinding`.
    pub code: String,
    pub subject: String,
    pub problem: String,
    pub fix: String,
}

/// The findings of a check that may be unable to look at everything.
struct Checked {
    findings: Vec<Finding>,
    /// What could not be checked.
    unchecked: Vec<String>,
}

/// A finding whose id and severity follow from its code and subject.
fn finding(code: &str, subject: impl ToString, problem: impl ToString, fix: impl ToString) -> Finding {
    let subject = subject.to_string();
    Finding {
        id: format!("{code}/{}", subject.replace(' ', "/")),
        severity: if CRITICAL.contains(&code) { Severity::Critical } else { Severity::Warning },
        code: code.into(),
        subject,
        problem: problem.to_string(),
        fix: fix.to_string(),
    }
}

/// Adds to a fix the smallest move that would do instead. `position` is that among the findings of its kind.
fn or_move(snapshot: &mut ClusterSnapshot, fix: String, shortfall: Option<Shortfall>, position: usize) -> String {
    if position >= MAX_MOVES {
        return fix;
    }
    match shortfall.and_then(|shortfall| smallest_move(snapshot, shortfall)) {
        Some(remedy) => format!("{fix} Or: {remedy}"),
        None => fix,
    }
}

fn some_of(names: &[impl std::fmt::Display]) -> String {
    crate::text::first_few(names, MAX_NAMES)
}

impl Question for Doctor {
    const PATH: &str = "/v1/doctor";

    type Answer = Diagnosis;

    fn answer(&self, cluster: &Cluster) -> Result<Diagnosis, Unanswerable> {
        let stale = cluster.read(|facts| facts.index.unready(facts.now));
        let is_blind = stale.iter().any(|kind| kinds::ESSENTIAL.contains(kind));
        let mut findings = access_problems(cluster, &stale, is_blind);
        let mut unchecked = Vec::new();
        if !is_blind {
            let mut snapshot = snapshot_of(cluster);
            findings.extend(claims::problems(&mut snapshot));
            findings.extend(pools::problems(&mut snapshot));
            let facts = snapshot.facts();
            findings.extend(setup::classes(facts));
            findings.extend(setup::nodes_without_capacity(facts));
            findings.extend(setup::unregistered_drivers(facts));
            findings.extend(pools::multiples(facts));
            findings.extend(claims::shared_domains(facts));
            findings.extend(volumes::retained(facts));
            findings.extend(volumes::leaked(facts));
            findings.extend(setup::unreadable_objects(facts));
            findings.extend(setup::bypassing_pods(&snapshot, self.scheduler.as_deref()));
            unchecked.extend(unchecked_in(cluster, facts));
            unchecked.extend(Caveats::new(&snapshot).finish(Verdict::Yes).1.unchecked);
            let risks = autoscalers::scale_down_risks(facts);
            findings.extend(risks.findings);
            unchecked.extend(risks.unchecked);
            // Without a driver's reported capacity, every pod with a new volume would seem to be stuck.
            if stale.is_empty() {
                let stuck = pods::stuck(&mut snapshot);
                findings.extend(stuck.findings);
                unchecked.extend(stuck.unchecked);
            }
        }
        let ignored = Ignored::new(&self.ignore);
        let (ignored, findings): (Vec<_>, Vec<_>) = findings.into_iter().partition(|it| ignored.covers(&it.id));
        let findings = findings.into_iter().sorted_by_key(|it| it.severity).collect_vec();
        Ok(Diagnosis { healthy: findings.is_empty(), findings, ignored: ignored.len(), unchecked })
    }

    fn url(&self) -> String {
        format!("{}?{}", Self::PATH, serde_html_form::to_string(self).unwrap_or_default())
    }
}

/// Missing rights, and the views that are stale for another reason.
/// `is_blind` says that a kind is stale without which no other check can run.
fn access_problems(cluster: &Cluster, stale: &[Kind], is_blind: bool) -> Vec<Finding> {
    let mut denied = cluster.denied();
    let layouts =
        cluster.read(|facts| facts.index.classes().values().filter_map(|it| it.class.layout.clone()).collect_vec());
    // The right to read a driver is missed only where a class is that driver's.
    let unneeded =
        resources().filter(|it| it.is_optional && !layouts.iter().flat_map(Layout::kinds).contains(&it.kind));
    let unneeded = unneeded.map(|it| it.kind).collect_vec();
    denied.retain(|action, _| !unneeded.iter().any(|kind| is_about(action, kind)));
    let grant = format!(
        "Grant the right in all namespaces, as the chart's ClusterRole does.{}",
        if is_blind { " Until then, nothing else can be checked." } else { "" }
    );
    let problem = "Berth's copy may be out of date, so new volumes are refused.";
    let fix = "Check the API server and Berth's log.";
    let unexplained = stale.iter().filter(|kind| !denied.keys().any(|action| is_about(action, kind)));
    let missing = denied.iter().map(|(action, message)| finding("MissingRight", action, message, &grant));
    missing.chain(unexplained.map(|kind| finding("StaleView", kind, problem, fix))).collect()
}
