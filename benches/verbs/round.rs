//! One round: a new cluster, a new Berth, and every measurement once.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{bail, ensure};
use clap::value_parser;
use tokio::runtime::Builder;
use tokio::time::sleep;

use crate::connection::Connection;
use crate::echo::Echo;
use crate::mock::{Api, Calls, Cluster, Replica};
use crate::plans::{self, PlanTimes};
use crate::scheduler::{Case, Scheduler, Timings};
use crate::subject::Subject;

/// Pods placed before timing starts, while both servers' buffers grow.
const WARM_UP: usize = 10;
/// Time for the latest changes to reach Berth and make their records due.
const SETTLING: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(600);

#[derive(clap::Args)]
pub struct Load {
    /// Pods placed in a round, and so the number of timings of each verb. Whole Nodes get a fifth as many.
    #[arg(long, default_value_t = 300, value_parser = value_parser!(u32).range(5..))]
    pub pods: u32,
    /// Changes a second to pods, nodes and claims, at every size and throughout the round.
    #[arg(long, default_value_t = 1000, value_parser = value_parser!(u32).range(1..))]
    pub changes: u32,
    /// Seconds without requests over which the CPU for a change is measured.
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u64).range(1..))]
    pub cpu_seconds: u64,
    /// For a binary that has no `/v1/plan`.
    #[arg(long)]
    pub without_plans: bool,
    /// Leave out the StatefulSet that every three replicas have, to see what those cost.
    #[arg(long)]
    pub without_sets: bool,
}

pub struct Round {
    pub timings: BTreeMap<Case, Timings>,
    pub start_up: Duration,
    pub start_up_cpu: Duration,
    pub records_rewritten: usize,
    pub cpu_a_change: Duration,
    pub changes_a_second: f64,
    pub calls_a_claim: CallsAClaim,
    pub offer_waits: f64,
    pub preemptions_put_off: usize,
    pub relist: Duration,
    pub peak_bytes_when_ready: u64,
    pub peak_bytes_after_requests: u64,
    pub peak_bytes_after_relist: u64,
    pub peak_bytes_after_whole_nodes: u64,
    pub plans: Option<PlanTimes>,
    pub peak_bytes_after_plans: u64,
}

/// Berth's calls to the API server, divided by the claims placed.
pub struct CallsAClaim {
    pub records: f64,
    pub bindings: f64,
    pub other_writes: f64,
    pub reads: f64,
}

pub fn run(nodes: usize, load: &Load) -> anyhow::Result<Round> {
    // The mock has threads of its own, so that no timing includes a turn of its work.
    let mock = Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    let cluster = Arc::new(Cluster::new(nodes, !load.without_sets));
    let api = mock.block_on(Api::serve(cluster.clone()))?;
    mock.spawn(cluster.clone().churn(load.changes));
    let client = Builder::new_current_thread().enable_all().build()?;
    let started = Instant::now();
    let mut berth = Subject::start(&api.kubeconfig())?;
    let round = client.block_on(measure(&mut berth, started, &cluster, &api, load));
    round.inspect_err(|_| eprintln!("Berth's log:\n{}", berth.log()))
}

async fn measure(
    berth: &mut Subject,
    started: Instant,
    cluster: &Cluster,
    api: &Api,
    load: &Load,
) -> anyhow::Result<Round> {
    until("Berth is ready", async || Ok(berth.is_ready().await)).await?;
    let (start_up, start_up_cpu, peak_bytes_when_ready) = (started.elapsed(), berth.cpu(), berth.peak_bytes());
    settle(berth).await?;
    let records_rewritten = api.take_calls().claim_patches.len();

    let (began, cpu, changes) = (Instant::now(), berth.cpu(), cluster.changes());
    sleep(Duration::from_secs(load.cpu_seconds)).await;
    let changes = (cluster.changes() - changes) as f64;
    let (cpu_a_change, changes_a_second) =
        ((berth.cpu() - cpu).div_f64(changes), changes / began.elapsed().as_secs_f64());

    let mut pending = cluster.scale_up(WARM_UP + load.pods as usize + 1);
    let (never_placed, stateless) = (pending.pop().unwrap(), cluster.submit_stateless_pod());
    settle(berth).await?;
    api.take_calls();
    let echo = Echo::start(&berth.tls_dir(), Some(api.address))?;
    let to_berth = Connection::mutual_tls(berth.address(), &berth.tls_dir()).await?;
    let mut scheduler =
        Scheduler::new(cluster, to_berth, Connection::mutual_tls(echo.address(), &berth.tls_dir()).await?);
    for (position, &replica) in pending.iter().enumerate() {
        if position == WARM_UP {
            scheduler.timings.clear();
        }
        scheduler.preempt(replica).await?;
        scheduler.place(replica).await?;
        scheduler.pass_without_claims(&stateless).await?;
    }
    ensure!(scheduler.preemptions_put_off < pending.len() / 2, "most replies to preempt were empty");
    settle(berth).await?;
    let calls_a_claim = per_claim(&api.take_calls(), &pending);
    let (offer_waits, peak_bytes_after_requests) = (berth.metric("berth_offer_waits_total").await?, berth.peak_bytes());

    let (began, version) = (Instant::now(), api.expire_watches());
    until("every kind is listed again", async || Ok(api.all_watches_reached(version) && berth.is_ready().await))
        .await?;
    let (relist, peak_bytes_after_relist) = (began.elapsed(), berth.peak_bytes());

    // A scheduler sends either names or whole Nodes, so the memory for these is reported apart.
    scheduler.filter_whole_nodes(never_placed, load.pods as usize / 5).await?;
    let (peak_bytes_after_whole_nodes, asker) =
        (berth.peak_bytes(), Connection::mutual_tls(berth.address(), &berth.tls_dir()).await?);
    let plans = match load.without_plans {
        true => None,
        false => Some(plans::measure(&mut scheduler, asker, never_placed, cluster.nodes).await?),
    };
    Ok(Round {
        plans,
        peak_bytes_after_plans: berth.peak_bytes(),
        relist,
        peak_bytes_after_relist,
        peak_bytes_after_whole_nodes,
        timings: scheduler.timings,
        preemptions_put_off: scheduler.preemptions_put_off,
        start_up,
        start_up_cpu,
        records_rewritten,
        cpu_a_change,
        changes_a_second,
        calls_a_claim,
        offer_waits,
        peak_bytes_when_ready,
        peak_bytes_after_requests,
    })
}

fn per_claim(calls: &Calls, placed: &[Replica]) -> CallsAClaim {
    let records: usize = placed.iter().filter_map(|replica| calls.claim_patches.get(&replica.claim_key())).sum();
    let share = |count: usize| count as f64 / placed.len() as f64;
    CallsAClaim {
        records: share(records),
        bindings: share(calls.bindings),
        other_writes: share(calls.other_writes + calls.claim_patches.values().sum::<usize>() - records),
        reads: share(calls.reads),
    }
}

/// Waits until Berth has seen the latest changes and written the records that they call for.
async fn settle(berth: &Subject) -> anyhow::Result<()> {
    until("no record is due", async || {
        sleep(SETTLING).await;
        Ok(berth.metric("berth_records_due").await? == 0.0)
    })
    .await
}

async fn until(what: &str, mut holds: impl AsyncFnMut() -> anyhow::Result<bool>) -> anyhow::Result<()> {
    let began = Instant::now();
    while !holds().await? {
        if began.elapsed() > PATIENCE {
            bail!("gave up waiting until {what}");
        }
        sleep(Duration::from_millis(10)).await;
    }
    Ok(())
}
