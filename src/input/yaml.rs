//! How each kind of YAML file is parsed.

use serde::de::DeserializeOwned;
use serde_saphyr::DuplicateKeyPolicy;

use super::{Error, without_position};

/// Without aliases, JSON is at most this much longer than the same in YAML.
const EXPANSION: usize = 6;
/// What aliases may add: enough for thousands of objects that share a template.
const ALIASED_BYTES: usize = 16 << 20;
const ALIASED_NODES: usize = 500_000;

/// The rules by which a YAML file is read.
#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    /// As kubectl reads it, the later of two equal keys winning. `yes` and `010` stay text until a field says what
    /// they are, since people leave the quotes off `thinProvision: yes`.
    Dump,
    /// Berth's own configuration: the same, but a repeated key is an error.
    Config,
    /// As kube-scheduler reads its file: `no` is false, `010` is 8, and a repeated key is an error.
    Scheduler,
}

impl Dialect {
    /// Every document in the text.
    pub fn parse<T: DeserializeOwned>(self, text: &str) -> Result<Vec<T>, Error> {
        serde_saphyr::from_multiple_with_options(text, self.options(text)).map_err(|error| yaml_error(&error, 1))
    }

    /// The budget follows the size of the text, so that only depth and aliases can exhaust it.
    pub fn options(self, text: &str) -> serde_saphyr::Options {
        serde_saphyr::options! {
            budget: serde_saphyr::budget! {
                max_events: usize::MAX,
                max_nodes: text.len() + ALIASED_NODES,
                max_total_scalar_bytes: max_expanded_bytes(text),
                max_aliases: usize::MAX,
                max_merge_keys: usize::MAX,
                // It would refuse a hundred objects that share one template.
                enforce_alias_anchor_ratio: false,
                max_depth: 128,
                // kubectl writes no anchors, and the default lets a file of 500 bytes take most of a second.
                max_recorded_anchor_events: 50_000,
            },
            duplicate_keys: if self == Self::Dump { DuplicateKeyPolicy::PassThrough } else { DuplicateKeyPolicy::Error },
            strict_booleans: self != Self::Scheduler,
            leading_zero_numbers_as_strings: self != Self::Scheduler,
            legacy_octal_numbers: self == Self::Scheduler,
            non_finite_float_policy: serde_saphyr::NonFiniteFloatPolicy::AsString,
            emit_comments: false,
            with_snippet: false,
        }
    }
}

/// The most bytes that a text may come to once its aliases are expanded.
pub fn max_expanded_bytes(text: &str) -> usize {
    text.len().saturating_mul(EXPANSION).saturating_add(ALIASED_BYTES)
}

/// `first_line` is where the parsed text starts in its file.
pub fn yaml_error(error: &serde_saphyr::Error, first_line: usize) -> Error {
    let message = error.without_snippet().render_with_formatter(&serde_saphyr::UserMessageFormatter);
    let line = first_line + error.location().map_or(0, |location| (location.line() as usize).saturating_sub(1));
    syntax_error(line, &message)
}

pub fn syntax_error(line: usize, message: &str) -> Error {
    Error { line, message: crate::text::truncate(without_position(message), 300) }
}
