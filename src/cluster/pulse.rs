//! Whether etcd still answers. Watches are served from a cache, and end on time without it. A list needs it.

use std::sync::Arc;
use std::time::Duration;

use tracing::warn;

use super::api::Error;
use super::{Api, Cluster};
use crate::placement::model::{Kind, Time, kinds};

/// The kind that is listed as a probe, and whose view turns stale when etcd does not answer.
pub const KIND: Kind = kinds::NAMESPACES;
const PAUSE: Duration = Duration::from_secs(5);
/// The API server may keep a call queued for this long before it throttles it.
const DEADLINE: Duration = Duration::from_secs(16);
/// How long etcd counts as alive after a probe.
const TRUSTED_FOR: Duration = Duration::from_secs(22);

pub async fn run(cluster: Arc<Cluster>, api: Api) {
    let path = format!("/api/v1/{KIND}?limit=1");
    let mut was_alive = true;
    *cluster.store_alive_until.lock() = cluster.now() + TRUSTED_FOR;
    loop {
        tokio::time::sleep(PAUSE).await;
        match api.get(&path, DEADLINE).await {
            // A status below 500 comes before etcd is asked, and so shows no outage.
            Ok(_) | Err(Error::Status { code: ..500, .. }) => {
                *cluster.store_alive_until.lock() = cluster.now() + TRUSTED_FOR;
                if !was_alive {
                    *cluster.store_alive_since.lock() = cluster.now();
                }
                was_alive = true;
            }
            Err(error) => {
                *cluster.store_alive_since.lock() = Time::NEVER;
                if was_alive {
                    warn!(%error, "the API server cannot list, as when etcd is down");
                }
                was_alive = false;
            }
        }
    }
}
