use itertools::Itertools;

use super::page::Page;
use super::{NOT_CHECKED, Render, obstacle_row, size};
use crate::answers::plan::{Addition, Loss, Outcome, Outlook, StuckPods};
use crate::forecast::Verdict;
use crate::placement::model::{CPU, quantity_of};
use crate::text::first_few;

/// Of each table. The JSON has them all.
const MOST_ROWS: usize = 200;
const MOST_NAMES: usize = 5;

impl Render for Outlook {
    fn is_yes(&self) -> bool {
        self.fits
    }

    fn render(&self) -> String {
        let placements = self.placements.iter().take(MOST_ROWS);
        let placements = placements.map(|it| {
            let evicting = if it.evicts.is_empty() {
                String::new()
            } else {
                format!(", evicting {}", first_few(&it.evicts, MOST_NAMES))
            };
            [it.pod.clone(), format!("{}{evicting}", it.node)]
        });
        let left = self.left.iter().take(MOST_ROWS).map(|it| {
            let pools = it.pools.iter().map(|pool| format!("{} {}", pool.pool, size(pool.available_bytes))).join(", ");
            let cpu = it.cpu_millis.map(|millis| quantity_of(CPU, millis));
            [it.node.clone(), cpu.unwrap_or_default(), it.memory_bytes.map(size).unwrap_or_default(), pools]
        });
        let shortages =
            self.shortages.iter().take(MOST_ROWS).map(|it| [first_few(&it.claims, MOST_NAMES), it.reason.clone()]);
        let is_cut = [self.placements.len(), self.left.len(), self.shortages.len(), self.outcome.stuck.len()]
            .into_iter()
            .any(|rows| rows > MOST_ROWS);
        let page = Page::default()
            .line(self.summary())
            .table(["POD", "NODE"], placements)
            .table(["NODE", "CPU LEFT", "MEMORY LEFT", "DISK LEFT"], left)
            .table(["CLAIMS THAT CANNOT GROW", "WHY"], shortages)
            .outcome(&self.outcome);
        let (detailed, others): (Vec<_>, Vec<_>) =
            self.losses.iter().partition(|it| it.outcome.stuck.iter().any(|it| !it.obstacles.is_empty()));
        let page = detailed.into_iter().fold(page, |page, loss| page.line(describe(loss)).outcome(&loss.outcome));
        page.lines(others.into_iter().map(describe))
            .lines(is_cut.then(|| format!("Tables are cut at {MOST_ROWS} rows; -o json has all.")))
            .list(NOT_CHECKED, self.unchecked.clone())
            .finish()
    }
}

impl Outlook {
    fn summary(&self) -> String {
        let stuck = count(&self.outcome.stuck, self.verdict);
        let lost = self.losses.iter().filter(|loss| loss.verdict == self.verdict).map(|loss| &loss.value).collect_vec();
        let after_loss =
            format!("after the loss of {} of {}: {}", lost.len(), self.losses_tried, first_few(&lost, MOST_NAMES));
        match self.verdict {
            Verdict::Yes if self.losses_tried > 0 => format!("Yes, everything would run, after any one of {} losses.", self.losses_tried),
            Verdict::Yes => "Yes, everything would run.".into(),
            Verdict::No if stuck > 0 => format!("No, {stuck} pod{} would not run.", if stuck == 1 { "" } else { "s" }),
            Verdict::No if lost.is_empty() => "No, not every claim could grow.".into(),
            Verdict::No => format!("No, not everything would run {after_loss}."),
            Verdict::Depends if stuck > 0 => "It depends on the order of arrival, and on the nodes that are chosen. There is a way to run everything.".into(),
            Verdict::Depends => format!("It depends on the order of arrival, and on the nodes that are chosen, {after_loss}."),
            Verdict::Unknown => "It is unknown whether everything would run.".into(),
        }
    }
}

fn count(stuck: &[StuckPods], verdict: Verdict) -> usize {
    stuck.iter().filter(|it| it.verdict == verdict).map(|it| it.pods.len()).sum()
}

fn describe(Loss { value, verdict, outcome }: &Loss) -> String {
    let pods = first_few(&outcome.stuck.iter().flat_map(|it| &it.pods).collect_vec(), MOST_NAMES);
    match verdict {
        Verdict::No => format!("Without {value}, {pods} would not run."),
        Verdict::Depends => format!("Without {value}, {pods} would not run in some orders."),
        Verdict::Yes | Verdict::Unknown => format!("Without {value}, the outcome is unknown."),
    }
}

impl Page {
    fn outcome(self, Outcome { stuck, addition }: &Outcome) -> Self {
        let rows = stuck.iter().take(MOST_ROWS).flat_map(|it| {
            let pods =
                first_few(&it.pods, MOST_NAMES) + if it.verdict == Verdict::Depends { " (in some orders)" } else { "" };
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
        self.table(["STUCK", "NODES", "CAUSE", "HELD BY"], rows)
            .lines(addition)
            .list("What would help:", advice.map(|(advice, pod)| format!("{pod}: {advice}")))
    }
}
