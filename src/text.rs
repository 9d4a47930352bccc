//! Makes users' text fit for a message, a terminal or a URL: bounded, and unable to act on whatever displays it.

use std::borrow::Cow;
use std::fmt::Display;

use itertools::Itertools;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// Whether a character acts on a display: control characters, line breaks, and those that reverse the direction of
/// text.
fn is_active(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn replace_active(text: &str, test: fn(char) -> bool, escape: fn(char) -> String) -> Cow<'_, str> {
    if !text.contains(test) {
        return text.into();
    }
    text.chars().map(|c| if test(c) { escape(c) } else { c.to_string() }).collect::<String>().into()
}

/// Writes each character that would act on a display as a Rust escape, such as `\n`.
pub fn escape_controls(text: &str) -> Cow<'_, str> {
    replace_active(text, is_active, |c| c.escape_default().to_string())
}

/// JSON escapes only the first 32 control characters by itself.
pub fn escape_controls_in_json(json: &str) -> Cow<'_, str> {
    replace_active(json, |c| c > ' ' && is_active(c), |c| format!("\\u{:04x}", u32::from(c)))
}

/// Percent-encodes text for a path segment or a query value.
pub fn in_url(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_');
    utf8_percent_encode(text, RESERVED).to_string()
}

/// One word of a command that people paste. Only a name with a NUL cannot be quoted, and no real object has one.
pub fn in_shell(word: &str) -> Cow<'_, str> {
    shlex::try_quote(word).unwrap_or_default()
}

pub fn pretty_json(value: &impl serde::Serialize) -> String {
    format!("{}\n", escape_controls_in_json(&serde_json::to_string_pretty(value).unwrap_or_default()))
}

/// At most `limit` characters, with an ellipsis if there were more.
pub fn truncate(text: &str, limit: usize) -> String {
    let mut chars = text.chars();
    let head: String = chars.by_ref().take(limit).collect();
    if chars.next().is_some() { head + "..." } else { head }
}

/// Lists at most `most` items, and counts the rest: `a, b and 3 more`.
pub fn first_few(items: &[impl Display], most: usize) -> String {
    let shown = items.iter().take(most).join(", ");
    if items.len() > most { format!("{shown} and {} more", items.len() - most) } else { shown }
}

/// Such as `1 pod` or `3 pods`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// `; did you mean "x"?` for the nearest of some names, or nothing if none is near.
pub fn suggestion<'a>(typed: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let typed = truncate(typed, 256).to_lowercase();
    let rated = known.into_iter().map(|name| (strsim::jaro_winkler(&typed, &name.to_lowercase()), name));
    let nearest = rated.filter(|(likeness, _)| *likeness > 0.75).max_by(|a, b| a.0.total_cmp(&b.0));
    nearest.map(|(_, name)| format!("; did you mean {name:?}?")).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_become_text() {
        assert_eq!(escape_controls("é\x1b[2J\n\u{202e}"), r"é\u{1b}[2J\n\u{202e}");
    }

    #[test]
    fn only_near_names_are_suggested() {
        assert_eq!(suggestion("headrom", ["lag", "headroom"]), "; did you mean \"headroom\"?");
        assert_eq!(suggestion("colour", ["lag", "headroom"]), "");
    }
}
