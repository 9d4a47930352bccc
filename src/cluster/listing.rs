//! Applies a list a page at a time, so that a relist needs no second copy of the cluster.

use futures_util::future::join_all;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::api::{Api, Error};
use super::objects::ClaimManifest;
use super::pager::{PAGE_SIZE, Pager};
use super::{Cluster, Store, resources};
use crate::manifest::{Decoded, Meta, Resource};
use crate::placement::index::{Listed, View};
use crate::placement::model::{Key, Kind, Object, Set, Time, kinds};

/// Objects applied under one hold of the lock, so that requests get their turn.
const BATCH: usize = 32;

/// A list that is under way.
#[derive(Default)]
pub struct Listing {
    listed: Listed,
    /// The objects that a watch has delivered meanwhile. Pages skip them: the watch's version may be newer, and the
    /// watch delivers any later change.
    watched: Set<Key>,
}

impl Listing {
    pub fn note_watched(&mut self, key: &Key) {
        if self.watched.insert(key.clone()) {
            self.listed.insert(key);
        }
    }

    /// Puts one page's objects into the state.
    pub fn apply(&mut self, cluster: &Cluster, resource: &Resource, items: &[&RawValue]) {
        for batch in items.chunks(BATCH) {
            let decoded = batch.iter().filter_map(|item| decode_leniently(resource, item.get()));
            let batch = Vec::from_iter(decoded.filter(|it| !self.watched.contains(&it.key)));
            let (mut state, now) = cluster.lock();
            for Decoded { key, object, .. } in batch {
                self.listed.insert(&key);
                state.put(resource.kind, key, object, now);
            }
        }
    }

    /// Removes from the state the objects that the list did not have.
    pub fn finish(self, cluster: &Cluster, kind: Kind) {
        cluster.with(|state, now| state.retain(kind, self.listed, now));
    }
}

/// An object that cannot be decoded is kept as a marker: dropped, it would look like free space.
pub fn decode_leniently(resource: &Resource, json: &str) -> Option<Decoded> {
    #[derive(Deserialize)]
    struct Least {
        metadata: serde_json::Map<String, serde_json::Value>,
    }
    let error = match resource.decode(json) {
        Ok(decoded) => return Some(decoded),
        Err(error) => error,
    };
    let meta = Meta::of(json).ok().or_else(|| {
        let mut fields = serde_json::from_str::<Least>(json).ok()?.metadata;
        fields.retain(|key, _| matches!(key.as_str(), "name" | "namespace" | "uid" | "resourceVersion"));
        serde_json::from_value(fields.into()).ok()
    })?;
    let key = meta.key(resource.namespaced).ok()?;
    // The message could quote a value, so only the field's path is shown.
    let field = error.split_once(": ").map_or("", |(path, _)| path);
    tracing::debug!(kind = resource.kind, object = ?key.to_string(), ?field, "cannot decode an object");
    let pinned = if resource.kind == kinds::CLAIMS {
        ClaimManifest::selected_node(&meta).map(|node| (meta.uid(&key), node))
    } else {
        None
    };
    Some(Decoded { key, version: meta.resource_version, object: Object::Unreadable { pinned } })
}

impl Cluster {
    /// Lists one kind into the state. `progress` is called with the number of objects on each page.
    async fn list(&self, api: &Api, resource: &Resource, progress: &(impl Fn(usize) + Sync)) -> Result<(), Error> {
        let mut pager = Pager::new(api, resource, PAGE_SIZE);
        let mut listing = Listing::default();
        while let Some(items) = self.next_page(&mut pager, resource).await? {
            listing.apply(self, resource, &items);
            progress(items.len());
        }
        listing.finish(self, resource.kind);
        Ok(())
    }

    /// Reads the next page, and notes whether the API server forbade that.
    pub(super) async fn next_page<'p>(
        &self,
        pager: &'p mut Pager<'_>,
        resource: &Resource,
    ) -> Result<Option<Vec<&'p RawValue>>, Error> {
        let result = pager.next().await;
        self.note_access("list", resource.kind, &result);
        result
    }

    /// Notes that a kind cannot be had from this cluster, and drops its objects.
    pub(super) fn mark_absent(&self, kind: Kind) {
        let (mut state, now) = self.lock();
        if state.index().views().get(kind) != View::Absent {
            state.set_view(kind, View::Absent, now);
            state.retain(kind, Listed::default(), now);
        }
    }

    /// Reads the cluster once, for a command. A forbidden kind is left stale and noted in [`Self::denied`].
    pub async fn read_once(&self, progress: impl Fn(usize) + Sync) -> Result<(), Error> {
        let Store::Api(api) = &self.store else { return Ok(()) };
        let read = async |resource: &'static Resource| match self.list(api, resource, &progress).await {
            Ok(()) => Ok((resource.kind, View::Current { until: Time::NEVER })),
            Err(error) if is_unserved(resource, &error) || is_withheld(resource, &error) => {
                Ok((resource.kind, View::Absent))
            }
            Err(error) if error.code() == Some(403) => Ok((resource.kind, View::Stale)),
            Err(error) => Err(error),
        };
        for result in join_all(resources().map(read)).await {
            let (kind, view) = result?;
            self.set_view(kind, view);
        }
        self.read_version(api).await;
        Ok(())
    }
}

/// Whether the error says that the cluster has no such kind, as when a CRD is not installed.
pub fn is_unserved(resource: &Resource, error: &Error) -> bool {
    error.code() == Some(404) && !kinds::ESSENTIAL.contains(&resource.kind)
}

/// Whether the error says that Berth has no right to read a kind that it can do without.
pub fn is_withheld(resource: &Resource, error: &Error) -> bool {
    error.code() == Some(403) && resource.is_optional
}
