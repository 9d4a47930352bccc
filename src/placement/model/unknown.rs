//! What decides an answer although Berth cannot judge it, and which of those a user has chosen to ignore.

use std::fmt::Display;

/// One reason for the verdict `unknown`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Unknown {
    /// A code and a subject, such as `NoCapacity/local-path`. It is the same in every run, so a pipeline can ignore it.
    pub id: String,
    /// A whole sentence.
    pub reason: String,
}

impl Unknown {
    pub fn new(code: &str, subject: impl Display, reason: impl Into<String>) -> Self {
        Self { id: format!("{code}/{subject}"), reason: reason.into() }
    }

    /// For a field of an object's spec that Berth [does not judge](super::fields).
    pub fn of_field(kind: &str, object: impl Display, field: &str) -> Self {
        let reason = format!("{kind} {object} has spec.{field}, which may matter and which Berth does not judge.");
        Self::new("UnjudgedField", format_args!("{kind}/{field}"), reason)
    }

    /// For a class whose space cannot be checked.
    pub fn of_capacity(class: &str) -> Self {
        let reason = format!("No capacity is reported or declared for class {class}, so space was not checked.");
        Self::new("NoCapacity", class, reason)
    }

    /// How an answer mentions it once it is ignored.
    pub fn as_ignored(&self) -> String {
        format!("Ignored, as {}: {}", self.id, self.reason)
    }
}

/// The values of `--ignore`. Each is an id, or the start of ids up to a `/`.
#[derive(Clone, Default)]
pub struct Ignored(Vec<String>);

impl Ignored {
    /// A value may have several ids, with commas between them.
    pub fn new(values: &[String]) -> Self {
        let ids = values.iter().flat_map(|ids| ids.split(','));
        Self(ids.map(|id| id.trim().trim_end_matches('/').to_owned()).collect())
    }

    pub fn covers(&self, id: &str) -> bool {
        let mut rests = self.0.iter().filter_map(|start| id.strip_prefix(start));
        rests.any(|rest| rest.is_empty() || rest.starts_with('/'))
    }
}
