//! The text of `berth doctor`.

use super::page::Page;
use super::{NOT_CHECKED, Render};
use crate::answers::doctor::{Diagnosis, Finding};

/// How many consequences of one finding are printed. The JSON has all.
const MAX_CONSEQUENCES: usize = 20;

impl Render for Diagnosis {
    fn is_yes(&self) -> bool {
        self.healthy
    }

    fn render(&self) -> String {
        let page = Page::default().line_if(self.healthy, "No problems found.".into());
        let page =
            self.findings.iter().fold(page, |page, it| page.list(&format!("{}: {}", it.severity, it.id), lines_of(it)));
        page.line_if(self.ignored > 0, format!("Ignored: {}.", self.ignored))
            .list(NOT_CHECKED, self.unchecked.clone())
            .finish()
    }
}

fn lines_of(finding: &Finding) -> Vec<String> {
    let mut lines = vec![finding.problem.clone()];
    let shown = finding.consequences.iter().take(MAX_CONSEQUENCES);
    lines.extend(shown.map(|it| format!("- {}: {}", it.subject, it.problem)));
    let more = finding.consequences.len().saturating_sub(MAX_CONSEQUENCES);
    if more > 0 {
        lines.push(format!("- And {more} more, which -o json lists."));
    }
    lines.push(format!("Fix: {}", finding.fix));
    lines.push(format!("Run: {}", finding.command));
    lines
}
