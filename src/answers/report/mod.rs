//! The other answers together, as one page that needs nothing else.

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::doctor::{Diagnosis, Doctor};
use super::fit::Fit;
use super::plan::{Loss, each_loss};
use super::pools::{PoolList, Pools};
use super::{Question, Unanswerable, require_fresh, snapshot_of};
use crate::cluster::Cluster;
use crate::diagnostics::ZONE;
use crate::placement::model::NODE_NAME;
use crate::simulation::{Effort, PendingPods, simulate};

/// The loss of a node or zone with more pods than this is not simulated, as that would hold the page up.
const MAX_DISPLACED: usize = 2000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Report {}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Overview {
    pub taken: String,
    #[serde(flatten)]
    pub diagnosis: Diagnosis,
    #[serde(flatten)]
    pub pools: PoolList,
    pub largest: Vec<Largest>,
    /// Whether the loss of each would be survived.
    pub nodes: Vec<Loss>,
    pub zones: Vec<Loss>,
}

/// The largest volume that still fits in a class.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Largest {
    pub class: String,
    pub bytes: u64,
}

impl Question for Report {
    const PATH: &str = "/v1/report";

    type Answer = Overview;

    fn answer(&self, cluster: &Cluster) -> Result<Overview, Unanswerable> {
        require_fresh(cluster)?;
        let diagnosis = Doctor::default().answer(cluster)?;
        let mut snapshot = snapshot_of(cluster);
        let taken = snapshot.facts().now.to_string();
        let pools = Pools::with_claims().list(snapshot.facts())?;
        let classes = snapshot.index().classes().keys().cloned().collect_vec();
        let largest =
            |class| Some(Largest { bytes: Fit::largest_of(&mut snapshot, &class)?, class: class.to_string() });
        let largest = classes.into_iter().filter_map(largest).collect();
        // Place the pending pods first, as they will have their nodes by the time of a loss.
        let mut pending_pods = PendingPods::due(&mut snapshot);
        pending_pods.admit(&snapshot);
        let (waiting, _) = pending_pods.worth_simulating(&snapshot);
        simulate(&mut snapshot, waiting, Effort::FULL);
        let nodes = each_loss(&mut snapshot, &NODE_NAME, MAX_DISPLACED);
        let zones = each_loss(&mut snapshot, &ZONE, MAX_DISPLACED);
        Ok(Overview { taken, diagnosis, pools, largest, nodes, zones })
    }

    fn url(&self) -> String {
        Self::PATH.into()
    }
}

impl Overview {
    /// The report as one HTML page, with this overview in it as JSON.
    ///
    /// The script puts every name on the page as text. With `<` escaped, none can end the element that has the JSON.
    pub fn page(&self) -> String {
        let json = serde_json::to_string(self).unwrap_or_default().replace('<', "\\u003c");
        let style = include_str!("page.css");
        let script = include_str!("page.js");
        format!(
            include_str!("page.html"),
            style = style,
            script = script,
            json = crate::text::escape_controls_in_json(&json)
        )
    }
}
