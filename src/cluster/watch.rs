//! Keeps one kind current.
//!
//! Silence on a watch says nothing, so each one is short: when the API server ends it on time, everything up to
//! then has been delivered. A watch that fails or overruns makes the kind stale.
//!
//! Example: a watch starts at 0 s and the API server ends it at 5 s. The kind is then current until 18 s, which gives
//! the next watch its 5 s and 8 s of overrun. Had the watch ended before 4 s, it would have proved nothing, and the
//! next would last only 1 s, to catch up.
//!
//! Berth runs this loop itself on kube's client, because kube's own watcher hides those ends and drops a whole list for
//! one bad object. A long list is interleaved with a short watch every 20 s, so that its version is still known at its
//! end.

use std::sync::Arc;
use std::time::Duration;

use http::Method;
use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::value::RawValue;
use tracing::{debug, info, warn};

use super::api::{Api, Error};
use super::listing::{Listing, decode_leniently, is_unserved, is_withheld};
use super::pager::{PAGE_SIZE, Pager};
use super::{Cluster, pulse};
use crate::manifest::{Decoded, Meta, Resource, Text};
use crate::placement::index::View;
use crate::placement::model::{Object, Time, kinds};
use crate::text::in_url;

/// How long each watch lasts.
const WATCH: Duration = Duration::from_secs(5);
/// How long a watch lasts after a list or a failure. It also lets pins land that the scheduler was writing when the
/// last Berth died.
const CATCH_UP: Duration = Duration::from_secs(1);
/// How late a watch may end before it counts as hung.
const OVERRUN: Duration = Duration::from_secs(8);
/// How often an absent kind is asked for again.
const DISCOVERY: Duration = Duration::from_secs(5);
const MAX_BACKOFF: Duration = Duration::from_secs(3);
/// A long list is followed by a watch this often, so that the version to watch from does not expire before its end.
const WHILE_LISTING: Duration = Duration::from_secs(20);
/// After a list that has expired all the same, pages are ten times as large, up to this.
const LARGEST_PAGE: usize = 5000;
const MAX_EVENT: usize = 32 << 20;

/// One line of a watch.
#[derive(Deserialize)]
struct Event<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

/// The list-and-watch loop of one kind.
struct Watcher {
    cluster: Arc<Cluster>,
    api: Api,
    for_lists: Api,
    resource: &'static Resource,
    /// The resource version to watch from. Absent when a list is needed.
    version: Option<Text>,
    /// The list that is under way, from its first page on.
    listing: Option<Listing>,
    page_size: usize,
    /// Whether the last watch ran its full length.
    caught_up: bool,
    /// The failures since the view was last current, for the backoff.
    failures: u32,
}

/// Lists and watches one kind, for ever. Lists go over `for_lists`, and watches over `api`.
pub async fn run(cluster: Arc<Cluster>, api: Api, for_lists: Api, resource: &'static Resource) {
    let mut watcher = Watcher {
        cluster: cluster.clone(),
        api,
        for_lists,
        resource,
        version: None,
        listing: None,
        page_size: PAGE_SIZE,
        caught_up: false,
        failures: 0,
    };
    loop {
        tokio::select! {
            biased;
            () = cluster.relist_claims.notified(), if resource.kind == kinds::CLAIMS => watcher.version = None,
            result = watcher.step() => if let Err(error) = result {
                tokio::time::sleep(watcher.fail(&error)).await;
            },
        }
    }
}

impl Watcher {
    /// Runs one watch, or one list if there is no version to watch from.
    async fn step(&mut self) -> Result<(), Error> {
        self.listing = None;
        let Some(version) = self.version.clone() else {
            let result = self.list().await;
            if result.is_err() {
                self.version = None;
            }
            self.page_size = match &result {
                Err(error) if error.code() == Some(410) && self.listing.is_some() => {
                    (self.page_size * 10).min(LARGEST_PAGE)
                }
                _ => PAGE_SIZE,
            };
            return result;
        };
        self.watch(&version).await
    }

    /// Lists the kind into the state, with a short watch every [`WHILE_LISTING`].
    async fn list(&mut self) -> Result<(), Error> {
        let kind = self.resource.kind;
        let cluster = self.cluster.clone();
        let api = self.for_lists.clone();
        let is_relist = self.cluster.with(|state, _| {
            state.index().views().get(kind) != View::Absent && state.index().views().was_ever_whole(kind)
        });
        let mut pager = Pager::new(&api, self.resource, self.page_size);
        let mut followed_at = cluster.now();
        if is_relist {
            // These pages come on top of a whole copy of the cluster.
            pager.keep_pages_small();
        }
        let mut pages = 0;
        while let Some(items) = cluster.next_page(&mut pager, self.resource).await? {
            pages += 1;
            self.listing.get_or_insert_default().apply(&cluster, self.resource, &items);
            // An absent source stays so while it is only being asked for, and turns stale with its first page.
            if cluster.read(|facts| facts.index.views().get(kind) == View::Absent) {
                info!(kind, "the cluster now serves a source");
                cluster.set_view(kind, View::Stale);
            }
            let version = self.version.get_or_insert_with(|| pager.version.clone().unwrap_or_default()).clone();
            if cluster.now().since(followed_at) >= WHILE_LISTING {
                followed_at = cluster.now();
                match self.follow_for(CATCH_UP, &version).await {
                    Err(error) if error.code() == Some(410) || self.version.is_none() => return Err(error),
                    _tried_again_later => {}
                }
            }
        }
        if pages > 1 {
            // Its connection would keep the buffer that a full page needed.
            api.reconnect();
        }
        self.listing.take().unwrap_or_default().finish(&cluster, kind);
        self.caught_up = false;
        self.cluster.set_view(kind, View::Listed);
        if is_relist {
            self.cluster.metrics.relisted(kind);
        }
        Ok(())
    }

    /// Runs one watch, and marks the view as current if the watch ended on time.
    async fn watch(&mut self, version: &str) -> Result<(), Error> {
        let length = if self.caught_up { WATCH } else { CATCH_UP };
        let began = self.cluster.now();
        self.follow_for(length, version).await?;
        let took = self.cluster.now().since(began);
        if took > length + OVERRUN {
            // This process was suspended, and has been reading old news.
            return Err(Error::Timeout);
        }
        if took < length.mul_f32(0.8) {
            // The server drops watches when it shuts down, or when they fall behind. That proves nothing.
            self.caught_up = false;
            tokio::time::sleep(Duration::from_millis(200)).await;
            return Ok(());
        }
        if std::mem::take(&mut self.failures) > 0 {
            info!(kind = self.resource.kind, "the view is fresh again");
        }
        self.caught_up = true;
        let vouched_for =
            if self.resource.kind == pulse::KIND { *self.cluster.store_alive_until.lock() } else { Time::NEVER };
        self.cluster
            .set_view(self.resource.kind, View::Current { until: vouched_for.min(began + length + WATCH + OVERRUN) });
        Ok(())
    }

    /// Applies the events after `version` for `length`, without changing the view's freshness.
    async fn follow_for(&mut self, length: Duration, version: &str) -> Result<(), Error> {
        let query = format!(
            "watch=true&allowWatchBookmarks=true&timeoutSeconds={}&resourceVersion={}",
            length.as_secs(),
            in_url(version)
        );
        let api = self.api.clone();
        let path = format!("{}{query}", self.resource.url());
        let result = api.within(length + OVERRUN, self.follow(&path)).await;
        self.cluster.note_access("watch", self.resource.kind, &result);
        result
    }

    /// Opens a watch and applies each line of it, until the API server ends it.
    async fn follow(&mut self, path: &str) -> Result<(), Error> {
        let mut body = self.api.open(Method::GET, path, None).await?;
        let mut unfinished = Vec::new();
        while let Some(frame) = body.frame().await {
            let Ok(data) = frame.map_err(|error| Error::transport(&error))?.into_data() else { continue };
            let mut rest = &*data;
            while let Some((line, after)) = memchr::memchr(b'\n', rest).map(|end| rest.split_at(end + 1)) {
                if unfinished.is_empty() {
                    self.apply(line)?;
                } else {
                    unfinished.extend_from_slice(line);
                    self.apply(&std::mem::take(&mut unfinished))?;
                }
                rest = after;
            }
            unfinished.extend_from_slice(rest);
            if unfinished.len() > MAX_EVENT {
                return Err(self.lose_track("an event is too large"));
            }
        }
        if unfinished.trim_ascii().is_empty() { Ok(()) } else { Err(Error::Transport("a watch was cut short".into())) }
    }

    /// Applies one watch event to the state, and wakes whoever may be waiting for it.
    fn apply(&mut self, line: &[u8]) -> Result<(), Error> {
        if line.trim_ascii().is_empty() {
            return Ok(());
        }
        let Ok(event) = serde_json::from_slice::<Event<'_>>(line) else {
            return Err(self.lose_track("an event is not valid JSON"));
        };
        let json = event.object.get();
        let kind = self.resource.kind;
        let version = match event.r#type {
            "ERROR" => return Err(Error::from_status(None, json.as_bytes())),
            "BOOKMARK" => Meta::of(json).ok().and_then(|it| it.resource_version),
            change => {
                let Some(Decoded { key, version, object }) = decode_leniently(self.resource, json) else {
                    return Err(self.lose_track("an event names no object"));
                };
                if let Some(listing) = &mut self.listing {
                    listing.note_watched(&key);
                }
                let (mut state, now) = self.cluster.lock();
                // A deleted PV's last state says whether its bytes are erased or kept.
                if change != "DELETED" || matches!(object, Object::Volume(_)) {
                    state.put(kind, key.clone(), object, now);
                }
                if change == "DELETED" {
                    state.remove(kind, &key, now);
                }
                version
            }
        };
        self.version = version.or(self.version.take());
        let is_storage = matches!(kind, kinds::CLAIMS | kinds::VOLUMES | kinds::CLASSES);
        if is_storage || kind == kinds::PODS {
            self.cluster.changed.notify_waiters();
        }
        if is_storage || self.cluster.with(|state, now| state.has_urgent_effects(now)) {
            self.cluster.wake_housekeeping();
        }
        Ok(())
    }

    /// Forces a new list, as an event may have been missed. Returns the error to report.
    fn lose_track(&mut self, why: &str) -> Error {
        self.version = None;
        Error::Transport(why.into())
    }

    /// Marks the kind as stale or absent after an error. Returns how long to wait before the next try.
    fn fail(&mut self, error: &Error) -> Duration {
        let kind = self.resource.kind;
        self.caught_up = false;
        let was_never_read = self.cluster.with(|state, _| !state.index().views().was_ever_whole(kind));
        if is_unserved(self.resource, error) || (was_never_read && is_withheld(self.resource, error)) {
            if self.version.take().is_some() {
                info!(kind, "the cluster no longer serves a source");
            }
            self.failures = 0;
            self.cluster.mark_absent(kind);
            return DISCOVERY;
        }
        let too_new = matches!(error, Error::Status { message, .. } if message.contains("Too large resource version"));
        if error.code() == Some(410) || too_new {
            self.version = None;
        }
        // A source that was absent is not made any less so by an outage.
        if self.cluster.with(|state, _| state.index().views().get(kind) == View::Absent) {
            return DISCOVERY;
        }
        self.cluster.set_view(kind, View::Stale);
        if self.failures == 0 {
            warn!(kind, %error, "the view is stale");
        } else {
            debug!(kind, %error, "the view is still stale");
        }
        self.failures = self.failures.saturating_add(1);
        let backoff = (Duration::from_millis(100) * (1 << self.failures.min(8))).min(MAX_BACKOFF);
        error.retry_after().unwrap_or_default() + backoff.mul_f32(0.5 + fastrand::f32() / 2.0)
    }
}
