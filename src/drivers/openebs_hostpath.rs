//! OpenEBS hostpath makes a directory of any size, and reports no capacity.
//!
//! This describes release 4.0 of the provisioner.

use serde::Deserialize;

use super::driver::{Driver, Parameters};
use crate::input::Dialect;
use crate::manifest::Text;
use crate::placement::model::{Profile, Refusals};

const PROVISIONER: &str = "openebs.io/local";
/// The annotation of a class that has its parameters, as a YAML list.
const CONFIG: &str = "cas.openebs.io/config";

pub struct Source;

#[derive(Default, Deserialize)]
#[serde(default)]
struct ConfigEntry {
    name: Text,
    value: Text,
}

impl Driver for Source {
    fn is_local(&self, provisioner: &str) -> bool {
        provisioner == PROVISIONER
    }

    fn profile(&self, provisioner: &str, parameters: &Parameters<'_>) -> Option<Profile> {
        if provisioner != PROVISIONER {
            return None;
        }
        let config = parameters.class.annotation(CONFIG).and_then(|text| Dialect::Dump.parse(text).ok());
        let config: Vec<Vec<ConfigEntry>> = config.unwrap_or_default();
        // Older releases also have classes of whole devices.
        let is_device = config.iter().flatten().any(|it| &*it.name == "StorageType" && &*it.value == "device");
        let access_modes = &["ReadOnlyMany", "ReadWriteMany", "ReadWriteOncePod"];
        Some(Profile {
            refuses: Refusals { access_modes, block: !is_device, ..Refusals::default() },
            ..Profile::default()
        })
    }
}
