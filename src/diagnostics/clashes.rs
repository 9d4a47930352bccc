//! Pods whose volumes are together although a rule keeps the pods apart.

use itertools::Itertools;

use crate::placement::filters::{Facts, namespaces_of};
use crate::placement::model::{Name, Term};
use crate::placement::reservations::Reservation;

/// Pairs of stand-ins that are in one domain although a required term of the first forbids it, with its topology key.
pub fn clashes(Facts { index, reservations, now, .. }: Facts<'_>) -> Vec<(&Reservation, &Reservation, &Name)> {
    let is_current = |it: &&Reservation| now < it.until;
    let domain = |stand_in: &Reservation, key| index.nodes().get(stand_in.node()?)?.node.labels.get(key);
    let with_terms = reservations.stand_ins().filter(is_current).flat_map(|one| {
        let required = one.pod.anti_affinity.iter().filter(|term| term.weight.is_none());
        required.filter_map(move |term| Some(((&one.claim.namespace, term), (one, domain(one, &term.topology_key)?))))
    });
    let mut clashes = Vec::new();
    // Replicas have the same terms, so whom a term selects is worked out once for all of them.
    for ((home, term @ Term { topology_key: key, selector, .. }), owners) in with_terms.into_group_map() {
        let selected = namespaces_of(index, term, home)
            .into_iter()
            .flat_map(|it| reservations.stand_ins_selected_by(it, selector));
        let by_domain =
            selected.filter(is_current).filter_map(|other| Some((domain(other, key)?, other))).into_group_map();
        for (one, own) in owners {
            let is_other = |other: &&&Reservation| {
                one.reaches(&other.claim.namespace) && other.claim != one.claim && other.pod_key() != one.pod_key()
            };
            clashes.extend(by_domain.get(own).into_iter().flatten().find(is_other).map(|other| (one, *other, key)));
        }
    }
    clashes.sort_by_key(|(one, other, key)| (&one.claim, &other.claim, *key));
    clashes
}
