//! What `berth release` would delete. No server is ever asked this, so it is no [`super::Question`].

use itertools::Itertools;
use serde::Serialize;

use super::rebuilds::{TiedPod, rebuild};
use super::{Unanswerable, not_found, require_fresh, require_in_dump, scene_of};
use crate::cluster::{Cluster, Doomed, Sign};
use crate::forecast::Scene;
use crate::placement::index::{ClaimEntry, Index};
use crate::placement::model::{Claim, Key, Map, Site, kinds};
use crate::survey::{Loss, replica_of};

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fate {
    Gone,
    ReImaged,
    Unreachable,
    /// It is younger than its volumes, and nothing shows that they are gone.
    RegisteredAgain,
    Present,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Release {
    pub node: String,
    pub fate: Fate,
    /// No claim is proved lost, and some may be intact.
    pub refused: bool,
    /// Whether the deletes have been made.
    pub done: bool,
    pub replicas: Vec<LostReplica>,
    /// Claims on the node whose data may be intact.
    pub kept: Vec<String>,
    #[serde(skip)]
    pub doomed: Vec<Doomed>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct LostReplica {
    #[serde(flatten)]
    pub tied: TiedPod,
    /// All that use its claims.
    pub pods: Vec<String>,
    /// No other replica of its StatefulSet is known to have its data.
    pub last_copy: bool,
    /// Whether a StatefulSet or its pod makes the claims again.
    pub made_again: bool,
}

/// A name of which no trace is left is an error unless `may_be_done`: an earlier run may have removed every trace.
pub fn release_of(cluster: &Cluster, name: &str, may_be_done: bool) -> Result<Release, Unanswerable> {
    require_fresh(cluster)?;
    [kinds::PODS, kinds::CLAIMS].into_iter().try_for_each(|kind| require_in_dump(cluster, kind))?;
    let (mut scene, name) = (scene_of(cluster), name.strip_prefix("node/").unwrap_or(name));
    let lost = scene.losses().filter(|loss| loss.is_on(name)).map(|loss| loss.claim.key.clone()).sorted().collect_vec();
    let (rows, _) = rebuild(&mut scene, &lost);

    let (index, lost) = (scene.index(), Map::from_iter(lost.iter().map(|key| (key.to_string(), key))));
    let node = index.nodes().find(name).map(|entry| &entry.node);
    let names_it = |site: &Site| site.requirements().any(|it| it.values.iter().any(|value| **value == *name));
    let is_here = |entry: &&ClaimEntry| {
        index.home_of(entry).map_or_else(|| index.site_of(&entry.claim).is_some_and(names_it), |it| *it.name == *name)
    };
    let kept = index.claims().values().filter(is_here).filter(|it| scene.loss_of(&it.claim).is_none()).collect_vec();
    let has_trace = node.is_some() || index.volumes().values().any(|it| it.volume.site.as_ref().is_some_and(names_it));
    if lost.is_empty() && !has_trace && !may_be_done {
        let known = scene.losses().map(|loss| &**loss.node).chain(index.nodes().values().map(|it| &*it.node.name));
        return Err(not_found("node", name, known));
    }
    let fate = match node {
        None => Fate::Gone,
        Some(_) if !lost.is_empty() => Fate::ReImaged,
        Some(node) if node.unreachable => Fate::Unreachable,
        Some(node) if kept.iter().any(|it| it.claim.created.is_some_and(|at| at < node.created)) => {
            Fate::RegisteredAgain
        }
        Some(_) => Fate::Present,
    };
    let describe = |tied: TiedPod| {
        let claims = tied.claims.iter().filter_map(|name| index.claims().find(lost.get(name)?));
        let losses = claims.filter_map(|entry| scene.loss_of(&entry.claim)).collect_vec();
        let doomed = doomed_by(index, &losses);
        let replica = LostReplica {
            tied,
            pods: doomed.pods.iter().map(|(pod, _)| pod.to_string()).collect(),
            last_copy: losses.iter().any(|loss| is_last_copy(&scene, loss.claim)),
            made_again: losses.iter().all(|it| it.claim.owner.is_some() || replica_of(index, &it.claim.key).is_some()),
        };
        (replica, doomed)
    };
    let (replicas, doomed): (Vec<_>, _) = rows.into_iter().map(describe).unzip();
    let kept = kept.iter().map(|entry| entry.claim.key.to_string()).sorted().collect_vec();
    Ok(Release {
        node: name.into(),
        fate,
        refused: replicas.is_empty() && !kept.is_empty(),
        done: false,
        replicas,
        kept,
        doomed,
    })
}

fn doomed_by(index: &Index, losses: &[Loss<'_>]) -> Doomed {
    let users = losses.iter().flat_map(|loss| index.pods().users_of(&loss.claim.key));
    let sign = |loss: &Loss<'_>| match (loss.wiped, &loss.volume.site) {
        (None, Some(site)) => Sign::Gone(loss.node.clone(), site.clone()),
        _ => Sign::NotStarted,
    };
    Doomed {
        claims: losses.iter().map(|loss| (loss.claim.key.clone(), loss.claim.uid)).collect(),
        pods: users.map(|pod| (pod.key.clone(), pod.uid)).sorted().dedup().collect(),
        signs: losses.iter().map(sign).dedup().collect(),
    }
}

fn is_last_copy(scene: &Scene, claim: &Claim) -> bool {
    let (index, Some((set, own))) = (scene.index(), replica_of(scene.index(), &claim.key)) else { return true };
    let is_intact = |key: Key| {
        let entry = index
            .claims()
            .find(&key)
            .filter(|it| it.claim.volume.is_some() && !it.claim.lost && !it.whereabouts.adrift);
        entry.is_some_and(|it| {
            scene.loss_of(&it.claim).is_none() && index.home_of(it).is_none_or(|node| !node.unreachable)
        })
    };
    // However many replicas a set asks for, no more can have data than there are claims.
    let ordinals = set.ordinals.clone().take(index.claims().slots());
    !ordinals.filter(|other| *other != own).any(|other| set.claims_of(other).all(|(key, _)| is_intact(key)))
}
