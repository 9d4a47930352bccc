//! A pod pays nothing for a placed claim, so Berth's copy of one is compared with the API server's before it is believed.

use std::collections::BTreeMap;

use crate::placement::*;

/// The result of reading one claim from the API server.
#[derive(Clone, Debug)]
pub struct Sighting {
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

#[derive(Debug)]
enum Awaited {
    Version(u64),
    DeletionOf(Uid),
}

/// Claims on which the API server is known to be ahead of the watch, and since when.
#[derive(Debug, Default)]
pub struct Disputes(BTreeMap<Key, (Awaited, Time)>);

impl Disputes {
    pub fn concern(&self, claim: &Key) -> bool {
        self.0.contains_key(claim)
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// `claim` is `None` for a deletion.
    pub fn resolve(&mut self, key: &Key, claim: Option<&Claim>) {
        let resolved = self.0.get(key).is_some_and(|(awaited, _)| match awaited {
            Awaited::Version(version) => claim.is_some_and(|claim| claim.version >= *version),
            Awaited::DeletionOf(uid) => claim.is_none_or(|claim| claim.uid != *uid),
        });
        if resolved {
            self.0.remove(key);
        }
    }
}

impl State {
    /// The claims to read before the pod is filtered, each with its UID as Berth has it.
    pub fn claims_to_confirm(&self, pod: &Pod) -> Vec<(Key, Option<Uid>)> {
        let to_confirm = |claim: &ClaimUse| {
            let key = pod.key.sibling(&claim.name);
            match self.claims.find(&key) {
                Some(entry) => entry.home.is_some().then_some((key, Some(entry.claim.uid))),
                None => (claim.template.is_none() && self.started).then_some((key, None)),
            }
        };
        pod.claims.iter().filter_map(to_confirm).collect()
    }

    /// `expected` is the UID that Berth had before the read.
    pub fn confirm(&mut self, sighting: Sighting, expected: Option<Uid>, now: Time) {
        let own = self.claims.find(&sighting.claim).map(|entry| &entry.claim);
        let awaited = match (sighting.found, own) {
            (None, Some(own)) if Some(own.uid) == expected => Awaited::DeletionOf(own.uid),
            (Some(found), None) if expected.is_none() => Awaited::Version(found.version),
            (Some(found), Some(own))
                if own.version < found.version
                    && (own.uid != found.uid || (!found.bound && own.selected != found.selected)) =>
            {
                Awaited::Version(found.version)
            }
            _ => return,
        };
        self.disputes.0.entry(sighting.claim).or_insert((awaited, now));
    }

    /// Whether the watch of claims has missed something for good. If so it counts as stale until it is listed again.
    pub fn claims_need_relist(&mut self, now: Time) -> bool {
        let missed = self.disputes.0.values().any(|(_, since)| now > *since + VIEW_SKEW);
        let missed = missed && self.views.is_fresh(kinds::CLAIMS, now);
        if missed {
            self.set_view(kinds::CLAIMS, View::Stale, now);
        }
        missed
    }
}
