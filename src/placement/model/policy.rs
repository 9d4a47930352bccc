//! The operator's settings, as the core reads them.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Key;
use super::durations::{ABSENT_POD_HOLD, ROOM_HOLD};
use super::names::Name;
use super::scaling::{Autoscaler, Autoscalers};

/// The operator's settings for every class.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policies {
    pub default: Policy,
    pub classes: BTreeMap<Name, Policy>,
    pub reservation_pods: ReservationPods,
    /// The autoscaler that Berth sends scale-up requests to.
    pub autoscaler: Option<Autoscaler>,
    /// The autoscalers whose marks against scale-down go on nodes with data.
    pub node_marks: Autoscalers,
    /// Whether Berth removes its marks that are no longer wanted. A Berth that is only being tried out leaves those of
    /// an installed one alone.
    pub removes_node_marks: bool,
    /// What a command has found of a Berth that the chart has installed.
    pub installation: Option<Installation>,
    pub choosing: Choosing,
    pub smallest_sample: SmallestSample,
}

/// When filter passes only the node that Berth finds best, and so takes the choice from the scheduler's own scores.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Choosing {
    #[default]
    InBacklog,
    Never,
    /// A simulated history has too few pods for a backlog.
    #[cfg(test)]
    Always,
}

/// The scheduler looks at every node until it has found this many that pass its own filters. Only tests lower it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct SmallestSample(pub usize);

impl Default for SmallestSample {
    fn default() -> Self {
        Self(100)
    }
}

/// One release of the chart.
#[derive(Clone, Debug, PartialEq)]
pub enum Installation {
    Found {
        /// Its ConfigMap, unless `--config` has given the settings.
        settings_from: Option<Key>,
        /// Its own schedulers. Without any, it serves the cluster's.
        schedulers: Vec<Name>,
    },
    /// Berth's pods mount this ConfigMap, which could not be read.
    Unread(Key),
}

/// What Berth does with reservation pods, which make a reservation visible to other schedulers and carry it across a
/// restart.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum ReservationPods {
    #[default]
    Ignored,
    /// They are only read. This is for a command, which decides nothing and so may believe those of any namespace.
    Read,
    /// Berth writes them in this namespace, and believes no others.
    Kept {
        namespace: Name,
        /// The schedulers that do not call Berth.
        schedulers: Vec<Name>,
        /// The Role that owns the pods, so that they are deleted with it.
        owner: Option<Name>,
    },
}

impl ReservationPods {
    /// Whether a pod in this namespace is believed when it says that it is a reservation pod.
    pub fn are_believed_in(&self, asked: &Name) -> bool {
        match self {
            Self::Ignored => false,
            Self::Read => true,
            Self::Kept { namespace, .. } => namespace == asked,
        }
    }

    pub fn namespace(&self) -> Option<&Name> {
        if let Self::Kept { namespace, .. } = self { Some(namespace) } else { None }
    }
}

impl Policies {
    /// The class's own policy, or else the default.
    pub fn of(&self, class: &Name) -> &Policy {
        self.classes.get(class).unwrap_or(&self.default)
    }

    /// Whether any class reserves the requests of a pod that has left.
    pub fn holds_room(&self) -> bool {
        self.classes.values().chain([&self.default]).any(|policy| !policy.room_hold.is_zero())
    }
}

/// The operator's settings for one class.
#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub headroom: Headroom,
    pub strategy: Strategy,
    pub thin_overcommit: Ratio,
    /// Scales what each volume is charged.
    pub multiplier: Ratio,
    /// Classes with the same name here share a pool, and classes with different names do not.
    pub pool: Option<Name>,
    /// The pool's size on each node, for a class whose driver reports no capacity.
    pub pool_size: Option<u64>,
    /// Replaces the source's own lag.
    pub lag: Option<Duration>,
    pub absent_pod_hold: Duration,
    pub room_hold: Duration,
    pub ignored: bool,
    /// Replaces what Berth knows of the driver.
    pub restores_in_place: Option<bool>,
    /// Replaces the evidence on whether the volumes are on their nodes' own disks.
    pub local: Option<bool>,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            headroom: Headroom::Bytes(0),
            strategy: Strategy::Auto,
            thin_overcommit: Ratio::ONE,
            multiplier: Ratio::ONE,
            pool: None,
            pool_size: None,
            lag: None,
            absent_pod_hold: ABSENT_POD_HOLD,
            room_hold: ROOM_HOLD,
            ignored: false,
            restores_in_place: None,
            local: None,
        }
    }
}

/// How nodes are scored by their free space.
#[derive(Clone, Copy, Debug, PartialEq, derive_more::Display)]
#[display(rename_all = "lowercase")]
pub enum Strategy {
    Spread,
    Pack,
    /// Packs, but leaves volumes room to grow for as long as the class has plenty.
    Auto,
}

/// The space in a pool that new volumes must leave free.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Headroom {
    Bytes(u64),
    /// A share of the pool's estimated size.
    Share(Ratio),
}

impl Headroom {
    /// The headroom in bytes, for a pool of this size.
    pub fn of(self, size: i128) -> i128 {
        match self {
            Self::Bytes(bytes) => bytes.into(),
            Self::Share(share) => share.times(size),
        }
    }
}

/// A factor in millionths, so that sums of bytes stay exact.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ratio(i128);

impl Ratio {
    pub const ONE: Self = Self(1_000_000);

    pub fn new(factor: f64) -> Self {
        Self((factor.clamp(0.0, 1e6) * 1e6).round() as i128)
    }

    pub fn times(self, bytes: i128) -> i128 {
        if self == Self::ONE { bytes } else { bytes * self.0 / Self::ONE.0 }
    }

    /// `bytes` divided by the ratio. A ratio of zero leaves them as they are.
    pub fn divide(self, bytes: i128) -> i128 {
        (bytes * Self::ONE.0).checked_div(self.0).unwrap_or(bytes)
    }
}
