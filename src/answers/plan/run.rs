//! The steps of one plan: apply the change, grow the volumes, place the pods, and try each loss.

use itertools::Itertools;

use super::losses::{Lost, Risks, Trials, addition_for, domains_of};
use super::manifests::Manifests;
use super::report::{self, Loss, PlanResult};
use super::{AddedNodes, Plan};
use crate::answers::caveats::Caveats;
use crate::answers::damage::{Allowances, LastCopy, LossCase, note_on_readiness};
use crate::answers::{Unanswerable, node_named, require_label, snapshot_ignoring, unchecked_in};
use crate::cluster::Cluster;
use crate::placement::model::{Ignored, Name, Pod, Ratio, Set};
use crate::simulation::{
    Bystanders, ClusterSnapshot, Effort, PendingPods, Quotas, Verdict, after_tied, grow, new_last_copies, simulate,
};

pub(super) struct Run {
    snapshot: ClusterSnapshot,
    pending: PendingPods,
    bystanders: Option<Bystanders>,
    quotas: Quotas,
    lost: Vec<Lost>,
    has_stalled_rollout: bool,
    allowances: Allowances,
    caveats: Caveats,
    result: PlanResult,
}

impl Run {
    /// Makes the change in a snapshot, up to the moment at which the scheduler has the new pods.
    ///
    /// The order matters. Bystanders are found before anything changes. Rollouts start once added and lost nodes have
    /// settled the room, and admission then sees every pod that is to be made.
    pub fn new(
        plan: &Plan,
        cluster: &Cluster,
        manifests: Manifests,
        additions: &[AddedNodes<'_>],
    ) -> Result<Self, Unanswerable> {
        let Manifests { mut proposal, unknowns, notes, counts, .. } = manifests;
        let (mut state, now) = cluster.copy();
        let changes_objects = !proposal.objects.is_empty();
        let mut refusals = proposal.create_objects(&mut state, now);
        let mut snapshot = ClusterSnapshot::new(state, now);
        snapshot.ignored = Ignored::new(&plan.ignore);
        let mut caveats = Caveats::new(&snapshot);
        caveats.notes.extend(unchecked_in(cluster, snapshot.facts()).into_iter().chain(notes));
        caveats.add(unknowns);
        caveats.add(counts.check(snapshot.index(), &mut refusals));

        let mut pending = PendingPods::due(&mut snapshot);
        let mut bystanders = None;
        if changes_objects {
            let mut before = snapshot_ignoring(cluster, &plan.ignore);
            let due = PendingPods::due(&mut before);
            bystanders = Some(Bystanders::find(&mut before, due));
        } else if plan.has_change() {
            bystanders = Some(Bystanders::find(&mut snapshot, pending.clone()));
        }
        if bystanders.is_some() {
            pending.excuse_doubts();
        }
        let mut added = Set::default();
        for AddedNodes { count, like } in additions {
            let model = node_named(snapshot.index(), like)?;
            added.extend((0..*count).filter_map(|_| snapshot.add_copy(model, &[])));
        }
        let lost: Vec<_> = plan.lose.iter().map(|text| Lost::named(&snapshot, text, &added)).try_collect()?;
        pending.apply(&mut snapshot, proposal);
        for lost in &lost {
            pending.lose(&mut snapshot, &lost.nodes);
        }
        let has_stalled_rollout = pending.start_rollouts(&mut snapshot);
        let quotas = pending.admit(&snapshot);
        if let Some(bystanders) = &mut bystanders {
            bystanders.set_aside(&mut pending);
        }

        caveats.add(std::mem::take(&mut pending.unknowns));
        caveats.notes.append(&mut pending.notes);
        if !pending.unread.is_empty() {
            caveats.add_unread(cluster, "Admission", &Vec::from_iter(pending.unread.iter().copied()));
        }
        let allowances = Allowances { allow_data_loss: plan.allow_data_loss, allow_degraded: plan.allow_degraded };
        let result = PlanResult {
            refused: refusals.into_iter().chain(pending.refusals.drain(..)).map(Into::into).collect(),
            already_waiting: bystanders.iter().flat_map(|it| &it.keys).map(ToString::to_string).collect(),
            allowed: allowances.into(),
            ..PlanResult::default()
        };
        Ok(Self { snapshot, pending, bystanders, quotas, lost, has_stalled_rollout, allowances, caveats, result })
    }

    pub fn grow(&mut self, growth: Ratio) {
        let (shortages, unknowns) = grow(&mut self.snapshot, growth, &mut self.quotas);
        self.result.shortages = shortages.into_iter().map(Into::into).collect();
        self.caveats.add(unknowns);
    }

    /// Simulates the pods, and assesses the loss of the nodes that `--lose` names. The placements are undone.
    pub fn place_pods(&mut self) {
        let Self { snapshot, pending, result, .. } = self;
        let pods = pending.pods();
        let mut simulated = snapshot.with_fork(|snapshot| {
            let simulated = simulate(snapshot, pods.clone(), Effort::FULL);
            result.placements = report::placements(snapshot, &simulated);
            result.left = report::leftovers(snapshot, &simulated);
            result.outcome.stuck = report::stuck_pods(snapshot, &simulated);
            simulated
        });
        if !self.has_stalled_rollout {
            result.outcome.addition = addition_for(snapshot, &pods, &simulated, &self.lost.iter().collect_vec());
        }
        let nodes = self.lost.iter().flat_map(|lost| &lost.nodes).copied().collect_vec();
        let case = LossCase { nodes: &nodes, pods: &pods, simulated: &simulated, effort: Effort::FULL };
        let assessment = self.allowances.assess(snapshot, case);
        result.verdict = assessment.verdict;
        result.outcome.damage = assessment.damage;
        self.caveats.add(assessment.unknowns);
        self.caveats.add_simulation(&simulated);

        // A pod that is stuck has been reported, and is left out of any further loss.
        for stuck in simulated.stuck.drain(..).filter(|stuck| stuck.verdict != Verdict::Depends) {
            for pod in stuck.pods {
                pending.pods.remove(&pod.key);
            }
        }
        if result.outcome.stuck.is_empty() {
            self.look_for_risks();
        }
    }

    fn look_for_risks(&mut self) {
        let risks = Risks { bystanders: self.bystanders.as_ref(), untouched: &self.pending.untouched };
        if let Some(stuck) = risks.among(&mut self.snapshot, &self.pending.pods()) {
            self.result.verdict = self.result.verdict.max(Verdict::Depends);
            self.result.outcome.stuck.push((&stuck).into());
        }
    }

    /// Loses the nodes with each value of the label in turn.
    pub fn lose_each(&mut self, key: &Name, progress: &dyn Fn(usize, usize)) -> Result<(), Unanswerable> {
        let Self { snapshot, caveats, result, .. } = self;
        require_label(snapshot.index(), key)?;
        let pods = self.pending.pods();
        caveats.add(snapshot.doubt_of_losing(key, &pods));
        let domains = domains_of(snapshot, key);
        let new_claims = new_last_copies(snapshot, &pods, &domains);
        result.outcome.damage.last_copies.extend(new_claims.into_iter().map(|it| LastCopy::of_new(it, key)));
        result.losses_tried = domains.len();
        let pods = after_tied(snapshot, pods);
        let losses = self.trials(&pods).lose_each(key, domains, progress).into_iter();
        (self.result.accepted_losses, self.result.losses) = losses.partition(|loss| loss.verdict == Verdict::Yes);
        Ok(())
    }

    /// The verdict that `--lose` would give on each value of the label, without its causes.
    pub fn judge_each_loss(&mut self, key: &Name, max_pods: usize) -> Vec<Loss> {
        let domains = domains_of(&self.snapshot, key);
        let pods = self.pending.pods();
        self.trials(&pods).judge_each(domains, max_pods)
    }

    fn trials<'a>(&'a mut self, pods: &'a [Pod]) -> Trials<'a> {
        let Self { snapshot, pending, bystanders, lost, allowances, caveats, .. } = self;
        if let Some(bystanders) = bystanders {
            bystanders.keep_those_that_a_loss_could_help(snapshot);
        }
        let risks = Risks { bystanders: bystanders.as_ref(), untouched: &pending.untouched };
        Trials { snapshot, pods, lost, risks, allowances: *allowances, caveats }
    }

    pub fn finish(self) -> PlanResult {
        let Self { snapshot, allowances, mut caveats, result, .. } = self;
        let mut verdict = result.verdict.max(allowances.verdict_on(&result.outcome.damage.last_copies));
        for loss in &result.losses {
            verdict = verdict.max(loss.verdict);
        }
        if !result.shortages.is_empty() || !result.refused.is_empty() {
            verdict = Verdict::No;
        }
        if result.outcomes().any(|outcome| !outcome.damage.last_copies.is_empty()) {
            caveats.notes.extend(note_on_readiness(snapshot.index()));
        }
        let (verdict, not_checked) = caveats.finish(verdict);
        PlanResult { fits: verdict == Verdict::Yes, verdict, not_checked, ..result }
    }
}
