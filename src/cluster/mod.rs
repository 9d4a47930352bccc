//! The cluster: objects reduced on arrival, from watches or from a file, and Berth's reads and writes.

mod api;
mod bind;
mod clock;
mod coverage;
mod dump;
mod events;
mod evictions;
mod housekeeping;
mod idle_pods;
mod installation;
mod kubeconfig;
mod listing;
mod objects;
mod operator_resources;
mod pager;
mod proxy;
mod pulse;
mod release;
mod reservation_pods;
mod scaling;
mod signs_of_life;
mod snapshot;
mod store;
mod version;
mod watch;
mod workload_lock;

use std::collections::BTreeMap;
use std::sync::Arc;

pub use api::Api;
pub use bind::Binding;
use clock::Clock;
pub use dump::{Dump, resource_of};
pub use installation::Installations;
pub use kubeconfig::Kubeconfig;
use objects::watched_resources;
pub use objects::{
    ClaimManifest, CronJobManifest, PodManifest, ReplicatedWorkloadManifest, StatefulSetManifest, is_optional,
    resources,
};
use parking_lot::{Mutex, MutexGuard};
pub use proxy::proxy_from_environment;
pub use release::{Precondition, ReleaseStep};
#[cfg(test)]
pub use scaling::manifests;
use store::Store;
use tokio::sync::Notify;
use tokio::task::JoinSet;
pub use workload_lock::LOCK_DURATION;

use crate::log_rate_limiter::LogRateLimiter;
use crate::metrics::Metrics;
use crate::placement::State;
use crate::placement::filters::Facts;
use crate::placement::index::View;
use crate::placement::model::{Kind, MinorVersion, Policies, Time};

/// The decision core's state behind its one lock, with the API server or the dump that feeds it.
pub struct Cluster {
    pub metrics: Metrics,
    /// Fires when a request that is waiting may get a better answer.
    pub changed: Notify,
    state: Mutex<State>,
    clock: Clock,
    store: Store,
    /// Fires when an effect may have fallen due.
    work: Notify,
    /// Fires when the watch of claims has missed something.
    relist_claims: Notify,
    /// What the API server forbade when it was last tried, such as `list pods`.
    denied: Mutex<BTreeMap<String, String>>,
    /// Why the last autoscaling round could not write its scale-up requests.
    ask_failure: Mutex<Option<String>>,
    failed_writes: LogRateLimiter,
    /// Until when etcd counts as alive, going by the last probe in [`pulse`].
    store_alive_until: Mutex<Time>,
    /// Since when the API server has answered without a break.
    store_alive_since: Mutex<Time>,
    /// The `ownerReferences` of Berth's own pods, and when they were read.
    pod_owners: tokio::sync::Mutex<Option<idle_pods::CachedOwners>>,
    api_version: Mutex<Option<MinorVersion>>,
    /// When housekeeping last finished a tick.
    heartbeat: Mutex<Time>,
}

impl Cluster {
    fn new(policies: Policies, store: Store, clock: Clock) -> Self {
        Self {
            metrics: Metrics::default(),
            changed: Notify::new(),
            state: Mutex::new(State::new(policies)),
            heartbeat: Mutex::new(clock.now()),
            store_alive_until: Mutex::new(Time::NEVER),
            store_alive_since: Mutex::new(Time::LONG_AGO),
            pod_owners: tokio::sync::Mutex::default(),
            api_version: Mutex::default(),
            clock,
            store,
            work: Notify::new(),
            relist_claims: Notify::new(),
            denied: Mutex::default(),
            ask_failure: Mutex::default(),
            failed_writes: LogRateLimiter::default(),
        }
    }

    /// A live cluster. Its state is empty until [`Self::run`] or [`Self::read_once`] is called.
    pub fn connect(api: Api, policies: Policies) -> Self {
        let cluster = Self::new(policies, Store::Api(api), Clock::start(None));
        for resource in watched_resources() {
            cluster.set_view(resource.kind, View::Unlisted);
        }
        cluster
    }

    /// Starts the tasks that keep the view current and carry out effects. None of them ever ends.
    pub async fn run(self: &Arc<Self>) -> JoinSet<()> {
        let mut tasks = JoinSet::new();
        tasks.spawn(housekeeping::run(self.clone()));
        if let Store::Api(api) = &self.store {
            tasks.spawn(events::run(self.clone(), api.clone()));
            tasks.spawn(pulse::run(self.clone(), api.clone()));
            tasks.spawn(version::follow(self.clone(), api.clone()));
            let policies = self.read(|facts| facts.index.policies().clone());
            if policies.holds_room() {
                tasks.spawn(evictions::run(self.clone(), api.clone()));
            }
            // Also without an autoscaler, as an earlier one may have left scale-up requests and marks.
            if policies.autoscaler.is_some() || policies.removes_node_marks {
                tasks.spawn(scaling::run(self.clone(), api.clone()));
            }
        }
        self.spawn_watches(&mut tasks).await;
        tasks
    }

    /// Starts the tasks that keep the view current, and write nothing. None of them ever ends.
    pub async fn spawn_watches(self: &Arc<Self>, tasks: &mut JoinSet<()>) {
        let Store::Api(api) = &self.store else { return };
        // A connection keeps the buffer that a page of a list needed, so lists stay off the watches' many connections.
        let for_lists = api.apart().await;
        for resource in watched_resources() {
            tasks.spawn(watch::run(self.clone(), api.clone(), for_lists.clone(), resource));
        }
    }

    /// For a command that writes.
    fn api(&self) -> anyhow::Result<&Api> {
        let Store::Api(api) = &self.store else { anyhow::bail!("a dump cannot be changed") };
        Ok(api)
    }

    /// The time is read under the lock, so that the core never sees it run backwards.
    pub fn lock(&self) -> (MutexGuard<'_, State>, Time) {
        let state = self.state.lock();
        (state, self.clock.now())
    }

    /// Runs `action` under the lock.
    pub fn with<T>(&self, action: impl FnOnce(&mut State, Time) -> T) -> T {
        let (mut state, now) = self.lock();
        action(&mut state, now)
    }

    /// Runs `look` under the lock, on a read-only view of the state.
    pub fn read<T>(&self, look: impl FnOnce(Facts<'_>) -> T) -> T {
        self.with(|state, now| look(state.facts(now)))
    }

    /// A copy of the state, for a question that must not keep the scheduler waiting.
    pub fn copy(&self) -> (State, Time) {
        self.with(|state, now| {
            state.advance(now);
            (state.copy(), now)
        })
    }

    pub fn now(&self) -> Time {
        self.clock.now()
    }

    /// Makes housekeeping carry out due effects now, rather than at the next tick.
    pub fn wake_housekeeping(&self) {
        self.work.notify_one();
    }

    /// How long ago housekeeping last got hold of the state.
    pub fn silence(&self) -> std::time::Duration {
        self.now().since(*self.heartbeat.lock())
    }

    /// How long the API server has been answering without a break. Zero during an outage.
    pub fn api_uptime(&self) -> std::time::Duration {
        self.now().since(*self.store_alive_since.lock())
    }

    /// Each forbidden action, with the API server's message.
    pub fn denied(&self) -> BTreeMap<String, String> {
        self.denied.lock().clone()
    }

    /// Keeps [`Self::denied`] current: a 403 adds the action, and a success or a 404 removes it.
    fn note_access<T>(&self, verb: &str, resource: &str, result: &Result<T, api::Error>) {
        let mut denied = self.denied.lock();
        match result {
            Err(api::Error::Status { code: 403, message, .. }) => {
                drop(denied.insert(format!("{verb} {resource}"), message.clone()))
            }
            _ if denied.is_empty() => {}
            Ok(_) | Err(api::Error::Status { code: 404, .. }) => drop(denied.remove(&format!("{verb} {resource}"))),
            Err(_) => {}
        }
    }

    fn set_view(&self, kind: Kind, view: View) {
        self.with(|state, now| state.set_view(kind, view, now));
    }
}
