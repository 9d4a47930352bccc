//! `berth fit`: whether some volumes of one size fit in a class, found by placing imagined pods.

use std::collections::BTreeMap;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::caveats::{Caveats, NotChecked};
use super::{Question, Unanswerable, clamp, not_found, require_fresh, require_label, snapshot_ignoring};
use crate::cluster::Cluster;
use crate::placement::index::{ClassEntry, Index};
use crate::placement::model::{
    ClaimSpec, ClaimUse, Key, Name, Operator, POD_COUNT, Pod, Requests, Requirement, Rules, Selector, Shared, Term,
    Unknown,
};
use crate::simulation::{ClusterSnapshot, PodCheck, Verdict, largest_below};

/// A size that no pool has. If it fits, some node's space is not checked.
const BEYOND_ANY_POOL: u64 = 1 << 56;
const MAX_REPLICAS: usize = 256;
/// No real namespace or label has such a name, so no real pod's rules meet the imagined ones by name.
const IMAGINED: &str = "(fit)";

#[derive(clap::Args, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Fit {
    /// The StorageClass
    #[arg(long)]
    class: String,

    /// The size of each volume, such as 100Gi
    #[arg(long)]
    size: String,

    /// How many volumes [default: 1]
    #[arg(long, value_name = "N")]
    replicas: Option<usize>,

    /// A node label of which no two replicas may share a value, such as kubernetes.io/hostname
    #[arg(long, value_name = "KEY")]
    apart: Option<String>,
    /// Take the unknown with this id to be in order, or all whose id starts with it up to a "/" [may be repeated]
    #[arg(long, value_name = "ID")]
    #[serde(default)]
    ignore: Vec<String>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Fitting {
    /// Whether the verdict is `yes`.
    pub fits: bool,
    #[serde(default)]
    pub verdict: Verdict,
    pub class: String,
    /// Each volume's size, as the driver rounds it.
    pub bytes: u64,
    pub replicas: usize,
    /// One way to place as many replicas as fit. Each is taken for a pod that asks for no CPU and tolerates no taint.
    pub placements: Vec<Placement>,
    /// If they do not all fit: the largest size at which they would, or 0 if there is none.
    pub largest_bytes: Option<u64>,
    /// Why the first replica that does not fit is refused, and by how many nodes.
    pub refusals: BTreeMap<String, usize>,
    #[serde(flatten)]
    pub not_checked: NotChecked,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Placement {
    pub node: String,
    /// In the node's roomiest pool for the class, before this replica.
    pub available_bytes: u64,
}

/// How far the replicas got at one size.
struct Attempt {
    placements: Vec<Placement>,
    /// For the first replica that found no node, how many nodes refused it with each code.
    refusals: BTreeMap<String, usize>,
}

impl Question for Fit {
    const PATH: &str = "/v1/fit";

    type Answer = Fitting;

    fn answer(&self, cluster: &Cluster) -> Result<Fitting, Unanswerable> {
        let size =
            crate::quantity::parse(&self.size).map_err(|error| Unanswerable::Invalid(format!("size: {error}")))?;
        let replicas = self.replicas.unwrap_or(1);
        if size == 0 || !(1..=MAX_REPLICAS).contains(&replicas) {
            return Err(Unanswerable::Invalid(format!("size must be above 0, and replicas from 1 to {MAX_REPLICAS}")));
        }
        require_fresh(cluster)?;
        let mut snapshot = snapshot_ignoring(cluster, &self.ignore);
        let first = self.replica(0, size);
        snapshot.count_nominated_against(&first);
        let bytes = self.check(snapshot.index())?.round(size, false);
        let mut place = |size| snapshot.with_fork(|snapshot| self.place(snapshot, size, replicas));
        let Attempt { placements, refusals } = place(size);
        let has_room = placements.len() == replicas;
        let largest_bytes = (!has_room).then(|| largest_below(size, |size| place(size).placements.len() == replicas));

        let mut caveats = Caveats::new(&snapshot);
        let check = PodCheck::new(&snapshot, &first);
        caveats.add(check.unknowns().iter().cloned());
        caveats.notes.extend(check.assumptions());
        if check.classes().next().is_none() && check.volumes.unbound.iter().all(|claim| claim.available.is_none()) {
            caveats.add([Unknown::of_capacity(&self.class)]);
        }
        let (verdict, not_checked) = caveats.finish(if has_room { Verdict::Yes } else { Verdict::No });
        let class = self.class.clone();
        Ok(Fitting {
            fits: verdict == Verdict::Yes,
            verdict,
            class,
            bytes,
            replicas,
            placements,
            largest_bytes,
            refusals,
            not_checked,
        })
    }

    fn url(&self) -> String {
        super::with_query(Self::PATH, self)
    }
}

impl Fit {
    /// The largest one volume of the class, or why Berth cannot say.
    pub(super) fn largest_of(snapshot: &mut ClusterSnapshot, class: &str) -> Result<u64, String> {
        let fit = Self { class: class.into(), size: String::new(), replicas: None, apart: None, ignore: Vec::new() };
        let is_metered = fit.check(snapshot.index()).map_err(|error| format!("The {error}."))?.is_metered();
        let smallest = fit.replica(0, 1);
        if let Some(unknown) = PodCheck::new(snapshot, &smallest).unknowns().first() {
            return Err(match unknown.id.split_once('/') {
                Some(("ImmediateBinding", _)) => "It binds immediately, so the driver chooses the node.".into(),
                _ => unknown.reason.clone(),
            });
        }
        let largest = snapshot.with_fork(|snapshot| {
            snapshot.count_nominated_against(&smallest);
            let fits = |size| snapshot.with_fork(|snapshot| !fit.place(snapshot, size, 1).placements.is_empty());
            largest_below(BEYOND_ANY_POOL, fits)
        });
        if !is_metered || largest >= BEYOND_ANY_POOL - 1 {
            return Err("Its space is not reported on every node.".into());
        }
        Ok(largest)
    }

    /// Returns the class. Fails if it or the `--apart` label is unknown, or if the configuration sets the class aside.
    fn check<'a>(&self, index: &'a Index) -> Result<&'a ClassEntry, Unanswerable> {
        if let Some(key) = &self.apart {
            require_label(index, &key.as_str().into())?;
        }
        let class = index.classes().get(&Name::from(&*self.class));
        let class = class.ok_or_else(|| not_found("class", &self.class, index.classes().keys().map(|name| &**name)))?;
        let why_not = match class {
            class if class.policy.ignored => "is ignored by the configuration",
            class if class.policy.local == Some(false) => "is not local, by the configuration",
            _ => return Ok(class),
        };
        Err(Unanswerable::Invalid(format!("class {:?} {why_not}, so Berth cannot say what fits", self.class)))
    }

    /// Puts each replica in turn on its best node, until one finds none. The snapshot keeps those that were placed.
    fn place(&self, snapshot: &mut ClusterSnapshot, size: u64, replicas: usize) -> Attempt {
        let class = Name::from(&*self.class);
        let mut placements = Vec::new();
        let mut from = 0;
        for pod in (0..replicas).map(|replica| self.replica(replica, size)) {
            snapshot.register_pod(&pod);
            let check = PodCheck::new(snapshot, &pod);
            let index = snapshot.index();
            let Some(assignment) = check.best(&mut from).possible() else {
                let refusals = check.candidates().filter_map(|node| Some(check.reasons(node).first()?.code())).counts();
                let refusals = refusals.into_iter().map(|(code, nodes)| (code.into(), nodes)).collect();
                return Attempt { placements, refusals };
            };
            let pools = index.nodes().get(assignment.node).into_iter().flat_map(|entry| entry.pools_for(&class));
            let available = pools.filter_map(|pool| Some(check.available(*pool, index.classes().get(&class)?))).max();
            let node = snapshot.name_of(assignment.node).to_string();
            placements.push(Placement { node, available_bytes: clamp(available.unwrap_or(0)) });
            drop(check);
            snapshot.assume_pod(&pod, assignment);
        }
        Attempt { placements, refusals: BTreeMap::new() }
    }

    /// An imagined pod with one new claim of `bytes`, and anti-affinity to its siblings if `--apart` is given.
    fn replica(&self, index: usize, bytes: u64) -> Pod {
        let key = Key::new(IMAGINED, &*format!("replica-{index}"));
        let term = |topology_key: &str| Term {
            topology_key: topology_key.into(),
            selector: Selector::default(),
            namespaces: Vec::new(),
            namespace_selector: None,
            weight: None,
        };
        let has_label = |key: &str| Requirement { key: key.into(), operator: Operator::Exists, values: Vec::new() };
        let spec = ClaimSpec { class: Some(self.class.as_str().into()), bytes, ..ClaimSpec::default() };
        Pod {
            claims: [ClaimUse { name: key.name.clone(), template: Some(Shared::new(spec)) }].into(),
            rules: Shared::new(Rules {
                anti_affinity: Shared::new(self.apart.as_deref().map(term).into_iter().collect()),
                node_selector: self.apart.as_deref().map(has_label).into_iter().collect(),
                ..Rules::default()
            }),
            requests: Shared::new(Requests { amounts: [(POD_COUNT, 1)].into_iter().collect(), ..Requests::default() }),
            ..Pod::new(key)
        }
    }
}
