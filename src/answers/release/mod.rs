//! What `berth release` would do. No server is ever asked this, so it is no [`super::Question`].

mod evidence;
mod replica;
pub mod unattended;

use evidence::{claims_on, fate_of, is_known, lost_claims, sign_of_life};
use itertools::Itertools;
use replica::ReplicaRelease;
use serde::Serialize;

use super::damage::note_on_readiness;
use super::rebuilds::{TiedPod, rebuild};
use super::steps::Steps;
use super::{Unanswerable, not_found, require_fresh, require_in_dump, snapshot_of};
use crate::cluster::{Cluster, ReleaseStep};
use crate::placement::model::{Map, kinds};

#[derive(clap::Args, Clone, Default)]
pub struct ReleaseOptions {
    /// The node that is gone, dead or re-imaged
    #[arg(default_value = "", hide_default_value = true, required_unless_present = "gone_for")]
    pub node: String,

    /// Keep the volumes, and delete the claims and pods; without this, only list them
    #[arg(long)]
    pub yes: bool,

    /// Also release a claim of which no copy is known
    #[arg(long)]
    pub allow_data_loss: bool,

    /// Vouch that the node, which does not answer, is off for good
    #[arg(long, conflicts_with = "reimaged")]
    pub dead: bool,

    /// Vouch that the node's disks have been wiped
    #[arg(long)]
    pub reimaged: bool,
}

/// What has become of a node.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fate {
    Gone,
    /// It has no Node object, but its machine shows a sign of life.
    Unregistered,
    /// By its reported capacity, or by the user's word.
    ReImaged,
    Unreachable,
    /// It is younger than its volumes, and nothing shows that they are gone.
    RegisteredAgain,
    Present,
}

/// The answer of `berth release`, and the writes that carry it out.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Release {
    pub node: String,
    pub fate: Fate,
    /// What shows that the machine runs, although its Node is missing or does not answer.
    pub sign_of_life: Option<String>,
    /// No claim may go, as all may be intact. With `--yes`, also if a last copy was left.
    pub refused: bool,
    /// Whether the deletes have been made.
    pub done: bool,
    pub replicas: Vec<LostReplica>,
    /// Claims on the node whose data may be intact.
    pub kept: Vec<String>,
    pub warnings: Vec<String>,
    /// What `--yes` does, in order.
    #[serde(skip)]
    pub steps: Vec<ReleaseStep>,
}

/// One pod's lost claims, and what a release does with them.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LostReplica {
    #[serde(flatten)]
    pub tied: TiedPod,
    /// All pods that use its claims.
    pub pods: Vec<String>,
    /// The PVs of its claims, which are kept.
    pub volumes: Vec<String>,
    /// No peer is Ready with its volumes on a node that answers.
    pub last_copy: bool,
    /// It is a last copy and `--allow-data-loss` was not given, so nothing of it is touched.
    pub refused: bool,
    /// Whether a StatefulSet or its pod makes the claims again.
    pub made_again: bool,
}

/// Works out which claims of the node may be released, and the steps to do so. It writes nothing.
pub fn release_of(cluster: &Cluster, options: &ReleaseOptions) -> Result<Release, Unanswerable> {
    require_fresh(cluster)?;
    require_in_dump(cluster, kinds::PODS)?;
    require_in_dump(cluster, kinds::CLAIMS)?;
    let name = options.node.strip_prefix("node/").unwrap_or(&options.node);
    let mut snapshot = snapshot_of(cluster);

    let keys = lost_claims(&snapshot, name, options).iter().map(|lost| lost.claim.key.clone()).sorted().collect_vec();
    let rows = snapshot.with_fork(|snapshot| {
        if options.dead
            && let Some(node) = snapshot.index().nodes().id(name)
        {
            snapshot.drain(node);
        }
        rebuild(snapshot, &keys).rows
    });

    let index = snapshot.index();
    let lost =
        Map::from_iter(lost_claims(&snapshot, name, options).into_iter().map(|it| (it.claim.key.to_string(), it)));
    let claims_here = claims_on(index, name);
    // With --yes, an earlier run may have removed every trace of the node.
    if lost.is_empty() && !options.yes && !is_known(index, name) {
        let known = snapshot.losses().map(|loss| &**loss.node).chain(index.nodes().values().map(|it| &*it.node.name));
        return Err(not_found("node", name, known));
    }

    let mut replicas = Vec::new();
    let mut steps = Steps::default();
    for tied in rows {
        let claims = tied.claims.iter().filter_map(|name| lost.get(name)).collect_vec();
        let replica = ReplicaRelease::new(&snapshot, claims);
        let refused = replica.is_last_copy && !options.allow_data_loss;
        if !refused {
            replica.add_to(&mut steps, &snapshot);
        }
        replicas.push(replica.describe(index, tied, refused));
    }

    let kept = claims_here.iter().map(|claim| claim.key.to_string()).filter(|key| !lost.contains_key(key));
    let kept = kept.sorted().collect_vec();
    let sign_of_life = sign_of_life(index, name, &claims_here);
    let leaves_last_copy = replicas.iter().any(|replica| replica.refused);
    let mut warnings = Vec::new();
    if index.nodes().id(name).is_some() {
        let of_drivers = claims_here.iter().filter_map(|claim| index.class_of(claim)?.class.deletes_claims_with_node);
        warnings.extend(of_drivers.unique().map(String::from));
    }
    if replicas.iter().any(|replica| replica.last_copy) {
        warnings.extend(note_on_readiness(index));
    }
    Ok(Release {
        node: name.into(),
        fate: fate_of(&snapshot, name, &claims_here, !lost.is_empty()),
        sign_of_life: sign_of_life.map(|sign| sign.to_string()),
        refused: (replicas.is_empty() && !kept.is_empty()) || (options.yes && leaves_last_copy),
        done: false,
        replicas,
        kept,
        warnings,
        steps: steps.finish(),
    })
}
