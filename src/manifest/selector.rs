//! Reads label selectors and node selectors.

use serde::{Deserialize, Serialize};

use super::{Text, TextMap, is_default, or_default};
use crate::placement::model::{NODE_NAME, Name, NodeSelector, Operator, Requirement, Selector};

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LabelSelector {
    #[serde(deserialize_with = "or_default", skip_serializing_if = "is_default")]
    match_labels: TextMap,
    #[serde(deserialize_with = "or_default")]
    match_expressions: Vec<Expression>,
}

#[derive(Serialize, Deserialize)]
struct Expression {
    key: Text,
    operator: Operator,
    #[serde(default, deserialize_with = "or_default")]
    values: Vec<Text>,
}

impl Expression {
    fn reduce(&self) -> Requirement {
        Requirement {
            key: (&self.key).into(),
            operator: self.operator,
            values: self.values.iter().map(Name::from).collect(),
        }
    }
}

impl LabelSelector {
    pub fn requirements(&self) -> impl Iterator<Item = Requirement> {
        let equalities = self.match_labels.iter().map(|(key, value)| Requirement::equals(key.clone(), value));
        equalities.chain(self.match_expressions.iter().map(Expression::reduce))
    }

    pub fn reduce(&self) -> Selector {
        self.requirements().collect()
    }
}

/// The required node affinity of a pod or a PV. A node must match one of its terms.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeSelectorManifest {
    #[serde(deserialize_with = "or_default")]
    node_selector_terms: Vec<NodeTerm>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct NodeTerm {
    #[serde(deserialize_with = "or_default")]
    match_expressions: Vec<Expression>,
    #[serde(deserialize_with = "or_default")]
    match_fields: Vec<Expression>,
}

impl NodeTerm {
    /// `None` for an empty term, which matches no node.
    pub fn reduce(&self) -> Option<Selector> {
        // The name is the only field that a node selector may match.
        let fields = self.match_fields.iter().map(|field| Requirement { key: NODE_NAME.clone(), ..field.reduce() });
        let term = Selector::from_iter(self.match_expressions.iter().map(Expression::reduce).chain(fields));
        if term.requirements().is_empty() { None } else { Some(term) }
    }
}

impl NodeSelectorManifest {
    pub fn reduce(&self) -> NodeSelector {
        self.node_selector_terms.iter().filter_map(NodeTerm::reduce).collect()
    }
}
