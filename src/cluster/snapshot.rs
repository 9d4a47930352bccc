//! A dump that holds only what Berth reads: no images, environment values, Secrets or foreign annotations.

use std::fmt::Display;
use std::io;

use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::api::Error;
use super::listing::is_unserved;
use super::pager::{PAGE_SIZE, Pager};
use super::{Cluster, Installations, Store, resources};
use crate::placement::model::{Time, kinds};

const KIND: &str = "BerthSnapshot";
const VERSION: u32 = 1;
const FASTEST_COMPRESSION: u8 = 1;

/// The fields of a snapshot that come before its items.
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

/// A snapshot's text in pieces, each compressed. A slow download then holds a twentieth of its size.
pub struct Snapshot {
    pieces: Vec<Vec<u8>>,
}

impl Snapshot {
    fn push(&mut self, text: &str) {
        self.pieces.push(miniz_oxide::deflate::compress_to_vec(text.as_bytes(), FASTEST_COMPRESSION));
    }

    /// Takes the JSON of some objects, and puts each on a line.
    fn push_items(&mut self, items: &[impl Display]) {
        if !items.is_empty() {
            let separator = if self.pieces.is_empty() { "" } else { "," };
            self.push(&format!("{separator}\n{}", items.iter().format(",\n")));
        }
    }

    pub fn into_pieces(self) -> impl Iterator<Item = io::Result<Vec<u8>>> {
        let inflate = |piece: Vec<u8>| miniz_oxide::inflate::decompress_to_vec(&piece);
        self.pieces.into_iter().map(move |piece| inflate(piece).map_err(|error| io::Error::other(error.to_string())))
    }

    pub fn into_text(self) -> io::Result<String> {
        String::from_utf8(self.into_pieces().flatten_ok().try_collect()?).map_err(io::Error::other)
    }
}

impl Cluster {
    /// Takes a snapshot: one JSON object, with an item on each line. `progress` is called with each page's object
    /// count.
    pub async fn snapshot(&self, progress: impl Fn(usize)) -> Result<Snapshot, Error> {
        let mut header = Header { kind: KIND.into(), version: VERSION, taken: self.now(), kinds: Vec::new() };
        let mut snapshot = Snapshot { pieces: Vec::new() };
        match &self.store {
            Store::Memory(dump) => {
                for page in dump.objects.chunks(PAGE_SIZE) {
                    snapshot.push_items(page);
                }
                snapshot.push_items(&dump.installations.for_snapshot());
                header.kinds.extend(dump.covered.iter().map(|kind| kind.to_string()));
            }
            Store::Api(api) => {
                snapshot.push_items(&Installations::find(api).await?.for_snapshot());
                for resource in resources() {
                    let mut pager = Pager::new(api, resource, PAGE_SIZE);
                    let result = loop {
                        match pager.next().await {
                            Ok(Some(items)) => {
                                let slim = Vec::from_iter(items.iter().filter_map(|item| resource.slim(item.get())));
                                snapshot.push_items(&slim);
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
        snapshot.push("\n]}\n");
        // The header comes first, but only now is it known which kinds could be read.
        snapshot.push(&format!("{},\"items\":[", header.strip_suffix('}').unwrap_or(&header)));
        snapshot.pieces.rotate_right(1);
        Ok(snapshot)
    }
}
