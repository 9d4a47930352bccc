//! YAML with the line of every key.

use std::fmt;

use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use serde_saphyr::Spanned;

use super::Error;

pub enum Tree {
    Map(Vec<Entry>),
    Other(Value),
}

pub struct Entry {
    pub key: String,
    pub line: usize,
    pub value: Tree,
}

impl Tree {
    pub fn entries(&self, path: &str, line: usize) -> Result<&[Entry], Error> {
        match self {
            Self::Map(entries) => Ok(entries),
            Self::Other(Value::Null) => Ok(&[]),
            Self::Other(_) => Err(Error { line, message: format!("{path} must be a map of keys to values") }),
        }
    }
}

impl<'de> Deserialize<'de> for Tree {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TreeVisitor)
    }
}

struct TreeVisitor;

macro_rules! visit_scalars {
    ($($method:ident($type:ty)),*) => {
        $(fn $method<E>(self, value: $type) -> Result<Tree, E> {
            Ok(Tree::Other(value.into()))
        })*
    };
}

impl<'de> Visitor<'de> for TreeVisitor {
    type Value = Tree;

    visit_scalars!(visit_str(&str), visit_bool(bool), visit_u64(u64), visit_i64(i64), visit_f64(f64));

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value or a map")
    }

    fn visit_unit<E>(self) -> Result<Tree, E> {
        Ok(Tree::Other(Value::Null))
    }

    fn visit_seq<A: serde::de::SeqAccess<'de>>(self, items: A) -> Result<Tree, A::Error> {
        Value::deserialize(serde::de::value::SeqAccessDeserializer::new(items)).map(Tree::Other)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Tree, A::Error> {
        let mut entries = Vec::new();
        while let Some(key) = map.next_key::<Spanned<crate::manifest::Text>>()? {
            entries.push(Entry {
                line: key.referenced.line() as usize,
                key: key.value.to_string(),
                value: map.next_value()?,
            });
        }
        Ok(Tree::Map(entries))
    }
}
