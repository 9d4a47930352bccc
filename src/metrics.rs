//! Counters of what Berth does. Gauges are read from the state when they are scraped.

use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::placement::model::{Kind, Time};

type Label = (&'static str, &'static str);

pub struct Metrics {
    requests: Family<Served, Counter>,
    durations: Family<[Label; 1], Histogram>,
    refusals: Family<[Label; 1], Counter>,
    writes: Family<[Label; 2], Counter>,
    relists: Family<[Label; 1], Counter>,
    repairs: Counter,
    pub offer_waits: Counter,
    pub node_asks: Counter,
    pub evictions: Counter,
    pub certificate_expiry: Gauge,
    pub certificate_reload_failures: Counter,
    /// In Unix seconds, and 0 until a scheduler has called.
    client_certificate_expiry: Gauge,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, prometheus_client::encoding::EncodeLabelSet)]
struct Served {
    verb: &'static str,
    code: u16,
}

impl Default for Metrics {
    fn default() -> Self {
        let metrics = Self {
            requests: Family::default(),
            durations: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.000_25, 2.0, 15))),
            refusals: Family::default(),
            writes: Family::default(),
            relists: Family::default(),
            repairs: Counter::default(),
            offer_waits: Counter::default(),
            node_asks: Counter::default(),
            evictions: Counter::default(),
            certificate_expiry: Gauge::default(),
            certificate_reload_failures: Counter::default(),
            client_certificate_expiry: Gauge::default(),
        };
        // A series that appears with its first increment hides that increment from `rate`.
        for verb in ["filter", "prioritize", "preempt", "bind"] {
            drop(metrics.requests.get_or_create(&Served { verb, code: 200 }));
            drop(metrics.durations.get_or_create(&[("verb", verb)]));
        }
        for (kind, outcome) in itertools::iproduct!(
            ["record", "wake", "steer", "bind", "event", "hold", "ask", "mark", "evict"],
            ["ok", "conflict", "error"]
        ) {
            drop(metrics.writes.get_or_create(&[("kind", kind), ("outcome", outcome)]));
        }
        for kind in crate::placement::model::kinds::ESSENTIAL {
            drop(metrics.relists.get_or_create(&[("kind", kind)]));
        }
        metrics.refused("no-space", 0);
        metrics
    }
}

impl Metrics {
    pub fn register(&self, registry: &mut Registry) {
        registry.register("requests", "Requests, by verb and HTTP status", self.requests.clone());
        registry.register("request_duration_seconds", "Time to answer a verb, waits included", self.durations.clone());
        registry.register("refusals", "Nodes that filter refused, by reason", self.refusals.clone());
        registry.register("writes", "Writes to the API server", self.writes.clone());
        registry.register("relists", "Lists of a kind after its first", self.relists.clone());
        registry.register("repairs", "Differences found between derived state and the objects", self.repairs.clone());
        registry.register(
            "offer_waits",
            "Requests that waited to learn an earlier pod's node, or for a watch",
            self.offer_waits.clone(),
        );
        registry.register("node_asks", "Asks for a node that were opened or renewed", self.node_asks.clone());
        registry.register(
            "evictions",
            "Pods evicted from what was reserved for a pod with a local volume",
            self.evictions.clone(),
        );
        let expiry = self.certificate_expiry.clone();
        registry.register("certificate_expiry_timestamp_seconds", "When the server certificate expires", expiry);
        let failures = self.certificate_reload_failures.clone();
        registry.register("certificate_reload_failures", "Changed certificate files that could not be used", failures);
        registry.register(
            "client_certificate_expiry_timestamp_seconds",
            "When the certificate of the scheduler that called last expires, or 0",
            self.client_certificate_expiry.clone(),
        );
    }

    /// `expiry` is in Unix seconds.
    pub fn called_with_certificate(&self, expiry: i64) {
        self.client_certificate_expiry.set(expiry);
    }

    /// `None` until a scheduler has called.
    pub fn client_certificate_expiry(&self) -> Option<Time> {
        let seconds = self.client_certificate_expiry.get();
        if seconds == 0 { None } else { jiff::Timestamp::from_second(seconds).ok().map(Time::from) }
    }

    pub fn served(&self, verb: &'static str, code: u16, took: Duration) {
        self.requests.get_or_create(&Served { verb, code }).inc();
        self.durations.get_or_create(&[("verb", verb)]).observe(took.as_secs_f64());
    }

    pub fn refused(&self, reason: &'static str, nodes: u64) {
        self.refusals.get_or_create(&[("reason", reason)]).inc_by(nodes);
    }

    pub fn wrote(&self, kind: &'static str, outcome: &'static str) {
        self.writes.get_or_create(&[("kind", kind), ("outcome", outcome)]).inc();
    }

    pub fn relisted(&self, kind: Kind) {
        self.relists.get_or_create(&[("kind", kind)]).inc();
    }

    pub fn repaired(&self, count: u64) {
        self.repairs.inc_by(count);
    }
}
