//! Reads a spec, and notes each of its fields that an answer cannot vouch for.

use std::collections::BTreeMap;

use derive_more::{Deref, DerefMut};
use serde::{Deserialize, Deserializer, Serialize};
use serde_ignored::Path;

use super::Present;
use crate::placement::model::Name;
use crate::placement::model::fields::{Fields, is_unjudged};

/// Bounds what one object can make Berth keep. One field is enough to make an answer unknown.
const MAX_UNJUDGED: usize = 16;
const MAX_FIELD_NAME: usize = 100;

/// A spec whose fields are all listed.
pub trait ListedFields {
    const FIELDS: &[Fields];
}

/// A spec, with the fields that were skipped although they are not known to be harmless.
#[derive(Default, Serialize, Deref, DerefMut)]
pub struct WithUnjudged<T> {
    #[deref]
    #[deref_mut]
    #[serde(flatten)]
    spec: T,
    /// By path, such as `containers.newField`. A snapshot keeps each path as a field of the spec, without its value.
    #[serde(flatten)]
    unjudged: BTreeMap<Name, Present>,
}

impl<T> WithUnjudged<T> {
    pub fn unjudged(&self) -> impl Iterator<Item = Name> {
        self.unjudged.keys().cloned()
    }
}

impl<'de, T: Deserialize<'de> + ListedFields> Deserialize<'de> for WithUnjudged<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut unjudged = BTreeMap::new();
        let spec = serde_ignored::deserialize(deserializer, |skipped| {
            let Path::Map { parent, key } = &skipped else { return };
            let parent = field_name(parent);
            if unjudged.len() < MAX_UNJUDGED && is_unjudged(T::FIELDS, parent, key) {
                let path = if parent.is_empty() { key.clone() } else { format!("{parent}.{key}") };
                unjudged.insert(crate::text::truncate(&path, MAX_FIELD_NAME).as_str().into(), Present {});
            }
        })?;
        Ok(Self { spec, unjudged })
    }
}

/// The last field in a path, past any position in a list. It is empty for the spec itself.
fn field_name<'a>(path: &'a Path<'_>) -> &'a str {
    match path {
        Path::Root => "",
        Path::Map { key, .. } => key,
        Path::Seq { parent, .. }
        | Path::Some { parent }
        | Path::NewtypeStruct { parent }
        | Path::NewtypeVariant { parent } => field_name(parent),
    }
}
