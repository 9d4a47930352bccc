//! `berth doctor`: runs every check on the cluster, and lists the root causes.

mod access;
mod autoscalers;
mod berth;
mod claims;
mod findings;
mod nodes;
mod pods;
mod pools;
mod setup;
mod subject;
mod volumes;

pub use findings::Finding;
use findings::{Observation, findings_of};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use subject::Subject;

use super::caveats::Caveats;
use super::{Question, Unanswerable, snapshot_of, unchecked_in};
use crate::cluster::Cluster;
use crate::diagnostics::Shortfall;
use crate::placement::model::{Ignored, kinds};
use crate::simulation::{ClusterSnapshot, SuggestedMove, Verdict, smallest_move};

/// How many names one finding lists.
const MAX_NAMES: usize = 20;
/// For how many pools and claims each a replica is looked for whose move would help.
const MAX_MOVES: usize = 20;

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

/// What a check has observed, if it may be unable to look at everything.
#[derive(Default)]
struct Checked {
    observations: Vec<Observation>,
    /// What could not be checked.
    unchecked: Vec<String>,
}

impl Checked {
    fn add(&mut self, other: Self) {
        self.observations.extend(other.observations);
        self.unchecked.extend(other.unchecked);
    }
}

fn some_of(names: &[impl std::fmt::Display]) -> String {
    crate::text::first_few(names, MAX_NAMES)
}

/// Adds to each of the first few observations the smallest move that would end its shortfall.
fn with_moves(snapshot: &mut ClusterSnapshot, all: Vec<(Observation, Option<Shortfall>)>) -> Vec<Observation> {
    let mut tried = 0;
    let mut observations = Vec::new();
    for (mut observation, shortfall) in all {
        if let Some(shortfall) = shortfall
            && tried < MAX_MOVES
        {
            tried += 1;
            if let Some(SuggestedMove { advice, command }) = smallest_move(snapshot, shortfall) {
                observation.fix = format!("{} Or else: {advice}", observation.fix);
                observation.command = command;
            }
        }
        observations.push(observation);
    }
    observations
}

impl Question for Doctor {
    const PATH: &str = "/v1/doctor";

    type Answer = Diagnosis;

    fn answer(&self, cluster: &Cluster) -> Result<Diagnosis, Unanswerable> {
        let stale = cluster.read(|facts| facts.index.unready(facts.now));
        let is_blind = stale.iter().any(|kind| kinds::ESSENTIAL.contains(kind));
        let mut checked = Checked { observations: access::problems(cluster, &stale, is_blind), unchecked: Vec::new() };
        if !is_blind {
            let mut snapshot = snapshot_of(cluster);
            checked.add(self.check_objects(cluster, &mut snapshot));
            // Without a driver's reported capacity, every pod with a new volume would seem to be stuck.
            if stale.is_empty() {
                checked.add(pods::stuck(&mut snapshot));
            }
        }
        let (findings, ignored) = findings_of(checked.observations, &Ignored::new(&self.ignore));
        Ok(Diagnosis { healthy: findings.is_empty(), findings, ignored, unchecked: checked.unchecked })
    }

    fn url(&self) -> String {
        super::with_query(Self::PATH, self)
    }
}

impl Doctor {
    /// Every check but that of the pods which wait. It leaves the snapshot as it was.
    fn check_objects(&self, cluster: &Cluster, snapshot: &mut ClusterSnapshot) -> Checked {
        let mut observations = claims::problems(snapshot);
        observations.extend(pools::problems(snapshot));
        let facts = snapshot.facts();
        observations.extend(nodes::problems(facts));
        observations.extend(setup::classes(facts));
        observations.extend(setup::nodes_without_capacity(facts));
        observations.extend(setup::unregistered_drivers(facts));
        observations.extend(pools::multiples(facts));
        observations.extend(claims::shared_domains(facts));
        observations.extend(volumes::retained(facts));
        observations.extend(volumes::leaked(facts));
        observations.extend(setup::unreadable_objects(facts));
        observations.extend(setup::bypassing_pods(snapshot, self.scheduler.as_deref()));
        let mut checked = Checked { observations, unchecked: unchecked_in(cluster, facts) };
        checked.unchecked.extend(Caveats::new(snapshot).finish(Verdict::Yes).1.unchecked);
        checked.add(autoscalers::scale_down_risks(facts));
        checked.add(berth::problems(cluster, snapshot, self.scheduler.as_deref()));
        checked
    }
}
