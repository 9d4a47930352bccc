//! Where the pods of some claims would go if those claims started again with empty volumes.

use std::collections::BTreeMap;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{clamp, in_short};
use crate::diagnostics::replica_of;
use crate::placement::filters::Facts;
use crate::placement::index::ClaimEntry;
use crate::placement::model::{Bytes, ClaimUse, Controller, Key, Map, Pod, RecordedPod, Set, Shared};
use crate::simulation::{ClusterSnapshot, Effort, SimulationResult, simulate};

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

impl TiedPod {
    /// A sentence that says where the pod could be rebuilt, or why it could not.
    pub fn prospect(&self) -> String {
        let subject = self.pod.as_ref().map_or_else(|| "It".into(), |pod| format!("Pod {pod}"));
        match (&self.rebuild_on, &self.reason) {
            (Some(node), _) => format!("{subject} could be rebuilt on {node}."),
            (None, reason) => {
                format!("{subject} could not be rebuilt: {}.", reason.as_deref().unwrap_or("it fits on no node"))
            }
        }
    }
}

/// The result of [`rebuild`].
pub(super) struct Rebuild {
    /// The largest come first.
    pub rows: Vec<TiedPod>,
    /// The pods that need a new node, which are all but those of DaemonSets.
    pub pods: Vec<Pod>,
    pub simulated: SimulationResult,
}

/// Simulates where the claims' pods would go with new volumes.
///
/// It gives the claims up and takes their pods away, which the caller must undo if it needs the snapshot as it was. The
/// simulation's own placements are undone.
pub(super) fn rebuild(snapshot: &mut ClusterSnapshot, claims: &[Key]) -> Rebuild {
    let (mut pods, mut rows): (Vec<_>, Vec<_>) = by_pod(snapshot.facts(), claims).into_iter().unzip();
    for claim in claims {
        snapshot.recreate_claim(claim);
    }
    for pod in &pods {
        snapshot.remove(&pod.key);
    }
    let needs_node = |pod: &Pod| pod.controller != Controller::Node;
    let movable = pods.iter().filter(|pod| needs_node(pod)).cloned().collect();
    let simulated = snapshot.with_fork(|snapshot| simulate(snapshot, movable, Effort::FULL));
    let nodes = Map::from_iter(simulated.placed.iter().map(|it| (&it.pod, it.node)));
    let stuck = Map::from_iter(simulated.stuck.iter().flat_map(|it| it.pods.iter().map(move |pod| (&pod.key, it))));
    for (pod, row) in pods.iter().zip(&mut rows) {
        row.rebuild_on = nodes.get(&pod.key).map(|node| snapshot.name_of(*node).to_string());
        row.reason = match pod.controller {
            Controller::Node => Some("a DaemonSet's pod needs no other node".into()),
            _ if row.rebuild_on.is_some() => None,
            _ => stuck.get(&pod.key).map(|stuck| in_short(&stuck.obstacles)),
        };
    }
    pods.retain(needs_node);
    Rebuild { rows, pods, simulated }
}

/// Names a [`Group`] by its pod, or by its one claim if no pod is known.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct GroupKey {
    key: Key,
    has_pod: bool,
}

/// The claims of one pod.
#[derive(Default)]
struct Group<'a> {
    recorded_pod: Option<Shared<RecordedPod>>,
    /// The successor of the pod that exists, or the pod that a StatefulSet would make.
    pod: Option<Pod>,
    claims: Vec<&'a ClaimEntry>,
}

/// Groups the claims by pod, the largest group first. Gives the pod that would be made for each, and its row of the answer.
fn by_pod(Facts { index, reservations, .. }: Facts<'_>, claims: &[Key]) -> Vec<(Pod, TiedPod)> {
    let mut groups = BTreeMap::<_, Group<'_>>::new();
    let entries = || claims.iter().filter_map(|key| index.claims().entry(key));
    // A populator's own claim is the same volume.
    let filled = Set::from_iter(entries().filter(|(_, it)| it.location.is_being_filled).map(|(_, it)| it.claim.uid));
    for (id, entry @ ClaimEntry { claim, .. }) in
        entries().filter(|(_, it)| !it.claim.fills().is_some_and(|uid| filled.contains(&uid)))
    {
        let recorded_pod = reservations.tenancy(id).recorded_pod;
        let named = recorded_pod.as_ref().map(|pod| claim.key.sibling(&pod.name));
        let user = || index.pods().users_of(&claim.key).min_by_key(|pod| (!pod.is_active(), pod.runs_once, &pod.key));
        let present = named.as_ref().and_then(|key| index.pods().find(key)).or_else(user).map(Pod::successor);
        let pod = present.or_else(|| replica_of(index, &claim.key).map(|(set, ordinal)| set.replica(ordinal)));
        let key = pod.as_ref().map(|pod| pod.key.clone()).or(named);
        let has_pod = key.is_some();
        let group = groups.entry(GroupKey { key: key.unwrap_or_else(|| claim.key.clone()), has_pod }).or_default();
        group.recorded_pod = group.recorded_pod.take().or(recorded_pod);
        group.pod = group.pod.take().or(pod);
        group.claims.push(entry);
    }
    let describe = |(GroupKey { key, has_pod }, Group { recorded_pod, pod, claims }): (GroupKey, Group<'_>)| {
        let pod = pod.unwrap_or_else(|| {
            let own = claims.iter().map(|entry| ClaimUse { name: entry.claim.key.name.clone(), template: None });
            let unknown = || Pod::unknown_user_of(&key);
            Pod {
                claims: own.collect(),
                ..recorded_pod.map_or_else(unknown, |it| Pod::remembered(&it, &key.namespace))
            }
        });
        let row = TiedPod {
            pod: has_pod.then(|| key.to_string()),
            present: has_pod && index.pods().find(&key).is_some(),
            claims: claims.iter().map(|entry| entry.claim.key.to_string()).sorted().collect(),
            bytes: clamp(claims.iter().map(|entry| Bytes::from(entry.claim.spec.bytes)).sum()),
            rebuild_on: None,
            reason: None,
        };
        // A rebuild should evict nobody.
        (Pod { may_preempt: false, ..pod }, row)
    };
    groups.into_iter().map(describe).sorted_by_key(|(_, row)| std::cmp::Reverse(row.bytes)).collect()
}
