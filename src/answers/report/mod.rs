//! The other answers together, as one page that needs nothing else.

use std::collections::BTreeMap;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::doctor::{Diagnosis, Doctor};
use super::fit::Fit;
use super::plan::{EachLoss, Loss, each_loss};
use super::pools::{PoolList, Pools};
use super::{Question, Unanswerable, require_fresh, snapshot_of};
use crate::cluster::Cluster;
use crate::quantity::exact;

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
    #[serde(default)]
    pub namespaces: Vec<NamespaceTotal>,
    pub largest: Vec<Largest>,
    /// The classes on nodes' disks whose largest volume is not known.
    #[serde(default)]
    pub unsized_classes: Vec<UnsizedClass>,
    /// Whether the loss of each would be survived.
    pub nodes: Vec<Loss>,
    pub zones: Vec<Loss>,
}

/// The volumes of one namespace in those pools. Each of a volume's replicas counts.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NamespaceTotal {
    /// Empty for the PVs without a claim.
    pub namespace: String,
    pub volumes: usize,
    pub bytes: u64,
    pub unused_bytes: u64,
}

/// The largest volume that still fits in a class.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Largest {
    pub class: String,
    pub bytes: u64,
    /// The same, as a claim can ask for it.
    #[serde(default)]
    pub size: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct UnsizedClass {
    pub class: String,
    pub reason: String,
}

impl Question for Report {
    const PATH: &str = "/v1/report";

    type Answer = Overview;

    fn answer(&self, cluster: &Cluster) -> Result<Overview, Unanswerable> {
        require_fresh(cluster)?;
        let mut diagnosis = Doctor::default().answer(cluster)?;
        let mut snapshot = snapshot_of(cluster);
        let taken = snapshot.facts().now.to_string();
        let pools = Pools::with_claims().list(snapshot.facts())?;
        let index = snapshot.index();
        let on_disks = index.classes().values().filter(|class| class.is_metered() || index.may_use_node_disks(class));
        let mut largest = Vec::new();
        let mut unsized_classes = Vec::new();
        for class in on_disks.map(|entry| entry.class.name.to_string()).collect_vec() {
            match Fit::largest_of(&mut snapshot, &class) {
                Ok(bytes) => largest.push(Largest { class, bytes, size: exact(bytes) }),
                Err(reason) => unsized_classes.push(UnsizedClass { class, reason }),
            }
        }
        drop(snapshot);
        let EachLoss { nodes, zones, unchecked } = each_loss(cluster)?;
        diagnosis.unchecked = diagnosis.unchecked.into_iter().chain(unchecked).unique().collect();
        Ok(Overview {
            taken,
            diagnosis,
            namespaces: namespace_totals(&pools),
            pools,
            largest,
            unsized_classes,
            nodes,
            zones,
        })
    }

    fn url(&self) -> String {
        Self::PATH.into()
    }
}

fn namespace_totals(list: &PoolList) -> Vec<NamespaceTotal> {
    let mut totals = BTreeMap::<&str, NamespaceTotal>::new();
    for holder in list.pools.iter().flat_map(|pool| pool.claims.iter().flatten()) {
        let namespace = match &*holder.kind {
            "volume" => holder.claim.split_once('/').map_or("", |(namespace, _)| namespace),
            "released" => "",
            _ => continue,
        };
        let total = totals.entry(if namespace == "pv" { "" } else { namespace }).or_default();
        total.volumes += 1;
        total.bytes = total.bytes.saturating_add(holder.bytes);
        if holder.unused.is_some() {
            total.unused_bytes = total.unused_bytes.saturating_add(holder.bytes);
        }
    }
    totals.into_iter().map(|(namespace, total)| NamespaceTotal { namespace: namespace.into(), ..total }).collect()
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
