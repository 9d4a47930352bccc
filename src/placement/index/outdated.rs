//! A pod pays nothing for a placed claim, so Berth's copy of one is compared with the API server's before it is believed.

use std::collections::BTreeMap;

use crate::placement::model::durations::VIEW_SKEW;
use crate::placement::model::{Claim, Key, Name, Time, Uid};

/// The result of reading one claim from the API server.
#[derive(Clone, Debug)]
pub struct ClaimRead {
    pub claim: Key,
    pub found: Option<Found>,
}

#[derive(Clone, Debug)]
pub struct Found {
    pub uid: Uid,
    pub version: u64,
    pub selected: Option<Name>,
    pub bound: bool,
}

impl From<&Claim> for Found {
    fn from(claim: &Claim) -> Self {
        Self { uid: claim.uid, version: claim.version, selected: claim.selected.clone(), bound: claim.volume.is_some() }
    }
}

#[derive(Clone)]
enum Awaited {
    Version(u64),
    DeletionOf(Uid),
}

/// Claims on which the API server is known to be ahead of the watch, and since when.
#[derive(Clone, Default)]
pub struct Outdated(BTreeMap<Key, (Awaited, Time)>);

impl Outdated {
    pub fn contains(&self, claim: &Key) -> bool {
        self.0.contains_key(claim)
    }

    /// Whether the watch has missed something for good.
    pub fn is_overdue(&self, now: Time) -> bool {
        self.0.values().any(|(_, since)| now > *since + VIEW_SKEW)
    }

    /// `own` is Berth's copy now, and `expected` the UID that it had before the read.
    pub(super) fn compare(&mut self, read: ClaimRead, own: Option<&Claim>, expected: Option<Uid>, now: Time) {
        let differs =
            |found: &Found, own: &Claim| own.uid != found.uid || (!found.bound && own.selected != found.selected);
        let awaited = match (read.found, own) {
            (None, Some(own)) if Some(own.uid) == expected => Awaited::DeletionOf(own.uid),
            (Some(found), None) if expected.is_none() => Awaited::Version(found.version),
            (Some(found), Some(own)) if own.version < found.version && differs(&found, own) => {
                Awaited::Version(found.version)
            }
            _ => return,
        };
        self.0.entry(read.claim).or_insert((awaited, now));
    }

    /// `claim` is `None` for a deletion.
    pub(super) fn resolve(&mut self, key: &Key, claim: Option<&Claim>) {
        let resolved = self.0.get(key).is_some_and(|(awaited, _)| match awaited {
            Awaited::Version(version) => claim.is_some_and(|claim| claim.version >= *version),
            Awaited::DeletionOf(uid) => claim.is_none_or(|claim| claim.uid != *uid),
        });
        if resolved {
            self.0.remove(key);
        }
    }
}
