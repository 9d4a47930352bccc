//! Reads and writes a field that is a number or a percentage.

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::Text;
use crate::placement::model::IntOrPercent;

/// A field such as `maxUnavailable`, which is a number or a percentage.
#[derive(Clone, Copy)]
pub struct Share(pub IntOrPercent);

impl<'de> Deserialize<'de> for Share {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = Text::deserialize(deserializer)?;
        let share = match text.strip_suffix('%') {
            Some(percent) => percent.parse().map(IntOrPercent::Percent),
            None => text.parse().map(IntOrPercent::Pods),
        };
        share.map(Self).map_err(|_| de::Error::custom("expected a number or a percentage"))
    }
}

impl Serialize for Share {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.0 {
            IntOrPercent::Pods(pods) => serializer.serialize_u32(pods),
            IntOrPercent::Percent(percent) => serializer.serialize_str(&format!("{percent}%")),
        }
    }
}
