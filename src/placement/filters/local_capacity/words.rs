//! The filter's reasons in words.

use itertools::Itertools;

use super::space::LocalCapacity;
use crate::placement::filters::reason::Reason;
use crate::placement::model::Provisioning;
use crate::quantity::human;

impl LocalCapacity<'_> {
    /// `None` for another filter's reason. `at_source` says that a clone or a restore allows one node only.
    pub fn describe(&self, reason: Reason, at_source: bool) -> Option<String> {
        let claim = |position: usize| self.needs.get(position).map(|need| &need.claim.name);
        let class = |position: usize| self.needs.get(position).map(|need| &need.class.class.name);
        let wanted = || {
            let mut sizes = self.needs.iter().filter(|need| need.class.is_metered()).map(|need| {
                format!("{} of class {} (claim {})", human(need.bytes().into()), need.class.class.name, need.claim.name)
            });
            format!("{}{}", sizes.join(" plus "), if at_source { " on the node that holds the source" } else { "" })
        };
        Some(match reason {
            Reason::NoDriver(position) => {
                format!("the driver of class {} has not registered with the kubelet", class(position)?)
            }
            Reason::NotServed(position) => {
                format!("the provisioner of class {} has no path on the node", class(position)?)
            }
            Reason::NoReplicas(position) => {
                format!("too few nodes have a disk with space for a replica of claim {}", claim(position)?)
            }
            Reason::NoReportedCapacity(position) => {
                format!("no usable capacity is reported for class {}", class(position)?)
            }
            Reason::TooLarge(position) => {
                format!("claim {} is above the driver's maximum volume size", claim(position)?)
            }
            Reason::DriverRefused(position) => {
                format!("the driver has refused as much as claim {} needs, for lack of space", claim(position)?)
            }
            Reason::NoSlots => format!("the pool has reached its limit on volumes, and cannot take {}", wanted()),
            Reason::NoSpace if self.needs.iter().any(|need| need.class.provisioning() == Provisioning::Thin) => {
                format!("not enough free space for {}, at its thinOvercommitRatio", wanted())
            }
            Reason::NoSpace => format!("not enough free space for {}", wanted()),
            Reason::Reserved => format!("the space for {} is kept for a nominated pod", wanted()),
            Reason::Offered { .. } => {
                format!("the space for {} is reserved for a pod that is being scheduled", wanted())
            }
            Reason::Freeing => format!("the space for {} is still being freed", wanted()),
            _ => return None,
        })
    }
}
