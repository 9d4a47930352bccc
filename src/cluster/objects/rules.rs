//! What a pod asks of its node and of its neighbors.

use serde::{Deserialize, Serialize};

use super::claim::non_empty;
use crate::manifest::{Integer, LabelSelector, NodeSelectorManifest, NodeTerm, Text, TextMap, or_default};
use crate::placement::model::{
    Name, Operator, PreferredAffinity, Requirement, Rules, Selector, Set, Shared, Spread, Term, Toleration,
};

/// Bounds the work that one pod's preferences cause on each node.
const MAX_PREFERRED: usize = 32;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Affinity {
    node_affinity: Option<NodeAffinity>,
    pod_affinity: Option<PodAffinity>,
    pod_anti_affinity: Option<PodAffinity>,
}

#[derive(Serialize, Deserialize)]
struct NodeAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution")]
    required: Option<NodeSelectorManifest>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution", default, deserialize_with = "or_default")]
    preferred: Vec<PreferredNodes>,
}

#[derive(Serialize, Deserialize)]
struct PreferredNodes {
    weight: Integer<u8>,
    preference: NodeTerm,
}

/// A `podAffinity` or a `podAntiAffinity`.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct PodAffinity {
    #[serde(rename = "requiredDuringSchedulingIgnoredDuringExecution", deserialize_with = "or_default")]
    required: Vec<TermManifest>,
    #[serde(rename = "preferredDuringSchedulingIgnoredDuringExecution", deserialize_with = "or_default")]
    preferred: Vec<Weighted>,
}

/// A preferred term, with its weight.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Weighted {
    weight: Integer<u8>,
    pod_affinity_term: TermManifest,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct TermManifest {
    topology_key: Text,
    label_selector: Option<LabelSelector>,
    #[serde(deserialize_with = "or_default")]
    namespaces: Vec<Text>,
    namespace_selector: Option<LabelSelector>,
    #[serde(deserialize_with = "or_default")]
    match_label_keys: Vec<Text>,
    #[serde(deserialize_with = "or_default")]
    mismatch_label_keys: Vec<Text>,
}

/// A topology spread constraint.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Constraint {
    topology_key: Text,
    max_skew: Option<Integer<i32>>,
    min_domains: Option<Integer<u32>>,
    when_unsatisfiable: Option<Text>,
    label_selector: Option<LabelSelector>,
    #[serde(deserialize_with = "or_default")]
    match_label_keys: Vec<Text>,
    node_affinity_policy: Option<Text>,
    node_taints_policy: Option<Text>,
}

#[derive(Serialize, Deserialize)]
pub struct TolerationManifest {
    key: Option<Text>,
    operator: Option<Text>,
    value: Option<Text>,
    effect: Option<Text>,
}

impl TolerationManifest {
    pub fn reduce(&self) -> Toleration {
        Toleration {
            key: non_empty(self.key.as_ref()),
            operator: match self.operator.as_deref() {
                Some("Exists") => Operator::Exists,
                Some("Gt") => Operator::Gt,
                Some("Lt") => Operator::Lt,
                _ => Operator::In,
            },
            value: self.value.as_deref().unwrap_or("").into(),
            effect: non_empty(self.effect.as_ref()),
        }
    }
}

impl Affinity {
    fn looks_across_namespaces(&self) -> bool {
        let both = self.pod_affinity.iter().chain(&self.pod_anti_affinity);
        let mut terms =
            both.flat_map(|it| it.required.iter().chain(it.preferred.iter().map(|it| &it.pod_affinity_term)));
        terms.any(|term| !term.namespaces.is_empty() || term.namespace_selector.is_some())
    }
}

/// The selector for a `nodeSelector`.
pub fn node_selector(labels: &TextMap) -> Selector {
    labels.iter().map(|(key, value)| Requirement::equals(key.clone(), value)).collect()
}

/// The parts of a pod that its rules come from.
pub struct Sources<'a> {
    pub labels: &'a TextMap,
    pub affinity: Option<&'a Affinity>,
    pub spread: &'a [Constraint],
    pub node_selector: &'a TextMap,
    pub tolerations: &'a [TolerationManifest],
}

impl Sources<'_> {
    pub fn rules(&self) -> Rules {
        let spread = |it: &Constraint| Spread {
            topology_key: (&it.topology_key).into(),
            selector: it.label_selector.as_ref().map(|selector| self.selector(selector, &it.match_label_keys, &[])),
            max_skew: it.max_skew.map_or(1, |it| it.0).into(),
            min_domains: it.min_domains.map_or(1, |it| it.0) as usize,
            required: it.when_unsatisfiable.as_deref() != Some("ScheduleAnyway"),
            honours_affinity: it.node_affinity_policy.as_deref() != Some("Ignore"),
            honours_taints: it.node_taints_policy.as_deref() == Some("Honor"),
        };
        let attracting = self.affinity.and_then(|it| it.pod_affinity.as_ref()).into_iter().flat_map(|it| &it.required);
        let node_affinity = self.affinity.and_then(|it| it.node_affinity.as_ref()?.required.as_ref());
        Rules {
            anti_affinity: self.anti_affinity(),
            affinity: attracting.map(|term| self.term(term, None)).collect(),
            spread: Shared::new(self.spread.iter().map(spread).collect()),
            node_selector: node_selector(self.node_selector),
            node_affinity: node_affinity.map(NodeSelectorManifest::reduce),
            tolerations: Shared::new(self.tolerations.iter().map(TolerationManifest::reduce).collect()),
            looks_across_namespaces: self.affinity.is_some_and(Affinity::looks_across_namespaces),
            ..Rules::default()
        }
    }

    pub fn preferred(&self) -> PreferredAffinity {
        let of_nodes = self.affinity.iter().flat_map(|it| &it.node_affinity).flat_map(|it| &it.preferred);
        let of_pods = self.affinity.iter().flat_map(|it| &it.pod_affinity).flat_map(|it| &it.preferred);
        PreferredAffinity {
            node_terms: of_nodes
                .filter_map(|it| Some((it.weight.0, it.preference.reduce()?)))
                .take(MAX_PREFERRED)
                .collect(),
            pod_terms: of_pods
                .map(|it| self.term(&it.pod_affinity_term, Some(it.weight.0)))
                .take(MAX_PREFERRED)
                .collect(),
        }
    }

    /// The pod's required and preferred anti-affinity terms. Those without a label selector match no pod, and are
    /// dropped.
    pub fn anti_affinity(&self) -> Shared<Box<[Term]>> {
        let anti = || self.affinity.and_then(|affinity| affinity.pod_anti_affinity.as_ref()).into_iter();
        let required = anti().flat_map(|anti| &anti.required).map(|term| (term, None));
        let preferred = anti().flat_map(|anti| &anti.preferred).map(|it| (&it.pod_affinity_term, Some(it.weight.0)));
        let selecting = required.chain(preferred).filter(|(term, _)| term.label_selector.is_some());
        let mut seen = Set::default();
        let terms = selecting.map(|(term, weight)| self.term(term, weight));
        // Only a preferred term counts for more by being repeated.
        Shared::new(terms.filter(|term| term.weight.is_some() || seen.insert(term.clone())).collect())
    }

    fn term(&self, term: &TermManifest, weight: Option<u8>) -> Term {
        let selector = |stated| self.selector(stated, &term.match_label_keys, &term.mismatch_label_keys);
        Term {
            topology_key: (&term.topology_key).into(),
            selector: term.label_selector.as_ref().map_or_else(Selector::nothing, selector),
            namespaces: term.namespaces.iter().map(Name::from).collect(),
            namespace_selector: term.namespace_selector.as_ref().map(LabelSelector::reduce),
            weight,
        }
    }

    /// Adds the pod's own values of `matchLabelKeys` and `mismatchLabelKeys`. Newer API servers do that when the pod
    /// is created; their value stands, even if the pod has been relabelled since.
    fn selector(&self, selector: &LabelSelector, same: &[Text], different: &[Text]) -> Selector {
        let stated: Vec<Requirement> = selector.requirements().collect();
        let keys = same.iter().map(|key| (key, Operator::In)).chain(different.iter().map(|key| (key, Operator::NotIn)));
        // The keys that the API server has merged into the selector already.
        let mut merged = Set::default();
        if !same.is_empty() || !different.is_empty() {
            merged.extend(stated.iter().filter(|it| it.values.len() == 1).map(|it| (&*it.key, it.operator)));
        }
        let added =
            keys.filter(|(key, operator)| !merged.contains(&(&***key, *operator))).filter_map(|(key, operator)| {
                Some(Requirement { operator, ..Requirement::equals(key, self.labels.get(&**key)?) })
            });
        added.chain(stated.iter().cloned()).collect()
    }
}
