//! democratic-csi's local-hostpath makes directories, and publishes what is really free in their file system.

use super::driver::{Driver, Parameters};
use crate::placement::model::Profile;

pub struct Source;

impl Driver for Source {
    /// democratic-csi's users choose the provisioner's name. The project's examples end it in the kind of backend.
    fn profile(&self, provisioner: &str, _: &Parameters<'_>) -> Option<Profile> {
        if !provisioner.ends_with("local-hostpath") {
            return None;
        }
        Some(Profile { may_report_real_space: true, ..Profile::default() })
    }
}
