//! Finds the ConfigMap of a Berth that the chart has installed, so that a command decides with the same settings.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::anyhow;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::api::{Api, Error};
use crate::input::Dialect;
use crate::manifest::{Meta, Text, TextMap, or_default};
use crate::placement::model::{Installation, Key, Name, Policies};
use crate::text::in_url;

const LABEL: &str = "app.kubernetes.io/name";
const CONFIG_VOLUME: &str = "config";
const CONFIG_FILE: &str = "berth.yaml";
const SCHEDULER_FILE: &str = "scheduler.yaml";
const DEADLINE: Duration = Duration::from_secs(20);

/// A ConfigMap, which may be the chart's.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ConfigMap {
    metadata: Meta,
    #[serde(deserialize_with = "or_default")]
    data: TextMap,
}

/// A pod with the chart's label.
#[derive(Default, Deserialize)]
#[serde(default)]
struct OwnPod {
    metadata: Meta,
    spec: Value,
}

#[derive(Deserialize)]
struct List<T> {
    items: Vec<T>,
}

/// What is read of a KubeSchedulerConfiguration.
#[derive(Default, Deserialize)]
#[serde(default)]
struct SchedulerConfig {
    profiles: Vec<SchedulerProfile>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct SchedulerProfile {
    scheduler_name: Text,
}

/// What a search for the chart's ConfigMaps has found.
#[derive(Default)]
pub struct Installations {
    config_maps: Vec<ConfigMap>,
    /// A ConfigMap that a pod of Berth's mounts, and that could not be read.
    unread: Option<Key>,
}

impl Installations {
    /// Keeps an object's JSON if it is the chart's ConfigMap.
    pub fn consider(&mut self, json: &str) {
        self.keep(serde_json::from_str(json).ok());
    }

    fn keep(&mut self, candidates: impl IntoIterator<Item = ConfigMap>) {
        let is_own = |it: &ConfigMap| {
            it.metadata.labels.get(LABEL).is_some_and(|name| &**name == "berth") && it.data.contains_key(CONFIG_FILE)
        };
        self.config_maps.extend(candidates.into_iter().filter(is_own));
        // Anyone can make such a ConfigMap, but not one that is older than the real one.
        self.config_maps.sort_by_key(|it| (it.metadata.creation_timestamp, it.metadata.key(true).ok()));
    }

    /// Few may list ConfigMaps in all namespaces, so it falls back on those that Berth's pods mount.
    pub async fn find(api: &Api) -> Result<Self, Error> {
        let mut found = Self::default();
        let selector = format!("labelSelector={}%3Dberth", in_url(LABEL));
        if let Some(List { items }) = read::<List<_>>(api, &format!("/api/v1/configmaps?{selector}")).await? {
            found.keep(items);
            return Ok(found);
        }
        let pods = read::<List<OwnPod>>(api, &format!("/api/v1/pods?{selector}")).await?;
        let mounted = pods.iter().flat_map(|pods| &pods.items).filter_map(OwnPod::config_map);
        for key in mounted.collect::<BTreeSet<_>>() {
            let path = format!("/api/v1/namespaces/{}/configmaps/{}", in_url(&key.namespace), in_url(&key.name));
            match read(api, &path).await? {
                Some(config_map) => found.keep([config_map]),
                None => found.unread = Some(key),
            }
        }
        Ok(found)
    }

    /// Gives `policies` the installed settings, unless `--config` has given them.
    pub fn apply(&self, policies: &mut Policies, has_own_settings: bool) -> anyhow::Result<()> {
        let Some((first, others)) = self.config_maps.split_first() else {
            if !has_own_settings {
                policies.installation = self.unread.clone().map(Installation::Unread);
            }
            return Ok(());
        };
        let key = first.metadata.key(true).map_err(anyhow::Error::msg)?;
        if !has_own_settings {
            let text = first.data.get(CONFIG_FILE).map_or("", |text| text);
            let installed = crate::config::parse(text)
                .map_err(|error| anyhow!("ConfigMap {key}: {CONFIG_FILE}: {error}; give --config"))?;
            policies.default = installed.default;
            policies.classes = installed.classes;
            if others.iter().any(|other| other.data.get(CONFIG_FILE) != first.data.get(CONFIG_FILE)) {
                tracing::warn!(config_map = %key, "Berth is installed more than once; using the oldest settings, unless --config gives others");
            }
        }
        let schedulers = self.config_maps.iter().flat_map(ConfigMap::schedulers).collect();
        policies.installation =
            Some(Installation::Found { settings_from: (!has_own_settings).then_some(key), schedulers });
        Ok(())
    }

    /// The ConfigMaps as a snapshot has them.
    pub fn for_snapshot(&self) -> Vec<Value> {
        let slim = |ConfigMap { metadata, data }: &ConfigMap| {
            let own = TextMap::from_iter(
                data.clone().into_iter().filter(|(file, _)| [CONFIG_FILE, SCHEDULER_FILE].contains(&&**file)),
            );
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": own})
        };
        self.config_maps.iter().map(slim).collect()
    }
}

impl ConfigMap {
    /// The names of the release's own scheduler. In the mode `host` it has none.
    fn schedulers(&self) -> Vec<Name> {
        let Some(text) = self.data.get(SCHEDULER_FILE) else { return Vec::new() };
        let configs: Vec<SchedulerConfig> = Dialect::Dump.parse(text).unwrap_or_default();
        configs.iter().flat_map(|config| &config.profiles).map(|profile| (&profile.scheduler_name).into()).collect()
    }
}

impl OwnPod {
    fn config_map(&self) -> Option<Key> {
        let volumes = self.spec.get("volumes")?.as_array()?;
        let volume = volumes.iter().find(|volume| volume.get("name").is_some_and(|name| name == CONFIG_VOLUME))?;
        Some(Key::new(&self.metadata.namespace, volume.pointer("/configMap/name")?.as_str()?))
    }
}

/// `None` if the path may not be read, or does not exist.
pub(super) async fn read<T: DeserializeOwned>(api: &Api, path: &str) -> Result<Option<T>, Error> {
    match api.get(path, DEADLINE).await {
        Ok(json) => serde_json::from_str(&json).map(Some).map_err(|error| Error::transport(&error)),
        Err(error) if matches!(error.code(), Some(403 | 404)) => Ok(None),
        Err(error) => Err(error),
    }
}
