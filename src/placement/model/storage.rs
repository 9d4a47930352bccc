use super::{Key, Labels, Layout, Name, Node, Record, Selector, Shared, Site, Time, Uid};

#[derive(Clone, Debug, PartialEq)]
pub struct Class {
    pub name: Name,
    pub provisioner: Name,
    /// `WaitForFirstConsumer`, as opposed to `Immediate`.
    pub waits_for_pod: bool,
    pub is_default: bool,
    pub created: Time,
    pub topologies: Option<Site>,
    /// Present if Berth knows the class's driver.
    pub layout: Option<Layout>,
    /// The provisioner is known to make node-local volumes without publishing any capacity.
    pub local_without_figures: bool,
}

impl Class {
    pub fn allows(&self, node: &Node) -> bool {
        self.topologies.as_ref().is_none_or(|site| site.contains(&node.labels))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub key: Key,
    pub uid: Uid,
    /// The object's resource version, or 0 if it has none.
    pub version: u64,
    pub spec: Shared<ClaimSpec>,
    /// The node in `volume.kubernetes.io/selected-node`.
    pub selected: Option<Name>,
    pub volume: Option<Name>,
    /// The pod with which an ephemeral claim is deleted.
    pub owner: Option<Uid>,
    pub terminating: bool,
    pub lost: bool,
    pub record: Option<Box<Record>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct ClaimSpec {
    /// Absent means the default class; empty means none.
    pub class: Option<Name>,
    pub bytes: u64,
    pub shape: Shape,
    pub selector: Option<Selector>,
    pub origin: Option<Origin>,
}

/// What a claim and an existing volume must agree on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Shape {
    pub block: bool,
    pub access_modes: Vec<Name>,
    pub attributes_class: Option<Name>,
}

/// Where a new volume's data comes from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Origin {
    Claim(Key),
    Snapshot(Key),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Volume {
    pub name: Name,
    pub created: Time,
    pub class: Option<Name>,
    pub bytes: u64,
    pub backing: Backing,
    pub site: Option<Site>,
    pub claim: Option<Key>,
    pub claim_uid: Option<Uid>,
    pub released: bool,
    /// The reclaim policy is not `Delete`.
    pub retained: bool,
    pub terminating: bool,
    pub labels: Labels,
    pub shape: Shared<Shape>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Backing {
    /// `pool` is the one that the driver says it took.
    Csi {
        driver: Name,
        handle: Uid,
        pool: Option<Name>,
    },
    /// A path on the node, which takes nothing from any pool.
    Path,
    Unstated,
}

impl Volume {
    /// Whether the scheduler would bind a claim with this spec to it, given the same class and a node in its site.
    pub fn satisfies(&self, spec: &ClaimSpec) -> bool {
        self.bytes >= spec.bytes
            && self.shape.block == spec.shape.block
            && self.shape.attributes_class == spec.shape.attributes_class
            && spec.shape.access_modes.iter().all(|mode| self.shape.access_modes.contains(mode))
            && spec.selector.as_ref().is_none_or(|selector| selector.matches(&self.labels))
    }

    pub fn is_available(&self) -> bool {
        self.claim.is_none() && !self.released && !self.terminating
    }
}

/// A step on the way from a snapshot to the node that holds it. Handles are hashed, as only equality matters.
#[derive(Clone, Debug, PartialEq)]
pub enum Lineage {
    Snapshot { content: Option<Name>, claim: Option<Name> },
    Content { snapshot_handle: Option<Uid>, volume_handle: Option<Uid> },
    Handle { handle: Option<Uid>, node: Name },
}
