//! A PodDisruptionBudget, reduced to what tells whether a pod may be evicted.

use super::labels::Selector;

/// The spec and status of a PodDisruptionBudget.
#[derive(Clone, Debug, PartialEq)]
pub struct DisruptionBudget {
    pub selector: Selector,
    pub min_available: Option<IntOrPercent>,
    pub max_unavailable: Option<IntOrPercent>,
    /// `unhealthyPodEvictionPolicy` is `AlwaysAllow`.
    pub always_evicts_unhealthy: bool,
    /// Absent in a hand-written object, and while the status is older than the spec.
    pub status: Option<BudgetStatus>,
}

/// What the disruption controller has counted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct BudgetStatus {
    pub disruptions_allowed: u64,
    pub current_healthy: u64,
    pub desired_healthy: u64,
}

/// A number of pods, or a share of all of them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum IntOrPercent {
    Pods(u32),
    Percent(u32),
}

impl IntOrPercent {
    /// The number of pods out of `all`, with a percentage rounded up.
    pub fn rounded_up(self, all: u64) -> u64 {
        match self {
            Self::Pods(pods) => pods.into(),
            Self::Percent(percent) => all.saturating_mul(percent.into()).div_ceil(100),
        }
    }

    /// The number of pods out of `all`, with a percentage rounded down.
    pub fn rounded_down(self, all: u64) -> u64 {
        match self {
            Self::Pods(pods) => pods.into(),
            Self::Percent(percent) => all.saturating_mul(percent.into()) / 100,
        }
    }
}
