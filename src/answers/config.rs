//! `berth config`: what Berth has concluded about each StorageClass, and why.

use std::collections::BTreeMap;
use std::time::Duration;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Question, Unanswerable, require_among, require_fresh};
use crate::cluster::Cluster;
use crate::placement::index::{ClassEntry, Index, Locality, View};
use crate::placement::model::{
    Clones, Headroom, Installation, Kind, Name, Policy, Preference, Provisioning, Ratio, Replication, ReportedCapacity,
};
use crate::quantity::exact;

#[derive(clap::Args, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// Only this StorageClass
    class: Option<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Understanding {
    /// The installed Berth's ConfigMap, if the settings are from there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub configuration: Option<String>,
    pub classes: Vec<ClassReading>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClassReading {
    pub name: String,
    pub provisioner: String,
    /// Whether filter checks the space for its new volumes.
    pub checks_space: bool,
    /// Each conclusion, with its reason.
    pub conclusions: Vec<Conclusion>,
    /// The settings in force, by their keys in the configuration file.
    pub settings: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Conclusion {
    /// `space`, `locality`, `pools`, `size`, `replicas`, `clones` or `refused`.
    pub about: String,
    pub is: String,
    pub because: String,
}

impl Question for Config {
    const PATH: &str = "/v1/config";

    type Answer = Understanding;

    fn answer(&self, cluster: &Cluster) -> Result<Understanding, Unanswerable> {
        require_fresh(cluster)?;
        let (state, _) = cluster.copy();
        let index = state.index();
        require_among("class", self.class.as_deref(), index.classes().keys())?;
        let wanted =
            index.classes().values().filter(|it| self.class.as_deref().is_none_or(|name| *name == *it.class.name));
        let configuration = match &index.policies().installation {
            Some(Installation::Found { settings_from, .. }) => settings_from.as_ref().map(ToString::to_string),
            _ => None,
        };
        Ok(Understanding { configuration, classes: wanted.map(|entry| Reader::new(index, entry).reading()).collect() })
    }

    fn url(&self) -> String {
        super::with_query(Self::PATH, self)
    }
}

const CONFIGURED: &str = "the configuration says so";
const BY_DRIVER: &str = "that is how the driver works";
const BY_PARAMETERS: &str = "the class's parameters say so";

/// What is the case, and why.
struct Found {
    is: String,
    because: String,
}

fn found(is: impl Into<String>, because: impl Into<String>) -> Found {
    Found { is: is.into(), because: because.into() }
}

/// Draws the conclusions about one class. Each method that returns a [`Found`] gives the conclusion of its name.
struct Reader<'a> {
    index: &'a Index,
    entry: &'a ClassEntry,
    /// The pools that a new volume of the class may go to, each once.
    pools: Vec<ReportedPool<'a>>,
}

/// A pool that has a reported capacity.
struct ReportedPool<'a> {
    name: &'a Name,
    reported: &'a ReportedCapacity,
}

impl<'a> Reader<'a> {
    fn new(index: &'a Index, entry: &'a ClassEntry) -> Self {
        let ids = index.nodes().values().flat_map(|node| node.pools_for(&entry.class.name)).unique();
        let pools = ids
            .filter_map(|id| index.pools().get(*id))
            .filter_map(|pool| Some(ReportedPool { name: &pool.key.name, reported: pool.reported()? }));
        Self { index, entry, pools: pools.collect() }
    }

    fn checks_space(&self) -> bool {
        self.entry.is_metered() && self.entry.concerns_berth()
    }

    fn reading(&self) -> ClassReading {
        let if_checked = |found: Found| self.checks_space().then_some(found);
        let conclusions = [
            ("space", Some(self.space())),
            ("locality", Some(self.locality())),
            ("pools", if_checked(self.pools())),
            ("size", if_checked(self.size())),
            ("replicas", self.replicas()),
            ("clones", self.clones()),
            ("refused", self.refused()),
        ];
        let conclude = |(about, found): (&str, Option<Found>)| {
            found.map(|Found { is, because }| Conclusion { about: about.into(), is, because })
        };
        ClassReading {
            name: self.entry.class.name.to_string(),
            provisioner: self.entry.class.provisioner.to_string(),
            checks_space: self.checks_space(),
            conclusions: conclusions.into_iter().filter_map(conclude).collect(),
            settings: settings(&self.entry.policy, self.entry.lag(self.pools.first().map(|pool| pool.reported))),
        }
    }

    fn space(&self) -> Found {
        let ClassEntry { class, policy, evidence, .. } = self.entry;
        let own = class.layout.as_ref().map(|layout| layout.kind);
        let is_read = |kind: &Kind| self.index.views().get(kind) != View::Absent;
        let is_exact = !self.pools.is_empty() && self.pools.iter().all(|pool| pool.reported.listing.is_some());
        match own.filter(is_read) {
            _ if policy.ignored || policy.local == Some(false) => found("not checked", CONFIGURED),
            _ if !class.waits_for_pod => found("not checked", "it binds immediately, before any scheduler is asked"),
            _ if evidence.declared => found("checked against declared sizes", "the driver reports no capacity"),
            Some(kind) if is_exact => found("checked exactly", format!("{kind} list the volumes that they count")),
            Some(kind) => found("checked by estimate", format!("{kind} have the free bytes, but late")),
            None if evidence.has_capacity_objects => {
                found("checked by estimate", "its CSIStorageCapacity objects have the free bytes, but late")
            }
            None => found(
                "not checked",
                own.map_or_else(
                    || "no capacity is reported, and no poolSize is set".into(),
                    |kind| format!("there are no {kind} that Berth may read"),
                ),
            ),
        }
    }

    fn locality(&self) -> Found {
        let ClassEntry { class, policy, evidence, .. } = self.entry;
        match self.index.locality_of(self.entry) {
            Locality::Local if policy.local.is_some() => found("local", CONFIGURED),
            Locality::Local if class.known_local => found("local", "the driver keeps each volume on one node's disks"),
            Locality::Local if evidence.has_tied_volumes => {
                found("local", "its volumes are paths or need no attachment, and each names one node")
            }
            Locality::Local => found("local", "the driver needs no attachment, and reports by node"),
            Locality::Tied => found("tied to nodes", "its volumes name nodes, though their data may be elsewhere"),
            Locality::Unproved if policy.local.is_some() => found("not local", CONFIGURED),
            Locality::Unproved if class.replication != Replication::None => {
                found("not local", "a volume can be used from several nodes")
            }
            Locality::Unproved => found("not known to be local", "neither the driver nor a volume shows that it is"),
        }
    }

    fn pools(&self) -> Found {
        let names = self.pools.iter().map(|pool| pool.name).sorted().dedup().collect_vec();
        let closed = self.pools.iter().filter(|pool| pool.reported.closed).count();
        let closed = if closed > 0 { format!(", of which {closed} take no volume") } else { String::new() };
        let has_choice = self.index.nodes().values().any(|node| node.pools_for(&self.entry.class.name).len() > 1);
        let because = match self.entry.preference() {
            _ if names.is_empty() => return found("none", "no reported pool matches the class's parameters"),
            _ if !has_choice => "those match the class",
            Preference::Fullest => "those match; of a node's, the driver takes the fullest that fits",
            Preference::Roomiest => "those match; of a node's, the driver takes the emptiest",
            Preference::RoomiestOrLeastUsed => {
                "those match; of a node's, the driver takes the emptiest or the least used"
            }
            Preference::Any => "those match; of a node's, the driver may take any that fits",
        };
        found(format!("{} ({}){closed}", self.pools.len(), crate::text::first_few(&names, 3)), because)
    }

    fn size(&self) -> Found {
        const EXAMPLE: u64 = 10 << 30;
        let ClassEntry { class, policy, .. } = self.entry;
        let cost = self.entry.cost(EXAMPLE, false);
        let takes = format!("a claim of {} takes {}", exact(EXAMPLE), exact(cost));
        match self.entry.provisioning() {
            Provisioning::Sparse => found("a claim must fit, and then holds nothing", "its volumes are sparse"),
            Provisioning::Thin => found(takes, "its volumes are thin, and count by thinOvercommitRatio"),
            _ if policy.multiplier != Ratio::ONE => found(takes, "multiplier is set"),
            _ if class.charges_request => found(takes, "a PV shows the whole disk, so the request counts"),
            _ if matches!(class.replication, Replication::Summed(2.., _)) => {
                found(takes, "each replica counts against one sum")
            }
            _ if cost > EXAMPLE => found(takes, "the driver reserves metadata too"),
            _ => found(takes, "nothing adds to the size but the driver's rounding"),
        }
    }

    fn replicas(&self) -> Option<Found> {
        let is = match &self.entry.class.replication {
            Replication::None => return None,
            Replication::Beside(count) => format!("{count}, of which one is on the pod's node"),
            Replication::Anywhere(count) => format!("{count}, on any nodes"),
            Replication::Summed(count, keys) if keys.is_empty() => format!("{count}, in one sum for the cluster"),
            Replication::Summed(count, keys) => format!("{count}, in one sum for each {}", keys.iter().join(" and ")),
        };
        Some(found(is, "the class's parameters say so, or the driver's defaults"))
    }

    fn clones(&self) -> Option<Found> {
        let is = match self.entry.clones() {
            Clones::OfSameSize { share: true } => "on the source's node and of its size, and reserve nothing",
            Clones::OfSameSize { share: false } => "on the source's node and of its size",
            Clones::InPlace | Clones::Anywhere => "on the source's node",
        };
        let because = if self.entry.policy.restores_in_place.is_some() { CONFIGURED } else { BY_DRIVER };
        self.index.restores_in_place(self.entry).then(|| found(is, because))
    }

    fn refused(&self) -> Option<Found> {
        if self.entry.policy.local == Some(false) {
            return None;
        }
        let refuses = self.entry.class.refuses;
        if let Some(what) = refuses.class {
            return Some(found(format!("every claim: {what}"), BY_PARAMETERS));
        }
        let mut modes = refuses.access_modes.to_vec();
        if refuses.block {
            modes.push("Block");
        }
        if modes.is_empty() { None } else { Some(found(modes.join(", "), BY_DRIVER)) }
    }
}

/// The settings in force for a class, keyed and spelled as in the configuration file.
fn settings(policy: &Policy, lag: Duration) -> BTreeMap<String, String> {
    let duration = |it: Duration| jiff::SignedDuration::try_from(it).map(|it| format!("{it:#}").replace(' ', "")).ok();
    let factor = |it: Ratio, scale: f64| (it.times(1_000_000) as f64 * scale / 1e6).to_string();
    let headroom = match policy.headroom {
        Headroom::Bytes(bytes) => exact(bytes),
        Headroom::Share(share) => factor(share, 100.0) + "%",
    };
    let all = [
        ("headroom", Some(headroom)),
        ("strategy", Some(policy.strategy.to_string())),
        ("thinOvercommitRatio", Some(factor(policy.thin_overcommit, 1.0))),
        ("multiplier", Some(factor(policy.multiplier, 1.0))),
        ("lag", duration(lag)),
        ("absentPodHold", duration(policy.absent_pod_hold)),
        ("roomHold", duration(policy.room_hold)),
        ("ignore", policy.ignored.then(|| "true".into())),
        ("restoreOnSourceNode", policy.restores_in_place.map(|it| it.to_string())),
        ("local", policy.local.map(|it| it.to_string())),
        ("pool", policy.pool.as_ref().map(ToString::to_string)),
        ("poolSize", policy.pool_size.map(exact)),
    ];
    all.into_iter().filter_map(|(key, value)| Some((key.into(), value?))).collect()
}
