//! Reading all objects of a kind, a page at a time, so that a relist needs no second copy of the cluster.

use std::time::Duration;

use futures_util::future::join_all;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::api::{Api, Error};
use super::objects::ClaimManifest;
use super::{Cluster, Store, resources};
use crate::manifest::{Decoded, Meta, Resource, Text, or_default};
use crate::placement::index::{Listed, View};
use crate::placement::model::{Kind, Object, Time, kinds};
use crate::text::in_url;

const PAGE_SIZE: usize = 100;
const PAGE_DEADLINE: Duration = Duration::from_secs(20);
/// Objects applied under one hold of the lock, so that requests get their turn.
const BATCH: usize = 32;

#[derive(Deserialize)]
struct Page<'a> {
    metadata: PageMeta,
    #[serde(borrow, deserialize_with = "or_default")]
    items: Vec<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PageMeta {
    resource_version: Text,
    r#continue: Text,
}

/// Returns the resource version from which to watch.
pub async fn for_each_page(api: &Api, resource: &Resource, mut take: impl FnMut(&[&RawValue])) -> Result<Text, Error> {
    let (mut next, mut text) = (String::new(), String::new());
    loop {
        let path = format!("{}?limit={PAGE_SIZE}{next}", resource.path());
        text = api.call_into(text, http::Method::GET, &path, None, PAGE_DEADLINE).await?;
        let page: Page<'_> =
            serde_json::from_str(&text).map_err(|_| Error::Transport("a list is not valid JSON".into()))?;
        take(&page.items);
        if page.metadata.r#continue.is_empty() {
            return Ok(page.metadata.resource_version);
        }
        next = format!("&continue={}", in_url(&page.metadata.r#continue));
    }
}

/// An object that cannot be decoded is kept as a marker: dropped, it would look like free space.
pub fn decode_leniently(resource: &Resource, json: &str) -> Option<Decoded> {
    #[derive(Deserialize)]
    struct Whole {
        metadata: Meta,
    }
    #[derive(Deserialize)]
    struct Least {
        metadata: serde_json::Map<String, serde_json::Value>,
    }
    let error = match resource.decode(json) {
        Ok(decoded) => return Some(decoded),
        Err(error) => error,
    };
    let meta = serde_json::from_str::<Whole>(json).map(|whole| whole.metadata).ok().or_else(|| {
        let mut fields = serde_json::from_str::<Least>(json).ok()?.metadata;
        fields.retain(|key, _| matches!(key.as_str(), "name" | "namespace" | "uid" | "resourceVersion"));
        serde_json::from_value(fields.into()).ok()
    })?;
    let key = meta.key(resource.namespaced).ok()?;
    // The message could quote a value, so only the field's path is shown.
    let field = error.split_once(": ").map_or("", |(path, _)| path);
    tracing::debug!(kind = resource.kind, object = ?key.to_string(), ?field, "cannot decode an object");
    let pinned = ClaimManifest::selected_node(&meta)
        .filter(|_| resource.kind == kinds::CLAIMS)
        .map(|node| (meta.uid(&key), node));
    Some(Decoded { key, version: meta.resource_version, object: Object::Unreadable { pinned } })
}

impl Cluster {
    /// Brings the state in line with a fresh list. `progress` hears how many objects each page had.
    pub(super) async fn list(
        &self,
        api: &Api,
        resource: &Resource,
        progress: &(impl Fn(usize) + Sync),
    ) -> Result<Text, Error> {
        let mut listed = Listed::default();
        let result = for_each_page(api, resource, |items| {
            for batch in items.chunks(BATCH) {
                let batch: Vec<_> = batch.iter().filter_map(|item| decode_leniently(resource, item.get())).collect();
                let (mut state, now) = self.lock();
                for Decoded { key, object, .. } in batch {
                    listed.insert(&key);
                    state.put(resource.kind, key, object, now);
                }
            }
            progress(items.len());
        })
        .await;
        self.note_access("list", resource.kind, &result);
        if result.is_ok() {
            self.with(|state, now| state.retain(resource.kind, listed, now));
        }
        result
    }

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
            Ok(_) => Ok((resource.kind, View::Current { until: Time::NEVER })),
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
        Ok(())
    }
}

pub fn is_unserved(resource: &Resource, error: &Error) -> bool {
    error.code() == Some(404) && !kinds::ESSENTIAL.contains(&resource.kind)
}

pub fn is_withheld(resource: &Resource, error: &Error) -> bool {
    error.code() == Some(403) && resource.is_optional
}
