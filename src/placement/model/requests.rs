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
const BASIC: [&str; 3] = [CPU, MEMORY, POD_COUNT];

/// By resource. CPU is in thousandths.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "BTreeMap<Name, u64>", into = "BTreeMap<Name, u64>")]
pub struct Amounts {
    /// In the order of [`BASIC`], and inline because every request compares them on every node.
    basic: [u64; 3],
    others: BTreeMap<Name, u64>,
}

impl Amounts {
    /// Leaves out those that are zero.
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

    pub fn raise_to(&mut self, other: &Self) {
        self.merge(other, u64::max);
    }

    fn merge(&mut self, other: &Self, combine: fn(u64, u64) -> u64) {
        self.basic.iter_mut().zip(other.basic).for_each(|(own, other)| *own = combine(*own, other));
        for (name, amount) in &other.others {
            let own = self.others.entry(name.clone()).or_default();
            *own = combine(*own, *amount);
        }
    }

    /// Only the resources that the node lists. It lists a device as 0 until its plugin has started.
    pub fn offered_by(&self, allocatable: &Self) -> Self {
        let others = self.others.iter().filter(|(name, _)| allocatable.others.contains_key(*name));
        Self { basic: self.basic, others: others.map(|(name, amount)| (name.clone(), *amount)).collect() }
    }

    pub fn is_empty(&self) -> bool {
        self.iter().next().is_none()
    }

    fn other(&self, name: &Name) -> u64 {
        self.others.get(name).copied().unwrap_or(0)
    }
}

impl<S: AsRef<str>> FromIterator<(S, u64)> for Amounts {
    fn from_iter<I: IntoIterator<Item = (S, u64)>>(pairs: I) -> Self {
        let mut amounts = Self::default();
        pairs.into_iter().for_each(|(resource, amount)| amounts.set(resource.as_ref(), amount));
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

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HostPort {
    pub port: u16,
    pub protocol: Name,
    /// Absent for all of the node's addresses.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<Name>,
}

impl HostPort {
    pub fn collides_with(&self, taken: &BTreeSet<Self>) -> bool {
        // It sorts before every single address.
        let everywhere = Self { address: None, ..self.clone() };
        let first = taken.range(everywhere..).next().filter(|it| it.port == self.port && it.protocol == self.protocol);
        first.is_some_and(|first| first.address.is_none() || self.address.is_none() || taken.contains(self))
    }
}

/// Of one pod, as the scheduler counts them, or of several together.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Requests {
    pub amounts: Amounts,
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub ports: BTreeSet<HostPort>,
}

/// A resource that a node has none of is not checked: the scheduler either ignores it or refuses the node by itself.
fn is_short(asked: u64, taken: u64, allocatable: u64) -> bool {
    asked > 0 && allocatable > 0 && asked.saturating_add(taken) > allocatable
}

impl Requests {
    pub fn add(&mut self, other: &Self) {
        self.amounts.add(&other.amounts);
        self.ports.extend(other.ports.iter().cloned());
    }

    pub fn fit_beside(&self, taken: &Self, allocatable: &Amounts) -> bool {
        let lacks = |(name, asked): (&Name, &u64)| is_short(*asked, taken.amounts.other(name), allocatable.other(name));
        self.basics_fit_beside(taken, allocatable) && !self.amounts.others.iter().any(lacks)
    }

    /// Only CPU, memory, the count of pods and ports, which no scheduler is told to ignore.
    #[inline]
    pub fn basics_fit_beside(&self, taken: &Self, allocatable: &Amounts) -> bool {
        let mut basics = itertools::izip!(self.amounts.basic, taken.amounts.basic, allocatable.basic);
        !basics.any(|(asked, taken, allocatable)| is_short(asked, taken, allocatable))
            && !self.ports.iter().any(|own| own.collides_with(&taken.ports))
    }

    /// As much of these requests as the other has too.
    pub fn capped_by(&self, other: &Self) -> Self {
        let amounts = self.amounts.iter().map(|(resource, amount)| (resource, amount.min(other.amounts.get(resource))));
        Self { amounts: amounts.collect(), ports: self.ports.intersection(&other.ports).cloned().collect() }
    }

    pub fn are_within(&self, other: &Self) -> bool {
        let mut larger = other.amounts.clone();
        larger.raise_to(&self.amounts);
        larger.iter().eq(other.amounts.iter()) && self.ports.is_subset(&other.ports)
    }
}

impl<'a> std::iter::Sum<&'a Requests> for Requests {
    fn sum<I: Iterator<Item = &'a Requests>>(all: I) -> Self {
        let mut sum = Self::default();
        all.for_each(|one| sum.add(one));
        sum
    }
}

/// For people: CPU in cores, and sizes with their unit.
pub fn quantity_of(resource: &str, amount: u64) -> String {
    match resource {
        CPU => (amount as f64 / 1000.0).to_string(),
        MEMORY | EPHEMERAL_STORAGE => human(amount.into()),
        _ => amount.to_string(),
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
