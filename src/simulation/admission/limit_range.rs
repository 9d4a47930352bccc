//! The admission plugin LimitRanger, as of 1.37: defaults for containers, and bounds on containers, pods and claims.

use crate::placement::index::Index;
use crate::placement::model::{
    ContainerResources, LimitRangeItem, Name, PodResources, ResourceMap, ResourceRequirements, quantity_of,
};

/// Gives each container the requests and limits that it lacks.
pub fn set_defaults(index: &Index, namespace: &Name, resources: &mut PodResources) {
    for (_, item) in items_for("Container", index, namespace) {
        for ContainerResources { resources: own, .. } in &mut resources.containers {
            for (stated, defaults) in
                [(&mut own.requests, &item.default_requests), (&mut own.limits, &item.default_limits)]
            {
                for (resource, amount) in defaults {
                    stated.entry(resource.clone()).or_insert(*amount);
                }
            }
        }
    }
}

pub fn check_pod(index: &Index, namespace: &Name, resources: &PodResources) -> Result<(), String> {
    for (range, item) in items_for("Container", index, namespace) {
        for ContainerResources { name, resources, .. } in &resources.containers {
            check(item, resources).map_err(|problem| format!("for container {name}, LimitRange {range} {problem}"))?;
        }
    }
    for (range, item) in items_for("Pod", index, namespace) {
        let total = ResourceRequirements {
            requests: resources.total(|it| &it.requests).into(),
            limits: resources.total(|it| &it.limits).into(),
        };
        check(item, &total).map_err(|problem| format!("for a pod, LimitRange {range} {problem}"))?;
    }
    Ok(())
}

/// A claim has no limit, so both bounds hold for its request.
pub fn check_claim(index: &Index, namespace: &Name, bytes: u64) -> Result<(), String> {
    for (range, item) in items_for("PersistentVolumeClaim", index, namespace) {
        let size = ResourceMap::from([("storage".into(), bytes)]);
        let resources = ResourceRequirements { requests: size.clone(), limits: size };
        check(item, &resources).map_err(|problem| format!("for a claim, LimitRange {range} {problem}"))?;
    }
    Ok(())
}

fn items_for<'a>(
    kind: &'a str,
    index: &'a Index,
    namespace: &'a Name,
) -> impl Iterator<Item = (&'a Name, &'a LimitRangeItem)> {
    index.limit_ranges_in(namespace).filter(move |(_, item)| *item.applies_to == *kind)
}

/// The error completes "the LimitRange".
fn check(
    item: &LimitRangeItem,
    ResourceRequirements { requests, limits }: &ResourceRequirements,
) -> Result<(), String> {
    for (resource, min) in &item.min {
        let least = quantity_of(resource, *min);
        let Some(request) = requests.get(resource) else {
            return Err(format!("requires a request of at least {least} of {resource}"));
        };
        if request < min {
            return Err(format!("requires at least {least} of {resource}, not {}", quantity_of(resource, *request)));
        }
    }
    for (resource, max) in &item.max {
        let most = quantity_of(resource, *max);
        let Some(limit) = limits.get(resource) else {
            return Err(format!("requires a limit of at most {most} of {resource}"));
        };
        let largest = requests.get(resource).map_or(limit, |request| request.max(limit));
        if largest > max {
            return Err(format!("allows at most {most} of {resource}, not {}", quantity_of(resource, *largest)));
        }
    }
    for (resource, thousandths) in &item.max_ratio {
        let [request, limit] = [requests, limits].map(|map| u128::from(map.get(resource).copied().unwrap_or(0)));
        if request == 0 || limit == 0 || limit * 1000 > request * u128::from(*thousandths) {
            let ratio = *thousandths as f64 / 1000.0;
            return Err(format!("requires a limit of {resource} that is at most {ratio} times its request"));
        }
    }
    Ok(())
}
