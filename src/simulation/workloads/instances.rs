//! The numbered pods of an operator: which of them stay, which are added, and how their claims grow.

use itertools::Itertools;

use super::pending_pods::PendingPods;
use super::running::{is_alike, number_of, running, running_in, starting_with};
use crate::placement::index::ClaimEntry;
use crate::placement::model::{ClaimPattern, ClaimSpec, ClaimUse, Instances, Key, Pod, Selector, Set, Shared, Unknown};
use crate::quantity::human;
use crate::simulation::ClusterSnapshot;

impl PendingPods {
    /// Keeps the instances with the lowest numbers, and gives new ones the lowest that are free.
    pub(super) fn apply_instances(&mut self, snapshot: &mut ClusterSnapshot, instances: &Instances) {
        let stem = &instances.template.prototype.key;
        let key_of = |number: u64| stem.sibling(&format!("{}-{number}", stem.name).as_str().into());
        let mut numbers = self.existing_numbers(snapshot, instances);
        let is_new = numbers.is_empty();
        for number in numbers.split_off(numbers.len().min(instances.count as usize)) {
            let pod = key_of(number);
            snapshot.scale_away(&pod);
            if instances.erases_scaled {
                for pattern in &instances.claims {
                    snapshot.erase(pattern.key_for(&pod));
                }
            }
        }
        let taken = Set::from_iter(numbers.iter().copied());
        let missing = instances.count as usize - numbers.len();
        numbers.extend((instances.first_number..).filter(|number| !taken.contains(number)).take(missing));

        let template = self.admitted_update(snapshot, &instances.template);
        for (position, key) in numbers.into_iter().map(key_of).enumerate() {
            let mut pod = template.pod(&key.name);
            let own =
                instances.claims.iter().map(|pattern| ClaimUse { name: pattern.key_for(&key).name, template: None });
            pod.claims = own.chain(pod.claims).collect();
            for pattern in &instances.claims {
                let origin =
                    if is_new && position == 0 { pattern.first_origin.clone() } else { pattern.spec.origin.clone() };
                let spec = Shared::new(ClaimSpec { origin, ..ClaimSpec::clone(&pattern.spec) });
                self.apply_instance_claim(snapshot, pattern.key_for(&key), &spec, instances);
            }
            if let Some(missing) = &instances.lacks_rules_of
                && running(snapshot, &key).is_some_and(|old| {
                    old.rules.anti_affinity != pod.rules.anti_affinity
                        || old.rules.node_affinity != pod.rules.node_affinity
                        || old.rules.spread != pod.rules.spread
                })
            {
                let reason =
                    format!("The pods of {stem} may have their rules from {missing}, which is not in the manifests.");
                self.unknowns.insert(Unknown::new("Incomplete", missing, reason));
            }
            if !running(snapshot, &key).is_some_and(|old| is_alike(snapshot, old, &pod)) {
                snapshot.remove(&key);
                self.create(pod);
            }
        }
    }

    /// The numbers of the instances that have a pod, and then of those that have only their first claim. It takes the
    /// pods that wait out of the queue, as they are made again.
    fn existing_numbers(&mut self, snapshot: &ClusterSnapshot, instances: &Instances) -> Vec<u64> {
        let stem = &instances.template.prototype.key;
        let is_own = |pod: &Pod| number_of(stem, &pod.key).is_some() && !pod.is_of_job();
        let waiting = self.pods.extract_if(starting_with(stem), |_, pod| is_own(pod)).map(|(_, pod)| pod);
        let pods = waiting.chain(running_in(snapshot, &stem.namespace, &Selector::default(), is_own));
        let with_pod = pods.filter_map(|pod| number_of(stem, &pod.key)).sorted();
        let number_by_claim = |entry: &ClaimEntry| {
            let ClaimPattern { prefix, suffix, .. } = instances.claims.first()?;
            let Key { namespace, name } = &entry.claim.key;
            number_of(stem, &Key::new(namespace.clone(), name.strip_prefix(prefix)?.strip_suffix(suffix)?))
        };
        let claims = snapshot.index().claims().values().filter(|it| it.claim.key.namespace == stem.namespace);
        with_pod.chain(claims.filter_map(number_by_claim).sorted()).unique().collect()
    }

    /// Creates the claim, or grows the one that exists. No operator changes anything else of it.
    fn apply_instance_claim(
        &mut self,
        snapshot: &mut ClusterSnapshot,
        key: Key,
        spec: &Shared<ClaimSpec>,
        instances: &Instances,
    ) {
        let bound = snapshot
            .index()
            .claims()
            .find(&key)
            .map(|entry| &entry.claim)
            .filter(|it| it.volume.is_some() && !it.terminating);
        let has_other_class = bound.is_some_and(|claim| spec.class.is_some() && claim.spec.class != spec.class);
        match bound.map(|claim| claim.spec.bytes) {
            Some(_) if has_other_class && instances.refuses_other_class => {
                self.refuse("PersistentVolumeClaim", &key, "its operator refuses another class".into());
            }
            Some(bytes) if bytes < spec.bytes => snapshot.resize_claim(&key, spec.bytes),
            Some(bytes) if bytes > spec.bytes && instances.refuses_shrinking => {
                let reason = format!("it has {}, and its operator refuses a smaller size", human(bytes.into()));
                self.refuse("PersistentVolumeClaim", &key, reason);
            }
            _ => snapshot.ensure_claim(key, spec),
        }
    }
}
