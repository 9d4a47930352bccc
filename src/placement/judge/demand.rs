//! What a pod's claims ask of a node.

use std::fmt;

use itertools::Itertools;

use super::facts::Facts;
use crate::placement::index::{ClaimEntry, ClassEntry, FigureRule, Index, NodeId, SourceNode};
use crate::placement::model::{Bytes, ClaimSpec, Key, Kind, Name, Pod, Preference, Shared, Uid, kinds};

#[derive(Default)]
pub struct Demand<'a> {
    /// Local claims that have no node yet, smallest first, which is how the scheduler matches them to volumes.
    pub needs: Vec<Need<'a>>,
    pub ties: Vec<Tie>,
    /// One of the pod's own volumes has its node, so no rule can send the pod elsewhere.
    pub at_home: bool,
}

pub struct Need<'a> {
    pub claim: Key,
    /// Absent for an ephemeral claim that has not been seen yet.
    pub uid: Option<Uid>,
    pub spec: Shared<ClaimSpec>,
    pub class: &'a ClassEntry,
    /// What it takes from a pool.
    pub cost: u64,
    pub(super) figure_rule: FigureRule,
    /// The CSI driver that the node must have.
    pub(super) driver: Option<&'a Name>,
}

impl<'a> Need<'a> {
    pub fn new(index: &Index, claim: Key, spec: Shared<ClaimSpec>, class: &'a ClassEntry) -> Self {
        let (cost, figure_rule) = (class.cost_of(&spec), index.figure_rule(class));
        Self { claim, uid: None, spec, class, cost, figure_rule, driver: index.driver_of(class) }
    }

    /// Whether nothing but its bytes in one pool matters.
    pub(super) fn is_plain(&self) -> bool {
        !self.roams() && self.class.one_to_a_pool().is_none()
    }

    /// Of pools that it would leave with so much, the driver is likeliest to take the least by this.
    pub(super) fn rank(&self, left: Bytes) -> (bool, Bytes) {
        (left < 0, if left >= 0 && self.class.preference() == Preference::Fullest { left } else { -left })
    }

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

impl Tie {
    pub(super) fn allows(&self, node: NodeId) -> bool {
        self.node.as_ref().is_some_and(|(home, _)| *home == node)
    }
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
#[derive(Clone, Debug, PartialEq, derive_more::Display)]
#[display("cannot decide yet: {_variant}")]
pub enum Doubt {
    #[display("the view of {_0} is stale")]
    Stale(Kind),
    #[display("claim {_0} has not been seen")]
    UnseenClaim(Name),
    #[display("class {_0} has not been seen")]
    UnseenClass(Name),
    #[display("claim {_0} is being deleted, has changed or cannot be read")]
    UnsureClaim(Name),
    #[display("the source of claim {_0} is missing or has no node")]
    UnseenOrigin(Name),
    #[display("too many offers are open")]
    TooManyOffers,
    #[display("a member of its gang has yielded its space to a more important pod")]
    GangDisplaced,
}

impl<'a> Demand<'a> {
    pub fn of(Facts { index, now, .. }: Facts<'a>, pod: &'a Pod) -> Result<Self, Doubt> {
        let (mut demand, stale) = (Demand::default(), index.views().stale_essential(now));
        if !pod.claims.is_empty() && !index.has_started() {
            return Err(Doubt::Stale(stale.unwrap_or(kinds::CLAIMS)));
        }
        for claim in pod.claims.iter().unique_by(|claim| &claim.name) {
            let (key, name) = (pod.key.sibling(&claim.name), || claim.name.clone());
            let mut tie = |node: Option<NodeId>, by_origin: bool| {
                let node = node.and_then(|id| Some((id, index.nodes().get(id)?.node.name.clone())));
                demand.at_home |= !by_origin;
                demand.ties.push(Tie { claim: name(), node, by_origin });
            };
            // An earlier pod of the same name may have left its ephemeral claim behind.
            let is_own = |it: &&ClaimEntry| {
                claim.template.is_none() || it.claim.owner.is_none() || it.claim.is_owned_by(pod.uid)
            };
            let entry = index.claims().find(&key).filter(is_own);
            if index.distrusts(&key) || (entry.is_some_and(|it| it.claim.terminating) && pod.node.is_none()) {
                return Err(Doubt::UnsureClaim(name()));
            }
            if let Some(entry) = entry.filter(|it| index.is_placed(&it.claim)) {
                if entry.home().is_some() || index.lost_volume(&entry.claim).is_some() {
                    tie(entry.home(), false);
                }
                continue;
            }
            let spec = entry.map(|it| &it.claim.spec).or(claim.template.as_ref());
            let spec = spec.ok_or_else(|| Doubt::UnseenClaim(name()))?;
            let class = match (index.class_named(spec.class.as_ref()), &spec.class) {
                (Some(class), _) if class.is_managed() => class,
                (None, Some(name)) if !name.is_empty() => return Err(Doubt::UnseenClass(name.clone())),
                _ => continue,
            };
            if let Some(kind) = index.stale_source(class, now) {
                return Err(Doubt::Stale(kind));
            }
            if !class.concerns_berth() {
                continue;
            }
            if let Some(origin) = spec.origin.as_ref().filter(|_| class.restores_in_place()) {
                match index.source_node(origin).ok_or_else(|| Doubt::UnseenOrigin(name()))? {
                    SourceNode::On(node) => tie(Some(node), true),
                    SourceNode::Gone => tie(None, true),
                    SourceNode::Anywhere => {}
                }
            }
            let uid = entry.map(|entry| entry.claim.uid);
            demand.needs.push(Need { uid, ..Need::new(index, key, spec.clone(), class) });
        }
        demand.needs.sort_by_key(|need| need.spec.bytes);
        // A pod that only returns to its volumes takes nothing, so it need not wait for a stale view.
        stale.filter(|_| !demand.needs.is_empty()).map_or(Ok(demand), |kind| Err(Doubt::Stale(kind)))
    }
}
