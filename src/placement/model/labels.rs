//! Labels, label selectors and node selectors.

use std::sync::LazyLock;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::names::{Name, Shared};

/// A node's name is filed among its labels under this key, so that `matchFields` is one more requirement.
pub static NODE_NAME: LazyLock<Name> = LazyLock::new(|| "(metadata.name)".into());
/// The label that the API server gives every namespace.
pub const NAMESPACE_NAME: &str = "kubernetes.io/metadata.name";

/// An object's labels, sorted by key and interned.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Labels(Shared<Box<[(Name, Name)]>>);

impl Labels {
    pub fn get(&self, key: &Name) -> Option<&Name> {
        self.iter().find(|(own, _)| *own == key).map(|(_, value)| value)
    }

    /// A copy with these labels added. They replace any of the same key.
    pub fn with(&self, pairs: impl IntoIterator<Item = (Name, Name)>) -> Self {
        std::collections::BTreeMap::from_iter(self.0.iter().cloned().chain(pairs)).into_iter().collect()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Name, &Name)> {
        self.0.iter().map(|(key, value)| (key, value))
    }
}

impl<K: Into<Name>, V: Into<Name>> FromIterator<(K, V)> for Labels {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        let mut pairs: Vec<(Name, Name)> = pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect();
        pairs.sort();
        pairs.dedup_by(|a, b| a.0 == b.0);
        Self(Shared::new(pairs.into()))
    }
}

impl Serialize for Labels {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl<'de> Deserialize<'de> for Labels {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        std::collections::BTreeMap::<Name, Name>::deserialize(deserializer).map(Self::from_iter)
    }
}

/// The operator of a label or node selector requirement.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, derive_more::Display)]
pub enum Operator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

/// One entry of `matchExpressions`. An entry of `matchLabels` is an `In` with one value.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Requirement {
    pub key: Name,
    pub operator: Operator,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub values: Vec<Name>,
}

impl Requirement {
    pub fn equals(key: impl Into<Name>, value: impl Into<Name>) -> Self {
        Self { key: key.into(), operator: Operator::In, values: vec![value.into()] }
    }

    /// Whether the key seems to name a zone or a region.
    pub fn is_regional(&self) -> bool {
        self.key.ends_with("zone") || self.key.ends_with("region")
    }

    /// Whether the key seems to name single nodes. Only its spelling is looked at.
    pub fn seems_to_name_nodes(&self) -> bool {
        self.key == *NODE_NAME || ["node", "nodeid", "nodename", "hostname"].iter().any(|end| self.key.ends_with(end))
    }

    fn matches(&self, labels: &Labels) -> bool {
        let value = labels.get(&self.key);
        let listed = || value.is_some_and(|value| self.values.contains(value));
        let numbers = || Some((value?.parse::<i64>().ok()?, self.values.first()?.parse::<i64>().ok()?));
        match self.operator {
            Operator::In => listed(),
            Operator::NotIn => !listed(),
            Operator::Exists => value.is_some(),
            Operator::DoesNotExist => value.is_none(),
            Operator::Gt => numbers().is_some_and(|(own, bound)| own > bound),
            Operator::Lt => numbers().is_some_and(|(own, bound)| own < bound),
        }
    }
}

/// Requirements that must all hold. An empty selector matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Selector(Box<[Requirement]>);

impl Selector {
    /// A selector that matches no labels.
    pub fn nothing() -> Self {
        Self([Requirement { key: Name::default(), operator: Operator::In, values: Vec::new() }].into())
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.0.iter().all(|requirement| requirement.matches(labels))
    }

    pub fn requirements(&self) -> &[Requirement] {
        &self.0
    }

    /// The `In` requirements, which list the allowed values.
    pub fn lists(&self) -> impl Iterator<Item = &Requirement> {
        self.0.iter().filter(|requirement| requirement.operator == Operator::In)
    }
}

impl FromIterator<Requirement> for Selector {
    fn from_iter<I: IntoIterator<Item = Requirement>>(requirements: I) -> Self {
        let mut requirements = Vec::from_iter(requirements);
        requirements.sort();
        requirements.dedup();
        Self(requirements.into())
    }
}

/// A set of nodes: those that match any of the terms.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NodeSelector(Shared<Box<[Selector]>>);

impl NodeSelector {
    /// Selects the one node of this name.
    pub fn node(name: impl Into<Name>) -> Self {
        Self::from_iter([Selector::from_iter([Requirement::equals(NODE_NAME.clone(), name)])])
    }

    /// Selects the node on which a driver's label has this value, or which lacks the label and has this name.
    pub fn labelled_or_named(key: &str, value: &Name) -> Self {
        let unlabelled = Requirement { key: key.into(), operator: Operator::DoesNotExist, values: Vec::new() };
        let named = [Requirement::equals(NODE_NAME.clone(), value.clone()), unlabelled];
        Self::from_iter([Selector::from_iter([Requirement::equals(key, value.clone())]), Selector::from_iter(named)])
    }

    pub fn contains(&self, node: &Labels) -> bool {
        self.terms().iter().any(|term| term.matches(node))
    }

    pub fn terms(&self) -> &[Selector] {
        &self.0
    }

    pub fn requirements(&self) -> impl Iterator<Item = &Requirement> {
        self.terms().iter().flat_map(Selector::requirements)
    }

    /// Whether every term has an `In` requirement on something finer than a zone.
    pub fn is_narrow(&self) -> bool {
        self.always_lists(|_| true)
    }

    /// Whether every term has an `In` requirement that is finer than a zone and passes the test.
    pub fn always_lists(&self, test: impl Fn(&Requirement) -> bool) -> bool {
        let lists = |term: &Selector| term.lists().any(|list| !list.is_regional() && test(list));
        !self.terms().is_empty() && self.terms().iter().all(lists)
    }
}

impl std::fmt::Display for NodeSelector {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        use itertools::Itertools;
        let requirement = |Requirement { key, operator, values }: &Requirement| match (operator, &values[..]) {
            (Operator::In, [only]) => format!("{key}={only}"),
            (operator, values) => format!("{key} {operator} ({})", values.iter().join(",")),
        };
        let term =
            |term: &Selector| if term.0.is_empty() { "*".into() } else { term.0.iter().map(requirement).join(",") };
        f.write_str(&self.terms().iter().map(term).join(" or "))
    }
}

impl FromIterator<Selector> for NodeSelector {
    fn from_iter<I: IntoIterator<Item = Selector>>(terms: I) -> Self {
        Self(Shared::new(terms.into_iter().collect()))
    }
}
