//! A dump that holds only what Berth reads: no images, environment values, Secrets or foreign annotations.

use std::fmt::Write;

use serde::{Deserialize, Serialize};

use super::api::Error;
use super::listing::is_unserved;
use super::pager::{PAGE_SIZE, Pager};
use super::{Cluster, Store, resources};
use crate::placement::model::{Time, kinds};

const KIND: &str = "BerthSnapshot";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Header {
    kind: String,
    version: u32,
    pub taken: Time,
    /// The kinds that were read, also those of which there was none.
    pub kinds: Vec<String>,
}

impl Header {
    /// `None` for any other kind of document.
    pub fn read(kind: &str, json: &str) -> Result<Option<Self>, String> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        if kind != KIND {
            return Ok(None);
        }
        match crate::manifest::from_json::<Versioned>(json)?.version {
            VERSION => crate::manifest::from_json(json).map(Some),
            other => Err(format!("this is a snapshot of version {other}, and this Berth reads version {VERSION}")),
        }
    }
}

impl Cluster {
    /// One JSON object, with an item on each line. `progress` hears how many objects each page had.
    pub async fn snapshot(&self, progress: impl Fn(usize)) -> Result<String, Error> {
        let mut header = Header { kind: KIND.into(), version: VERSION, taken: self.now(), kinds: Vec::new() };
        let mut text = String::new();
        let mut add = |item: &dyn std::fmt::Display| {
            let _infallible = write!(text, "{}\n{item}", if text.is_empty() { "" } else { "," });
        };
        match &self.store {
            Store::Memory(dump) => {
                dump.objects.iter().for_each(|json| add(json));
                header.kinds.extend(dump.covered.iter().map(|kind| kind.to_string()));
            }
            Store::Api(api) => {
                for resource in resources() {
                    let mut pager = Pager::new(api, resource, PAGE_SIZE);
                    let result = loop {
                        match pager.next().await {
                            Ok(Some(items)) => {
                                let slim = Vec::from_iter(items.iter().filter_map(|item| resource.slim(item.get())));
                                slim.iter().for_each(|item| add(item));
                                if let count @ 1.. = items.len() - slim.len() {
                                    tracing::warn!(kind = resource.kind, count, "unreadable objects are left out");
                                }
                                progress(items.len());
                            }
                            last => break last.map(drop),
                        }
                    };
                    match result {
                        Ok(()) => header.kinds.push(resource.kind.into()),
                        Err(error) if is_unserved(resource, &error) => {}
                        // The chart gives Berth no right to read what it does not watch.
                        Err(error) if error.code() == Some(403) && !resource.is_watched => {}
                        Err(error) if error.code() == Some(403) && !kinds::ESSENTIAL.contains(&resource.kind) => {
                            tracing::warn!(kind = resource.kind, %error, "left out of the snapshot");
                        }
                        Err(error) => return Err(error),
                    }
                }
            }
        }
        let header = serde_json::to_string(&header).unwrap_or_default();
        text.insert_str(0, &format!("{},\"items\":[", header.strip_suffix('}').unwrap_or(&header)));
        text.push_str("\n]}\n");
        Ok(text)
    }
}
