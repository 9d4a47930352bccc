//! DaemonSets: one pod on each node that the template selects and tolerates, as in `NodeShouldRunDaemonPod` of 1.37.

use itertools::Itertools;

use super::pending_pods::{MAX_PODS, PendingPods};
use super::running::asks_the_same;
use crate::placement::index::NodeEntry;
use crate::placement::model::{NodeSelector, Pod, Rules, Selector, Shared, Template, Unknown};
use crate::simulation::ClusterSnapshot;
use crate::simulation::admission::refusal_of_selector;

impl PendingPods {
    /// Applies a DaemonSet's manifest. Its pods are named `NAME#NODE`. With `surges`, an old pod keeps its room.
    pub(super) fn apply_daemon_set(
        &mut self,
        snapshot: &mut ClusterSnapshot,
        stated: &Template,
        selector: &Selector,
        surges: bool,
    ) {
        let Pod { key, controller_ref, rules, node: named_node, .. } = &stated.prototype;
        if self.pods.len() > MAX_PODS {
            let reason = format!("DaemonSet {key} was not tried, as there are over {MAX_PODS} pods without it.");
            self.unknowns.insert(Unknown::new("TooManyPods", key, reason));
            return;
        }
        let template = self.admitted_update(snapshot, stated);
        let is_own = |pod: &Pod| pod.key.namespace == key.namespace && pod.controller_ref == *controller_ref;
        let own = snapshot.nodes().flat_map(|(id, _)| snapshot.running_on(id)).filter(|pod| is_own(pod));
        if let Some(reason) = refusal_of_selector(selector, stated, own) {
            return self.refuse("DaemonSet", key, reason);
        }
        // Of a DaemonSet's running pod, Berth keeps no rule but anti-affinity. So any other may be new.
        let is_unchanged = |old: &Pod| {
            let has_same_rules =
                old.rules.anti_affinity == rules.anti_affinity && rules.affinity.is_empty() && rules.spread.is_empty();
            has_same_rules && [&template, stated].iter().any(|new| asks_the_same(old, &new.pod(&old.key.name)))
        };
        self.pods.retain(|_, pod| !is_own(pod));
        for id in snapshot.nodes().map(|(id, _)| id).collect_vec() {
            let Some(NodeEntry { node, .. }) = snapshot.index().nodes().get(id) else { continue };
            let name = node.name.clone();
            let is_selected = rules.selects(node) && named_node.as_ref().is_none_or(|named| *named == name);
            let is_tolerated = rules.untolerated(node).is_none();
            let old = snapshot.running_on(id).find(|pod| is_own(pod));
            if is_selected && old.is_some_and(is_unchanged) {
                continue;
            }
            let gets_pod = is_selected && is_tolerated;
            if let Some(old) = old.map(|old| old.key.clone())
                && !(surges && gets_pod)
            {
                snapshot.scale_away(&old);
            }
            if gets_pod {
                let pod = template.pod(&format!("{}#{name}", key.name));
                let rules = Rules { node_affinity: Some(NodeSelector::node(name)), ..Rules::clone(&pod.rules) };
                self.create(Pod { rules: Shared::new(rules), ..pod });
            }
        }
    }
}
