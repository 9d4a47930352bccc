//! Gauges that are read from the state at each scrape, so that they cannot drift from it.

use std::fmt;
use std::sync::Arc;

use itertools::Itertools;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeGaugeValue};
use prometheus_client::metrics::MetricType;

use crate::autoscaling::scale_up_requests_in;
use crate::cluster::Cluster;
use crate::diagnostics::{
    ClaimProblemKind, POOL_BROKEN, POOL_FULL, Schedulers, all_resource_reservations, claim_problems, classes_of,
    disuse_of, pool_usages, problem_of_pool, unchecked_placements,
};
use crate::placement::filters::{Facts, HolderState};
use crate::placement::index::View;
use crate::placement::model::{Bytes, Name};
use crate::text::escape_controls;

const POOL_GAUGES: [(&str, &str); 6] = [
    ("pool_size_bytes", "The estimated size of a pool that is Kubernetes' to use"),
    ("pool_reported_free_bytes", "The free space that the driver reports for a pool"),
    ("pool_committed_bytes", "A pool's volumes, claims that have their node, and pending growth"),
    ("pool_offered_bytes", "A pool's bytes that are reserved for pods which are being scheduled"),
    ("pool_available_bytes", "What a new claim may take from a pool"),
    ("pool_unused_bytes", "A pool's volumes that nothing uses"),
];

pub struct Gauges(pub Arc<Cluster>);

impl fmt::Debug for Gauges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Gauges")
    }
}

/// One pool's series.
struct PoolRow {
    /// The pool's node, name and source.
    labels: [Name; 3],
    /// The values, in the order of [`POOL_GAUGES`].
    bytes: [Bytes; 6],
    zone: Name,
    classes: Vec<Name>,
    /// The code of the pool's problem.
    problem: Option<&'static str>,
}

fn pools(facts: Facts<'_>) -> Vec<PoolRow> {
    let rows = pool_usages(facts).map(|usage| {
        let volumes = facts.capacity.same_store(usage.id).flat_map(|(_, pool)| &pool.allocations);
        let unused = volumes.filter(|it| disuse_of(facts, it.owner).is_some()).map(|it| Bytes::from(it.bytes)).sum();
        PoolRow {
            labels: [usage.place.clone(), usage.key.name.clone(), usage.key.source.clone()],
            bytes: [usage.size, usage.free, usage.committed, usage.offered, usage.available, unused],
            zone: usage.zone.cloned().unwrap_or_default(),
            classes: classes_of(facts, usage.id).map(|entry| entry.class.name.clone()).collect(),
            problem: problem_of_pool(facts, &usage).map(|problem| problem.code),
        }
    });
    rows.collect()
}

/// Encodes a gauge with one label.
fn family(
    encoder: &mut DescriptorEncoder<'_>,
    (name, help): (&str, &str),
    label: &str,
    values: impl IntoIterator<Item = (impl AsRef<str>, impl EncodeGaugeValue)>,
) -> fmt::Result {
    let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
    for (label_value, value) in values {
        family.encode_family(&[(label, label_value.as_ref())])?.encode_gauge(&value)?;
    }
    Ok(())
}

impl Collector for Gauges {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        // Copied out first: encoding takes far longer than a request should wait for the lock.
        let (state, now) = self.0.lock();
        let facts = state.facts(now);
        let plain = [
            ("ready", "Whether every needed view is fresh", usize::from(state.index().unready(now).is_empty())),
            (
                "offers_open",
                "Pods that were let through and whose claims are not all placed",
                facts.reservations.offers().count(),
            ),
            ("waiting_pods", "Refused pods that Berth will wake", state.waiting_pods()),
            ("records_due", "Claims whose record has yet to be written", state.records_due()),
        ];
        let view = |(kind, confirmed)| {
            let unreadable = state.index().unreadable().filter(|(own, _)| *own == kind).count();
            (
                kind,
                [
                    u8::from(state.index().views().is_fresh(kind, now)).into(),
                    now.since(confirmed).as_secs_f64(),
                    unreadable as f64,
                ],
            )
        };
        let views: Vec<(_, [f64; 3])> = state
            .index()
            .views()
            .iter()
            .filter(|(kind, _)| state.index().views().get(kind) != View::Absent)
            .map(view)
            .collect();
        let copy = state.copy();
        drop(state);
        let facts = copy.facts(now);
        let mut pools = pools(facts);
        let problems = claim_problems(facts);
        let refusals = facts.capacity.driver_refusals();
        let holds = all_resource_reservations(facts).counts_by(|(_, hold)| hold.state());
        // Overlapping segments could give two pools the same labels, and Prometheus refuses a repeated series.
        pools.sort_by(|a, b| a.labels.cmp(&b.labels));
        pools.dedup_by(|a, b| a.labels == b.labels);

        let kept = facts.index.nodes().values().filter(|entry| !entry.node.marks.own.is_empty());
        let skipping = unchecked_placements(facts, &Schedulers::new(facts.index)).len();
        let of_copy = [
            ("schedulers_skipping", "Schedulers whose last new local volume did not go through Berth", skipping),
            (
                "node_asks_open",
                "Nodes that the autoscaler is being asked for",
                scale_up_requests_in(facts.index).filter(|(_, note)| note.open).count(),
            ),
            ("nodes_kept", "Nodes that Berth has marked against scale-down", kept.count()),
        ];
        drop(copy);

        for (name, help, value) in plain.into_iter().chain(of_copy) {
            encoder.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&(value as i64))?;
        }
        let help = "Claims that a driver refused after they had a node";
        (encoder.encode_descriptor("driver_refusals", help, None, MetricType::Counter)?)
            .encode_counter::<prometheus_client::encoding::NoLabelSet, _, u64>(&refusals, None)?;
        let of_views = [
            ("view_fresh", "Whether Berth's copy of a kind is known to be current"),
            ("view_age_seconds", "Time since a kind was last known to be current"),
            ("unreadable_objects", "Objects that cannot be decoded"),
        ];
        for (index, about) in of_views.into_iter().enumerate() {
            let values = views.iter().filter_map(|(kind, values)| Some((*kind, *values.get(index)?)));
            family(&mut encoder, about, "kind", values)?;
        }
        let of_claims = problems.iter().counts_by(|problem| problem.kind);
        let counts = ClaimProblemKind::ALL.map(|kind| (kind.code(), *of_claims.get(&kind).unwrap_or(&0) as i64));
        family(&mut encoder, ("claim_problems", "Claims that an operator must act on"), "problem", counts)?;
        let of_pools = pools.iter().filter_map(|pool| pool.problem).counts();
        let counts = [POOL_BROKEN, POOL_FULL].map(|code| (code, *of_pools.get(code).unwrap_or(&0) as i64));
        family(&mut encoder, ("pool_problems", "Pools that an operator must act on"), "problem", counts)?;
        let states = [HolderState::Waiting, HolderState::Stopping, HolderState::Absent];
        let counts = states.map(|state| (state.to_string(), *holds.get(&state).unwrap_or(&0) as i64));
        let about = ("room_holds", "Pods for which CPU, memory and ports are held on a node");
        family(&mut encoder, about, "state", counts)?;
        encode_pools(&mut encoder, &pools)
    }
}

fn encode_pools(encoder: &mut DescriptorEncoder<'_>, pools: &[PoolRow]) -> fmt::Result {
    for (index, (name, help)) in POOL_GAUGES.into_iter().enumerate() {
        let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
        for PoolRow { labels: [node, pool, source], bytes, .. } in pools {
            let Some(&bytes) = bytes.get(index) else { continue };
            let labels = [("node", &*escape_controls(node)), ("pool", &*escape_controls(pool)), ("source", source)];
            family.encode_family(&labels)?.encode_gauge(&i64::try_from(bytes).unwrap_or(i64::MAX))?;
        }
    }
    // A pool can serve several classes, so a class is no label of the pool's own series.
    let help = "1 for each class that draws on a pool, to sum pools by class and zone";
    let mut family = encoder.encode_descriptor("pool_class", help, None, MetricType::Gauge)?;
    for PoolRow { labels: [node, pool, source], zone, classes, .. } in pools {
        for class in classes {
            let labels = [("node", node), ("pool", pool), ("source", source), ("class", class), ("zone", zone)];
            family
                .encode_family(&labels.map(|(label, value)| (label, escape_controls(value))))?
                .encode_gauge(&1_i64)?;
        }
    }
    Ok(())
}
