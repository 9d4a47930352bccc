//! Pods whose volumes are together although a rule keeps the pods apart.

use std::collections::BTreeSet;

use crate::placement::judge::{Facts, selects};
use crate::placement::model::{Map, Name};
use crate::placement::reservations::Reservation;

/// Pairs of stand-ins that are in one domain although a required term of the first forbids it, with its topology key.
pub fn clashes(Facts { index, reservations, now, .. }: Facts<'_>) -> Vec<(&Reservation, &Reservation, &Name)> {
    let current = || reservations.stand_ins().filter(|it| now < it.until);
    let keys: BTreeSet<&Name> =
        current().flat_map(|it| it.pod.anti_affinity.iter()).map(|it| &it.topology_key).collect();
    let domain = |stand_in: &Reservation, key| index.nodes().get(stand_in.node()?)?.node.labels.get(key);
    let mut by_domain = Map::<_, Vec<&Reservation>>::default();
    for (stand_in, key) in current().flat_map(|it| keys.iter().map(move |key| (it, *key))) {
        by_domain.entry((key, domain(stand_in, key))).or_default().push(stand_in);
    }
    let mut clashes = Vec::new();
    for one in current() {
        for term in one.pod.anti_affinity.iter().filter(|term| term.weight.is_none()) {
            let key = &term.topology_key;
            let mut neighbours =
                domain(one, key).and_then(|value| by_domain.get(&(key, Some(value)))).into_iter().flatten();
            let repelled = neighbours.find(|other| {
                one.reaches(&other.claim.namespace)
                    && other.claim != one.claim
                    && other.pod_key() != one.pod_key()
                    && selects(index, term, &one.claim.namespace, &other.claim.namespace, &other.pod.labels)
            });
            clashes.extend(repelled.map(|other| (one, *other, key)));
        }
    }
    clashes
}
