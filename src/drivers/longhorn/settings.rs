//! Longhorn's Settings, which hold for every node and give a class the parameters that it leaves out.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::SOURCE;
use crate::manifest::{Manifest, Meta, Text};
use crate::placement::model::{Key, Name, Object, Part};

/// A Setting that Berth reads, with Longhorn's default for it.
#[derive(Clone, Copy)]
pub struct KnownSetting {
    name: &'static str,
    default: &'static str,
}

const fn setting(name: &'static str, default: &'static str) -> KnownSetting {
    KnownSetting { name, default }
}

pub const OVER_PROVISIONING: KnownSetting = setting("storage-over-provisioning-percentage", "100");
pub const MINIMAL_AVAILABLE: KnownSetting = setting("storage-minimal-available-percentage", "25");
pub const DEGRADED: KnownSetting = setting("allow-volume-creation-with-degraded-availability", "true");
pub const SHARING_ZONES: KnownSetting = setting("replica-zone-soft-anti-affinity", "true");
pub const SHARING_NODES: KnownSetting = setting("replica-soft-anti-affinity", "false");
pub const SHARING_DISKS: KnownSetting = setting("replica-disk-soft-anti-affinity", "true");
pub const ANY_NODE: KnownSetting = setting("allow-empty-node-selector-volume", "true");
pub const ANY_DISK: KnownSetting = setting("allow-empty-disk-selector-volume", "true");
pub const DATA_LOCALITY: KnownSetting = setting("default-data-locality", "disabled");
const REPLICA_COUNT: KnownSetting = setting("default-replica-count", "");
const VERSION: KnownSetting = setting("current-longhorn-version", "");

const ALL: [KnownSetting; 11] = [
    OVER_PROVISIONING,
    MINIMAL_AVAILABLE,
    DEGRADED,
    SHARING_ZONES,
    SHARING_NODES,
    SHARING_DISKS,
    ANY_NODE,
    ANY_DISK,
    DATA_LOCALITY,
    REPLICA_COUNT,
    VERSION,
];

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Setting {
    metadata: Meta,
    value: Option<Text>,
}

/// The part that a Setting is reduced to.
struct SettingPart {
    name: Name,
    value: Text,
}

impl Setting {
    fn is_read(&self) -> bool {
        ALL.iter().any(|setting| setting.name == &*self.metadata.name)
    }
}

impl Manifest for Setting {
    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn reduce(&self, key: &Key) -> Object {
        if !self.is_read() {
            return Object::Unread;
        }
        let setting = SettingPart { name: key.name.clone(), value: self.value.clone().unwrap_or_default() };
        Object::Part(Part::new(SOURCE, None, setting))
    }

    /// The Settings that Berth does not read may name backup targets and registries.
    fn redact(&mut self) {
        if !self.is_read() {
            self.value = None;
        }
    }
}

/// The Settings among some parts.
#[derive(Clone, Copy)]
pub struct SettingValues<'a>(pub &'a [&'a Part]);

impl SettingValues<'_> {
    /// A Setting's value, or its default if it is absent or cannot be parsed.
    pub fn get<T: std::str::FromStr + Default>(self, KnownSetting { name, default }: KnownSetting) -> T {
        let settings = self.0.iter().filter_map(|part| part.data.downcast_ref::<SettingPart>());
        let stated = settings.filter(|setting| &*setting.name == name).map(|setting| setting.value.trim());
        stated.chain([default]).find_map(|value| value.parse().ok()).unwrap_or_default()
    }

    /// The Setting is a number, or JSON by data engine such as `{"v1":"3","v2":"3"}`.
    pub fn replica_count(self, engine: &str) -> Option<u32> {
        let text: String = self.get(REPLICA_COUNT);
        let by_engine: BTreeMap<String, Text> = serde_json::from_str(&text).unwrap_or_default();
        by_engine.get(engine).map_or(&*text, |count| count).parse().ok()
    }

    /// Whether Longhorn holds a volume's growth against the space that is really free, as it does from 1.11 on.
    pub fn checks_growth(self) -> bool {
        let version: String = self.get(VERSION);
        let numbers = version.trim_start_matches('v').split('.').map_while(|number| number.parse::<u32>().ok());
        numbers.ge([1, 11])
    }
}
