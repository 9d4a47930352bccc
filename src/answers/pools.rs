use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Question, Unanswerable, clamp, node_named, require_fresh};
use crate::cluster::Cluster;
use crate::placement::capacity::{Allocation, Purpose};
use crate::placement::index::PoolId;
use crate::placement::judge::Facts;
use crate::placement::model::Volume;
use crate::survey::{classes_of, offers_on, standings};
use crate::text::in_url;

#[derive(clap::Args, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Pools {
    /// Only this node's pools
    #[arg(long)]
    node: Option<String>,

    /// Also list the claims that hold each pool's bytes
    #[arg(long)]
    #[serde(default)]
    claims: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct PoolList {
    pub pools: Vec<PoolRow>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PoolRow {
    /// The node, or the label selector of a segment with several.
    pub node: String,
    pub pool: String,
    pub source: String,
    pub classes: Vec<String>,
    /// The estimated size that is Kubernetes' to use.
    pub size_bytes: u64,
    pub reported_free_bytes: u64,
    /// Volumes, pinned claims and pending growth.
    pub committed_bytes: u64,
    pub offered_bytes: u64,
    /// What a new claim may take, after headroom and offers.
    pub available_bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claims: Option<Vec<Holder>>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Holder {
    /// `namespace/name`, or `pv/name` for a volume without a claim.
    pub claim: String,
    pub bytes: u64,
    /// `volume`, `released`, `growth`, `pinned`, `offered` or `nominated`; or one that counts as zero:
    /// `impossible-growth`, `impossible-pin` or `podless-pin`.
    pub kind: String,
}

impl Holder {
    pub fn counts(&self) -> bool {
        !matches!(&*self.kind, "impossible-growth" | "impossible-pin" | "podless-pin")
    }
}

/// Largest first. `promised` adds what offers and nominations hold.
pub(super) fn holders(facts: Facts<'_>, pool: PoolId, promised: impl Iterator<Item = Holder>) -> Vec<Holder> {
    let parts = facts.capacity.same_store(pool).flat_map(|(_, pool)| pool.parts());
    let allocated = parts.map(|(Allocation { payer, .. }, purpose, bytes)| {
        let volume = payer.volume(facts.index);
        let kind = match purpose {
            Purpose::Volume if volume.is_some_and(Volume::is_released) => "released",
            Purpose::Volume => "volume",
            Purpose::Growth => "growth",
            Purpose::Pin => "pinned",
            Purpose::ImpossibleGrowth => "impossible-growth",
            Purpose::ImpossiblePin => "impossible-pin",
            Purpose::PodlessPin => "podless-pin",
        };
        Holder { claim: payer.name(facts.index).unwrap_or_default(), bytes, kind: kind.into() }
    });
    let mut holders: Vec<_> = allocated.chain(promised).collect();
    holders.sort_by(|a, b| (b.bytes, &a.claim).cmp(&(a.bytes, &b.claim)));
    holders
}

impl Question for Pools {
    type Answer = PoolList;

    fn answer(&self, cluster: &Cluster) -> Result<PoolList, Unanswerable> {
        require_fresh(cluster)?;
        let (state, now) = cluster.lock();
        let facts @ Facts { index, .. } = state.facts(now);
        let node =
            self.node.as_deref().map(|name| node_named(index, name)).transpose()?.and_then(|id| index.nodes().get(id));
        let wanted = standings(facts).filter(|it| node.is_none_or(|node| node.pools.contains(&it.id)));
        let rows = wanted.map(|it| {
            let offered = offers_on(facts, it.id).map(|hold| Holder {
                claim: hold.claim.to_string(),
                bytes: hold.bytes,
                kind: "offered".into(),
            });
            PoolRow {
                node: it.place.to_string(),
                pool: it.key.name.to_string(),
                source: it.key.source.to_string(),
                classes: classes_of(facts, it.id).map(|entry| entry.class.name.to_string()).collect(),
                size_bytes: clamp(it.size),
                reported_free_bytes: clamp(it.free),
                committed_bytes: clamp(it.committed),
                offered_bytes: clamp(it.offered),
                available_bytes: clamp(it.available),
                claims: self.claims.then(|| holders(facts, it.id, offered)),
            }
        });
        let mut pools: Vec<_> = rows.collect();
        drop(state);
        pools.sort_by(|a, b| (&a.node, &a.pool, &a.source).cmp(&(&b.node, &b.pool, &b.source)));
        Ok(PoolList { pools })
    }

    fn url(&self) -> String {
        let node = self.node.as_deref().map(|node| format!("&node={}", in_url(node))).unwrap_or_default();
        format!("/v1/pools?claims={}{node}", self.claims)
    }
}
