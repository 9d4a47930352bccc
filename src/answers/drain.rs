use std::collections::BTreeMap;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::exclusion::SchedulerChecks;
use super::{Question, Unanswerable, clamp, node_named, nodes_by_name, require_fresh, require_in_dump};
use crate::cluster::Cluster;
use crate::placement::index::{ClaimEntry, NodeId};
use crate::placement::judge::{Facts, Inquiry, Opening};
use crate::placement::model::{Bytes, ClaimUse, Key, Occupant, Pod, Rules, Shared, kinds};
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
    /// Whether all of the volumes could be rebuilt on other nodes at once. CPU and memory are not checked.
    pub fits: bool,
    /// In the order in which they were placed: largest first.
    pub pods: Vec<TiedPod>,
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
    /// Why there is none, or why the room could not be checked.
    pub reason: Option<String>,
}

impl Question for DrainCheck {
    type Answer = Drain;

    fn answer(&self, cluster: &Cluster) -> Result<Drain, Unanswerable> {
        require_fresh(cluster)?;
        require_in_dump(cluster, kinds::CLAIMS)?;
        let (node, tied) =
            cluster.read(|facts| node_named(facts.index, &self.node).map(|node| (node, tied_to(facts, node))))?;
        let mut supposed = Vec::new();
        let rebuild = |(pod, mut row): (Pod, TiedPod)| {
            let (state, now) = cluster.lock();
            let facts @ Facts { index, .. } = state.facts(now);
            let Opening::Ready(inquiry) = Inquiry::afresh(facts, &pod, &supposed) else {
                row.reason = Some("its claims have changed, or cannot be read".into());
                return row;
            };
            let checks = SchedulerChecks::new(index, &pod, &inquiry.space.needs);
            let others = nodes_by_name(index)
                .into_iter()
                .filter(|(id, entry)| *id != node && checks.exclusion(&entry.node).is_none());
            let others: Vec<_> = others.map(|(id, _)| id).collect();
            if let Some(best) = inquiry.best_for_space(others.iter().copied()) {
                row.rebuild_on = index.nodes().get(best).map(|entry| entry.node.name.to_string());
                let unchecked = inquiry.space.needs.iter().find(|need| !need.class.is_metered());
                row.reason = unchecked
                    .map(|need| format!("class {} has no figure, so space was not checked", need.class.class.name));
                supposed.push(inquiry.suppose(best));
            } else {
                let counts = others.iter().filter_map(|id| inquiry.judge(*id).err()).sorted().dedup_with_count();
                let reasons = counts
                    .map(|(nodes, refusal)| {
                        format!("{nodes} node{}: {}", if nodes == 1 { "" } else { "s" }, inquiry.reason(refusal))
                    })
                    .join("; ");
                row.reason = Some(if others.is_empty() {
                    "cordons, taints or node rules leave it no other node".into()
                } else {
                    reasons
                });
            }
            row
        };
        let pods: Vec<_> = tied.into_iter().map(rebuild).collect();
        Ok(Drain { node: self.node.clone(), fits: pods.iter().all(|pod| pod.rebuild_on.is_some()), pods })
    }

    fn url(&self) -> String {
        format!("/v1/drain-check/{}", in_url(&self.node))
    }
}

/// Claims, and the pod that they stand in for.
type Group<'a> = (Option<Shared<Occupant>>, Vec<&'a ClaimEntry>);

/// The claims on a node, grouped by their pod, each group with a pod that asks for just those claims.
fn tied_to(Facts { index, reservations, .. }: Facts<'_>, node: NodeId) -> Vec<(Pod, TiedPod)> {
    let mut groups = BTreeMap::<_, Group<'_>>::new();
    for (id, entry) in index.claims().iter().filter(|(_, it)| it.home() == Some(node) && !it.claim.terminating) {
        let occupant = reservations.tenancy(id).occupant;
        let key = occupant.as_ref().map_or_else(|| entry.claim.key.clone(), |pod| entry.claim.key.sibling(&pod.name));
        groups.entry((key, occupant.is_some())).or_insert((occupant, Vec::new())).1.push(entry);
    }
    let describe = |((key, has_pod), (occupant, claims)): ((Key, bool), Group<'_>)| {
        let present = index.pods().find(&key).filter(|_| has_pod);
        let mut pod = present.cloned().unwrap_or_else(|| Pod::new(key.clone()));
        if let Some(absent) = occupant.filter(|_| present.is_none()) {
            (pod.uid, pod.labels) = (absent.uid, absent.labels.clone());
            pod.rules = Shared::new(Rules { anti_affinity: absent.anti_affinity.clone(), ..Rules::default() });
        }
        // A rebuild should evict nobody.
        pod.may_preempt = false;
        pod.claims =
            claims.iter().map(|entry| ClaimUse { name: entry.claim.key.name.clone(), template: None }).collect();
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
