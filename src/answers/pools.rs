//! `berth pools`: how full each pool is, and which claims hold its bytes.

use std::collections::BTreeMap;

use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Question, Unanswerable, clamp, node_named, require_among, require_fresh};
use crate::cluster::Cluster;
use crate::diagnostics::{PoolUsage, Reimages, ZONE, classes_of, disuse_of, offers_on, pool_usages};
use crate::placement::capacity::{Allocation, Purpose};
use crate::placement::filters::Facts;
use crate::placement::index::PoolId;
use crate::placement::model::Volume;

/// How many rows [`PoolList::cut_short`] keeps for a table.
const MAX_SHOWN: usize = 100;

#[derive(clap::Args, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Pools {
    /// Only this node's pools
    #[arg(long)]
    node: Option<String>,

    /// Only those that this StorageClass draws on
    #[arg(long)]
    class: Option<String>,

    /// Only those in this zone
    #[arg(long)]
    zone: Option<String>,

    /// Only those of which at least this share is not available
    #[arg(long, value_name = "PERCENT", value_parser = clap::value_parser!(u8).range(..=100))]
    min_usage: Option<u8>,

    /// The order: by node, or the fullest, the emptiest or the largest first [default: node]
    #[arg(long, value_name = "ORDER")]
    pub sort: Option<Order>,

    /// Also list the claims that hold each pool's bytes
    #[arg(long)]
    claims: bool,
}

#[derive(Clone, Copy, clap::ValueEnum, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(inline)]
pub enum Order {
    Node,
    Usage,
    Available,
    Size,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct PoolList {
    pub pools: Vec<PoolRow>,
    /// Of those pools. One that several classes draw on counts for each.
    #[serde(default)]
    pub totals: Vec<Total>,
    #[serde(skip)]
    pub not_shown: usize,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Total {
    pub class: String,
    /// Absent for the whole class, and empty for the pools that are in no one zone.
    pub zone: Option<String>,
    pub pools: usize,
    pub size_bytes: u64,
    pub committed_bytes: u64,
    pub available_bytes: u64,
    /// In the roomiest pool.
    pub most_available_bytes: u64,
}

#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PoolRow {
    /// The node, or the label selector of a segment with several.
    pub node: String,
    pub zone: Option<String>,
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
    /// Why it takes no new volume, whatever is free.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub closed: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claims: Option<Vec<Holder>>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Holder {
    /// `namespace/name`, or `pv/name` for a volume without a claim.
    pub claim: String,
    pub bytes: u64,
    /// `volume`, `released`, `growth`, `pinned`, `offered` or `nominated`; or one that counts as zero:
    /// `impossible-growth`, `impossible-pin`, `lost` or `podless-pin`.
    pub kind: String,
    /// Why nothing uses it, if that is so.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unused: Option<String>,
}

/// The share that is not available, from 0 to 1.
pub fn usage(available: u64, size: u64) -> f64 {
    1.0 - (available as f64 / size.max(1) as f64).min(1.0)
}

impl PoolRow {
    pub fn usage(&self) -> f64 {
        usage(self.available_bytes, self.size_bytes)
    }
}

impl PoolList {
    /// Keeps the first rows, or if no order was asked for, the fullest.
    pub fn cut_short(&mut self, is_sorted: bool) {
        self.not_shown = self.pools.len().saturating_sub(MAX_SHOWN);
        if self.not_shown > 0 && !is_sorted {
            sort(&mut self.pools, Order::Usage);
        }
        self.pools.truncate(MAX_SHOWN);
    }
}

impl Holder {
    pub fn kind_in_words(&self) -> &str {
        match &*self.kind {
            "offered" => "being scheduled",
            "pinned" => "being made",
            "podless-pin" => "not made, as it has no pod",
            "impossible-pin" => "too large to be made",
            "impossible-growth" => "growth that cannot fit",
            plain => plain,
        }
    }

    /// Whether the holder's bytes count against its pool.
    pub fn counts(&self) -> bool {
        !matches!(&*self.kind, "impossible-growth" | "impossible-pin" | "lost" | "podless-pin")
    }
}

/// The claims and PVs that hold bytes in the pool, the largest first. `promised` adds what offers and nominations reserve.
pub(super) fn holders(
    facts: Facts<'_>,
    reimages: &Reimages,
    pool: PoolId,
    promised: impl Iterator<Item = Holder>,
) -> Vec<Holder> {
    let parts = facts.capacity.same_store(pool).flat_map(|(_, pool)| pool.parts());
    let allocated = parts.map(|(Allocation { owner, .. }, purpose, bytes)| {
        let volume = owner.volume(facts.index);
        let kind = match purpose {
            _ if reimages.has(*owner) => "lost",
            Purpose::Volume if volume.is_some_and(Volume::is_released) => "released",
            Purpose::Volume => "volume",
            Purpose::Growth => "growth",
            Purpose::Pin => "pinned",
            Purpose::ImpossibleGrowth => "impossible-growth",
            Purpose::ImpossiblePin => "impossible-pin",
            Purpose::PodlessPin => "podless-pin",
        };
        let disuse = if purpose == Purpose::Volume { disuse_of(facts, *owner) } else { None };
        let unused = disuse.map(|why| why.to_string());
        Holder { claim: owner.name(facts.index).unwrap_or_default(), bytes, kind: kind.into(), unused }
    });
    let mut holders: Vec<_> = allocated.chain(promised).collect();
    holders.sort_by(|a, b| (b.bytes, &a.claim).cmp(&(a.bytes, &b.claim)));
    holders
}

impl Question for Pools {
    const PATH: &str = "/v1/pools";

    type Answer = PoolList;

    fn answer(&self, cluster: &Cluster) -> Result<PoolList, Unanswerable> {
        require_fresh(cluster)?;
        let (state, now) = cluster.copy();
        self.list(state.facts(now))
    }

    fn url(&self) -> String {
        super::with_query(Self::PATH, self)
    }
}

impl Pools {
    pub(super) fn with_claims() -> Self {
        Self { claims: true, ..Self::default() }
    }

    pub(super) fn list(&self, facts @ Facts { index, .. }: Facts<'_>) -> Result<PoolList, Unanswerable> {
        let node = match &self.node {
            Some(name) => index.nodes().get(node_named(index, name)?),
            None => None,
        };
        let zones = index.nodes().values().filter_map(|entry| entry.node.labels.get(&ZONE));
        require_among("class", self.class.as_deref(), index.classes().keys())?;
        require_among("zone", self.zone.as_deref(), zones)?;
        let is_wanted = |row: &PoolRow| {
            self.class.as_ref().is_none_or(|class| row.classes.contains(class))
                && (self.zone.is_none() || row.zone == self.zone)
                && row.usage() * 100.0 + 1e-9 >= self.min_usage.unwrap_or(0).into()
        };
        let on_node = pool_usages(facts).filter(|it| node.is_none_or(|node| node.pools.contains(&it.id)));
        let reimages = Reimages::find(facts);
        let mut pools = Vec::from_iter(on_node.map(|it| self.row(facts, &reimages, &it)).filter(is_wanted));
        pools.sort_by(|a, b| (&a.node, &a.pool, &a.source).cmp(&(&b.node, &b.pool, &b.source)));
        if let Some(order) = self.sort {
            sort(&mut pools, order);
        }
        Ok(PoolList { totals: self.totals(&pools), pools, not_shown: 0 })
    }

    fn row(&self, facts: Facts<'_>, reimages: &Reimages, pool: &PoolUsage<'_>) -> PoolRow {
        let offered = offers_on(facts, pool.id).map(|reservation| Holder {
            claim: reservation.claim.to_string(),
            bytes: reservation.bytes,
            kind: "offered".into(),
            unused: None,
        });
        PoolRow {
            node: pool.place.to_string(),
            zone: pool.zone.map(ToString::to_string),
            pool: pool.key.name.to_string(),
            source: pool.key.source.to_string(),
            classes: classes_of(facts, pool.id).map(|entry| entry.class.name.to_string()).collect(),
            size_bytes: clamp(pool.size),
            reported_free_bytes: clamp(pool.free),
            committed_bytes: clamp(pool.committed),
            offered_bytes: clamp(pool.offered),
            available_bytes: clamp(pool.available),
            closed: why_closed(facts, pool),
            claims: self.claims.then(|| holders(facts, reimages, pool.id, offered)),
        }
    }

    /// The sums for each class, and for each class in each zone if any pool has a zone.
    fn totals(&self, pools: &[PoolRow]) -> Vec<Total> {
        let has_zones = pools.iter().any(|row| row.zone.is_some());
        let mut totals = BTreeMap::<(&String, Option<&str>), Total>::new();
        for row in pools {
            let classes = row.classes.iter().filter(|class| self.class.as_ref().is_none_or(|only| only == *class));
            // `None` stands for the whole class.
            let zones: &[_] = if has_zones { &[None, Some(row.zone.as_deref().unwrap_or(""))] } else { &[None] };
            for key in classes.cartesian_product(zones.iter().copied()) {
                let total = totals.entry(key).or_default();
                total.pools += 1;
                total.size_bytes = total.size_bytes.saturating_add(row.size_bytes);
                total.committed_bytes = total.committed_bytes.saturating_add(row.committed_bytes);
                total.available_bytes = total.available_bytes.saturating_add(row.available_bytes);
                total.most_available_bytes = total.most_available_bytes.max(row.available_bytes);
            }
        }
        totals
            .into_iter()
            .map(|((class, zone), total)| Total { class: class.clone(), zone: zone.map(Into::into), ..total })
            .collect()
    }
}

fn why_closed(facts @ Facts { index, capacity, .. }: Facts<'_>, usage: &PoolUsage<'_>) -> Option<String> {
    let pool = capacity.pool(usage.id)?;
    let reported = pool.reported.as_ref()?;
    let entry = index.nodes().find(&usage.place);
    let classes = || classes_of(facts, usage.id);
    let lacks_driver = |class| index.driver_of(class).zip(entry).is_some_and(|(driver, it)| it.lacks_driver(driver));
    let why = match entry.map(|entry| &entry.node) {
        _ if reported.closed => return Some(format!("it {}", reported.defect.unwrap_or("is closed by its driver"))),
        Some(node) if node.is_down() => "its node is not Ready",
        Some(node) if node.cordoned => "its node is cordoned",
        _ if pool.balance.slots == Some(0) => "it has reached its limit on volumes",
        _ if classes().next().is_none() => "no StorageClass uses it",
        _ if classes().all(lacks_driver) => "its driver has not registered with the kubelet",
        _ => return None,
    };
    Some(why.into())
}

/// A stable sort, so rows that tie keep their order.
fn sort(pools: &mut [PoolRow], order: Order) {
    pools.sort_by(|a, b| match order {
        Order::Node => a.node.cmp(&b.node),
        Order::Usage => b.usage().total_cmp(&a.usage()),
        Order::Available => b.available_bytes.cmp(&a.available_bytes),
        Order::Size => b.size_bytes.cmp(&a.size_bytes),
    });
}
