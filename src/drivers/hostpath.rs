//! The CSI hostpath driver publishes CSIStorageCapacity, from one store for each value of the parameter `kind`.

use super::driver::{Driver, Parameters};
use crate::placement::model::{Name, Profile};

const PROVISIONER: &str = "hostpath.csi.k8s.io";

pub struct Source;

impl Driver for Source {
    fn is_local(&self, provisioner: &str) -> bool {
        provisioner == PROVISIONER
    }

    fn profile(&self, provisioner: &str, parameters: &Parameters<'_>) -> Option<Profile> {
        if !self.is_local(provisioner) {
            return None;
        }
        Some(Profile { store: parameters.get("kind").map(Name::from), ..Profile::default() })
    }
}
