//! Claims and volumes, and which belong together.

use super::nodes::{NodeId, Reach};
use crate::placement::model::{Claim, Key, Name, NodeSelector, Record, ReleaseNote, Resize, Time, Volume};
use crate::placement::store::{Entry, Id, Table, Tag};

pub type ClaimId = Id<ClaimEntry>;
pub type VolumeId = Id<VolumeEntry>;

// What the tags of claims and volumes in a certain state are made from.
const ADRIFT: &str = "adrift";
const AVAILABLE: &str = "available";
const FILLING: &str = "filling";
const MOVING: &str = "moving";
const AILING: &str = "ailing";
const SHARED_PATH: &str = "shared path";
const TIED: &str = "tied";

/// A claim, with what the index has derived or observed of it.
#[derive(Clone)]
pub struct ClaimEntry {
    pub claim: Claim,
    pub location: ClaimLocation,
    /// When the claim got its selected node, if Berth saw that happen.
    pub pinned_at: Option<Time>,
    /// When its request last grew, if Berth saw that happen.
    pub grown_at: Option<Time>,
    /// The resource version that Berth's last record gave it.
    pub(super) recorded_version: u64,
    /// The claim has been seen bound to an existing PV, so its selected node is no longer a pin.
    pub(super) had_volume: bool,
}

/// Where a claim is. A pin is its selected node, for as long as it has no volume.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct ClaimLocation {
    /// The node on which its volume is yet to be made.
    pub pin: Option<NodeId>,
    /// The node of its pin or volume, if Berth manages the claim.
    pub home: Option<NodeId>,
    /// Its pin or its tied volume is on no known node.
    pub adrift: bool,
    /// Its volume names it, and so finds it without a tag.
    pub(super) named_by_volume: bool,
    /// Its volume is local but names no node, so only the claim's selected node says where it is.
    pub(super) by_selection: bool,
    /// A populator's claim has taken its place on the node, and is charged for their one volume.
    pub is_being_filled: bool,
}

impl ClaimEntry {
    pub(super) fn new(claim: Claim) -> Self {
        let location = ClaimLocation::default();
        Self { claim, location, pinned_at: None, grown_at: None, recorded_version: 0, had_volume: false }
    }

    /// The node that the claim ties its pod to.
    pub fn home(&self) -> Option<NodeId> {
        self.location.home
    }

    /// The claim's record. One survives its claim's removal from a node, so it counts only while the claim has a node.
    pub fn record(&self) -> Option<&Record> {
        let has_node = self.claim.selected.is_some() || self.claim.volume.is_some() || self.had_volume;
        if has_node { self.claim.record.as_deref() } else { None }
    }

    /// The newest resource version that Berth knows of, or 0.
    pub fn version(&self) -> u64 {
        self.claim.version.max(self.recorded_version)
    }
}

impl Entry for ClaimEntry {
    type Key = Key;

    fn key(&self) -> Option<&Self::Key> {
        Some(&self.claim.key)
    }

    fn tags(&self) -> impl Iterator<Item = Tag> {
        let claim @ Claim { uid, selected, volume, owner, .. } = &self.claim;
        // A claim that is reached through its PV needs no tag for the PV, its node or its UID.
        let volume = if self.location.named_by_volume { None } else { volume.as_ref() };
        let is_located_by_selected_node = !self.had_volume || self.location.by_selection;
        let selected = if is_located_by_selected_node { selected.as_ref() } else { None };
        let names = volume.into_iter().chain(selected).map(Tag::of);
        let others = [
            owner.as_ref().map(|owner| Tag::of(owner.uid)),
            selected.is_some().then(|| Tag::of(uid)),
            claim.fills().map(|target| Tag::of((FILLING, target))),
            self.location.adrift.then(|| Tag::of(ADRIFT)),
            is_ailing(claim).then(|| Tag::of(AILING)),
        ];
        names.chain(others.into_iter().flatten())
    }
}

/// How firmly a volume belongs to a node, from least to most.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Locality {
    /// Nothing shows that it belongs to a node.
    Unproved,
    /// Only certain nodes may use it, by their names. Its data may still be elsewhere.
    Tied,
    /// Its data is on one node's own disks.
    Local,
}

/// A volume, with what the index has derived or observed of it.
#[derive(Clone)]
pub struct VolumeEntry {
    pub volume: Volume,
    /// The known nodes that match its node affinity. `Nowhere` also if the affinity is too wide to matter.
    pub reach: Reach,
    pub locality: Locality,
    /// When it got its present size.
    pub sized_at: Time,
}

impl VolumeEntry {
    /// Whether its node affinity is finer than a zone, and matches no node that exists.
    pub fn is_out_of_reach(&self) -> bool {
        self.reach == Reach::Nowhere && self.volume.node_selector.as_ref().is_some_and(NodeSelector::is_narrow)
    }

    /// Whether only one node can use it, or none any more.
    pub fn is_tied(&self) -> bool {
        self.locality >= Locality::Tied
    }

    /// The one node that can use the volume, if it is tied to one that exists.
    pub fn home(&self) -> Option<NodeId> {
        match self.reach {
            Reach::One(node) if self.is_tied() => Some(node),
            _ => None,
        }
    }
}

impl Entry for VolumeEntry {
    type Key = Name;

    fn key(&self) -> Option<&Self::Key> {
        Some(&self.volume.name)
    }

    fn tags(&self) -> impl Iterator<Item = Tag> {
        let Volume { class, claim, node_selector, .. } = &self.volume;
        let in_class = |role| class.as_ref().map(|class| Tag::of((role, class)));
        let own = [
            claim.as_ref().map(Tag::of),
            self.volume.attached().map(|it| Tag::of(it.handle)),
            if self.volume.is_available() { in_class(AVAILABLE) } else { None },
            if self.volume.is_shared_path() { in_class(SHARED_PATH) } else { None },
            if self.is_tied() { in_class(TIED) } else { None },
            self.volume.unfinished_move().map(|(note, _)| Tag::of((MOVING, &note.namespace))),
        ];
        own.into_iter().flatten().chain(node_selector.iter().flat_map(Tag::of_node_selector))
    }
}

/// Whether the claim is Lost, or has a resize that is refused or not done.
fn is_ailing(claim: &Claim) -> bool {
    claim.lost
        || claim.resizing_since.is_some()
        || matches!(claim.resize.as_deref(), Some(Resize::Refused(_) | Resize::RefusedOnNode))
}

impl Table<ClaimEntry> {
    /// The claims that are Lost, or have a resize that is refused or not done.
    pub fn lost_or_resizing(&self) -> impl Iterator<Item = &Claim> {
        self.tagged(Tag::of(AILING)).map(|(_, entry)| &entry.claim).filter(|claim| is_ailing(claim))
    }

    /// Whether a populator's claim stands in for `target` on the same node. Anyone can give a claim such a name, so it
    /// must cost at least as much as `target`.
    pub(super) fn has_filler_of(&self, target: &Claim) -> bool {
        let stands_for_it = |claim: &Claim| {
            claim.fills() == Some(target.uid)
                && (claim.selected == target.selected && !claim.terminating && !claim.lost)
                && (claim.spec.class == target.spec.class && claim.spec.bytes >= target.spec.bytes)
        };
        target.spec.populator.is_some()
            && self.tagged(Tag::of((FILLING, target.uid))).any(|(_, entry)| stands_for_it(&entry.claim))
    }

    /// The claims whose pin or tied volume is on no known node.
    pub fn adrift(&self) -> impl Iterator<Item = &ClaimEntry> {
        self.tagged(Tag::of(ADRIFT)).map(|(_, entry)| entry).filter(|entry| entry.location.adrift)
    }

    /// A claim that names the volume, and that the volume does not name.
    pub fn naming(&self, volume: &Name) -> Option<(ClaimId, &ClaimEntry)> {
        self.tagged(Tag::of(volume)).find(|(_, entry)| entry.claim.volume.as_ref() == Some(volume))
    }

    /// The claim that may have the volume, whichever of the two names the other.
    pub(super) fn candidate_for(&self, volume: &Volume) -> Option<(ClaimId, &ClaimEntry)> {
        match &volume.claim {
            Some(key) => self.entry(key),
            None => self.naming(&volume.name),
        }
    }
}

impl Table<VolumeEntry> {
    /// The PV that the claim is bound to, or that the PV controller is about to bind it to.
    pub fn of_claim(&self, claim: &Claim) -> Option<(VolumeId, &VolumeEntry)> {
        if let Some(name) = &claim.volume {
            return self.entry(name);
        }
        let will_bind = |volume: &Volume| match volume.claim_uid {
            Some(uid) => uid == claim.uid,
            // The PV controller binds a volume that is pre-bound by name at once, whatever its class and labels.
            None => !volume.is_released() && !volume.terminating && volume.suits(&claim.spec),
        };
        let usable = self.naming(&claim.key).filter(|(_, entry)| will_bind(&entry.volume));
        usable.min_by_key(|(_, entry)| (entry.volume.claim_uid.is_none(), &entry.volume.name))
    }

    /// The notes on the volumes that `berth release` took from earlier claims of this name.
    pub fn release_notes_of<'a>(&'a self, claim: &Key) -> impl Iterator<Item = &'a ReleaseNote> {
        self.naming(claim).filter_map(|(_, entry)| entry.volume.kept_by_release())
    }

    /// The volumes of a namespace whose replica `berth evacuate` has set out to move, and not yet seen Ready.
    pub fn being_evacuated<'a>(&'a self, namespace: &Name) -> impl Iterator<Item = &'a Volume> {
        let volumes = self.tagged(Tag::of((MOVING, namespace))).map(|(_, entry)| &entry.volume);
        volumes.filter(move |volume| volume.unfinished_move().is_some_and(|(note, _)| note.namespace == *namespace))
    }

    /// The volumes whose `claimRef` has this namespace and name, whatever its UID.
    pub(super) fn naming<'a>(&'a self, claim: &Key) -> impl Iterator<Item = (VolumeId, &'a VolumeEntry)> {
        self.tagged(Tag::of(claim)).filter(move |(_, entry)| entry.volume.claim.as_ref() == Some(claim))
    }

    pub fn available_in<'a>(&'a self, class: &Name) -> impl Iterator<Item = (VolumeId, &'a VolumeEntry)> {
        self.in_class(AVAILABLE, class).filter(|(_, entry)| entry.volume.is_available())
    }

    pub(super) fn tied_in<'a>(&'a self, class: &Name) -> impl Iterator<Item = &'a VolumeEntry> {
        self.in_class(TIED, class).map(|(_, entry)| entry).filter(|entry| entry.is_tied())
    }

    pub(super) fn has_shared_path_in(&self, class: &Name) -> bool {
        self.in_class(SHARED_PATH, class).any(|(_, entry)| entry.volume.is_shared_path())
    }

    /// The class's volumes that have the tag of `role`. The caller must test that each has that role.
    fn in_class<'a>(&'a self, role: &str, class: &Name) -> impl Iterator<Item = (VolumeId, &'a VolumeEntry)> {
        self.tagged(Tag::of((role, class))).filter(move |(_, entry)| entry.volume.class.as_ref() == Some(class))
    }
}
