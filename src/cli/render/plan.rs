//! The text of `berth plan`.

use itertools::Itertools;

use super::page::Page;
use super::{MAX_ROWS, Render, obstacle_row, size};
use crate::answers::plan::{Addition, Loss, Outcome, PlanResult, StuckPods};
use crate::placement::model::{CPU, quantity_of};
use crate::simulation::{BYPASSES_BERTH, Verdict};
use crate::text::{counted, first_few};

const MAX_NAMES: usize = 5;

impl Render for PlanResult {
    fn is_yes(&self) -> bool {
        self.fits
    }

    fn render(&self) -> String {
        let placements = self.placements.iter().take(MAX_ROWS);
        let placements = placements.map(|it| {
            let evicting = if it.evicts.is_empty() {
                String::new()
            } else {
                format!(", evicting {}", first_few(&it.evicts, MAX_NAMES))
            };
            [it.pod.clone(), format!("{}{evicting}", it.node)]
        });
        let left = self.left.iter().filter(|it| it.changed).take(MAX_ROWS).map(|it| {
            let pools = it.pools.iter().map(|pool| format!("{} {}", pool.pool, size(pool.available_bytes))).join(", ");
            let cpu = it.cpu_millis.map(|millis| quantity_of(CPU, millis));
            [it.node.clone(), cpu.unwrap_or_default(), it.memory_bytes.map(size).unwrap_or_default(), pools]
        });
        let shortages =
            self.shortages.iter().take(MAX_ROWS).map(|it| [first_few(&it.claims, MAX_NAMES), it.reason.clone()]);
        let refused = self.refused.iter().take(MAX_ROWS);
        let refused = refused.map(|it| [format!("{} {}", it.kind, first_few(&it.names, MAX_NAMES)), it.reason.clone()]);
        let waiting =
            format!("Left out, as they do not run now either: {}.", first_few(&self.already_waiting, MAX_NAMES));
        let is_cut = [
            self.refused.len(),
            self.placements.len(),
            self.left.len(),
            self.shortages.len(),
            self.outcome.stuck.len(),
        ]
        .into_iter()
        .chain(self.outcomes().flat_map(|it| [it.damage.last_copies.len(), it.damage.degraded.len()]))
        .any(|rows| rows > MAX_ROWS);
        let page = Page::default()
            .line(self.summary())
            .table(["REFUSED", "WHY"], refused)
            .table(["CLAIMS THAT CANNOT GROW", "WHY"], shortages)
            .outcome(&self.outcome);
        let (detailed, others): (Vec<_>, Vec<_>) =
            self.losses.iter().partition(|it| it.outcome.stuck.iter().any(|it| !it.obstacles.is_empty()));
        let page = detailed.into_iter().fold(page, |page, loss| page.line(describe(loss)).outcome(&loss.outcome));
        page.lines(others.into_iter().chain(&self.accepted_losses).map(describe))
            .unknowns(&self.not_checked, self.verdict)
            .table(["POD", "NODE"], placements)
            .table(["NODE", "CPU LEFT", "MEMORY LEFT", "DISK LEFT"], left)
            .allowances(self.allowed, self.outcomes().map(|outcome| &outcome.damage))
            .line_if(!self.already_waiting.is_empty(), waiting)
            .line_if(is_cut, format!("Tables are cut at {MAX_ROWS} rows; -o json has all."))
            .notes(&self.not_checked)
            .finish()
    }
}

impl PlanResult {
    fn summary(&self) -> String {
        let Outcome { stuck, damage, .. } = &self.outcome;
        let stuck = count(stuck, self.verdict);
        let loses_data = |outcome: &Outcome| {
            !self.allowed.data_loss && outcome.damage.last_copies.iter().any(|it| it.verdict == self.verdict)
        };
        let after_losses = |test: &dyn Fn(&Loss) -> bool| {
            let failed = self.losses.iter().filter(|loss| loss.verdict == self.verdict && test(loss));
            let values = failed.map(|loss| &loss.value).collect_vec();
            if values.is_empty() {
                return None;
            }
            Some(format!(
                "after the loss of {} of {}: {}",
                values.len(),
                self.losses_tried,
                first_few(&values, MAX_NAMES)
            ))
        };
        let order = "It depends on the order of arrival, and on the nodes that are chosen";
        match self.verdict {
            Verdict::Yes => self.summary_of_yes(),
            Verdict::Unknown => "It is unknown whether everything would run, and keep its data.".into(),
            Verdict::No if loses_data(&self.outcome) => {
                format!("No, the last copy of {} would be lost.", damage.lost_claims())
            }
            Verdict::No if !self.refused.is_empty() => "No, the API server would refuse a part of it.".into(),
            Verdict::No if let Some(after) = after_losses(&|loss| loses_data(&loss.outcome)) => {
                format!("No, a last copy would be gone {after}.")
            }
            Verdict::No if stuck > 0 && !damage.is_only_degraded(stuck) => {
                format!("No, {} would not run.", counted(stuck, "pod"))
            }
            Verdict::No if stuck > 0 && !self.allowed.degraded => {
                format!("No, {} would be degraded.", damage.degraded_workloads())
            }
            Verdict::No if let Some(after) = after_losses(&|loss| !is_only_degraded(&loss.outcome)) => {
                format!("No, not everything would run {after}.")
            }
            Verdict::No if let Some(after) = after_losses(&|_| true) => {
                format!("No, a workload would be degraded {after}.")
            }
            Verdict::No => "No, not every claim could grow.".into(),
            Verdict::Depends if loses_data(&self.outcome) => {
                format!("It depends on the nodes that are chosen: one loss could take all of {}.", damage.lost_claims())
            }
            Verdict::Depends
                if self.outcome.stuck.iter().flat_map(|it| &it.obstacles).any(|it| it.code == BYPASSES_BERTH) =>
            {
                "It depends on the nodes that are chosen, by a scheduler that does not call Berth.".into()
            }
            Verdict::Depends if stuck > 0 => format!("{order}. There is a way to run everything."),
            Verdict::Depends if let Some(after) = after_losses(&|_| true) => format!("{order}, {after}."),
            Verdict::Depends => format!("{order}."),
        }
    }

    fn summary_of_yes(&self) -> String {
        let mut summary = "Yes, everything would run".to_owned();
        if self.outcomes().any(|outcome| !outcome.damage.degraded.is_empty()) {
            summary += " or keep a majority";
        }
        if self.losses_tried > 0 {
            summary += &format!(", after any one of {} losses", self.losses_tried);
        }
        if self.outcomes().any(|outcome| !outcome.damage.last_copies.is_empty()) {
            summary += ", but data would be lost";
        }
        summary + "."
    }
}

/// How many stuck pods have this verdict.
fn count(stuck: &[StuckPods], verdict: Verdict) -> usize {
    stuck.iter().filter(|it| it.verdict == verdict).map(|it| it.pods.len()).sum()
}

fn is_only_degraded(outcome: &Outcome) -> bool {
    outcome.damage.is_only_degraded(outcome.stuck.iter().map(|it| it.pods.len()).sum())
}

/// One sentence on what a loss would do.
fn describe(Loss { value, verdict, outcome, .. }: &Loss) -> String {
    let mut effects = Vec::new();
    if !outcome.damage.last_copies.is_empty() {
        effects.push(format!("the last copy of {} would be lost", outcome.damage.lost_claims()));
    }
    let pods = first_few(&outcome.stuck.iter().flat_map(|it| &it.pods).collect_vec(), MAX_NAMES);
    match outcome.stuck.iter().map(|it| it.verdict).max() {
        Some(Verdict::No) => effects.push(format!("{pods} would not run")),
        Some(Verdict::Depends) => effects.push(format!("{pods} would not run in some orders")),
        _ => {}
    }
    if !outcome.damage.degraded.is_empty() {
        effects.push(format!("{} would be degraded", outcome.damage.degraded_workloads()));
    }
    if *verdict == Verdict::Unknown || effects.is_empty() {
        effects.push("the outcome is unknown".into());
    }
    format!("Without {value}, {}.", effects.join(", and "))
}

impl Page {
    fn outcome(self, Outcome { stuck, addition, damage }: &Outcome) -> Self {
        let rows = stuck.iter().take(MAX_ROWS).flat_map(|it| {
            let pods =
                first_few(&it.pods, MAX_NAMES) + if it.verdict == Verdict::Depends { " (in some orders)" } else { "" };
            let causes = it
                .obstacles
                .iter()
                .map(obstacle_row)
                .pad_using(1, |_| [String::new(), "there is no node".into(), String::new()]);
            causes.map(move |[nodes, cause, holders]| [pods.clone(), nodes, cause, holders])
        });
        let advice = stuck.iter().flat_map(|it| it.advice.iter().zip(it.pods.first().into_iter().cycle()));
        let addition = addition.as_ref().map(|Addition { add, verdict }| {
            let caveat = if *verdict == Verdict::Yes { "" } else { ", though not surely in every order" };
            format!("The smallest addition that was found to do{caveat}: --add {}", add.join(" --add "))
        });
        self.damage(damage)
            .table(["STUCK", "NODES", "CAUSE", "HELD BY"], rows)
            .lines(addition)
            .list("What would help:", advice.map(|(advice, pod)| format!("{pod}: {advice}")))
    }
}
