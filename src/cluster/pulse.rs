//! Whether etcd still answers. Watches are served from a cache, and end on time without it. A list needs it.

use std::sync::Arc;
use std::time::Duration;

use tracing::warn;

use super::{Api, Cluster};
use crate::placement::model::{Kind, Time, kinds};

/// The view that turns stale when it does not.
pub const KIND: Kind = kinds::NAMESPACES;
const PAUSE: Duration = Duration::from_secs(5);
/// The API server may keep a call queued for this long before it throttles it.
const DEADLINE: Duration = Duration::from_secs(16);
const TRUSTED_FOR: Duration = Duration::from_secs(22);

pub async fn run(cluster: Arc<Cluster>, api: Api) {
    let (path, mut was_alive) = (format!("/api/v1/{KIND}?limit=1"), true);
    *cluster.store_alive_until.lock() = cluster.now() + TRUSTED_FOR;
    loop {
        tokio::time::sleep(PAUSE).await;
        // A refusal comes before etcd is asked, and shows nothing.
        match api.get(&path, DEADLINE).await.err().filter(|error| !matches!(error.code(), Some(..500))) {
            None => {
                *cluster.store_alive_until.lock() = cluster.now() + TRUSTED_FOR;
                if !std::mem::replace(&mut was_alive, true) {
                    *cluster.store_alive_since.lock() = cluster.now();
                }
            }
            Some(error) => {
                *cluster.store_alive_since.lock() = Time::NEVER;
                if std::mem::take(&mut was_alive) {
                    warn!(%error, "the API server cannot list, as when etcd is down");
                }
            }
        }
    }
}
