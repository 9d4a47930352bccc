//! Reads all objects of a kind, a page at a time.
//!
//! etcd counts all remaining keys for each page, so the pages of a long first list grow to about 2 MiB. Those of a
//! relist stay small, as they come on top of the whole state.
//!
//! A page that gets 429, or a later page that gets 5xx, is asked for again up to ten times, after what `Retry-After`
//! says and a minute at most. A list that outlives its continue token goes on with the one that the API server offers,
//! and is watched from its first page's version. If none is offered, it starts again with larger pages.

use std::time::Duration;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::api::{Advice, Api, Error};
use crate::manifest::{Resource, Text, or_default};
use crate::text::in_url;

pub const PAGE_SIZE: usize = 100;
/// A long list's remaining objects are read in about this many pages, as etcd counts all remaining keys for each page.
const TARGET_PAGES: usize = 100;
/// The size at which pages stop growing, as a page is in memory whole.
const PAGE_BYTES: usize = 2 << 20;
const PAGE_DEADLINE: Duration = Duration::from_secs(20);
/// How often one page is retried. A list of thousands of pages would never finish if any refusal threw it away.
const MAX_RETRIES: u32 = 10;
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// One page of a list, with its items still as JSON.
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
    remaining_item_count: Option<usize>,
}

/// One list of one kind, read page by page.
pub struct Pager<'a> {
    api: &'a Api,
    path: String,
    least_size: usize,
    /// Whether `size` may grow beyond `least_size`.
    grows: bool,
    /// The `limit` of the next page, in objects.
    size: usize,
    /// The continue token. Empty before the first page, and absent after the last.
    token: Option<String>,
    /// The last page, whose memory the next one takes.
    text: String,
    /// The first page's resource version. Later pages may be newer, so a watch from here misses nothing.
    pub version: Option<Text>,
}

impl<'a> Pager<'a> {
    pub fn new(api: &'a Api, resource: &Resource, least_size: usize) -> Self {
        Self {
            api,
            path: resource.url(),
            least_size,
            grows: true,
            size: least_size,
            token: Some(String::new()),
            text: String::new(),
            version: None,
        }
    }

    /// Stops pages from growing, which saves memory at the cost of time.
    pub fn keep_pages_small(&mut self) {
        self.grows = false;
    }

    /// `None` after the last page.
    pub async fn next(&mut self) -> Result<Option<Vec<&RawValue>>, Error> {
        let Some(token) = self.token.take() else { return Ok(None) };
        self.fetch(token).await?;
        let Page { metadata, items } =
            serde_json::from_str(&self.text).map_err(|_| Error::Transport("a list is not valid JSON".into()))?;
        self.token = if metadata.r#continue.is_empty() { None } else { Some(metadata.r#continue.to_string()) };
        self.version.get_or_insert(metadata.resource_version);
        if self.grows
            && let Some(remaining) = metadata.remaining_item_count
        {
            self.size = size_for(remaining, self.text.len() / items.len().max(1)).max(self.least_size);
        }
        Ok(Some(items))
    }

    /// Reads one page into `self.text`. Retries after a 429, a 5xx on a later page, or a 410 that offers a new token.
    async fn fetch(&mut self, mut token: String) -> Result<(), Error> {
        let mut retries = 0;
        loop {
            let rest = if token.is_empty() { String::new() } else { format!("&continue={}", in_url(&token)) };
            let path = format!("{}limit={}{rest}", self.path, self.size);
            let result =
                self.api.call_into(std::mem::take(&mut self.text), http::Method::GET, &path, None, PAGE_DEADLINE).await;
            retries += 1;
            match result {
                Err(error) if retries > MAX_RETRIES => return Err(error),
                Err(Error::Status { code: 410, advice: Advice { token: Some(newer), .. }, .. }) => token = newer,
                Err(error)
                    if error.code() == Some(429) || (!token.is_empty() && matches!(error.code(), Some(500..))) =>
                {
                    tokio::time::sleep(error.retry_after().unwrap_or(RETRY_AFTER)).await;
                }
                result => return result.map(|text| self.text = text),
            }
        }
    }
}

/// How many objects to ask for next, when `remaining` are left and each has about `object_bytes`.
fn size_for(remaining: usize, object_bytes: usize) -> usize {
    (remaining / TARGET_PAGES).min(PAGE_BYTES / object_bytes.max(1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pages_grow_with_the_rest_of_a_list_as_far_as_its_objects_are_small() {
        assert_eq!([5_000, 150_000].map(|remaining| size_for(remaining, 1 << 10)), [50, 1500]);
        assert_eq!(size_for(150_000, 16 << 10), 128);
    }
}
