//! Adapters for reading a request: any letter case, and bounds that hold before memory is spent.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use compact_str::CompactString;
use serde::de::value::{MapAccessDeserializer, StrDeserializer};
use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};
use smallvec::SmallVec;

/// The most entries in a list or a map of a request: ten times the nodes that Kubernetes supports.
const MAX_ENTRIES: usize = 50_000;

/// A JSON string that is borrowed from the request, unless it has escapes.
#[derive(Serialize, Deserialize)]
pub struct Str<'a>(#[serde(borrow)] pub Cow<'a, str>);

impl AsRef<str> for Str<'_> {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

/// Reads `T`, whose fields are named in lower case, from keys in any case, as Go does.
pub struct AnyCase<T>(pub T);

struct AnyCaseVisitor<T>(PhantomData<T>);
/// A JSON object whose keys are read in lower case.
struct Lowered<A>(A);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for AnyCase<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(AnyCaseVisitor(PhantomData)).map(Self)
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for AnyCaseVisitor<T> {
    type Value = T;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<T, A::Error> {
        T::deserialize(MapAccessDeserializer::new(Lowered(map)))
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Lowered<A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, A::Error> {
        let Some(mut key) = self.0.next_key::<CompactString>()? else { return Ok(None) };
        key.make_ascii_lowercase();
        seed.deserialize(StrDeserializer::new(&key)).map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        self.0.next_value_seed(seed)
    }
}

/// Most of the thousands of lists of victims in a request have one entry.
pub type Items<T> = SmallVec<[T; 1]>;

#[inline]
fn push<T, E: de::Error>(entries: &mut Items<T>, entry: T) -> Result<(), E> {
    if entries.len() == MAX_ENTRIES {
        return Err(E::custom(format_args!("more than the limit of {MAX_ENTRIES} entries")));
    }
    entries.push(entry);
    Ok(())
}

/// A JSON array of bounded length.
pub struct List<T>(pub Items<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self(Items::new()))
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for List<T> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element()? {
            push(&mut self.0, item)?;
        }
        Ok(self)
    }
}

/// A JSON object of bounded length, in its own order.
pub struct Entries<K, V>(pub Items<(K, V)>);

impl<'de, K: Deserialize<'de>, V: Deserialize<'de>> Deserialize<'de> for Entries<K, V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Items::new()))
    }
}

impl<'de, K: Deserialize<'de>, V: Deserialize<'de>> Visitor<'de> for Entries<K, V> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(entry) = map.next_entry()? {
            push(&mut self.0, entry)?;
        }
        Ok(self)
    }
}

/// An object's `metadata.name`. Reading stops there, because the rest of a Node is most of a request.
pub fn name_of(json: &str) -> Option<Str<'_>> {
    struct Find<'a, 'de>(&'a [&'static str], &'a mut Option<Str<'de>>);

    impl<'de> DeserializeSeed<'de> for Find<'_, 'de> {
        type Value = ();

        fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
            if self.0.is_empty() {
                *self.1 = Some(Str::deserialize(deserializer)?);
                return Ok(());
            }
            deserializer.deserialize_map(self)
        }
    }

    impl<'de> Visitor<'de> for Find<'_, 'de> {
        type Value = ();

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a JSON object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
            while let Some((key, (wanted, rest))) = map.next_key::<Str<'_>>()?.zip(self.0.split_first()) {
                if key.0 == *wanted {
                    return map.next_value_seed(Find(rest, self.1));
                }
                map.next_value::<IgnoredAny>()?;
            }
            Ok(())
        }
    }

    let mut name = None;
    let _stopped_early =
        Find(&["metadata", "name"], &mut name).deserialize(&mut serde_json::Deserializer::from_str(json));
    name.filter(|name| !name.0.is_empty())
}
