use std::collections::BTreeMap;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Question, Unanswerable, clamp, in_short, node_named, require_fresh, require_in_dump, scene_of, unchecked_on_nodes,
};
use crate::cluster::Cluster;
use crate::forecast::{Effort, Verdict, foresee};
use crate::placement::index::{ClaimEntry, NodeId};
use crate::placement::judge::Facts;
use crate::placement::model::{Bytes, ClaimUse, Controller, Key, Map, Occupant, Pod, Shared, kinds};
use crate::text::in_url;

#[derive(clap::Args, Deserialize)]
pub struct DrainCheck {
    /// The node to be drained
    node: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Drain {
    pub node: String,
    /// Whether there is a way to rebuild all of the pods on other nodes, without an eviction.
    pub fits: bool,
    /// `depends` if it takes the right order or the right nodes.
    #[serde(default)]
    pub verdict: Verdict,
    /// Largest first.
    pub pods: Vec<TiedPod>,
    /// What could not be checked.
    #[serde(default)]
    pub unchecked: Vec<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TiedPod {
    /// Absent for a claim whose pod is not known.
    pub pod: Option<String>,
    /// Whether the pod exists now.
    pub present: bool,
    pub claims: Vec<String>,
    pub bytes: u64,
    /// A node with room to rebuild them.
    pub rebuild_on: Option<String>,
    /// Why there is none.
    pub reason: Option<String>,
}

impl Question for DrainCheck {
    type Answer = Drain;

    fn answer(&self, cluster: &Cluster) -> Result<Drain, Unanswerable> {
        require_fresh(cluster)?;
        require_in_dump(cluster, kinds::CLAIMS)?;
        let mut scene = scene_of(cluster);
        let node = node_named(scene.index(), &self.node)?;
        let (pods, mut rows): (Vec<_>, Vec<_>) = tied_to(scene.facts(), node).into_iter().unzip();
        let keys = pods.iter().map(|pod| pod.key.clone()).collect_vec();
        scene.drain(node);
        let (daemons, pods): (Vec<_>, Vec<_>) = pods.into_iter().partition(|pod| pod.controller == Controller::Node);
        let forecast = foresee(&mut scene, pods, Effort::FULL);
        let nodes = Map::from_iter(forecast.placed.iter().map(|it| (&it.pod, it.node)));
        let stuck = Map::from_iter(forecast.stuck.iter().flat_map(|it| it.pods.iter().map(move |pod| (&pod.key, it))));
        for (key, row) in keys.iter().zip(&mut rows) {
            row.rebuild_on = nodes.get(key).map(|node| scene.name_of(*node).to_string());
            row.reason = stuck.get(key).filter(|_| row.rebuild_on.is_none()).map(|it| in_short(&it.obstacles));
            if daemons.iter().any(|pod| pod.key == *key) {
                row.reason = Some("a DaemonSet's pod needs no other node".into());
            }
        }
        let on_nodes = unchecked_on_nodes(cluster, scene.index()).filter(|_| !rows.is_empty());
        Ok(Drain {
            node: self.node.clone(),
            fits: forecast.is_possible(),
            verdict: forecast.verdict,
            pods: rows,
            unchecked: forecast.doubts.into_iter().chain(forecast.assumptions).chain(on_nodes).collect(),
        })
    }

    fn url(&self) -> String {
        format!("/v1/drain-check/{}", in_url(&self.node))
    }
}

/// Claims, and the pod that they stand in for.
type Group<'a> = (Option<Shared<Occupant>>, Vec<&'a ClaimEntry>);

/// The claims on a node, grouped by their pod, each group with the pod that would be made in its place.
fn tied_to(Facts { index, reservations, .. }: Facts<'_>, node: NodeId) -> Vec<(Pod, TiedPod)> {
    let mut groups = BTreeMap::<_, Group<'_>>::new();
    for (id, entry) in index.claims().iter().filter(|(_, it)| it.home() == Some(node) && !it.claim.terminating) {
        let occupant = reservations.tenancy(id).occupant;
        let key = occupant.as_ref().map_or_else(|| entry.claim.key.clone(), |pod| entry.claim.key.sibling(&pod.name));
        groups.entry((key, occupant.is_some())).or_insert((occupant, Vec::new())).1.push(entry);
    }
    let describe = |((key, has_pod), (occupant, claims)): ((Key, bool), Group<'_>)| {
        let present = index.pods().find(&key).filter(|_| has_pod);
        let of_set = || {
            let (set, ordinal) = key.name.rsplit_once('-').filter(|_| has_pod)?;
            Some(index.stateful_sets().find(&key.sibling(&set.into()))?.replica(ordinal.parse().ok()?))
        };
        let known = present.map(Pod::successor).or_else(of_set);
        let pod = known.unwrap_or_else(|| {
            let own = claims.iter().map(|entry| ClaimUse { name: entry.claim.key.name.clone(), template: None });
            let unknown = || Pod::new(key.sibling(&format!("(claim {})", key.name).as_str().into()));
            Pod { claims: own.collect(), ..occupant.map_or_else(unknown, |it| Pod::remembered(&it, &key.namespace)) }
        });
        // A rebuild should evict nobody.
        let pod = Pod { may_preempt: false, ..pod };
        let row = TiedPod {
            pod: has_pod.then(|| key.to_string()),
            present: present.is_some(),
            claims: claims.iter().map(|entry| entry.claim.key.to_string()).sorted().collect(),
            bytes: clamp(claims.iter().map(|entry| Bytes::from(entry.claim.spec.bytes)).sum()),
            rebuild_on: None,
            reason: None,
        };
        (pod, row)
    };
    groups.into_iter().map(describe).sorted_by_key(|(_, row)| std::cmp::Reverse(row.bytes)).collect()
}
