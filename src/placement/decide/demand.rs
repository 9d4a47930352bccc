//! What a pod's claims ask of a node.

use std::fmt;

use itertools::Itertools;

use crate::placement::state::FigureRule;
use crate::placement::*;

#[derive(Default)]
pub struct Demand<'a> {
    /// Local claims that have no node yet, smallest first, which is how the scheduler matches them to volumes.
    pub needs: Vec<Need<'a>>,
    pub ties: Vec<Tie>,
    /// One of the pod's own volumes has its node, so no rule can send the pod elsewhere.
    pub at_home: bool,
}

#[derive(Clone)]
pub struct Need<'a> {
    pub claim: Key,
    /// Absent for an ephemeral claim that has not been seen yet.
    pub uid: Option<Uid>,
    pub spec: &'a ClaimSpec,
    pub class: &'a ClassEntry,
    /// What it takes from a pool.
    pub cost: u64,
    pub(super) figure_rule: FigureRule,
}

impl Need<'_> {
    /// The volume's size, as the driver rounds it.
    pub fn bytes(&self) -> u64 {
        self.class.round(self.spec.bytes, self.spec.shape.block)
    }
}

/// A claim that allows one node only.
pub struct Tie {
    pub claim: Name,
    /// Absent if the node is gone.
    pub node: Option<(NodeId, Name)>,
    /// The claim is a clone or a restore, and it is its source that is on the node.
    pub by_origin: bool,
}

impl fmt::Display for Tie {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let claim = &self.claim;
        match (&self.node, self.by_origin) {
            (Some((_, node)), false) => write!(f, "claim {claim} has its volume on node {node}"),
            (Some((_, node)), true) => write!(f, "claim {claim} must be made on node {node}, which holds its source"),
            (None, false) => write!(f, "claim {claim} has its volume on a node that is gone"),
            (None, true) => write!(f, "claim {claim} has its source on a node that is gone"),
        }
    }
}

/// Why nothing can be decided for a pod at present.
#[derive(Clone, Debug, PartialEq)]
pub enum Doubt {
    Stale(Kind),
    UnseenClaim(Name),
    UnseenClass(Name),
    /// Berth's copy of the claim is being deleted, unreadable or out of date.
    UnsureClaim(Name),
    UnseenOrigin(Name),
    TooManyOffers,
}

impl fmt::Display for Doubt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("cannot decide yet: ")?;
        match self {
            Self::Stale(kind) => write!(f, "the view of {kind} is stale"),
            Self::UnseenClaim(name) => write!(f, "claim {name} has not been seen"),
            Self::UnseenClass(name) => write!(f, "class {name} has not been seen"),
            Self::UnsureClaim(name) => write!(f, "claim {name} is being deleted, has changed or cannot be read"),
            Self::UnseenOrigin(name) => write!(f, "the source of claim {name} is missing or has no node"),
            Self::TooManyOffers => f.write_str("too many offers are open"),
        }
    }
}

/// Where the source of a clone or a restore is.
enum Whereabouts {
    On(NodeId),
    Gone,
    /// It exists, but nothing ties it to a node.
    Anywhere,
}

impl State {
    /// `renewing` treats placed claims as if their volumes had to be made again.
    pub(super) fn demand<'a>(&'a self, pod: &'a Pod, renewing: bool, now: Time) -> Result<Demand<'a>, Doubt> {
        let mut demand = Demand::default();
        if !pod.claims.is_empty() && !self.started {
            return Err(Doubt::Stale(self.stale_essential(now).unwrap_or(kinds::CLAIMS)));
        }
        for claim in pod.claims.iter().unique_by(|claim| &claim.name) {
            let key = pod.key.sibling(&claim.name);
            let unsure = || Doubt::UnsureClaim(claim.name.clone());
            if self.disputes.concern(&key) || self.unreadable.contains_key(&(kinds::CLAIMS, key.clone())) {
                return Err(unsure());
            }
            // An earlier pod of the same name may have left its ephemeral claim behind.
            let is_own = |entry: &&ClaimEntry| {
                claim.template.is_none() || entry.claim.owner.is_none() || entry.claim.is_owned_by(pod.uid)
            };
            let entry = self.claims.find(&key).filter(is_own);
            let spec: &ClaimSpec = match (entry, &claim.template) {
                (Some(entry), _) if entry.claim.terminating && pod.node.is_none() && !renewing => return Err(unsure()),
                (Some(entry), _) if self.is_placed(&entry.claim) && !(renewing && entry.home.is_some()) => {
                    self.add_tie(&mut demand, entry);
                    continue;
                }
                (Some(entry), _) => &entry.claim.spec,
                (None, Some(template)) => template,
                (None, None) => return Err(Doubt::UnseenClaim(claim.name.clone())),
            };
            let class = match (self.class_named(spec.class.as_ref()), &spec.class) {
                (Some(class), _) if class.is_managed() => class,
                (None, Some(name)) if !name.is_empty() => return Err(Doubt::UnseenClass(name.clone())),
                _ => continue,
            };
            if let Some(kind) = self.stale_source(class, now) {
                return Err(Doubt::Stale(kind));
            }
            if !self.concerns_berth(class) {
                continue;
            }
            if let Some(origin) = spec.origin.as_ref().filter(|_| class.restores_in_place() && !renewing) {
                match self.whereabouts(origin).ok_or_else(|| Doubt::UnseenOrigin(claim.name.clone()))? {
                    Whereabouts::On(node) => demand.ties.push(self.tie(&key, Some(node), true)),
                    Whereabouts::Gone => demand.ties.push(self.tie(&key, None, true)),
                    Whereabouts::Anywhere => {}
                }
            }
            let cost = class.cost(spec.bytes, spec.shape.block);
            let (uid, figure_rule) = (entry.map(|entry| entry.claim.uid), self.figure_rule(class));
            demand.needs.push(Need { claim: key, uid, spec, class, cost, figure_rule });
        }
        demand.needs.sort_by_key(|need| need.spec.bytes);
        // A pod that only returns to its volumes takes nothing, so it need not wait for a stale view.
        match self.stale_essential(now).filter(|_| !demand.needs.is_empty()) {
            Some(kind) => Err(Doubt::Stale(kind)),
            None => Ok(demand),
        }
    }

    fn add_tie(&self, demand: &mut Demand<'_>, entry: &ClaimEntry) {
        if entry.home.is_some() || self.lost_volume(&entry.claim).is_some() {
            demand.at_home = true;
            demand.ties.push(self.tie(&entry.claim.key, entry.home, false));
        }
    }

    fn tie(&self, claim: &Key, node: Option<NodeId>, by_origin: bool) -> Tie {
        let node = node.and_then(|id| Some((id, self.nodes.get(id)?.node.name.clone())));
        Tie { claim: claim.name.clone(), node, by_origin }
    }

    /// `None` while the source does not exist or is not ready.
    fn whereabouts(&self, origin: &Origin) -> Option<Whereabouts> {
        let of_volume = |volume: &state::VolumeEntry| match volume.home() {
            Some(node) => Some(Whereabouts::On(node)),
            None if self.is_lost(volume, None) => Some(Whereabouts::Gone),
            None => (!volume.is_tied()).then_some(Whereabouts::Anywhere),
        };
        let of_claim = |key: &Key| {
            let entry = self.claims.find(key)?;
            self.volume_of(&entry.claim).map_or(entry.home.map(Whereabouts::On), |(_, volume)| of_volume(volume))
        };
        let snapshot = match origin {
            Origin::Claim(key) => return of_claim(key),
            Origin::Snapshot(key) => key,
        };
        let Lineage::Snapshot { content, claim } = self.lineage.get(&(kinds::SNAPSHOTS, snapshot.clone()))? else {
            return None;
        };
        let content = content.clone().and_then(|name| self.lineage.get(&(kinds::SNAPSHOT_CONTENTS, Key::global(name))));
        let of_source_claim = || of_claim(&snapshot.sibling(claim.as_ref()?));
        let Some(Lineage::Content { snapshot_handle, volume_handle }) = content else { return of_source_claim() };
        let of_handle = |wanted: &Uid| {
            let by_driver = self.lineage.values().find_map(|step| match step {
                Lineage::Handle { handle: Some(handle), node } if handle == wanted => Some(self.nodes.id(node)),
                _ => None,
            });
            by_driver.map(|node| node.map_or(Whereabouts::Gone, Whereabouts::On)).or_else(|| {
                let has_handle = |it: &&state::VolumeEntry| matches!(&it.volume.backing, Backing::Csi { handle, .. } if handle == wanted);
                self.volumes.values().find(has_handle).and_then(of_volume)
            })
        };
        let by_handle = [snapshot_handle, volume_handle].into_iter().flatten().find_map(of_handle);
        // A claim of the source's name may be a new one on another node, so it is only the last resort.
        Some(by_handle.or_else(of_source_claim).unwrap_or(Whereabouts::Anywhere))
    }
}
