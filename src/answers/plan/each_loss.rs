//! What `plan --lose` would say of every node and every zone, for the report.

use super::Plan;
use super::report::Loss;
use super::run::Run;
use crate::answers::{Unanswerable, require_in_dump};
use crate::cluster::Cluster;
use crate::diagnostics::ZONE;
use crate::placement::model::{NODE_NAME, kinds};
use crate::simulation::Verdict;

/// The loss of a node or zone with more pods than this is not simulated, as that would hold the page up.
const MAX_DISPLACED: usize = 2000;

pub struct EachLoss {
    pub nodes: Vec<Loss>,
    pub zones: Vec<Loss>,
    pub unchecked: Vec<String>,
}

pub fn each_loss(cluster: &Cluster) -> Result<EachLoss, Unanswerable> {
    let plan = Plan { lose_any: Some(NODE_NAME.to_string()), ..Plan::default() };
    let mut run = Run::new(&plan, cluster, plan.read_manifests()?, &[])?;
    let mut nodes = run.judge_each_loss(&NODE_NAME, MAX_DISPLACED);
    let mut zones = run.judge_each_loss(&ZONE, MAX_DISPLACED);
    let not_checked = run.finish().not_checked;

    // What keeps `plan` from any yes does so for each loss too.
    let lacking = [kinds::PODS, kinds::CLAIMS].map(|kind| require_in_dump(cluster, kind).err());
    let lacking = lacking.into_iter().flatten().map(|error| format!("Nothing could be judged: {error}"));
    let doubts = Vec::from_iter(lacking.chain(not_checked.unknowns.into_iter().map(|unknown| unknown.reason)));
    if !doubts.is_empty() {
        for loss in nodes.iter_mut().chain(&mut zones) {
            loss.verdict = loss.verdict.max(Verdict::Unknown);
            loss.doubts.extend(doubts.iter().cloned());
        }
    }
    Ok(EachLoss { nodes, zones, unchecked: not_checked.unchecked })
}
