//! Claims and volumes, and which belong together.

use super::nodes::{NodeId, Reach};
use crate::placement::model::{Claim, Key, Name, NodeSelector, Record, ReleaseNote, Resize, Time, Volume};
use crate::placement::store::{Entry, Id, Table, Tag};

pub type ClaimId = Id<ClaimEntry>;
pub type VolumeId = Id<VolumeEntry>;

const ADRIFT: &str = "adrift";
const AVAILABLE: &str = "available";
const FILLING: &str = "filling";
const AILING: &str = "ailing";
const TIED: &str = "tied";

#[derive(Clone)]
pub struct ClaimEntry {
    pub claim: Claim,
    pub whereabouts: Whereabouts,
    /// When Berth saw it get its node, and when its request last grew, if it saw that happen.
    pub pinned_at: Option<Time>,
    pub grown_at: Option<Time>,
    /// The resource version that Berth's last record gave it.
    pub(super) recorded_version: u64,
    pub(super) had_volume: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub struct Whereabouts {
    /// The node on which its volume is yet to be made.
    pub pin: Option<NodeId>,
    /// The node of its pin or volume, if that is Berth's business.
    pub home: Option<NodeId>,
    /// Its pin or its tied volume is on no known node.
    pub adrift: bool,
    /// Its volume names it, and so finds it without a tag.
    pub(super) named_by_volume: bool,
    /// Its volume is local but names no node, so only the claim's selected node says where it is.
    pub(super) by_selection: bool,
    /// A populator's claim has taken its place on the node, and pays for their one volume.
    pub is_being_filled: bool,
}

impl ClaimEntry {
    pub(super) fn new(claim: Claim) -> Self {
        let whereabouts = Whereabouts::default();
        Self { claim, whereabouts, pinned_at: None, grown_at: None, recorded_version: 0, had_volume: false }
    }

    pub fn home(&self) -> Option<NodeId> {
        self.whereabouts.home
    }

    /// A record survives its claim's removal from a node, so it counts only while the claim has one.
    pub fn record(&self) -> Option<&Record> {
        let has_node = self.claim.selected.is_some() || self.claim.volume.is_some() || self.had_volume;
        self.claim.record.as_deref().filter(|_| has_node)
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
        let volume = volume.iter().filter(|_| !self.whereabouts.named_by_volume);
        let selected = selected.as_ref().filter(|_| !self.had_volume || self.whereabouts.by_selection);
        let names = volume.chain(selected).map(Tag::of);
        let others = [
            owner.as_ref().map(|it| Tag::of(it.uid)),
            selected.map(|_| Tag::of(uid)),
            claim.fills().map(|target| Tag::of((FILLING, target))),
            self.whereabouts.adrift.then(|| Tag::of(ADRIFT)),
            is_ailing(claim).then(|| Tag::of(AILING)),
        ];
        names.chain(others.into_iter().flatten())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Locality {
    /// Nothing shows that it belongs to a node.
    Unproved,
    /// Only certain nodes may use it, by their names. Its data may still be elsewhere.
    Tied,
    /// Its data is on one node's own disks.
    Local,
}

#[derive(Clone)]
pub struct VolumeEntry {
    pub volume: Volume,
    pub reach: Reach,
    pub locality: Locality,
    /// When it got its present size.
    pub sized_at: Time,
}

impl VolumeEntry {
    /// Whether it is held to nodes of which none exists.
    pub fn is_out_of_reach(&self) -> bool {
        self.reach == Reach::Nowhere && self.volume.site.as_ref().is_some_and(NodeSelector::is_narrow)
    }

    /// Whether only one node can use it, or none any more.
    pub fn is_tied(&self) -> bool {
        self.locality >= Locality::Tied
    }

    pub fn home(&self) -> Option<NodeId> {
        if let (Reach::One(node), true) = (self.reach, self.is_tied()) { Some(node) } else { None }
    }
}

impl Entry for VolumeEntry {
    type Key = Name;

    fn key(&self) -> Option<&Self::Key> {
        Some(&self.volume.name)
    }

    fn tags(&self) -> impl Iterator<Item = Tag> {
        let Volume { class, claim, site, .. } = &self.volume;
        let in_class = |role, applies: bool| class.as_ref().filter(|_| applies).map(|class| Tag::of((role, class)));
        let own = [
            claim.as_ref().map(Tag::of),
            self.volume.handle().map(Tag::of),
            in_class(AVAILABLE, self.volume.is_available()),
            in_class(TIED, self.is_tied()),
        ];
        own.into_iter().flatten().chain(site.iter().flat_map(Tag::of_site))
    }
}

fn is_ailing(claim: &Claim) -> bool {
    claim.lost || matches!(claim.resize.as_deref(), Some(Resize::Refused(_) | Resize::RefusedOnNode))
}

impl Table<ClaimEntry> {
    /// Those that are Lost, or whose resize was refused.
    pub fn ailing(&self) -> impl Iterator<Item = &Claim> {
        self.tagged(Tag::of(AILING)).map(|(_, entry)| &entry.claim).filter(|claim| is_ailing(claim))
    }

    /// Anyone can give a claim such a name, so it must cost at least as much as the one that it stands for.
    pub(super) fn has_filler_of(&self, target: &Claim) -> bool {
        let stands_for_it = |claim: &Claim| {
            claim.fills() == Some(target.uid)
                && (claim.selected == target.selected && !claim.terminating && !claim.lost)
                && (claim.spec.class == target.spec.class && claim.spec.bytes >= target.spec.bytes)
        };
        target.spec.populator.is_some()
            && self.tagged(Tag::of((FILLING, target.uid))).any(|(_, it)| stands_for_it(&it.claim))
    }

    pub fn adrift(&self) -> impl Iterator<Item = &ClaimEntry> {
        self.tagged(Tag::of(ADRIFT)).map(|(_, entry)| entry).filter(|entry| entry.whereabouts.adrift)
    }

    /// A claim that names the volume, and that the volume does not name.
    pub fn naming(&self, volume: &Name) -> Option<(ClaimId, &ClaimEntry)> {
        self.tagged(Tag::of(volume)).find(|(_, entry)| entry.claim.volume.as_ref() == Some(volume))
    }

    /// The claim that may have the volume, whichever of the two names the other.
    pub(super) fn candidate_for(&self, volume: &Volume) -> Option<(ClaimId, &ClaimEntry)> {
        volume.claim.as_ref().map_or_else(|| self.naming(&volume.name), |key| self.entry(key))
    }
}

impl Table<VolumeEntry> {
    pub fn of_claim(&self, claim: &Claim) -> Option<(VolumeId, &VolumeEntry)> {
        if let Some(name) = &claim.volume {
            return self.entry(name);
        }
        // The PV controller binds a volume that is kept for a claim by name at once, whatever its class and labels.
        let is_kept =
            |it: &Volume| it.claim_uid.is_none() && !it.is_released() && !it.terminating && it.suits(&claim.spec);
        let usable =
            self.naming(&claim.key).filter(|(_, it)| it.volume.claim_uid == Some(claim.uid) || is_kept(&it.volume));
        usable.min_by_key(|(_, it)| (it.volume.claim_uid.is_none(), &it.volume.name))
    }

    /// The notes on the volumes that `berth release` took from earlier claims of this name.
    pub fn release_notes_of<'a>(&'a self, claim: &Key) -> impl Iterator<Item = &'a ReleaseNote> {
        self.naming(claim).filter_map(|(_, entry)| entry.volume.kept_by_release())
    }

    pub(super) fn naming<'a>(&'a self, claim: &Key) -> impl Iterator<Item = (VolumeId, &'a VolumeEntry)> {
        self.tagged(Tag::of(claim)).filter(move |(_, entry)| entry.volume.claim.as_ref() == Some(claim))
    }

    pub fn available_in<'a>(&'a self, class: &Name) -> impl Iterator<Item = (VolumeId, &'a VolumeEntry)> {
        self.in_class(AVAILABLE, class).filter(|(_, entry)| entry.volume.is_available())
    }

    pub(super) fn tied_in<'a>(&'a self, class: &Name) -> impl Iterator<Item = &'a VolumeEntry> {
        self.in_class(TIED, class).map(|(_, entry)| entry).filter(|entry| entry.is_tied())
    }

    fn in_class<'a>(&'a self, role: &str, class: &Name) -> impl Iterator<Item = (VolumeId, &'a VolumeEntry)> {
        self.tagged(Tag::of((role, class))).filter(move |(_, entry)| entry.volume.class.as_ref() == Some(class))
    }
}
