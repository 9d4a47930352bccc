//! Builds a command's text from lines, lists and tables.

use comfy_table::{Table, presets};

use super::{MAX_ROWS, NOT_CHECKED};
use crate::answers::caveats::NotChecked;
use crate::placement::model::Set;
use crate::simulation::Verdict;
use crate::text::escape_controls;

/// Paragraphs with a blank line between them. Empty ones are left out. All text passes through here, and has its
/// control characters escaped.
#[derive(Default)]
pub struct Page(Vec<String>);

impl Page {
    pub fn lines(mut self, lines: impl IntoIterator<Item = String>) -> Self {
        let text = String::from_iter(lines.into_iter().map(|line| format!("{}\n", escape_controls(&line))));
        if !text.is_empty() {
            self.0.push(text);
        }
        self
    }

    pub fn line(self, line: String) -> Self {
        self.lines([line])
    }

    pub fn line_if(self, condition: bool, line: String) -> Self {
        if condition { self.line(line) } else { self }
    }

    pub fn list(self, heading: &str, items: impl IntoIterator<Item = String>) -> Self {
        let items: Vec<_> = items.into_iter().map(|item| format!("  {item}")).collect();
        if items.is_empty() { self } else { self.lines([heading.to_owned()].into_iter().chain(items)) }
    }

    pub fn table<const N: usize>(mut self, header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Self {
        let mut table = Table::new();
        table.load_style(presets::NOTHING).set_header(header);
        table.add_rows(
            rows.into_iter().map(|row| {
                row.map(|cell| if cell.is_empty() { "-".into() } else { escape_controls(&cell).into_owned() })
            }),
        );
        for column in table.column_iter_mut() {
            column.set_padding((0, 3));
        }
        if !table.is_empty() {
            self.0.push(table.trim_fmt() + "\n");
        }
        self
    }

    /// The unknowns with their ids, and then all else that was not checked.
    pub fn not_checked(self, not_checked: &NotChecked) -> Self {
        self.table_of_unknowns(not_checked).notes(not_checked)
    }

    /// Like [`Self::not_checked`], for a command that takes `--ignore`.
    pub fn ignorable(self, not_checked: &NotChecked, verdict: Verdict) -> Self {
        self.unknowns(not_checked, verdict).notes(not_checked)
    }

    /// The first half of [`Self::ignorable`].
    pub fn unknowns(self, not_checked: &NotChecked, verdict: Verdict) -> Self {
        let hint = "--ignore ID takes an unknown to be in order, once you have checked it by other means.";
        self.table_of_unknowns(not_checked)
            .line_if(verdict == Verdict::Unknown && !not_checked.unknowns.is_empty(), hint.into())
    }

    /// What was not checked, besides the unknowns.
    pub fn notes(self, NotChecked { unknowns, unchecked }: &NotChecked) -> Self {
        let reasons = Set::from_iter(unknowns.iter().map(|unknown| &unknown.reason));
        self.list(NOT_CHECKED, unchecked.iter().filter(|it| !reasons.contains(it)).cloned())
    }

    fn table_of_unknowns(self, not_checked: &NotChecked) -> Self {
        let rows = not_checked.unknowns.iter().take(MAX_ROWS).map(|it| [it.id.clone(), it.reason.clone()]);
        self.table(["UNKNOWN", "WHY"], rows)
    }

    pub fn finish(self) -> String {
        self.0.join("\n")
    }
}
