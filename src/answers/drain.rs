use std::collections::BTreeMap;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::exclusion::SchedulerChecks;
use super::{Question, Unanswerable, clamp, node_named, nodes_by_name, require_fresh, require_in_dump};
use crate::cluster::Cluster;
use crate::placement::*;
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
            cluster.with(|state, _| node_named(state, &self.node).map(|node| (node, tied_to(state, node))))?;
        let mut supposed = Vec::new();
        let rebuild = |(pod, mut row): (Pod, TiedPod)| {
            let (state, now) = cluster.lock();
            let Opening::Ready(inquiry) = state.inquire_afresh(&pod, &supposed, now) else {
                row.reason = Some("its claims have changed, or cannot be read".into());
                return row;
            };
            let checks = SchedulerChecks::new(&state, &pod, inquiry.needs());
            let others = nodes_by_name(&state)
                .into_iter()
                .filter(|(id, entry)| *id != node && checks.exclusion(&entry.node).is_none());
            let others: Vec<_> = others.map(|(id, _)| id).collect();
            if let Some(best) = inquiry.best_for_space(others.iter().copied()) {
                row.rebuild_on = state.nodes.get(best).map(|entry| entry.node.name.to_string());
                let unchecked = inquiry.needs().iter().find(|need| !need.class.metered);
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

/// The claims on a node, grouped by their pod, each group with a pod that asks for just those claims.
fn tied_to(state: &State, node: NodeId) -> Vec<(Pod, TiedPod)> {
    let mut groups = BTreeMap::<_, Vec<&ClaimEntry>>::new();
    for entry in state.claims.values().filter(|entry| entry.home == Some(node) && !entry.claim.terminating) {
        let key =
            entry.occupant.as_ref().map_or_else(|| entry.claim.key.clone(), |pod| entry.claim.key.sibling(&pod.name));
        groups.entry((key, entry.occupant.is_some())).or_default().push(entry);
    }
    let describe = |((key, has_pod), claims): ((Key, bool), Vec<&ClaimEntry>)| {
        let present = state.pods.find(&key).filter(|_| has_pod);
        let mut pod = present.cloned().unwrap_or_else(|| Pod::new(key.clone()));
        if let Some(absent) = claims.first().and_then(|entry| entry.occupant.clone()).filter(|_| present.is_none()) {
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
