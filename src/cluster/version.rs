//! The API server's version, which a scheduler's must match.

use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;

use super::installation::read;
use super::{Api, Cluster};
use crate::placement::model::MinorVersion;

/// A control plane can be upgraded under a running Berth.
const PAUSE: Duration = Duration::from_secs(300);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Info {
    git_version: String,
}

pub async fn follow(cluster: Arc<Cluster>, api: Api) {
    loop {
        cluster.read_version(&api).await;
        tokio::time::sleep(PAUSE).await;
    }
}

impl Cluster {
    /// `None` for a dump, or if the API server has not said.
    pub fn api_version(&self) -> Option<MinorVersion> {
        *self.api_version.lock()
    }

    /// A failure changes nothing: the watches and lists report an API server that is away.
    pub(super) async fn read_version(&self, api: &Api) {
        if let Ok(Some(Info { git_version })) = read(api, "/version").await {
            *self.api_version.lock() = MinorVersion::parse(&git_version);
        }
    }
}
