//! Gauges that are read from the state at each scrape, so that they cannot drift from it.

use std::fmt;
use std::sync::Arc;

use itertools::Itertools;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeGaugeValue};
use prometheus_client::metrics::MetricType;

use crate::autoscaling::asks_in;
use crate::cluster::Cluster;
use crate::diagnostics::{
    ClaimProblemKind, POOL_BROKEN, POOL_FULL, all_resource_reservations, claim_problems, disuse_of, pool_usages,
    problem_of_pool,
};
use crate::placement::filters::{Facts, HolderState};
use crate::placement::index::View;
use crate::placement::model::{Bytes, Name};
use crate::text::escape_controls;

const POOL_GAUGES: [(&str, &str); 6] = [
    ("pool_size_bytes", "The estimated size of a pool that is Kubernetes' to use"),
    ("pool_reported_free_bytes", "The driver's figure for a pool"),
    ("pool_committed_bytes", "A pool's volumes, pinned claims and pending growth"),
    ("pool_offered_bytes", "A pool's bytes that are on offer to pods"),
    ("pool_available_bytes", "What a new claim may take from a pool"),
    ("pool_unused_bytes", "A pool's volumes that nothing uses"),
];

pub struct Gauges(pub Arc<Cluster>);

impl fmt::Debug for Gauges {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Gauges")
    }
}

/// Each pool's node, name and source, with its figures in the order of [`POOL_GAUGES`] and the code of its problem.
fn pools(facts: Facts<'_>) -> Vec<([Name; 3], [Bytes; 6], Option<&'static str>)> {
    let rows = pool_usages(facts).map(|it| {
        let volumes = facts.capacity.same_store(it.id).flat_map(|(_, pool)| &pool.allocations);
        let unused = volumes.filter(|it| disuse_of(facts, it.owner).is_some()).map(|it| Bytes::from(it.bytes)).sum();
        let figures = [it.size, it.free, it.committed, it.offered, it.available, unused];
        (
            [it.place.clone(), it.key.name.clone(), it.key.source.clone()],
            figures,
            problem_of_pool(facts, &it).map(|it| it.code),
        )
    });
    rows.collect()
}

/// A gauge with one label.
fn family(
    encoder: &mut DescriptorEncoder<'_>,
    (name, help): (&str, &str),
    label: &str,
    values: impl IntoIterator<Item = (impl AsRef<str>, impl EncodeGaugeValue)>,
) -> fmt::Result {
    let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
    values.into_iter().try_for_each(|(of, value)| family.encode_family(&[(label, of.as_ref())])?.encode_gauge(&value))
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
        let (mut pools, problems, refusals) = (pools(facts), claim_problems(facts), facts.capacity.driver_refusals());
        let holds = all_resource_reservations(facts).counts_by(|(_, hold)| hold.state());
        // Overlapping segments could give two pools the same labels, and Prometheus refuses a repeated series.
        pools.sort_by(|a, b| a.0.cmp(&b.0));
        pools.dedup_by(|a, b| a.0 == b.0);

        let kept = facts.index.nodes().values().filter(|entry| !entry.node.marks.own.is_empty());
        let for_autoscalers = [
            (
                "node_asks_open",
                "Nodes that the autoscaler is being asked for",
                asks_in(facts.index).filter(|(_, note)| note.open).count(),
            ),
            ("nodes_kept", "Nodes that Berth has marked against scale-down", kept.count()),
        ];
        drop(copy);

        for (name, help, value) in plain.into_iter().chain(for_autoscalers) {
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
        let of_claims = problems.iter().counts_by(|problem| problem.trouble);
        let counts =
            ClaimProblemKind::ALL.map(|trouble| (trouble.code(), *of_claims.get(&trouble).unwrap_or(&0) as i64));
        family(&mut encoder, ("claim_problems", "Claims that an operator must act on"), "problem", counts)?;
        let of_pools = pools.iter().filter_map(|(.., problem)| *problem).counts();
        let counts = [POOL_BROKEN, POOL_FULL].map(|code| (code, *of_pools.get(code).unwrap_or(&0) as i64));
        family(&mut encoder, ("pool_problems", "Pools that an operator must act on"), "problem", counts)?;
        let states = [HolderState::Waiting, HolderState::Stopping, HolderState::Absent];
        let counts = states.map(|state| (state.to_string(), *holds.get(&state).unwrap_or(&0) as i64));
        let about = ("room_holds", "Pods for which CPU, memory and ports are held on a node");
        family(&mut encoder, about, "state", counts)?;
        for (index, (name, help)) in POOL_GAUGES.into_iter().enumerate() {
            let mut family = encoder.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for ([node, pool, source], bytes) in
                pools.iter().filter_map(|(labels, figures, _)| Some((labels, *figures.get(index)?)))
            {
                let labels = [("node", &*escape_controls(node)), ("pool", &*escape_controls(pool)), ("source", source)];
                family.encode_family(&labels)?.encode_gauge(&i64::try_from(bytes).unwrap_or(i64::MAX))?;
            }
        }
        Ok(())
    }
}
