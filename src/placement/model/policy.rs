use std::collections::BTreeMap;
use std::time::Duration;

use super::durations::{ABSENT_POD_HOLD, ROOM_HOLD};
use super::names::Name;
use super::scaling::{Autoscaler, Autoscalers};

/// The operator's settings for every class.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Policies {
    pub default: Policy,
    pub classes: BTreeMap<Name, Policy>,
    pub reservation_pods: ReservationPods,
    /// The one that is asked for nodes.
    pub autoscaler: Option<Autoscaler>,
    /// Those whose marks against scale-down go on nodes with data.
    pub node_marks: Autoscalers,
    /// Whether Berth takes off its marks that are not wanted. One that is only being tried out leaves an install's alone.
    pub removes_node_marks: bool,
}

/// The pods by which room is held against other schedulers, and across a restart.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum ReservationPods {
    #[default]
    Ignored,
    /// For a command, which decides nothing and so may believe those of any namespace.
    Read,
    Kept {
        namespace: Name,
        /// Those that do not call Berth.
        schedulers: Vec<Name>,
        /// The Role with which they are deleted.
        owner: Option<Name>,
    },
}

impl ReservationPods {
    pub fn are_believed_in(&self, asked: &Name) -> bool {
        self.namespace().map_or(*self == Self::Read, |own| own == asked)
    }

    pub fn namespace(&self) -> Option<&Name> {
        if let Self::Kept { namespace, .. } = self { Some(namespace) } else { None }
    }
}

impl Policies {
    pub fn of(&self, class: &Name) -> &Policy {
        self.classes.get(class).unwrap_or(&self.default)
    }

    pub fn holds_room(&self) -> bool {
        self.classes.values().chain([&self.default]).any(|policy| !policy.room_hold.is_zero())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub headroom: Headroom,
    pub strategy: Strategy,
    pub thin_overcommit: Ratio,
    pub multiplier: Ratio,
    /// Classes with the same name here share a pool, and classes with different names do not.
    pub pool: Option<Name>,
    /// On each node, for a class whose driver publishes no figure.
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
            strategy: Strategy::Spread,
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

#[derive(Clone, Copy, Debug, PartialEq, derive_more::Display)]
#[display(rename_all = "lowercase")]
pub enum Strategy {
    Spread,
    Pack,
    /// Packs, but leaves volumes room to grow for as long as the class has plenty.
    Auto,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Headroom {
    Bytes(u64),
    /// Of the pool's estimated size.
    Share(Ratio),
}

impl Headroom {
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

    pub fn divide(self, bytes: i128) -> i128 {
        (bytes * Self::ONE.0).checked_div(self.0).unwrap_or(bytes)
    }
}
