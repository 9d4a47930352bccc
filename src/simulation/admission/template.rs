//! Completes a pod template as admission completes its pods: the plugins Priority, RuntimeClass and LimitRanger of 1.37.

use itertools::Itertools;

use super::{limit_range, quota};
use crate::placement::filters::Facts;
use crate::placement::model::{
    ContainerResources, Kind, Limits, PodResources, PriorityClass, Requests, Rules, Selector, Shared, Template, kinds,
    limits_with_overhead, quantity_of, requests_with_overhead,
};

/// The PriorityClasses that every cluster has.
const SYSTEM_PRIORITIES: [(&str, i32); 2] =
    [("system-cluster-critical", 2_000_000_000), ("system-node-critical", 2_000_001_000)];

/// A template after admission. If its pods would be refused, each carries the reason.
pub struct Admitted {
    pub template: Template,
    /// The kinds of which the template names an object, and which could not be read.
    pub unread: Vec<Kind>,
}

pub fn admit_template(facts: Facts<'_>, template: &Template) -> Admitted {
    let mut admitted = Admitted { template: template.clone(), unread: Vec::new() };
    if let Err(reason) = admitted.complete(facts) {
        admitted.template.prototype.pending.get_or_insert_default().refusal = Some(reason.into());
    }
    admitted
}

impl Admitted {
    fn complete(&mut self, facts: Facts<'_>) -> Result<(), String> {
        let mut resources = PodResources::clone(&self.template.resources);
        self.set_priority(facts)?;
        self.apply_runtime_class(facts, &mut resources)?;
        let pod = &mut self.template.prototype;
        limit_range::set_defaults(facts.index, &pod.key.namespace, &mut resources);
        if resources != *self.template.resources {
            let amounts = requests_with_overhead(resources.total(|it| &it.requests), &resources.overhead);
            pod.requests = Shared::new(Requests { amounts, ports: pod.requests.ports.clone() });
            let amounts = limits_with_overhead(resources.total(|it| &it.limits), &resources.overhead);
            pod.limits = Shared::new(Limits { amounts, ..Limits::clone(&pod.limits) });
        }
        check_requests_within_limits(&resources)?;
        limit_range::check_pod(facts.index, &pod.key.namespace, &resources)?;
        quota::check_stated(facts.index, pod, &resources)
    }

    /// Where PriorityClasses could not be read, any pod that has the class shows its value.
    fn set_priority(&mut self, Facts { index, now, .. }: Facts<'_>) -> Result<(), String> {
        let pod = &mut self.template.prototype;
        if pod.priority != 0 {
            return Ok(()); // It is a copy of a pod that has been through admission.
        }
        let Some(name) = &pod.priority_class else {
            let defaults = index.priority_classes().filter(|(_, class)| class.is_default);
            if let Some((name, class)) = defaults.min_by_key(|(_, class)| class.value) {
                pod.priority_class = Some(name.clone());
                pod.priority = class.value;
                pod.may_preempt &= class.may_preempt;
            }
            return Ok(());
        };
        let built_in = SYSTEM_PRIORITIES.into_iter().find(|(known, _)| **known == **name);
        let mut class = built_in.map(|(_, value)| PriorityClass { value, may_preempt: true, is_default: false });
        class = class.or_else(|| index.priority_classes().find(|(known, _)| *known == name).map(|(_, class)| class));
        if class.is_none() && index.views().has_all_of(kinds::PRIORITY_CLASSES, now) {
            return Err(format!("PriorityClass {name} does not exist"));
        }
        match class.or_else(|| index.pods().priority_class(name)) {
            Some(class) => {
                pod.priority = class.value;
                pod.may_preempt &= class.may_preempt;
            }
            None => self.unread.push(kinds::PRIORITY_CLASSES),
        }
        Ok(())
    }

    fn apply_runtime_class(
        &mut self,
        Facts { index, now, .. }: Facts<'_>,
        resources: &mut PodResources,
    ) -> Result<(), String> {
        let Some(name) = &self.template.runtime_class else { return Ok(()) };
        let Some(class) = index.runtime_class(name) else {
            if index.views().has_all_of(kinds::RUNTIME_CLASSES, now) {
                return Err(format!("RuntimeClass {name} does not exist"));
            }
            self.unread.push(kinds::RUNTIME_CLASSES);
            return Ok(());
        };
        if !resources.overhead.is_empty() && resources.overhead != class.overhead {
            return Err(format!("its overhead is not that of RuntimeClass {name}"));
        }
        resources.overhead = class.overhead.clone();
        let pod = &mut self.template.prototype;
        let selected = pod.rules.node_selector.requirements().iter().chain(class.node_selector.requirements());
        let node_selector = Selector::from_iter(selected.cloned());
        if let Some(key) = node_selector.requirements().iter().map(|it| &it.key).duplicates().next() {
            return Err(format!("its nodeSelector and that of RuntimeClass {name} differ in {key}"));
        }
        let tolerations = Shared::new(pod.rules.tolerations.iter().chain(&class.tolerations).cloned().collect());
        pod.rules = Shared::new(Rules { node_selector, tolerations, ..Rules::clone(&pod.rules) });
        Ok(())
    }
}

/// The API's own validation, which a default limit can break.
fn check_requests_within_limits(resources: &PodResources) -> Result<(), String> {
    for ContainerResources { name, resources, .. } in &resources.containers {
        for (resource, request) in &resources.requests {
            if let Some(limit) = resources.limits.get(resource).filter(|limit| request > limit) {
                let [request, limit] = [*request, *limit].map(|amount| quantity_of(resource, amount));
                return Err(format!(
                    "container {name} requests {request} of {resource}, which is above its limit of {limit}"
                ));
            }
        }
    }
    Ok(())
}
