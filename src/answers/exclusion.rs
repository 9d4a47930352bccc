//! Those of the scheduler's own checks that Berth can repeat.

use std::fmt;

use crate::placement::index::Index;
use crate::placement::judge::{Need, repelling_keys};
use crate::placement::model::{Class, Key, Name, Node, Pod, Site, Taint};

/// Why the scheduler would keep a pod off a node.
pub enum Exclusion<'a> {
    Cordon,
    NodeRules,
    Taint(&'a Taint),
    Topologies(&'a Class),
    /// The volume of this claim cannot be attached there.
    Unreachable(&'a Name),
}

impl fmt::Display for Exclusion<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cordon => f.write_str("the node is cordoned"),
            Self::NodeRules => f.write_str("the pod's node selector or affinity"),
            Self::Taint(taint) => write!(f, "the taint {}", taint.key),
            Self::Topologies(class) => write!(f, "the allowedTopologies of class {}", class.name),
            Self::Unreachable(claim) => write!(f, "the node affinity of the volume of claim {claim}"),
        }
    }
}

/// A bound pod that another must stay apart from, and cannot preempt.
pub struct Rival<'a> {
    pub pod: &'a Key,
    pub topology_key: &'a Name,
    domain: &'a Name,
}

pub struct SchedulerChecks<'a> {
    pod: &'a Pod,
    classes: Vec<&'a Class>,
    /// By claim, the volumes that only some nodes can attach and that Berth's own verdict leaves out.
    pub confining: Vec<(Name, &'a Site)>,
    rivals: Vec<Rival<'a>>,
}

impl<'a> SchedulerChecks<'a> {
    pub fn new(index: &'a Index, pod: &'a Pod, needs: &[Need<'a>]) -> Self {
        let claims = || index.claims_of(pod);
        let untied = claims().filter(|entry| entry.home().is_none() && index.lost_volume(&entry.claim).is_none());
        let confining: Vec<_> =
            untied.filter_map(|it| Some((it.claim.key.name.clone(), index.site_of(&it.claim)?))).collect();
        // Berth's own verdict has the rules for a pod that is free to go anywhere.
        let is_confined = !confining.is_empty() || claims().any(|entry| entry.home().is_some());
        let rivals = if is_confined { rivals(index, pod) } else { Vec::new() };
        Self { pod, classes: needs.iter().map(|need| &need.class.class).collect(), confining, rivals }
    }

    /// A volume is named only if nothing else excludes the node.
    pub fn exclusion<'b>(&'b self, node: &'b Node) -> Option<Exclusion<'b>> {
        let (rules, outside) = (&self.pod.rules, || self.classes.iter().find(|class| !class.allows(node)));
        (node.cordoned.then_some(Exclusion::Cordon))
            .or_else(|| (!rules.selects(node)).then_some(Exclusion::NodeRules))
            .or_else(|| rules.untolerated(node).map(Exclusion::Taint))
            .or_else(|| outside().map(|class| Exclusion::Topologies(class)))
            .or_else(|| self.unreachable_from(node).map(Exclusion::Unreachable))
    }

    /// A claim whose volume the node cannot use.
    pub fn unreachable_from(&self, node: &Node) -> Option<&Name> {
        self.confining.iter().find(|(_, site)| !site.contains(&node.labels)).map(|(claim, _)| claim)
    }

    pub fn rival_near(&self, node: &Node) -> Option<&Rival<'a>> {
        self.rivals.iter().find(|rival| node.labels.get(rival.topology_key) == Some(rival.domain))
    }

    /// Whether a node is out for a reason that has to do with where the pod's volumes are.
    pub fn blame_volumes(&self, node: &Node) -> bool {
        self.exclusion(node)
            .map_or_else(|| self.rival_near(node).is_some(), |it| matches!(it, Exclusion::Unreachable(_)))
    }

    pub fn allow(&self, node: &Node) -> bool {
        self.exclusion(node).is_none() && self.rival_near(node).is_none()
    }
}

fn rivals<'a>(index: &'a Index, pod: &'a Pod) -> Vec<Rival<'a>> {
    let stays =
        |other: &&Pod| other.is_active() && other.uid != pod.uid && !(pod.may_preempt && pod.priority > other.priority);
    let against = |other: &'a Pod| {
        repelling_keys(index, pod, other).filter_map(move |topology_key| {
            let domain = index.nodes().find(other.node.as_ref()?)?.node.labels.get(topology_key)?;
            Some(Rival { pod: &other.key, topology_key, domain })
        })
    };
    index.pods().values().filter(stays).flat_map(against).collect()
}
