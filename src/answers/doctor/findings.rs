//! Turns what the checks have observed into findings: each a root cause, with what follows from it.
//!
//! A check says which subjects an observation *explains*, and which it may *follow from*. For example, a gone node
//! explains its claims, and a pod that cannot run follows from its claims. So that pod is listed under the node.

use std::cmp::Reverse;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::subject::Subject;
use crate::placement::model::{Bytes, Ignored, Map};

/// The codes that mean a pod or a volume is held up now, the worst first: what hides or stops everything else, then
/// data that is out of reach, and then single workloads.
const CRITICAL: [&str; 19] = [
    "MissingRight",
    "StaleView",
    "BerthNotRunning",
    "SchedulerAbsent",
    "NodeGone",
    "NodeReimaged",
    "NodeUnreachable",
    "NodeNotReady",
    "ClaimLost",
    "VolumeUnreachable",
    "PoolBroken",
    "ReplicasShareNode",
    "VolumeNeverMade",
    "NodeCordoned",
    "ClaimCanNeverFit",
    "PodCannotRun",
    "SetCanNeverBeComplete",
    "ResizeCannotFinish",
    "GrowthCanNeverFit",
];
/// The warnings that come first, as they put data or every placement at risk. The others follow in no fixed order.
const WORST_WARNINGS: [&str; 13] = [
    "NodeExpires",
    "NodeNotMarked",
    "NodeMarksOff",
    "StaticNodePool",
    "SchedulerSkipsBerth",
    "SchedulerVersionSkew",
    "ClientCertificateExpires",
    "BerthPodNotRunning",
    "DriverNotRegistered",
    "PoolFull",
    "TakesAMultiple",
    "DriverRefused",
    "BypassesBerth",
];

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
    /// The code and the subject, such as `NodeGone/node/node-c3`. It stays the same while the problem lasts.
    #[serde(default)]
    pub id: String,
    /// That of the worst that follows from it.
    #[serde(default)]
    pub severity: Severity,
    /// The kind of problem, such as `ImmediateBinding`.
    pub code: String,
    pub subject: String,
    pub problem: String,
    pub fix: String,
    /// The next step, to paste into a shell. It changes nothing.
    #[serde(default)]
    pub command: String,
    /// What follows from the problem, and ends with it.
    #[serde(default)]
    pub consequences: Vec<Consequence>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Consequence {
    /// What `--ignore` takes.
    pub id: String,
    pub code: String,
    pub subject: String,
    pub problem: String,
}

/// One thing that a check has found.
pub struct Observation {
    pub code: &'static str,
    pub subject: Subject,
    pub problem: String,
    pub fix: String,
    pub command: String,
    pub explains: Vec<Subject>,
    /// The likeliest cause first.
    pub follows_from: Vec<Subject>,
    /// Of observations with one code, that with the least comes first.
    pub bytes_left: Bytes,
    /// It only sums up others, and is dropped if all of those are ignored.
    pub is_heading: bool,
}

impl Observation {
    pub fn new(code: &'static str, subject: Subject, problem: impl ToString, fix: impl ToString) -> Self {
        Self {
            code,
            command: subject.command(),
            subject,
            problem: problem.to_string(),
            fix: fix.to_string(),
            explains: Vec::new(),
            follows_from: Vec::new(),
            bytes_left: 0,
            is_heading: false,
        }
    }

    /// One under which others with the same code are listed, as those about claims are under their node.
    pub fn heading(code: &'static str, subject: Subject, problem: impl ToString, fix: impl ToString) -> Self {
        Self { is_heading: true, explains: vec![subject.clone()], ..Self::new(code, subject, problem, fix) }
    }

    pub fn with_command(self, command: impl Into<String>) -> Self {
        Self { command: command.into(), ..self }
    }

    pub fn explaining(mut self, subjects: impl IntoIterator<Item = Subject>) -> Self {
        self.explains.extend(subjects);
        self
    }

    pub fn following(mut self, subjects: impl IntoIterator<Item = Subject>) -> Self {
        self.follows_from.extend(subjects);
        self
    }

    fn id(&self) -> String {
        format!("{}/{}", self.code, self.subject.to_string().replace(' ', "/"))
    }

    /// Lower is worse.
    fn rank(&self) -> usize {
        CRITICAL.iter().chain(&WORST_WARNINGS).position(|code| *code == self.code).unwrap_or(usize::MAX)
    }
}

/// The findings, the worst first, and how many observations were ignored. Ignoring a cause ignores what follows from it.
pub fn findings_of(observations: Vec<Observation>, ignored: &Ignored) -> (Vec<Finding>, usize) {
    let with_ids = observations.into_iter().map(|it| (it.id(), it)).unique_by(|(id, _)| id.clone());
    let all =
        with_ids.sorted_by_cached_key(|(id, it)| (it.rank(), !it.is_heading, it.bytes_left, id.clone())).collect_vec();
    let causes = direct_causes(&all.iter().map(|(_, it)| it).collect_vec());

    let mut ignored_count = 0;
    let mut by_root = Map::<usize, Vec<usize>>::default();
    for position in 0..all.len() {
        let chain = || std::iter::successors(Some(position), |at| causes.get(*at).copied().flatten()).take(all.len());
        if chain().filter_map(|at| all.get(at)).any(|(id, _)| ignored.covers(id)) {
            ignored_count += 1;
        } else if let Some(root) = chain().last() {
            by_root.entry(root).or_default().push(position);
        }
    }

    let mut findings = Vec::new();
    for (root, members) in by_root {
        let Some((id, cause)) = all.get(root) else { continue };
        let following = members.iter().filter(|at| **at != root).filter_map(|at| all.get(*at)).collect_vec();
        if cause.is_heading && following.is_empty() {
            continue;
        }
        let worst = following.iter().map(|(_, it)| it.rank()).fold(cause.rank(), usize::min);
        let consequence = |(id, it): &(String, Observation)| Consequence {
            id: id.clone(),
            code: it.code.into(),
            subject: it.subject.to_string(),
            problem: it.problem.clone(),
        };
        let finding = Finding {
            id: id.clone(),
            severity: if worst < CRITICAL.len() { Severity::Critical } else { Severity::Warning },
            code: cause.code.into(),
            subject: cause.subject.to_string(),
            problem: cause.problem.clone(),
            fix: cause.fix.clone(),
            command: cause.command.clone(),
            consequences: following.into_iter().map(consequence).collect(),
        };
        findings.push(((worst, Reverse(finding.consequences.len()), root), finding));
    }
    findings.sort_by_key(|(order, _)| *order);
    (findings.into_iter().map(|(_, finding)| finding).collect(), ignored_count)
}

/// For each observation, the position of the one that it follows from. `all` has the worst first.
fn direct_causes(all: &[&Observation]) -> Vec<Option<usize>> {
    let mut explainers = Map::<&Subject, Vec<usize>>::default();
    for (position, observation) in all.iter().enumerate() {
        for subject in &observation.explains {
            explainers.entry(subject).or_default().push(position);
        }
    }
    let cause_of = |(position, observation): (usize, &&Observation)| {
        observation.follows_from.iter().find_map(|subject| {
            let candidates = explainers.get(subject)?;
            // A node may have several headings. Of observations that explain each other, the first is the cause.
            let is_own_heading = |at: &&usize| {
                **at != position && all.get(**at).is_some_and(|it| it.is_heading && it.code == observation.code)
            };
            let cause = *candidates.iter().find(is_own_heading).or(candidates.first())?;
            if cause == position { None } else { Some(cause) }
        })
    };
    all.iter().enumerate().map(cause_of).collect()
}
