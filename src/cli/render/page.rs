//! Builds a command's text from lines, lists and tables.

use comfy_table::{Table, presets};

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

    pub fn finish(self) -> String {
        self.0.join("\n")
    }
}
