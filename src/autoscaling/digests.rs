//! The two digests in the annotation of an ask, the placeholder pod that requests a scale-up.
//!
//! They are stored, so their input is spelled out here, and follows no type's name.

use itertools::Itertools;
use serde_json::json;

use super::placeholder_spec::PlaceholderSpec;
use crate::placement::model::{Name, NodeSelector, Requirement, Selector, Uid};

/// The field `kind`: a digest of the nodes that would do. Asks of one kind share their count of failed scale-ups, so the
/// text that is hashed is part of format version 1, and must not change.
pub fn of_node_kind(nodes: &NodeSelector) -> Uid {
    let quoted = |text: &Name| format!("\"{text}\"");
    let requirement = |Requirement { key, operator, values }: &Requirement| {
        let values = values.iter().map(quoted).join(", ");
        format!("Requirement {{ key: {}, operator: {operator}, values: [{values}] }}", quoted(key))
    };
    let term = |term: &Selector| format!("Selector([{}])", term.requirements().iter().map(requirement).join(", "));
    nodes.terms().iter().map(term).sorted().join("").as_str().into()
}

/// The field `digest`, of the ask's spec. An ask with another digest is replaced, and hands its count on.
pub fn of_spec(spec: &PlaceholderSpec) -> Uid {
    let tolerations = spec.tolerations.iter().map(|it| json!([it.key, it.operator, it.value, it.effect])).collect_vec();
    let parts =
        json!([spec.requests, spec.priority_class, tolerations, spec.node_selector, spec.node_affinity.terms()]);
    parts.to_string().as_str().into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::placement::model::Requests;

    fn nodes() -> NodeSelector {
        let group = Requirement::equals("eks.amazonaws.com/nodegroup", "disks");
        let instance_type = Requirement::equals("node.kubernetes.io/instance-type", "disks.large");
        NodeSelector::from_iter([Selector::from_iter([group, instance_type])])
    }

    #[test]
    fn a_kind_is_the_one_in_the_ask_that_0_2_0_wrote() {
        let kind = of_node_kind(&nodes());
        assert!(include_str!("../../tests/fixtures/0.2.0/snapshot.json").contains(&format!(r#"\"kind\":\"{kind}\""#)));
    }

    #[test]
    fn a_spec_is_hashed_as_this_text() {
        let spec = PlaceholderSpec {
            requests: Requests { amounts: [("cpu", 500)].into_iter().collect(), ..Requests::default() },
            priority_class: None,
            tolerations: Default::default(),
            node_selector: Selector::default(),
            node_affinity: NodeSelector::from_iter([Selector::from_iter([Requirement::equals("a", "b")])]),
        };
        let text = r#"[{"amounts":{"cpu":500}},null,[],[],[[{"key":"a","operator":"In","values":["b"]}]]]"#;
        assert_eq!(of_spec(&spec), text.into());
    }
}
