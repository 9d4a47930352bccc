//! Judges a cluster by the true free space and the claims alone, without asking Berth.
//!
//! It knows one group a node, and anti-affinity by host name.

use std::collections::{BTreeMap, HashMap};

use itertools::Itertools;
use serde_json::Value;

use super::api::{Api, CLAIMS, annotation, name_of};
use super::driver::Driver;
use super::kit::objects::{GI, SELECTED_NODE};
use super::workload::{Pod, placements, requested_bytes};

pub struct Audit<'a> {
    /// Every pod whose claims should exist, also while the pod itself is away.
    pods: &'a [Pod],
    claims: HashMap<String, Value>,
    placements: BTreeMap<String, String>,
    free_gibibytes: BTreeMap<String, Vec<u64>>,
    volume_count: usize,
}

impl<'a> Audit<'a> {
    pub fn take(api: &Api, driver: &Driver, pods: &'a [Pod]) -> Self {
        let claims = api.list(CLAIMS).into_iter().map(|claim| (name_of(&claim).to_owned(), claim)).collect();
        Self {
            pods,
            claims,
            placements: placements(api),
            free_gibibytes: driver.free(),
            volume_count: driver.volume_count(),
        }
    }

    pub fn is_placed(&self, pod: &Pod) -> bool {
        self.placements.contains_key(pod.name())
    }

    /// Whether no volume is on its way in or out, so that the free space will stay as it is.
    pub fn is_at_rest(&self) -> bool {
        self.pinned_bound_and_made().iter().all_equal()
    }

    /// How many claims have a node, how many have a PV, and how many volumes take space.
    pub fn pinned_bound_and_made(&self) -> [usize; 3] {
        let claims = || self.pods.iter().flat_map(|pod| self.claims_of(pod));
        let pinned = claims().filter(|claim| annotation(claim, SELECTED_NODE).is_some()).count();
        let bound = claims().filter(|claim| claim["spec"]["volumeName"].is_string()).count();
        [pinned, bound, self.volume_count]
    }

    /// One sentence for each pod whose volumes are on two nodes, or on the node of a sibling's volume.
    pub fn broken_rules(&self) -> Vec<String> {
        let mut broken = Vec::new();
        for pod in self.pods {
            match self.nodes_of(pod).as_slice() {
                [] => {}
                [node] => broken.extend(
                    self.sibling_on(pod, node)
                        .map(|sibling| format!("{} and {} both have a volume on {node}", pod.name(), sibling.name())),
                ),
                nodes => broken.push(format!("{} has volumes on {nodes:?}", pod.name())),
            }
        }
        broken
    }

    /// Each pod that waits, with a node that could take it.
    pub fn waiting_although_they_fit(&self) -> Vec<(String, String)> {
        let fit = |pod: &Pod| {
            let node = self.free_gibibytes.keys().find(|node| self.fits(pod, node))?;
            Some((pod.name().to_owned(), node.clone()))
        };
        self.pods.iter().filter(|pod| !self.is_placed(pod)).filter_map(fit).collect()
    }

    fn fits(&self, pod: &Pod, node: &str) -> bool {
        let unbound = self.claims_of(pod).filter(|claim| claim["spec"]["volumeName"].is_null());
        unbound.map(requested_bytes).sum::<u64>() <= self.free_gibibytes[node][0] * GI
            && self.nodes_of(pod).iter().all(|own| *own == node)
            && self.sibling_on(pod, node).is_none()
    }

    fn sibling_on(&self, pod: &Pod, node: &str) -> Option<&Pod> {
        let app = pod.apart_from()?;
        let mut siblings =
            self.pods.iter().filter(|other| other.apart_from() == Some(app) && other.name() != pod.name());
        siblings.find(|sibling| self.nodes_of(sibling).contains(&node))
    }

    fn nodes_of(&self, pod: &Pod) -> Vec<&str> {
        self.claims_of(pod).filter_map(|claim| annotation(claim, SELECTED_NODE)).unique().collect()
    }

    fn claims_of(&self, pod: &Pod) -> impl Iterator<Item = &Value> {
        pod.claim_names().into_iter().filter_map(|name| self.claims.get(&name))
    }
}
