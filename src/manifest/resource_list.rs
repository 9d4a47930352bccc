//! Reads and writes a map of resources to quantities, such as a container's requests.

use std::fmt;

use compact_str::CompactString;
use serde::de::{self, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::Text;
use crate::placement::model::{ResourceMap, is_cpu};
use crate::quantity;

/// Quantities by resource, with CPU in thousandths.
#[derive(Default, PartialEq)]
pub struct ResourceList(Vec<(CompactString, u64)>);

impl ResourceList {
    pub fn iter(&self) -> impl Iterator<Item = (&str, u64)> {
        self.0.iter().map(|(resource, amount)| (&**resource, *amount))
    }

    pub fn to_map(&self) -> ResourceMap {
        self.iter().map(|(resource, amount)| (resource.into(), amount)).collect()
    }
}

impl<'a> FromIterator<(&'a str, u64)> for ResourceList {
    fn from_iter<I: IntoIterator<Item = (&'a str, u64)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(resource, amount)| (resource.into(), amount)).collect())
    }
}

impl Serialize for ResourceList {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let unit = |resource| if is_cpu(resource) { "m" } else { "" };
        serializer.collect_map(self.iter().map(|(resource, amount)| (resource, format!("{amount}{}", unit(resource)))))
    }
}

impl<'de> Deserialize<'de> for ResourceList {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
    }
}

impl<'de> Visitor<'de> for ResourceList {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map of resources to quantities")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some((resource, text)) = map.next_entry::<CompactString, Option<Text>>()? {
            let parse = if is_cpu(&resource) { quantity::parse_thousandths } else { quantity::parse };
            let amount = text.map_or(Ok(0), |text| parse(&text));
            let amount = amount.map_err(|error| de::Error::custom(format_args!("{resource}: {error}")))?;
            self.0.push((resource, amount));
        }
        Ok(self)
    }
}
