//! The answer about some pods together.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// From the best to the worst.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Serialize,
    Deserialize,
    JsonSchema,
    derive_more::Display,
)]
#[serde(rename_all = "lowercase")]
#[display(rename_all = "lowercase")]
pub enum Verdict {
    /// In every order, whichever nodes are chosen.
    #[default]
    Yes,
    /// In some orders or on some nodes, and not otherwise.
    Depends,
    Unknown,
    /// In no order.
    No,
}
