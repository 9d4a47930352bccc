use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Question, Unanswerable, clamp, largest_below, nodes_by_name, not_found, require_fresh};
use crate::cluster::Cluster;
use crate::placement::index::{ClassEntry, Index};
use crate::placement::judge::{Facts, Inquiry, Opening, Outlook};
use crate::placement::model::{ClaimSpec, ClaimUse, Key, Name, Node, Pod, Rules, Selector, Shared, Term};
use crate::text::in_url;

const MAX_REPLICAS: usize = 256;
/// No real namespace or label has such a name, so no real pod's rules meet the imagined ones by name.
const IMAGINED: &str = "(fit)";

#[derive(clap::Args, Deserialize, JsonSchema)]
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
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Fitting {
    pub fits: bool,
    pub class: String,
    /// Each volume's size, as the driver rounds it.
    pub bytes: u64,
    pub replicas: usize,
    /// One way to place as many replicas as fit. Cordoned nodes are left out; taints, CPU and memory are not checked.
    pub placements: Vec<Placement>,
    /// If they do not all fit: the largest size at which they would, or 0 if there is none.
    pub largest_bytes: Option<u64>,
    /// Why the first replica that does not fit is refused, and by how many nodes.
    pub refusals: BTreeMap<String, usize>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Placement {
    pub node: String,
    /// In the node's roomiest pool for the class, before this replica.
    pub available_bytes: u64,
}

impl Question for Fit {
    type Answer = Fitting;

    fn answer(&self, cluster: &Cluster) -> Result<Fitting, Unanswerable> {
        let size =
            crate::quantity::parse(&self.size).map_err(|error| Unanswerable::Invalid(format!("size: {error}")))?;
        let replicas = self.replicas.unwrap_or(1);
        if size == 0 || !(1..=MAX_REPLICAS).contains(&replicas) {
            return Err(Unanswerable::Invalid(format!("size must be above 0, and replicas from 1 to {MAX_REPLICAS}")));
        }
        require_fresh(cluster)?;
        let bytes = cluster.read(|Facts { index, .. }| self.check(index).map(|class| class.round(size, false)))?;
        let (placements, refusals) = self.place(cluster, size, replicas);
        let fits = placements.len() == replicas;
        let largest_bytes =
            (!fits).then(|| largest_below(size, |size| self.place(cluster, size, replicas).0.len() == replicas));
        Ok(Fitting { fits, class: self.class.clone(), bytes, replicas, placements, largest_bytes, refusals })
    }

    fn url(&self) -> String {
        let apart = self.apart.as_deref().map(|key| format!("&apart={}", in_url(key))).unwrap_or_default();
        format!(
            "/v1/fit?class={}&size={}&replicas={}{apart}",
            in_url(&self.class),
            in_url(&self.size),
            self.replicas.unwrap_or(1)
        )
    }
}

impl Fit {
    fn check<'a>(&self, index: &'a Index) -> Result<&'a ClassEntry, Unanswerable> {
        if let Some(key) = self
            .apart
            .as_deref()
            .map(Name::from)
            .filter(|key| index.nodes().values().all(|it| it.node.labels.get(key).is_none()))
        {
            return Err(not_found(
                "the node label",
                &key,
                index.nodes().values().take(100).flat_map(|it| it.node.labels.iter()).map(|(key, _)| &**key),
            ));
        }
        let class = index.classes().get(&Name::from(&*self.class));
        let class = class.ok_or_else(|| not_found("class", &self.class, index.classes().keys().map(|name| &**name)))?;
        let why_not = match class {
            class if !class.is_metered() => "has no capacity figure",
            class if class.policy.ignored => "is ignored by the configuration",
            class if class.policy.local == Some(false) => "is not local, by the configuration",
            class if !class.class.waits_for_pod => "binds immediately, before any scheduler is asked",
            _ => return Ok(class),
        };
        Err(Unanswerable::Invalid(format!("class {:?} {why_not}, so Berth cannot say what fits", self.class)))
    }

    /// Takes the lock for one replica at a time, so that the scheduler is served in between.
    fn place(&self, cluster: &Cluster, size: u64, replicas: usize) -> (Vec<Placement>, BTreeMap<String, usize>) {
        let (mut supposed, mut placements, mut refusals) = (Vec::new(), Vec::new(), BTreeMap::new());
        for replica in 0..replicas {
            let (pod, (state, now)) = (self.replica(replica, size), cluster.lock());
            let facts @ Facts { index, .. } = state.facts(now);
            let Opening::Ready(inquiry) = Inquiry::afresh(facts, &pod, &supposed) else { break };
            let Some(class) = inquiry.space.needs.first().map(|need| need.class) else { break };
            let apart = self.apart.as_deref().map(Name::from);
            let usable = |node: &Node| {
                !node.cordoned
                    && class.class.allows(node)
                    && apart.as_ref().is_none_or(|key| node.labels.get(key).is_some())
            };
            let nodes: Vec<_> =
                nodes_by_name(index).into_iter().filter(|(_, entry)| usable(&entry.node)).map(|(id, _)| id).collect();
            let Some((best, entry)) =
                inquiry.best_for_space(nodes.iter().copied()).and_then(|id| Some((id, index.nodes().get(id)?)))
            else {
                for refusal in nodes.iter().filter_map(|id| inquiry.judge(*id).err()) {
                    *refusals.entry(refusal.code().to_owned()).or_default() += 1;
                }
                break;
            };
            let available = entry
                .pools_for(&class.class.name)
                .iter()
                .map(|pool| inquiry.space.available(*pool, class, Outlook::Now))
                .max();
            placements
                .push(Placement { node: entry.node.name.to_string(), available_bytes: clamp(available.unwrap_or(0)) });
            supposed.push(inquiry.suppose(best));
        }
        (placements, refusals)
    }

    fn replica(&self, index: usize, bytes: u64) -> Pod {
        let key = Key::new(IMAGINED, &*format!("replica-{index}"));
        let term = |topology_key: &str| Term {
            topology_key: topology_key.into(),
            selector: Selector::default(),
            namespaces: Vec::new(),
            namespace_selector: None,
            weight: None,
        };
        let spec = ClaimSpec { class: Some(self.class.as_str().into()), bytes, ..ClaimSpec::default() };
        Pod {
            claims: [ClaimUse { name: key.name.clone(), template: Some(Shared::new(spec)) }].into(),
            rules: Shared::new(Rules {
                anti_affinity: Shared::new(self.apart.as_deref().map(term).into_iter().collect()),
                ..Rules::default()
            }),
            ..Pod::new(key)
        }
    }
}
