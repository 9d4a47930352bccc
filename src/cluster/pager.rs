//! Reads all objects of a kind, a page at a time.

use std::time::Duration;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::api::{Advice, Api, Error};
use crate::manifest::{Resource, Text, or_default};
use crate::text::in_url;

pub const PAGE_SIZE: usize = 100;
const PAGE_DEADLINE: Duration = Duration::from_secs(20);
/// Of one page. A list of thousands of pages would never finish if any refusal threw it away.
const MOST_RETRIES: u32 = 10;
const RETRY_AFTER: Duration = Duration::from_secs(1);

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

pub struct Pager<'a> {
    api: &'a Api,
    path: String,
    /// Empty before the first page, and absent after the last.
    token: Option<String>,
    /// The last page, whose memory the next one takes.
    text: String,
    /// The first page's. Later ones may be newer, so a watch from here misses nothing.
    pub version: Option<Text>,
}

impl<'a> Pager<'a> {
    pub fn new(api: &'a Api, resource: &Resource, size: usize) -> Self {
        Self {
            api,
            path: format!("{}?limit={size}", resource.path()),
            token: Some(String::new()),
            text: String::new(),
            version: None,
        }
    }

    /// `None` after the last page.
    pub async fn next(&mut self) -> Result<Option<Vec<&RawValue>>, Error> {
        let Some(token) = self.token.take() else { return Ok(None) };
        self.fetch(token).await?;
        let Page { metadata, items } =
            serde_json::from_str(&self.text).map_err(|_| Error::Transport("a list is not valid JSON".into()))?;
        self.token = Some(metadata.r#continue.to_string()).filter(|token| !token.is_empty());
        self.version.get_or_insert(metadata.resource_version);
        Ok(Some(items))
    }

    async fn fetch(&mut self, mut token: String) -> Result<(), Error> {
        let mut retries = 0;
        loop {
            let path =
                if token.is_empty() { self.path.clone() } else { format!("{}&continue={}", self.path, in_url(&token)) };
            let result =
                self.api.call_into(std::mem::take(&mut self.text), http::Method::GET, &path, None, PAGE_DEADLINE).await;
            retries += 1;
            match result {
                Err(error) if retries > MOST_RETRIES => return Err(error),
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
