//! PVCs, PVs and snapshots, reduced to the fields that placement reads.

use super::controller::ControllerRef;
use super::labels::{Labels, NodeSelector, Selector};
use super::names::{Key, Name, Shared, Uid};
use super::record::Record;
use super::release_note::{ReleaseNote, ReleaseReason, UnfinishedMove};
use super::time::Time;
use super::{AttachedVolume, Names};

/// A PersistentVolumeClaim.
#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub key: Key,
    pub uid: Uid,
    /// The object's resource version, or 0 if it has none.
    pub version: u64,
    pub created: Option<Time>,
    pub spec: Shared<ClaimSpec>,
    /// The node in `volume.kubernetes.io/selected-node`.
    pub selected: Option<Name>,
    /// The PV controller has named the provisioner in an annotation.
    pub handed_over: bool,
    /// `spec.volumeName`.
    pub volume: Option<Name>,
    pub owner: Option<Box<Owner>>,
    /// Tells which operator's resource it belongs to while it has no pod.
    pub controller_ref: Option<Shared<ControllerRef>>,
    pub terminating: bool,
    /// Its phase is `Pending`, although it may name a PV.
    pub pending: bool,
    /// Its phase is `Lost`.
    pub lost: bool,
    pub record: Option<Box<Record>>,
    /// Present while an expansion is under way or has failed.
    pub resize: Option<Box<Resize>>,
    /// Since when its conditions have said that the driver is growing it, or failing to.
    pub resizing_since: Option<Time>,
}

/// The state of a claim's unfinished expansion.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Resize {
    /// The expansion finishes at this size, even if the request is lowered.
    UnderWay(u64),
    /// The driver rejects this size.
    Refused(u64),
    /// The volume has grown, and its file system cannot.
    RefusedOnNode,
}

/// The pod with which a claim is deleted. It need not use the claim.
#[derive(Clone, Debug, PartialEq)]
pub struct Owner {
    pub name: Name,
    pub uid: Uid,
}

impl Claim {
    /// The size that its volume is on the way to, or 0 if it will not grow.
    pub fn target_bytes(&self) -> u64 {
        match self.resize.as_deref() {
            Some(Resize::UnderWay(bytes)) => self.spec.bytes.max(*bytes),
            Some(Resize::Refused(bytes)) if self.spec.bytes >= *bytes => 0,
            _ => self.spec.bytes,
        }
    }

    /// For a volume populator's temporary claim, the UID of the claim that will get its volume. The prefix `tmp-pvc-`
    /// is for KubeVirt's clones.
    pub fn fills(&self) -> Option<Uid> {
        ["prime-", "tmp-pvc-"].into_iter().find_map(|prefix| self.key.name.strip_prefix(prefix)).map(Uid::from)
    }

    pub fn is_owned_by(&self, pod: Uid) -> bool {
        self.owner.as_ref().is_some_and(|owner| owner.uid == pod)
    }

    /// Whether the PV controller is about to update the claim. It reports a failure to provision if another write comes
    /// first.
    pub fn awaits_handover(&self) -> bool {
        self.selected.is_some() && self.volume.is_none() && !self.handed_over
    }
}

/// What a PVC, or a template of one, asks for.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ClaimSpec {
    /// Absent means the default class; empty means none.
    pub class: Option<Name>,
    pub bytes: u64,
    pub modes: VolumeModes,
    pub selector: Option<Selector>,
    pub origin: Option<Origin>,
    /// The kind of a data source that only a populator can fill it from.
    pub populator: Option<Name>,
    /// The fields that Berth [does not judge](super::fields).
    pub unjudged: Names,
}

/// What a claim and an existing volume must agree on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct VolumeModes {
    pub block: bool,
    pub access_modes: Vec<Name>,
    pub attributes_class: Option<Name>,
}

impl VolumeModes {
    pub fn has_mode(&self, mode: &str) -> bool {
        self.access_modes.iter().any(|own| **own == *mode)
    }
}

/// Where a new volume's data comes from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Origin {
    Claim(Key),
    Snapshot(Key),
}

/// A PersistentVolume.
#[derive(Clone, Debug, PartialEq)]
pub struct Volume {
    pub name: Name,
    pub created: Time,
    pub class: Option<Name>,
    pub bytes: u64,
    pub backing: Backing,
    /// The nodes that can use the volume: its `spec.nodeAffinity`.
    pub node_selector: Option<NodeSelector>,
    /// The PVC in `spec.claimRef`.
    pub claim: Option<Key>,
    /// The UID in `spec.claimRef`. Absent while the volume is only pre-bound to a claim by name.
    pub claim_uid: Option<Uid>,
    pub phase: VolumePhase,
    /// The reclaim policy is not `Delete`.
    pub retained: bool,
    /// Present if `berth release` has kept it, and it has not been bound to another claim since.
    pub release_note: Option<Box<ReleaseNote>>,
    pub terminating: bool,
    pub labels: Labels,
    pub modes: Shared<VolumeModes>,
    /// For a built-in source that a CSI driver has replaced, the volume as that driver knows it.
    pub migrated: Option<Box<AttachedVolume>>,
    /// Once its node is gone, the driver gives its pod an empty volume on any other.
    pub fails_over: bool,
    /// The driver has noted that it found no disk for a replica.
    pub lacks_replicas: bool,
    /// The fields that Berth [does not judge](super::fields).
    pub unjudged: Names,
}

/// A PV's `status.phase`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum VolumePhase {
    Available,
    /// Also stands for a phase that is not stated.
    Bound,
    /// Also stands for `Failed`.
    Released,
}

/// A PV's volume source.
#[derive(Clone, Debug, PartialEq)]
pub enum Backing {
    /// `pool` is the one that the driver says it took.
    Csi {
        driver: Name,
        /// Whether the driver makes volumes on a node's own disks, if Berth knows it.
        known_local: Option<bool>,
        handle: Uid,
        pool: Option<Name>,
    },
    /// A path on the node, which takes nothing from any pool.
    Path,
    /// A built-in network source, such as NFS or iSCSI.
    Network,
    Unstated,
}

impl Volume {
    /// Whether the scheduler would bind a claim with this spec to the volume, given the same class and a node that
    /// matches the volume's node affinity.
    pub fn satisfies(&self, spec: &ClaimSpec) -> bool {
        self.suits(spec) && spec.selector.as_ref().is_none_or(|selector| selector.matches(&self.labels))
    }

    /// Whether the size and modes match, which is all that the PV controller asks of a pre-bound volume. Only a
    /// hand-written PV has no access modes.
    pub fn suits(&self, spec: &ClaimSpec) -> bool {
        let modes = &self.modes.access_modes;
        self.bytes >= spec.bytes
            && self.modes.block == spec.modes.block
            && self.modes.attributes_class == spec.modes.attributes_class
            && (modes.is_empty() || spec.modes.access_modes.iter().all(|mode| modes.contains(mode)))
    }

    /// The CSI volume handle, by which a driver's report may list the volume. `None` if Berth knows whether the driver
    /// is local.
    pub fn handle(&self) -> Option<Uid> {
        if let Backing::Csi { known_local: None, handle, .. } = self.backing { Some(handle) } else { None }
    }

    /// What counts against a CSI driver's limit on a node that uses the volume.
    pub fn attached(&self) -> Option<AttachedVolume> {
        match &self.backing {
            Backing::Csi { driver, handle, .. } => Some(AttachedVolume { driver: driver.clone(), handle: *handle }),
            _ => self.migrated.as_deref().cloned(),
        }
    }

    /// Whether it is a claim's directory that every node can use, as on a shared file system.
    pub fn is_shared_path(&self) -> bool {
        self.backing == Backing::Path && self.node_selector.is_none() && self.claim.is_some()
    }

    pub fn is_released(&self) -> bool {
        self.phase == VolumePhase::Released
    }

    /// The note of `berth release`, once the claim that it names has gone.
    pub fn kept_by_release(&self) -> Option<&ReleaseNote> {
        if self.is_released() { self.release_note.as_deref() } else { None }
    }

    /// The note of `berth evacuate`, until the successor of the volume's replica is Ready.
    pub fn unfinished_move(&self) -> Option<(&ReleaseNote, &UnfinishedMove)> {
        let note = self.release_note.as_deref()?;
        Some((note, note.unfinished_move.as_ref()?))
    }

    /// Whether `berth release` was told that its node was re-imaged. Its PV is kept, but takes no space.
    pub fn is_written_off(&self) -> bool {
        self.kept_by_release().is_some_and(|note| note.reason == ReleaseReason::Reimaged)
    }

    pub fn is_available(&self) -> bool {
        self.claim.is_none() && !self.is_released() && !self.terminating
    }
}

/// A step on the way from a snapshot to the node that holds it. Handles are hashed, as only equality matters.
#[derive(Clone, Debug, PartialEq)]
pub enum Lineage {
    /// A VolumeSnapshot. `bytes` is the least that a restore must ask for. It is `broken` if it is being deleted, or
    /// has failed.
    Snapshot { content: Option<Name>, claim: Option<Name>, bytes: u64, broken: bool },
    /// A VolumeSnapshotContent.
    Content { snapshot_handle: Option<Uid>, volume_handle: Option<Uid>, driver: Option<Name> },
}

/// A driver's own object for a volume or a snapshot on a node, such as TopoLVM's LogicalVolume.
#[derive(Clone, Debug, PartialEq)]
pub struct DriverVolume {
    pub node: Name,
    pub bytes: u64,
    /// The CSI handle, once the driver has made it.
    pub handle: Option<Uid>,
    pub is_snapshot: bool,
    pub created: Time,
    pub terminating: bool,
}
