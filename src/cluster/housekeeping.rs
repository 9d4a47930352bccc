//! Everything that the passing of time calls for: duties, the review of refused pods, and the audit.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::time::MissedTickBehavior;
use tracing::warn;

use super::Cluster;
use crate::placement::Duty;

const TICK: Duration = Duration::from_millis(100);
/// Of each tick, so that many refused pods slow their own review and not the scheduler.
const REVIEW_TIME: Duration = Duration::from_millis(10);
/// Slots a tick: 150,000 pods are audited in about 13 minutes.
const AUDIT_BATCH: u32 = 20;

pub async fn run(cluster: Arc<Cluster>) {
    let mut ticks = tokio::time::interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            _ = ticks.tick() => tick(&cluster).await,
            () = cluster.work.notified() => {}
        }
        for duty in cluster.with(|state, now| state.duties(now)) {
            tokio::spawn(carry_out(cluster.clone(), duty));
        }
    }
}

impl Cluster {
    /// Before the process ends: writes the records that are due, or were left for a bind or a lull.
    pub async fn flush_records(&self) {
        const DEADLINE: Duration = Duration::from_secs(2);
        let began = Instant::now();
        self.with(|state, _| state.hasten_records());
        while began.elapsed() < DEADLINE && self.with(|state, _| state.records_due()) > 0 {
            self.hurry();
            tokio::time::sleep(TICK / 10).await;
        }
    }
}

async fn tick(cluster: &Cluster) {
    let began = Instant::now();
    while began.elapsed() < REVIEW_TIME && cluster.with(|state, now| state.review_next_waiter(now)) {
        tokio::task::yield_now().await;
    }
    let (repairs, missed) = cluster.with(|state, now| (state.audit(AUDIT_BATCH, now), state.claims_need_relist(now)));
    if repairs > 0 {
        warn!(repairs, "derived state differed from the objects, and was repaired");
    }
    if missed {
        warn!("the watch of claims missed a change, so they are listed again");
        cluster.relist_claims.notify_one();
    }
    cluster.metrics.repaired(repairs + u64::from(missed));
    *cluster.heartbeat.lock() = cluster.now();
}

async fn carry_out(cluster: Arc<Cluster>, duty: Duty) {
    match duty {
        Duty::CheckOffer(offer, claims) => {
            let began = cluster.now();
            let reads = join_all(claims.into_iter().map(|claim| cluster.read_claim(claim))).await;
            let sightings = reads.into_iter().collect::<Result<Vec<_>, _>>().ok();
            cluster.with(|state, now| state.offer_checked(offer, began, sightings.as_deref(), now));
            cluster.changed.notify_waiters();
        }
        Duty::Record(write) => cluster.write_record(write).await,
        Duty::Wake(wake) => cluster.wake(wake).await,
        Duty::Nudge(nudge) => cluster.nudge(nudge).await,
    }
}
