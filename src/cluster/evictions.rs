//! Carries out the repairs of [`crate::repair`], through the Eviction API.

use std::sync::Arc;
use std::time::{Duration, Instant};

use http::Method;
use itertools::Itertools;
use serde_json::json;
use tracing::{info, warn};

use super::Cluster;
use super::api::{Api, Error};
use super::events::{self, Event};
use super::store::{WRITE_DEADLINE, path_of};
use crate::background::in_background;
use crate::placement::model::{Key, Map, Pod, Set, Time, Uid, kinds};
use crate::repair::{Repair, repairs};

const BETWEEN_ROUNDS: Duration = Duration::from_millis(500);
/// A Berth on standby evicts only the pods that it also chose in its last round, this long ago.
const BETWEEN_STANDBY_ROUNDS: Duration = Duration::from_secs(5);
/// The pause after a round is this many times the round's length, so that a repair that stays blocked costs little.
const REST_FACTOR: u32 = 4;
const LONGEST_REST: Duration = Duration::from_secs(15);
/// A pod whose eviction was refused is left alone for this long. So is one that was evicted, until the watch shows it.
const RESPITE: Duration = Duration::from_secs(15);

/// What one round of evictions remembers for the next. Pods are given by UID.
#[derive(Default)]
struct Evictor {
    /// Pods whose eviction was refused, and when they may be tried again.
    refused_until: Map<Uid, Time>,
    /// Pods that were evicted, which the watch may still show.
    evicted_until: Map<Uid, Time>,
    /// The victims that the last round chose.
    last_chosen: Set<Uid>,
}

pub async fn run(cluster: Arc<Cluster>, api: Api) {
    let mut evictor = Evictor::default();
    loop {
        let pause = evictor.round(&cluster, &api).await;
        tokio::time::sleep(pause).await;
    }
}

impl Evictor {
    /// Finds the repairs that are due and carries them out. Returns how long to pause.
    async fn round(&mut self, cluster: &Cluster, api: &Api) -> Duration {
        let has_reservations = cluster.read(|facts| {
            facts.index.views().stale_essential(facts.now).is_none() && facts.reservations.held_nodes().next().is_some()
        });
        if !has_reservations {
            return BETWEEN_ROUNDS;
        }
        let began = Instant::now();
        let is_on_standby = !cluster.with(|state, _| state.serves_the_scheduler());
        let (state, now) = cluster.copy();
        self.refused_until.retain(|_, until| now < *until);
        self.evicted_until.retain(|_, until| now < *until);
        let spared = self.refused_until.keys().copied().collect();
        let due = in_background(move || repairs(state, now, &spared)).await.unwrap_or_else(|error| {
            warn!(error, "a round of repairs failed");
            Vec::new()
        });
        let took = began.elapsed();

        let chosen = due.iter().flat_map(|repair| &repair.victims).map(|victim| victim.uid).collect();
        let chosen_before = std::mem::replace(&mut self.last_chosen, chosen);
        for repair in &due {
            let is_left_to_peer = is_on_standby && repair.victims.iter().any(|it| !chosen_before.contains(&it.uid));
            let is_done = repair.victims.iter().any(|victim| self.evicted_until.contains_key(&victim.uid));
            if !is_left_to_peer && !is_done && cluster.read(|facts| repair.is_still_due(facts)) {
                self.carry_out(cluster, api, repair).await;
            }
        }
        (took * REST_FACTOR).clamp(if is_on_standby { BETWEEN_STANDBY_ROUNDS } else { BETWEEN_ROUNDS }, LONGEST_REST)
    }

    /// Evicts a repair's victims in order, and stops at the first refusal.
    async fn carry_out(&mut self, cluster: &Cluster, api: &Api, repair: &Repair) {
        // To evict only some of the victims would be in vain, so a dry run asks about each first.
        if repair.victims.len() > 1 {
            for victim in &repair.victims {
                if evict(api, &victim.key, victim.uid, true).await.is_err() {
                    self.refused_until.insert(victim.uid, cluster.now() + RESPITE);
                    return;
                }
            }
        }
        let began = cluster.now();
        let mut evicted = Vec::new();
        for victim in &repair.victims {
            let result = evict(api, &victim.key, victim.uid, false).await;
            cluster.note_write("evict", "create", "pods/eviction", &victim.key, &result);
            if result.is_err() {
                self.refused_until.insert(victim.uid, cluster.now() + RESPITE);
                break;
            }
            self.evicted_until.insert(victim.uid, cluster.now() + RESPITE);
            evicted.push(victim);
        }
        if !evicted.is_empty() {
            cluster.with(|state, _| state.room_repaired(&repair.node, repair.entitled, began));
            cluster.metrics.evictions.inc_by(evicted.len() as u64);
            announce(cluster, api, repair, &evicted).await;
        }
    }
}

pub(super) async fn evict(api: &Api, pod: &Key, uid: Uid, dry_run: bool) -> Result<String, Error> {
    let eviction = json!({
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"namespace": pod.namespace, "name": pod.name},
        "deleteOptions": {"preconditions": {"uid": uid}},
    });
    let path = format!("{}/eviction{}", path_of(kinds::PODS, pod), if dry_run { "?dryRun=All" } else { "" });
    api.call(Method::POST, &path, Some(&eviction), WRITE_DEADLINE).await
}

/// Writes an event on each evicted pod, and one on the pod whose reservation they had taken.
async fn announce(cluster: &Cluster, api: &Api, Repair { holder, node, .. }: &Repair, evicted: &[&Pod]) {
    let names = evicted.iter().map(|victim| &victim.key).join(", ");
    info!(pod = ?holder.key.to_string(), node = ?&**node, evicted = ?names, "evicted pods from a reservation");
    let on = |pod: &Pod, reason, is_warning, message| Event {
        kind: "Pod",
        object: pod.key.clone(),
        uid: pod.uid,
        reason,
        is_warning,
        message,
    };
    for victim in evicted {
        let message = format!(
            "Evicted from {node}: it took CPU, memory or ports that were reserved for {}, whose local volume is there.",
            holder.key
        );
        events::write(cluster, api, &on(victim, "EvictedFromHeldRoom", true, message)).await;
    }
    let message = format!("Evicted {names}, which had taken what was reserved for this pod on {node}.");
    events::write(cluster, api, &on(holder, "RoomWonBack", false, message)).await;
}
