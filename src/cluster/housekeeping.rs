//! Everything that the passing of time calls for: effects, the review of refused pods, and the audit.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use tokio::time::MissedTickBehavior;
use tracing::warn;

use super::Cluster;
use crate::placement::effects::Effect;

const TICK: Duration = Duration::from_millis(100);
/// The most time that a tick spends on refused pods, so that many of them slow their own review and not the scheduler.
const REVIEW_TIME: Duration = Duration::from_millis(10);
/// The table slots that a tick audits: 150,000 claims take about 13 minutes.
const AUDIT_BATCH: usize = 20;

pub async fn run(cluster: Arc<Cluster>) {
    let mut ticks = tokio::time::interval(TICK);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        tokio::select! {
            _ = ticks.tick() => tick(&cluster).await,
            () = cluster.work.notified() => {}
        }
        for effect in cluster.with(|state, now| state.effects(now)) {
            tokio::spawn(carry_out(cluster.clone(), effect));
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
            self.wake_housekeeping();
            tokio::time::sleep(TICK / 10).await;
        }
    }
}

/// Reviews some refused pods, audits a batch of objects, and notes the heartbeat that `/healthz` reads.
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

async fn carry_out(cluster: Arc<Cluster>, effect: Effect) {
    match effect {
        Effect::ReadOffer(offer, claims) => {
            let began = cluster.now();
            let reads = join_all(claims.into_iter().map(|claim| cluster.read_claim(claim))).await;
            let reads = reads.into_iter().collect::<Result<Vec<_>, _>>().ok();
            cluster.with(|state, now| state.offer_read(offer, began, reads.as_deref(), now));
            cluster.changed.notify_waiters();
        }
        Effect::Record(write) => cluster.write_record(write).await,
        Effect::WakeClaim(wake) => cluster.wake_claim(wake).await,
        Effect::WakePod(wake) => cluster.mark_pod(wake, Some(cluster.now())).await,
        Effect::Steer(wake, node) => cluster.steer(wake, &node).await,
        Effect::Unmark(wake) => cluster.mark_pod(wake, None).await,
        Effect::Reserve(pod) => cluster.reserve(*pod).await,
        Effect::Renew(key, note) => cluster.renew(key, *note).await,
        Effect::Release(key, uid, note) => cluster.release(key, uid, *note).await,
        Effect::Nudge(requests) => cluster.nudge(requests).await,
    }
}
