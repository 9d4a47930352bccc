use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::rebuilds::{TiedPod, rebuild};
use super::{Question, Unanswerable, node_named, require_fresh, require_in_dump, scene_of, unchecked_on_nodes};
use crate::cluster::Cluster;
use crate::forecast::Verdict;
use crate::placement::model::kinds;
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

impl Question for DrainCheck {
    type Answer = Drain;

    fn answer(&self, cluster: &Cluster) -> Result<Drain, Unanswerable> {
        require_fresh(cluster)?;
        require_in_dump(cluster, kinds::CLAIMS)?;
        let mut scene = scene_of(cluster);
        let node = node_named(scene.index(), &self.node)?;
        let here = scene.index().claims().values().filter(|it| it.home() == Some(node) && !it.claim.terminating);
        let claims = here.map(|entry| entry.claim.key.clone()).collect_vec();
        scene.drain(node);
        let (rows, forecast) = rebuild(&mut scene, &claims);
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
