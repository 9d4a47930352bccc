//! What a pod takes of a node besides its disks.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::names::Name;
use crate::quantity::human;

pub const CPU: &str = "cpu";
pub const MEMORY: &str = "memory";
pub const EPHEMERAL_STORAGE: &str = "ephemeral-storage";
pub const POD_COUNT: &str = "pods";
/// TopoLVM's webhook adds `<group>/capacity` to pods. No node has that resource, and schedulers are told to ignore it.
pub const IGNORED_RESOURCE_GROUPS: [&str; 2] = ["topolvm.io", "topolvm.cybozu.com"];
/// The resources that [`Amounts`] keeps inline.
const BASIC: [&str; 3] = [CPU, MEMORY, POD_COUNT];

/// A quantity of each resource, as in a `ResourceList`. CPU is in millicores.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "BTreeMap<Name, u64>", into = "BTreeMap<Name, u64>")]
pub struct Amounts {
    /// In the order of [`BASIC`], and inline because every filter call compares them on every node.
    basic: [u64; 3],
    others: BTreeMap<Name, u64>,
}

impl Amounts {
    /// Each resource whose amount is not zero.
    pub fn iter(&self) -> impl Iterator<Item = (&str, u64)> {
        let others = self.others.iter().map(|(name, amount)| (&**name, *amount));
        BASIC.into_iter().zip(self.basic).chain(others).filter(|(_, amount)| *amount > 0)
    }

    pub fn get(&self, resource: &str) -> u64 {
        self.iter().find(|(name, _)| *name == resource).map_or(0, |(_, amount)| amount)
    }

    pub fn set(&mut self, resource: &str, amount: u64) {
        match BASIC.iter().zip(&mut self.basic).find(|(name, _)| **name == resource) {
            Some((_, own)) => *own = amount,
            None => _ = self.others.insert(resource.into(), amount),
        }
    }

    pub fn add(&mut self, other: &Self) {
        self.merge(other, u64::saturating_add);
    }

    /// Raises each amount to at least that of `other`.
    pub fn raise_to(&mut self, other: &Self) {
        self.merge(other, u64::max);
    }

    fn merge(&mut self, other: &Self, combine: fn(u64, u64) -> u64) {
        for (own, amount) in self.basic.iter_mut().zip(other.basic) {
            *own = combine(*own, amount);
        }
        for (name, amount) in &other.others {
            let own = self.others.entry(name.clone()).or_default();
            *own = combine(*own, *amount);
        }
    }

    /// These amounts without the resources that the node does not list. A node lists a device as 0 until its plugin has
    /// started.
    pub fn offered_by(&self, allocatable: &Self) -> Self {
        let others = self.others.iter().filter(|(name, _)| allocatable.others.contains_key(*name));
        Self { basic: self.basic, others: others.map(|(name, amount)| (name.clone(), *amount)).collect() }
    }

    pub fn is_empty(&self) -> bool {
        self.iter().next().is_none()
    }

    /// The amount of a resource that is not in [`BASIC`].
    fn other(&self, name: &Name) -> u64 {
        self.others.get(name).copied().unwrap_or(0)
    }
}

impl<S: AsRef<str>> FromIterator<(S, u64)> for Amounts {
    fn from_iter<I: IntoIterator<Item = (S, u64)>>(pairs: I) -> Self {
        let mut amounts = Self::default();
        for (resource, amount) in pairs {
            amounts.set(resource.as_ref(), amount);
        }
        amounts
    }
}

impl From<BTreeMap<Name, u64>> for Amounts {
    fn from(map: BTreeMap<Name, u64>) -> Self {
        map.iter().map(|(name, amount)| (&**name, *amount)).collect()
    }
}

impl From<Amounts> for BTreeMap<Name, u64> {
    fn from(amounts: Amounts) -> Self {
        amounts.iter().map(|(name, amount)| (name.into(), amount)).collect()
    }
}

/// A container's `hostPort`.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HostPort {
    pub port: u16,
    pub protocol: Name,
    /// Absent for all of the node's addresses.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<Name>,
}

impl HostPort {
    /// Whether the same port and protocol are taken on an address that overlaps this one's.
    pub fn collides_with(&self, taken: &BTreeSet<Self>) -> bool {
        // A port on all addresses sorts before the same port on any single address.
        let everywhere = Self { address: None, ..self.clone() };
        let Some(first) = taken.range(everywhere..).next() else { return false };
        if first.port != self.port || first.protocol != self.protocol {
            return false;
        }
        first.address.is_none() || self.address.is_none() || taken.contains(self)
    }
}

/// The resource requests and host ports of one pod, as the scheduler counts them, or of several pods together.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Requests {
    pub amounts: Amounts,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub ports: BTreeSet<HostPort>,
}

/// Whether a node has too little left of one resource. A resource that the node has none of is not checked: the
/// scheduler either ignores it or refuses the node by itself.
fn is_short(asked: u64, taken: u64, allocatable: u64) -> bool {
    asked > 0 && allocatable > 0 && asked.saturating_add(taken) > allocatable
}

impl Requests {
    pub fn add(&mut self, other: &Self) {
        self.amounts.add(&other.amounts);
        self.ports.extend(other.ports.iter().cloned());
    }

    /// Whether these requests fit on a node of which `taken` is already in use.
    pub fn fit_beside(&self, taken: &Self, allocatable: &Amounts) -> bool {
        let lacks = |(name, asked): (&Name, &u64)| is_short(*asked, taken.amounts.other(name), allocatable.other(name));
        self.basics_fit_beside(taken, allocatable) && !self.amounts.others.iter().any(lacks)
    }

    /// Like [`Self::fit_beside`], but only for CPU, memory, the count of pods and ports, which no scheduler is told to
    /// ignore.
    #[inline]
    pub fn basics_fit_beside(&self, taken: &Self, allocatable: &Amounts) -> bool {
        let mut basics = itertools::izip!(self.amounts.basic, taken.amounts.basic, allocatable.basic);
        !basics.any(|(asked, taken, allocatable)| is_short(asked, taken, allocatable))
            && !self.ports.iter().any(|own| own.collides_with(&taken.ports))
    }

    /// The lesser amount of each resource, and the ports that both have.
    pub fn capped_by(&self, other: &Self) -> Self {
        let amounts = self.amounts.iter().map(|(resource, amount)| (resource, amount.min(other.amounts.get(resource))));
        Self { amounts: amounts.collect(), ports: self.ports.intersection(&other.ports).cloned().collect() }
    }

    /// Whether `other` has at least as much of each resource, and all of these ports.
    pub fn are_within(&self, other: &Self) -> bool {
        let mut larger = other.amounts.clone();
        larger.raise_to(&self.amounts);
        larger.iter().eq(other.amounts.iter()) && self.ports.is_subset(&other.ports)
    }
}

impl<'a> std::iter::Sum<&'a Requests> for Requests {
    fn sum<I: Iterator<Item = &'a Requests>>(all: I) -> Self {
        let mut sum = Self::default();
        for requests in all {
            sum.add(requests);
        }
        sum
    }
}

/// Whether the resource is counted in millicores. A quota has CPU under three names.
pub fn is_cpu(resource: &str) -> bool {
    matches!(resource, CPU | "requests.cpu" | "limits.cpu")
}

/// Formats an amount for people: CPU in cores, and sizes with their unit.
pub fn quantity_of(resource: &str, amount: u64) -> String {
    if is_cpu(resource) {
        (amount as f64 / 1000.0).to_string()
    } else if resource.ends_with(MEMORY) || resource.ends_with("storage") {
        human(amount.into())
    } else {
        amount.to_string()
    }
}

impl fmt::Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "port {}/{}", self.port, self.protocol)
    }
}

impl fmt::Display for Requests {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let amounts =
            self.amounts.iter().map(|(resource, amount)| format!("{resource} {}", quantity_of(resource, amount)));
        write!(f, "{}", amounts.chain(self.ports.iter().map(HostPort::to_string)).format(", "))
    }
}
