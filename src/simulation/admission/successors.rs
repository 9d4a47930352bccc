//! Whether admission would let a running pod be made again. Its quota or its limit range may be newer than it is.

use super::quota::check_replacement;
use super::template::admit_template;
use crate::placement::filters::Facts;
use crate::placement::model::{
    Amounts, ContainerResources, ContainerRole, Key, POD_COUNT, Pod, PodResources, ResourceRequirements, Shared,
    Template, Unknown,
};

/// For the pods of a workload, of which admission would refuse the next.
pub fn unknown_of_successor(workload: &Key, refusal: &str) -> Unknown {
    Unknown::new(
        "SuccessorRefused",
        workload,
        format!("The API server may refuse the next pod of {workload}: {refusal}."),
    )
}

/// For those of the pods that run now, and that a loss has made again.
pub fn doubts_of_successors(facts: Facts<'_>, pods: &[Pod]) -> Vec<Unknown> {
    let index = facts.index;
    let has_policies = |pod: &&Pod| {
        index.resource_quotas_in(&pod.key.namespace).next().is_some()
            || index.limit_ranges_in(&pod.key.namespace).next().is_some()
    };
    let has_run = |pod: &&Pod| index.pods().any(&pod.key).is_some_and(|real| real.node.is_some());
    let doubt = |pod: &Pod| {
        let set = pod.membership().and_then(|(set, _)| index.stateful_sets().find(&pod.key.sibling(&set.into())));
        let admitted = admit_template(facts, &set.map_or_else(|| template_like(pod), |set| set.template.clone()));
        let of_template = admitted.template.prototype.pending.and_then(|pending| pending.refusal);
        let refusal = of_template.map(String::from).or(check_replacement(index, pod).err())?;
        let workload = pod.controller_ref.as_ref().map_or(&pod.key.name, |controller| &controller.name);
        Some(unknown_of_successor(&pod.key.sibling(workload), &refusal))
    };
    pods.iter().filter(has_policies).filter(has_run).filter_map(doubt).collect()
}

/// Of a running pod Berth keeps only the sums, so each container is taken to have an equal share.
fn template_like(pod: &Pod) -> Template {
    let count = pod.limits.containers.max(1);
    let share = |sum: &Amounts| {
        let amounts = sum.iter().filter(|(resource, _)| *resource != POD_COUNT);
        amounts.map(|(resource, amount)| (resource.into(), amount / u64::from(count))).collect()
    };
    let resources = ResourceRequirements { requests: share(&pod.requests.amounts), limits: share(&pod.limits.amounts) };
    let container = ContainerResources { name: "(any)".into(), role: ContainerRole::App, resources };
    let resources = PodResources { containers: vec![container; count.into()], ..PodResources::default() };
    Template { prototype: pod.clone(), resources: Shared::new(resources), runtime_class: None }
}
