//! `berth plan`: simulates new manifests, lost or added nodes and growing volumes, and says whether all pods would run.

mod losses;
mod manifests;
mod report;

use std::collections::BTreeSet;

use itertools::Itertools;
pub(super) use losses::each_loss;
use losses::{Lost, Trials, addition_for, domains_of};
use manifests::Manifests;
pub use report::{Addition, Loss, Outcome, PlanResult, StuckPods};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::damage::{Allowances, LastCopy, LossCase, note_on_readiness};
use super::{Question, Unanswerable, node_named, require_fresh, require_in_dump, require_label, unchecked_in};
use crate::cluster::Cluster;
use crate::manifest::is_default;
use crate::placement::model::{Name, Ratio, Set, kinds};
use crate::simulation::{ClusterSnapshot, Effort, PendingPods, Verdict, after_tied, grow, new_last_copies, simulate};
use crate::text::truncate;

/// The most bytes of manifests in one plan. While it is read, an object can take fifty times the size of its text.
pub const MAX_MANIFEST_BYTES: u64 = 4 << 20;
/// The most nodes that `--add` may add.
const MAX_ADDED: usize = 5000;
/// The largest percentage that `--grow` takes.
const MAX_GROWTH: f64 = 100_000.0;

#[derive(clap::Args, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Plan {
    /// A node, or all with a label, is gone with its data [may be repeated]
    #[arg(long, value_name = "NODE|KEY=VALUE")]
    lose: Vec<String>,

    /// Lose the nodes with each value of this label in turn
    #[arg(long, value_name = "KEY")]
    lose_any: Option<String>,

    /// Add empty copies of a node, such as 2:node-a [may be repeated]
    #[arg(long, value_name = "COUNT:NODE")]
    add: Vec<String>,

    /// Every local volume grows by this much, where it is
    #[arg(long, value_name = "PERCENT", allow_hyphen_values = true)]
    grow: Option<String>,

    /// Accept the loss of last copies, and ask only whether the pods would run again
    #[arg(long)]
    #[serde(skip_serializing_if = "is_default")]
    allow_data_loss: bool,

    /// Accept a workload that keeps a majority of its replicas, but cannot rebuild the others
    #[arg(long)]
    #[serde(skip_serializing_if = "is_default")]
    allow_degraded: bool,

    /// For the manifests that name none [default: "default"]
    #[arg(skip)]
    namespace: Option<String>,

    /// The name and the text of each file.
    #[arg(skip)]
    #[serde(skip)]
    pub manifests: Vec<(String, String)>,
}

/// One `--add`: so many empty copies of a node.
struct AddedNodes<'a> {
    count: usize,
    like: &'a str,
}

fn invalid(message: String) -> Unanswerable {
    Unanswerable::Invalid(message)
}

impl Question for Plan {
    const PATH: &str = "/v1/plan";

    type Answer = PlanResult;

    fn answer(&self, cluster: &Cluster) -> Result<PlanResult, Unanswerable> {
        self.answer_with(cluster, &|_, _| {})
    }

    fn answer_with(&self, cluster: &Cluster, progress: &dyn Fn(usize, usize)) -> Result<PlanResult, Unanswerable> {
        let Manifests { mut proposal, skipped, .. } = self.read_manifests()?;
        let growth = self.growth()?;
        let additions = self.additions()?;
        require_fresh(cluster)?;
        require_in_dump(cluster, kinds::PODS)?;
        require_in_dump(cluster, kinds::CLAIMS)?;
        let (mut state, now) = cluster.copy();
        proposal.create_objects(&mut state, now);
        let mut snapshot = ClusterSnapshot::new(state, now);
        let mut unchecked = BTreeSet::from_iter(unchecked_in(cluster, snapshot.facts()));
        if !skipped.is_empty() {
            unchecked.insert(format!("The manifests' objects of these kinds: {}.", skipped.iter().join(", ")));
        }
        for AddedNodes { count, like } in additions {
            let model = node_named(snapshot.index(), like)?;
            for _ in 0..count {
                snapshot.add_copy(model, &[]);
            }
        }
        let lost: Vec<_> = self.lose.iter().map(|text| Lost::named(&snapshot, text)).try_collect()?;
        let lose_any = self.lose_any.as_deref().map(Name::from);
        if let Some(lose_any) = &lose_any {
            require_label(snapshot.index(), lose_any)?;
        }

        let mut pending_pods = PendingPods::due(&mut snapshot);
        pending_pods.apply(&mut snapshot, proposal);
        for lost in &lost {
            pending_pods.lose(&mut snapshot, &lost.nodes);
        }
        let has_stalled_rollout = pending_pods.start_rollouts(&mut snapshot);
        let mut pods = pending_pods.pods();
        let (shortages, unchecked_growth) = grow(&mut snapshot, growth);

        let (mut result, simulated) = snapshot.with_fork(|snapshot| {
            let simulated = simulate(snapshot, pods.clone(), Effort::FULL);
            let placements = report::placements(snapshot, &simulated);
            let left = report::leftovers(snapshot, &simulated);
            let outcome = Outcome { stuck: report::stuck_pods(snapshot, &simulated), ..Outcome::default() };
            (PlanResult { outcome, placements, left, ..PlanResult::default() }, simulated)
        });
        if !has_stalled_rollout {
            result.outcome.addition = addition_for(&mut snapshot, &pods, &simulated, &lost.iter().collect_vec());
        }
        let allowances = Allowances { allow_data_loss: self.allow_data_loss, allow_degraded: self.allow_degraded };
        let lost_nodes = lost.iter().flat_map(|lost| &lost.nodes).copied().collect_vec();
        let case = LossCase { nodes: &lost_nodes, pods: &pods, simulated: &simulated, effort: Effort::FULL };
        let assessment = allowances.assess(&mut snapshot, case);
        result.outcome.damage = assessment.damage;

        if let Some(lose_any) = &lose_any {
            // A pod that is stuck already has been reported once.
            let stuck = simulated.stuck.iter().filter(|it| it.verdict != Verdict::Depends).flat_map(|it| &it.pods);
            let stuck = Set::from_iter(stuck.map(|pod| &pod.key));
            pods.retain(|pod| !stuck.contains(&pod.key));
            pending_pods.doubts.extend(snapshot.doubt_of_losing(lose_any, &pods));
            let domains = domains_of(&snapshot, lose_any);
            let new_claims =
                new_last_copies(&mut snapshot, &pods, &domains).into_iter().map(|it| LastCopy::of_new(it, lose_any));
            result.outcome.damage.last_copies.extend(new_claims);
            let pods = after_tied(&mut snapshot, pods);
            let mut trials =
                Trials { snapshot: &mut snapshot, pods: &pods, lost: &lost, allowances, unchecked: &mut unchecked };
            result.losses_tried = domains.len();
            (result.accepted_losses, result.losses) = trials
                .lose_each(lose_any, domains, progress)
                .into_iter()
                .partition(|loss| loss.verdict == Verdict::Yes);
        }

        let mut verdict = assessment.verdict.max(allowances.verdict_on(&result.outcome.damage.last_copies));
        for loss in &result.losses {
            verdict = verdict.max(loss.verdict);
        }
        if !pending_pods.doubts.is_empty() {
            verdict = verdict.max(Verdict::Unknown);
        }
        if !shortages.is_empty() {
            verdict = Verdict::No;
        }
        if result.outcomes().any(|outcome| !outcome.damage.last_copies.is_empty()) {
            unchecked.extend(note_on_readiness(snapshot.index()));
        }
        unchecked.extend(assessment.doubts);
        unchecked.extend(
            [simulated.doubts, simulated.assumptions, pending_pods.doubts, pending_pods.notes, unchecked_growth]
                .into_iter()
                .flatten(),
        );
        Ok(PlanResult {
            fits: verdict == Verdict::Yes,
            verdict,
            shortages: shortages.into_iter().map(Into::into).collect(),
            allowed: allowances.into(),
            unchecked: unchecked.into_iter().collect(),
            ..result
        })
    }

    fn url(&self) -> String {
        format!("{}?{}", Self::PATH, serde_html_form::to_string(self).unwrap_or_default())
    }

    fn body(&self) -> Option<String> {
        Some(self.manifests.iter().map(|(_, text)| text).join("\n---\n"))
    }
}

impl Plan {
    pub fn in_namespace(self, namespace: String) -> Self {
        Self { namespace: Some(namespace), ..self }
    }

    /// Whether the question is well formed, which needs no cluster.
    pub fn check(&self) -> Result<(), Unanswerable> {
        self.read_manifests()?;
        self.growth()?;
        self.additions()?;
        Ok(())
    }

    fn read_manifests(&self) -> Result<Manifests, Unanswerable> {
        let mut manifests = Manifests::default();
        for (name, text) in &self.manifests {
            manifests
                .read(text, self.namespace.as_deref().unwrap_or("default"))
                .map_err(|error| invalid(format!("{name}: {error}")))?;
        }
        manifests.check_size().map_err(invalid)?;
        Ok(manifests)
    }

    /// `--grow` as a factor: 1.2 for `20%`.
    fn growth(&self) -> Result<Ratio, Unanswerable> {
        let text = self.grow.as_deref().unwrap_or("0").trim();
        match text.strip_suffix('%').unwrap_or(text).parse::<f64>() {
            Ok(percent) if (0.0..=MAX_GROWTH).contains(&percent) => Ok(Ratio::new(1.0 + percent / 100.0)),
            _ => Err(invalid(format!("grow: {:?} is not a percentage from 0 to {MAX_GROWTH}", truncate(text, 40)))),
        }
    }

    fn additions(&self) -> Result<Vec<AddedNodes<'_>>, Unanswerable> {
        let mut additions = Vec::new();
        for text in &self.add {
            let malformed =
                || invalid(format!("add: {:?} is not a count and a node, such as 2:node-a", truncate(text, 300)));
            let (count, node) = text.split_once(':').ok_or_else(malformed)?;
            let count: u32 = count.trim().parse().map_err(|_| malformed())?;
            additions.push(AddedNodes { count: count as usize, like: node.trim() });
        }
        if additions.iter().map(|added| added.count).sum::<usize>() > MAX_ADDED {
            return Err(invalid(format!("add: at most {MAX_ADDED} nodes can be added")));
        }
        Ok(additions)
    }
}
