//! Scalars that are read leniently, as hand-written YAML has them.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Deref;

use compact_str::{CompactString, ToCompactString};
use serde::de::{self, IgnoredAny, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::placement::model::Name;

/// Any scalar, as text: people leave the quotes off `version: 2`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Text(CompactString);

pub type TextMap = BTreeMap<CompactString, Text>;

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl From<&Text> for Name {
    fn from(text: &Text) -> Self {
        text.0.clone().into()
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Scalar).map(Self)
    }
}

/// Reads any scalar as text, and `null` as empty text.
struct Scalar;

impl Visitor<'_> for Scalar {
    type Value = CompactString;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E>(self, value: &str) -> Result<Self::Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Self::Value, E> {
        Ok(value.to_compact_string())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Self::Value, E> {
        Ok(value.to_compact_string())
    }

    fn visit_f64<E>(self, value: f64) -> Result<Self::Value, E> {
        Ok(format!("{value:?}").into())
    }

    fn visit_bool<E>(self, value: bool) -> Result<Self::Value, E> {
        Ok(value.to_compact_string())
    }

    fn visit_unit<E>(self) -> Result<Self::Value, E> {
        Ok(CompactString::default())
    }
}

/// A boolean in any spelling of YAML 1.1, which is the YAML that Kubernetes reads.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Flag(pub bool);

impl Flag {
    pub fn parse(text: &str) -> Option<Self> {
        match &*text.to_ascii_lowercase() {
            "true" | "yes" | "y" | "on" => Some(Self(true)),
            "false" | "no" | "n" | "off" => Some(Self(false)),
            _ => None,
        }
    }
}

impl<'de> Deserialize<'de> for Flag {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::parse(&Text::deserialize(deserializer)?).ok_or_else(|| de::Error::custom("expected true or false"))
    }
}

/// A whole number. As in YAML 1.1, a leading zero makes it octal.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Integer<T>(pub T);

impl<'de, T: TryFrom<i64>> Deserialize<'de> for Integer<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Text::deserialize(deserializer)?;
        let radix = if text.trim_start_matches(['-', '+']).starts_with('0') { 8 } else { 10 };
        let number = i64::from_str_radix(&text, radix).ok().and_then(|number| number.try_into().ok());
        number.map(Self).ok_or_else(|| de::Error::custom(format_args!("expected {}", std::any::type_name::<T>())))
    }
}

/// A size in bytes, from a string or a number.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Quantity(pub u64);

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        crate::quantity::parse(&Text::deserialize(deserializer)?).map(Self).map_err(de::Error::custom)
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&self.0)
    }
}

/// A field whose content does not matter.
#[derive(Serialize, Deserialize)]
#[serde(from = "IgnoredAny")]
pub struct Present {}

impl From<IgnoredAny> for Present {
    fn from(_: IgnoredAny) -> Self {
        Self {}
    }
}

/// Go writes `null` for an empty list or map.
pub fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(deserializer: D) -> Result<T, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
