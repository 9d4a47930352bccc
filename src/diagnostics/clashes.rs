//! Pods whose volumes are in one topology domain, although required anti-affinity keeps the pods apart.

use itertools::Itertools;

use crate::placement::filters::{Facts, namespaces_of};
use crate::placement::model::{Name, Term};
use crate::placement::reservations::Reservation;

/// Two stand-ins in one domain, although a required term of `one` forbids it.
///
/// A stand-in is the reservation of a claim that has its node. It keeps the rules of the claim's pod in force.
pub struct Clash<'a> {
    pub one: &'a Reservation,
    pub other: &'a Reservation,
    pub topology_key: &'a Name,
}

/// At most one clash for each required term of each stand-in, sorted by claim.
pub fn clashes(Facts { index, reservations, now, .. }: Facts<'_>) -> Vec<Clash<'_>> {
    let is_current = |stand_in: &&Reservation| now < stand_in.until;
    let domain = |stand_in: &Reservation, key| index.nodes().get(stand_in.node()?)?.node.labels.get(key);
    let with_terms = reservations.stand_ins().filter(is_current).flat_map(|one| {
        let required = one.pod.anti_affinity.iter().filter(|term| term.weight.is_none());
        required.filter_map(move |term| Some(((&one.claim.namespace, term), (one, domain(one, &term.topology_key)?))))
    });
    let mut clashes = Vec::new();
    // Replicas have the same terms, so whom a term selects is worked out once for all of them.
    for ((namespace, term @ Term { topology_key: key, selector, .. }), owners) in with_terms.into_group_map() {
        let selected = namespaces_of(index, term, namespace)
            .into_iter()
            .flat_map(|it| reservations.stand_ins_selected_by(it, selector));
        let by_domain =
            selected.filter(is_current).filter_map(|other| Some((domain(other, key)?, other))).into_group_map();
        for (one, own_domain) in owners {
            let is_other = |other: &&&Reservation| {
                one.reaches(&other.claim.namespace) && other.claim != one.claim && other.pod_key() != one.pod_key()
            };
            if let Some(other) = by_domain.get(own_domain).into_iter().flatten().find(is_other) {
                clashes.push(Clash { one, other, topology_key: key });
            }
        }
    }
    clashes.sort_by_key(|clash| (&clash.one.claim, &clash.other.claim, clash.topology_key));
    clashes
}
