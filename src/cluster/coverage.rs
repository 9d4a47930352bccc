//! Whether a kind is missing from a dump because the cluster has none, or because nobody asked for it.

use std::collections::BTreeSet;

use super::is_optional;
use crate::placement::model::{Class, Key, Kind, Name, Object, Set, VolumePhase, kinds};

/// What a dump was found to hold.
pub struct Contents<'a> {
    pub objects: &'a [(&'a Key, &'a Object)],
    pub is_snapshot: bool,
    /// kubectl writes the same empty `List` for every kind of which it finds nothing.
    pub has_empty_list: bool,
}

/// What an object says about another kind.
enum Sign {
    /// There must be objects of it.
    Exists(Kind),
    /// An answer depends on it, but there may be none.
    Matters(Kind),
}

impl Contents<'_> {
    /// Adds the kinds that the cluster evidently has none of. Fails with those that were left out.
    pub fn complete(&self, covered: &mut BTreeSet<Kind>) -> Result<(), BTreeSet<Kind>> {
        let mut existing = BTreeSet::from([kinds::NODES]);
        let mut mattering = BTreeSet::from([kinds::CLASSES]);
        for sign in self.signs(covered.contains(kinds::CAPACITIES)) {
            match sign {
                Sign::Exists(kind) => existing.insert(kind),
                Sign::Matters(kind) => mattering.insert(kind),
            };
        }
        let names_a_claim = |(_, object): &(_, &Object)| matches!(object, Object::Pod(pod) if !pod.claims.is_empty());
        let has_no_claims = covered.contains(kinds::PODS) && !self.objects.iter().any(names_a_claim);
        let shows_claims = self.objects.iter().any(|(_, object)| match object {
            Object::Volume(volume) => volume.claim.is_some() && volume.phase == VolumePhase::Bound,
            Object::Pod(pod) => !pod.claims.is_empty() && pod.node.is_some() && pod.is_active(),
            _ => false,
        });
        if self.has_empty_list {
            covered.extend(mattering.difference(&existing).filter(|kind| **kind != kinds::CLAIMS));
        }
        if (self.has_empty_list || has_no_claims) && !shows_claims {
            covered.insert(kinds::CLAIMS);
        }
        let lacking = &(&existing | &mattering) - covered;
        if lacking.is_empty() { Ok(()) } else { Err(lacking) }
    }

    /// What the dump's objects say about other kinds. `has_capacities` is whether it covers CSIStorageCapacity.
    fn signs(&self, has_capacities: bool) -> impl Iterator<Item = Sign> {
        let mut classes_with_claims = Set::default();
        let mut classes_with_volumes = Set::default();
        let mut drivers_with_capacity = Set::<&Name>::default();
        for (key, object) in self.objects {
            match object {
                Object::Claim(claim) => classes_with_claims.extend(&claim.spec.class),
                Object::Volume(volume) => classes_with_volumes.extend(&volume.class),
                Object::Driver(driver) if driver.checks_capacity => drivers_with_capacity.extend([&key.name]),
                _ => {}
            }
        }
        let names_a_class = classes_with_claims.union(&classes_with_volumes).any(|class| !class.is_empty());
        let sign_of_classes = if names_a_class { Some(Sign::Exists(kinds::CLASSES)) } else { None };
        // The kind that reports a class's capacity must have objects once the class has a PV.
        let source_of = move |class: &Class| {
            let is_checked =
                drivers_with_capacity.contains(&class.provisioner) && classes_with_claims.contains(&class.name);
            let kind = match &class.layout {
                Some(layout) if !is_optional(layout.kind) => layout.kind,
                _ if is_checked => kinds::CAPACITIES,
                _ => return None,
            };
            Some(if classes_with_volumes.contains(&class.name) { Sign::Exists(kind) } else { Sign::Matters(kind) })
        };
        let signs = self.objects.iter().filter_map(move |(_, object)| match object {
            Object::Pod(pod) if pod.claims.iter().any(|claim| claim.template.is_none()) => {
                Some(Sign::Matters(kinds::CLAIMS))
            }
            Object::Claim(claim) if claim.volume.is_some() && !claim.pending => Some(Sign::Exists(kinds::VOLUMES)),
            // A snapshot lists its sources, so one that it lacks was absent from the cluster.
            Object::Class(class) if class.waits_for_pod && !has_capacities && !self.is_snapshot => source_of(class),
            _ => None,
        });
        signs.chain(sign_of_classes)
    }
}
