//! The CSI hostpath driver publishes CSIStorageCapacity, from one store for each value of the parameter `kind`.

use super::driver::{Driver, Parameters};
use crate::placement::model::Name;

const PROVISIONER: &str = "hostpath.csi.k8s.io";

pub struct Source;

impl Driver for Source {
    fn is_local(&self, provisioner: &str) -> bool {
        provisioner == PROVISIONER
    }

    fn store(&self, provisioner: &str, parameters: &Parameters<'_>) -> Option<Name> {
        parameters.get("kind").filter(|_| provisioner == PROVISIONER).map(Name::from)
    }
}
