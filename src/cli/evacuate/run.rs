//! Carries out `berth evacuate --yes`.
//!
//! It plans afresh before each move, from a view that watches keep current, and remembers nothing that a later run
//! would need. That view may lag, so the steps ask the API server again before they delete.

use std::io::Write;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use tokio::task::JoinSet;

use crate::answers::evacuate::{Evacuate, Evacuation, MoveRow, NextMove, Outcome};
use crate::cluster::{Cluster, LOCK_DURATION, ReleaseStep};
use crate::diagnostics::WorkloadId;
use crate::text::{escape_controls, first_few};

const BETWEEN_PLANS: Duration = Duration::from_secs(1);
const BETWEEN_LOOKS: Duration = Duration::from_millis(250);
const MAX_NAMES: usize = 5;

struct Run<'a> {
    cluster: &'a Cluster,
    evacuate: &'a Evacuate,
    /// The last plan.
    plan: Evacuation,
    done: Vec<MoveRow>,
    /// The workloads of `done`.
    moved: Vec<WorkloadId>,
    has_cordoned: bool,
    /// What it last said that it waits for.
    last_wait: String,
}

/// What came of one look at the cluster.
enum Turn {
    Moved,
    Wait(String),
    End(Outcome),
}

/// Returns the last plan, with the moves that were made before its own.
pub async fn carry_out(cluster: Arc<Cluster>, evacuate: &Evacuate, plan: Evacuation) -> Result<Evacuation> {
    let mut watches = JoinSet::new();
    cluster.spawn_watches(&mut watches).await;
    let mut run = Run {
        cluster: &cluster,
        evacuate,
        plan,
        done: Vec::new(),
        moved: Vec::new(),
        has_cordoned: false,
        last_wait: String::new(),
    };
    let outcome = run.until_the_end().await.map_err(|error| anyhow!("{error:#}. It is safe to run this again."))?;
    let Run { mut plan, done, .. } = run;
    plan.moves.retain(|row| done.iter().all(|other| other.volumes != row.volumes));
    plan.moves.splice(..0, done);
    Ok(Evacuation { outcome: Some(outcome), ..plan })
}

impl Run<'_> {
    async fn until_the_end(&mut self) -> Result<Outcome> {
        let mut waiting_since = Instant::now();
        loop {
            match self.take_turn().await? {
                Turn::Moved => {
                    // The watches need a moment to show the last writes.
                    tokio::time::sleep(BETWEEN_LOOKS).await;
                    waiting_since = Instant::now();
                }
                Turn::End(outcome) => return Ok(outcome),
                Turn::Wait(cause) if waiting_since.elapsed() >= self.evacuate.timeout => {
                    return Ok(Outcome::Stopped(cause));
                }
                Turn::Wait(cause) => {
                    self.say_waiting(cause);
                    tokio::time::sleep(BETWEEN_PLANS).await;
                }
            }
        }
    }

    async fn take_turn(&mut self) -> Result<Turn> {
        self.plan = match self.evacuate.plan(self.cluster, &self.moved) {
            Ok(plan) => plan,
            Err(stale) => return Ok(Turn::Wait(stale.to_string())),
        };
        let Some((next, row)) = self.plan.next.take().zip(self.plan.moves.first().cloned()) else {
            self.cordon().await?;
            return Ok(Turn::End(Outcome::Finished));
        };
        if self.done.iter().any(|done| done.volumes == row.volumes) {
            return Ok(Turn::Wait(format!("the cluster does not show yet that pod {} has moved", row.pod)));
        }
        if !row.begun
            && let Some(obstacle) = self.plan.obstacle()
        {
            return Ok(Turn::Wait(obstacle));
        }
        if !next.steps.is_empty()
            && let Some(cause) = row.waits_for
        {
            return Ok(Turn::Wait(cause));
        }
        self.cordon().await?;
        if next.is_primary {
            return Ok(Turn::Wait(format!("pod {} is still the primary", row.pod)));
        }
        if let Some(cause) = self.take_steps(&next, &row).await? {
            return Ok(Turn::Wait(cause));
        }
        self.finish(&next, row).await
    }

    async fn cordon(&mut self) -> Result<()> {
        if self.has_cordoned || !self.plan.cordons {
            return Ok(());
        }
        for node in &self.evacuate.origin.nodes {
            self.cluster.take_release_step(&ReleaseStep::Cordon(node.clone())).await?;
        }
        self.has_cordoned = true;
        say(&format!("Cordoned {}.", first_few(&self.plan.nodes, MAX_NAMES)));
        Ok(())
    }

    /// Keeps the volumes, deletes the claims and evicts the pod. Returns why not, if that must wait.
    async fn take_steps(&self, next: &NextMove, row: &MoveRow) -> Result<Option<String>> {
        if next.steps.is_empty() {
            // Without a cordon, only the notes keep the successor away, and they run out with the timeout.
            let renewals = if self.plan.cordons { Vec::new() } else { next.renewing_steps().collect() };
            return self.first_breach(renewals.iter()).await;
        }
        let workload = next.noted.workload();
        let pod = &next.noted.pod.name;
        // The first checks also run without the Lease, so that a wait for a budget writes nothing.
        let checks = next.steps.iter().take_while(|step| matches!(step, ReleaseStep::Check(_)));
        if let Some(cause) = self.first_breach(checks).await? {
            return Ok(Some(cause));
        }
        if let Some(cause) = self.cluster.lock_workload(&workload, pod).await? {
            return Ok(Some(cause));
        }
        say(&format!("Moving pod {} off {}, {}.", row.pod, row.from, self.count()));
        // The Lease is kept after a breach: a claim may have been deleted, which other runs have yet to see.
        self.first_breach(next.steps.iter()).await
    }

    async fn first_breach(&self, steps: impl Iterator<Item = &ReleaseStep>) -> Result<Option<String>> {
        for step in steps {
            if let Some(cause) = self.cluster.take_release_step(step).await? {
                return Ok(Some(cause));
            }
        }
        Ok(None)
    }

    /// Waits until the successor is Ready, and then closes the move.
    async fn finish(&mut self, next: &NextMove, row: MoveRow) -> Result<Turn> {
        let workload = next.noted.workload();
        let pod = &next.noted.pod.name;
        let began = Instant::now();
        let mut renewed = began;
        let node = loop {
            match self.cluster.read(|facts| next.noted.outcome(facts.index).map(ToString::to_string)) {
                Ok(node) => break node,
                Err(cause) if began.elapsed() >= self.evacuate.timeout => {
                    return Ok(Turn::End(Outcome::Stopped(cause)));
                }
                Err(cause) => self.say_waiting(cause),
            }
            if renewed.elapsed() >= LOCK_DURATION / 3 {
                // The move is in the cluster by now, where it holds other runs off without the Lease too.
                let _best_effort = self.cluster.lock_workload(&workload, pod).await;
                renewed = Instant::now();
            }
            tokio::time::sleep(BETWEEN_LOOKS).await;
        };
        // The notes go last, as they are how a later run finds this move.
        self.cluster.unlock_workload(&workload, pod).await?;
        for step in next.closing_steps() {
            self.cluster.take_release_step(&step).await?;
        }
        if self.plan.nodes.contains(&node) {
            return Ok(Turn::End(Outcome::Stopped(format!("the successor of pod {} is on {node} again", row.pod))));
        }
        say(&format!("Pod {} has moved to {node}.", row.pod));
        self.done.push(MoveRow { to: Some(node), done: true, obstacle: None, waits_for: None, ..row });
        self.moved.push(workload);
        Ok(Turn::Moved)
    }

    /// Such as `2 of 3`.
    fn count(&self) -> String {
        format!("{} of {}", self.done.len() + 1, self.done.len() + self.plan.moves.len())
    }

    fn say_waiting(&mut self, cause: String) {
        if cause != self.last_wait {
            say(&format!("  Waiting: {cause}."));
            self.last_wait = cause;
        }
    }
}

/// Progress goes to standard error, so that `-o json` stays one document.
fn say(line: &str) {
    let _nowhere_to_report = writeln!(std::io::stderr(), "{}", escape_controls(line));
}
