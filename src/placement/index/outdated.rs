//! Tracks the claims on which the API server is ahead of Berth's watch.
//!
//! A pod is charged nothing for a placed claim, so Berth's copy of one is compared with the API server's before it is
//! believed.

use std::collections::BTreeMap;

use crate::placement::model::durations::VIEW_SKEW;
use crate::placement::model::{Claim, Key, Name, Time, Uid};

/// The result of reading one claim from the API server.
#[derive(Clone, Debug)]
pub struct ClaimRead {
    pub claim: Key,
    /// Absent if the claim does not exist.
    pub found: Option<Found>,
}

/// The fields of a claim that are compared with Berth's copy.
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

/// What the watch must show before Berth's copy of a claim is believed again.
#[derive(Clone)]
enum Awaited {
    Version(u64),
    DeletionOf(Uid),
}

/// What is awaited of one claim, and since when.
#[derive(Clone)]
struct Wait {
    awaited: Awaited,
    since: Time,
}

/// The claims on which the API server is known to be ahead of the watch.
#[derive(Clone, Default)]
pub struct Outdated(BTreeMap<Key, Wait>);

impl Outdated {
    pub fn contains(&self, claim: &Key) -> bool {
        self.0.contains_key(claim)
    }

    /// Whether the watch has missed something for good.
    pub fn is_overdue(&self, now: Time) -> bool {
        self.0.values().any(|wait| now > wait.since + VIEW_SKEW)
    }

    /// Marks the claim as outdated if the read shows a change that the watch has not. `own` is Berth's copy now, and
    /// `expected` the UID that Berth had before the read.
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
        self.0.entry(read.claim).or_insert(Wait { awaited, since: now });
    }

    /// Believes the claim again if this watch event is the awaited one. `claim` is `None` for a deletion.
    pub(super) fn resolve(&mut self, key: &Key, claim: Option<&Claim>) {
        let resolved = self.0.get(key).is_some_and(|wait| match &wait.awaited {
            Awaited::Version(version) => claim.is_some_and(|claim| claim.version >= *version),
            Awaited::DeletionOf(uid) => claim.is_none_or(|claim| claim.uid != *uid),
        });
        if resolved {
            self.0.remove(key);
        }
    }
}
