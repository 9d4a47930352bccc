//! metal-stack's csi-driver-lvm publishes CSIStorageCapacity for each class, and all classes draw on one volume group.
//!
//! This describes release 0.8 of the driver.

use super::driver::{Driver, Parameters};
use crate::placement::model::Profile;

pub struct Source;

impl Driver for Source {
    fn is_local(&self, provisioner: &str) -> bool {
        provisioner == "lvm.csi.metal-stack.io"
    }

    fn profile(&self, provisioner: &str, parameters: &Parameters<'_>) -> Option<Profile> {
        if !self.is_local(provisioner) {
            return None;
        }
        let mirrors = u8::from(parameters.get("type") == Some("mirror"));
        Some(Profile { store: Some("the volume group".into()), mirrors, ..Profile::default() })
    }
}
