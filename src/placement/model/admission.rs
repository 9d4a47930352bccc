//! The objects by which the API server changes or refuses a new pod or claim.

use super::{Amounts, Name, ResourceMap, Selector, Toleration};

#[derive(Clone, Debug, PartialEq)]
pub struct ResourceQuota {
    pub hard: ResourceMap,
    /// What the quota controller has counted. A new or hand-written quota has nothing here.
    pub used: ResourceMap,
    /// `scopes` and `scopeSelector` together, with the name of each scope as a key.
    pub scopes: Selector,
}

/// One entry of a LimitRange's `spec.limits`, with the defaults that the API server fills in.
#[derive(Clone, Debug, PartialEq)]
pub struct LimitRangeItem {
    /// `Container`, `Pod` or `PersistentVolumeClaim`.
    pub applies_to: Name,
    pub min: ResourceMap,
    pub max: ResourceMap,
    pub default_limits: ResourceMap,
    pub default_requests: ResourceMap,
    /// `maxLimitRequestRatio`, in thousandths.
    pub max_ratio: ResourceMap,
}

/// What a RuntimeClass adds to its pods.
#[derive(Clone, Debug, PartialEq)]
pub struct RuntimeClass {
    pub overhead: Amounts,
    pub node_selector: Selector,
    pub tolerations: Box<[Toleration]>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PriorityClass {
    pub value: i32,
    pub may_preempt: bool,
    /// `globalDefault`.
    pub is_default: bool,
}
