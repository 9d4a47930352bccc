//! The text of `berth doctor`.

use itertools::Itertools;

use super::page::Page;
use super::{NOT_CHECKED, Render};
use crate::answers::doctor::{Diagnosis, Finding};

/// How many consequences with one code are printed for a finding. The JSON has all.
const MAX_CONSEQUENCES: usize = 15;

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
    for (_, alike) in &finding.consequences.iter().chunk_by(|it| &it.code) {
        let alike = alike.collect_vec();
        lines.extend(alike.iter().take(MAX_CONSEQUENCES).map(|it| format!("- {}: {}", it.subject, it.problem)));
        if alike.len() > MAX_CONSEQUENCES {
            lines.push(format!("- And {} more like that, which -o json lists.", alike.len() - MAX_CONSEQUENCES));
        }
    }
    lines.push(format!("Fix: {}", finding.fix));
    lines.push(format!("Run: {}", finding.command));
    lines
}
