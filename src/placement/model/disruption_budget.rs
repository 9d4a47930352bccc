//! A PodDisruptionBudget.

use super::labels::Selector;

#[derive(Clone, Debug, PartialEq)]
pub struct DisruptionBudget {
    pub selector: Selector,
    pub min_available: Option<IntOrPercent>,
    pub max_unavailable: Option<IntOrPercent>,
    /// `unhealthyPodEvictionPolicy` is `AlwaysAllow`.
    pub always_evicts_unhealthy: bool,
    /// Absent in a hand-written object, and while it is older than the spec.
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
    pub fn rounded_up(self, all: u64) -> u64 {
        match self {
            Self::Pods(pods) => pods.into(),
            Self::Percent(percent) => all.saturating_mul(percent.into()).div_ceil(100),
        }
    }

    pub fn rounded_down(self, all: u64) -> u64 {
        match self {
            Self::Pods(pods) => pods.into(),
            Self::Percent(percent) => all.saturating_mul(percent.into()) / 100,
        }
    }
}
