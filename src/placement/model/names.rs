//! Interned names, and the keys and UIDs that identify objects.

use std::fmt;
use std::ops::Deref;

use compact_str::CompactString;
use derive_more::Display;
use internment::ArcIntern;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

pub type Map<K, V> = foldhash::HashMap<K, V>;
pub type Set<T> = foldhash::HashSet<T>;

/// A value that is stored once however many objects carry it. Equality and hashing go by address.
pub type Shared<T> = ArcIntern<T>;

/// A list of names that many objects have in common.
pub type Names = Shared<Box<[Name]>>;

/// An interned string, which is cheap to clone, hash and test for equality.
#[derive(Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, Display)]
pub struct Name(Shared<CompactString>);

impl From<&str> for Name {
    fn from(text: &str) -> Self {
        Self(Shared::new(text.into()))
    }
}

impl From<CompactString> for Name {
    fn from(text: CompactString) -> Self {
        Self(Shared::new(text))
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&**self, f)
    }
}

/// An object's namespace and name. The namespace is empty for cluster-scoped kinds.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key {
    pub namespace: Name,
    pub name: Name,
}

impl Key {
    pub fn new(namespace: impl Into<Name>, name: impl Into<Name>) -> Self {
        Self { namespace: namespace.into(), name: name.into() }
    }

    /// The key of a cluster-scoped object.
    pub fn global(name: impl Into<Name>) -> Self {
        Self::new("", name)
    }

    /// A sort key that puts `db-2` before `db-10`.
    pub fn natural(&self) -> (&Name, &str, usize, &Name) {
        (&self.namespace, self.name.trim_end_matches(|c: char| c.is_ascii_digit()), self.name.len(), &self.name)
    }

    /// Another object in the same namespace.
    pub fn sibling(&self, name: &Name) -> Self {
        Self::new(self.namespace.clone(), name.clone())
    }

    /// What the claims of an operator's instances have in common: `orders-1-wal` and `orders-12-wal` are both `orders--wal`.
    pub fn without_ordinals(&self) -> String {
        self.name.replace(|letter: char| letter.is_ascii_digit(), "")
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.namespace.is_empty() {
            write!(f, "{}", self.name)
        } else {
            write!(f, "{}/{}", self.namespace, self.name)
        }
    }
}

/// An identity in 16 bytes. Text that is no UUID, as in a hand-written manifest, is hashed to one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, Display)]
#[serde(from = "CompactString")]
pub struct Uid(Uuid);

impl Uid {
    /// A UID for an object that has none of its own.
    pub fn derived(key: &Key) -> Self {
        key.to_string().as_str().into()
    }

    /// The identity of a volume by its name. A provisioner names a volume `pvc-<claim UID>`, so this equals the claim's
    /// UID, and is known before the PV exists.
    pub fn of_volume(name: &str) -> Self {
        name.strip_prefix("pvc-").unwrap_or(name).into()
    }
}

impl From<&str> for Uid {
    fn from(text: &str) -> Self {
        Self(Uuid::try_parse(text).unwrap_or_else(|_| Uuid::new_v5(&Uuid::NAMESPACE_OID, text.as_bytes())))
    }
}

impl From<CompactString> for Uid {
    fn from(text: CompactString) -> Self {
        text.as_str().into()
    }
}
