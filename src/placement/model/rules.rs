//! What a pod asks of its node and of its neighbors.

use serde::{Deserialize, Serialize};

use super::labels::{Labels, NodeSelector, Operator, Selector};
use super::names::{Name, Shared, Uid};
use super::node::{Node, Taint};
use super::{InlineDisk, Names};

/// What a claim remembers of its pod: all that is needed to stand in for it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RecordedPod {
    pub name: Name,
    pub uid: Uid,
    #[serde(default)]
    pub labels: Labels,
    #[serde(default)]
    pub priority: i32,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub runs_once: bool,
    #[serde(default)]
    pub anti_affinity: Shared<Box<[Term]>>,
}

impl RecordedPod {
    /// Whether this is `earlier`, but for the labels that binding copies from the node from Kubernetes 1.35 on.
    pub fn is_bound_version_of(&self, earlier: &Self) -> bool {
        let was_added = |key: &Name| {
            matches!(&**key, "topology.kubernetes.io/zone" | "topology.kubernetes.io/region")
                && earlier.labels.get(key).is_none()
        };
        let labels = self.labels.iter().filter(|(key, _)| !was_added(key));
        *earlier == Self { labels: labels.map(|(key, value)| (key.clone(), value.clone())).collect(), ..self.clone() }
    }
}

/// The preferred affinity of a pod that waits. Its preferred anti-affinity is among its [`Rules`].
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct PreferredAffinity {
    /// Each with its weight.
    pub node_terms: Box<[(u8, Selector)]>,
    pub pod_terms: Box<[Term]>,
}

/// A pod's scheduling constraints, other than its requests and volumes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Rules {
    pub anti_affinity: Shared<Box<[Term]>>,
    /// The required terms only.
    pub affinity: Box<[Term]>,
    pub spread: Shared<Box<[Spread]>>,
    pub node_selector: Selector,
    pub node_affinity: Option<NodeSelector>,
    pub tolerations: Shared<Box<[Toleration]>>,
    pub disks: Box<[InlineDisk]>,
    /// What a node must have among its `declaredFeatures`.
    pub node_features: Box<[&'static str]>,
    /// The pod has an affinity term that looks beyond its namespace, even if only a preferred one.
    pub looks_across_namespaces: bool,
    /// The fields of its spec that may matter and that Berth [does not judge](super::fields).
    pub unjudged: Names,
}

impl Rules {
    /// The rules of a pod that stays with its node: it must go there, and tolerates every taint.
    pub(super) fn of_daemon(node: Name, anti_affinity: Shared<Box<[Term]>>) -> Self {
        Self { anti_affinity, node_affinity: Some(NodeSelector::node(node)), ..Self::tolerating_all() }
    }

    pub fn tolerating_all() -> Self {
        let any_taint = Toleration { key: None, operator: Operator::Exists, value: Name::default(), effect: None };
        Self { tolerations: Shared::new([any_taint].into()), ..Self::default() }
    }

    /// Whether there are so many terms that checking them against every other pod could hold the lock for too long.
    /// Such rules are checked only when the scheduler asks.
    pub fn has_many_terms(&self) -> bool {
        const MAX_PLAIN: usize = 32;
        self.anti_affinity.len() + self.spread.len() > MAX_PLAIN
    }

    pub fn required_anti_affinity(&self) -> impl Iterator<Item = &Term> {
        self.anti_affinity.iter().filter(|term| term.is_required())
    }

    pub fn required_spread(&self) -> impl Iterator<Item = &Spread> {
        self.spread.iter().filter(|constraint| constraint.required)
    }

    /// Whether the node matches both `nodeSelector` and the required node affinity.
    pub fn selects(&self, node: &Node) -> bool {
        self.node_selector.matches(&node.labels)
            && self.node_affinity.as_ref().is_none_or(|affinity| affinity.contains(&node.labels))
    }

    /// The node's first taint that the pod does not tolerate.
    pub fn untolerated<'a>(&self, node: &'a Node) -> Option<&'a Taint> {
        node.taints.iter().find(|taint| !self.tolerates(taint))
    }

    pub fn tolerates(&self, taint: &Taint) -> bool {
        self.tolerations.iter().any(|toleration| toleration.covers(taint))
    }
}

/// One term of pod affinity or anti-affinity.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Term {
    pub topology_key: Name,
    pub selector: Selector,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub namespaces: Vec<Name>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace_selector: Option<Selector>,
    /// Absent for a required term.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub weight: Option<u8>,
}

impl Term {
    pub fn is_required(&self) -> bool {
        self.weight.is_none()
    }

    /// Whether the term covers only its own pod's namespace, as it does with neither a list nor a selector of them.
    pub fn is_own_namespace_only(&self) -> bool {
        self.namespaces.is_empty() && self.namespace_selector.is_none()
    }
}

/// One topology spread constraint.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Spread {
    pub topology_key: Name,
    /// Absent matches no pod.
    pub selector: Option<Selector>,
    pub max_skew: i64,
    pub min_domains: usize,
    /// `DoNotSchedule`, as opposed to `ScheduleAnyway`.
    pub required: bool,
    /// `nodeAffinityPolicy` is `Honor`.
    pub honours_affinity: bool,
    /// `nodeTaintsPolicy` is `Honor`.
    pub honours_taints: bool,
}

impl Spread {
    /// The selector by which pods are counted. `None` if it is absent or empty, for which kube-scheduler counts no pod.
    pub fn counting(&self) -> Option<&Selector> {
        self.selector.as_ref().filter(|selector| !selector.requirements().is_empty())
    }

    /// The node's domain, unless the pod's rules leave the node out of the count.
    pub fn domain_of<'a>(&self, rules: &Rules, node: &'a Node) -> Option<&'a Name> {
        let eligible = rules.required_spread().all(|constraint| node.labels.get(&constraint.topology_key).is_some())
            && (!self.honours_affinity || rules.selects(node))
            && (!self.honours_taints || rules.untolerated(node).is_none());
        if eligible { node.labels.get(&self.topology_key) } else { None }
    }
}

/// An entry of a pod's `spec.tolerations`. An absent key or effect matches any.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Toleration {
    pub key: Option<Name>,
    /// `In` stands for `Equal`.
    pub operator: Operator,
    pub value: Name,
    pub effect: Option<Name>,
}

impl Toleration {
    fn covers(&self, taint: &Taint) -> bool {
        // Unlike in a selector, upstream takes no number with a plus sign or a leading zero here.
        let number = |text: &Name| text.parse::<i64>().ok().filter(|number| number.to_string() == **text);
        let numbers = || number(&taint.value).zip(number(&self.value));
        let covers_value = match self.operator {
            Operator::Exists => true,
            Operator::Gt => numbers().is_some_and(|(actual, bound)| actual > bound),
            Operator::Lt => numbers().is_some_and(|(actual, bound)| actual < bound),
            _ => self.value == taint.value,
        };
        let matches = |wanted: &Option<Name>, actual| wanted.as_ref().is_none_or(|wanted| wanted == actual);
        covers_value && matches(&self.key, &taint.key) && matches(&self.effect, &taint.effect)
    }
}
