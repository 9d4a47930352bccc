//! The pods that were bound to a node while room there was due to a tied pod, and which of them may be evicted.

use crate::placement::filters::facts::Facts;
use crate::placement::model::{Controller, Entitlement, Name, Pod, ReservationPods};

/// A pod that was bound to the node while another pod was entitled to the resources there.
pub struct Intruder {
    pub pod: Pod,
    /// Why it must stay, if it must.
    pub immunity: Option<Immunity>,
}

/// Why an intruder may not be evicted.
#[derive(Clone, Copy, PartialEq, derive_more::Display)]
pub enum Immunity {
    #[display("no controller would make it again")]
    NoController,
    #[display("it belongs to its node")]
    Daemon,
    #[display("it has a local claim")]
    LocalClaim,
    #[display("its priority is higher")]
    Priority,
    #[display("no reservation pod shows its scheduler what is reserved")]
    Unheld,
    #[display("pods keep getting in despite the hold")]
    Repeated,
}

/// The pods that were bound to the node since the entitlement began. `holder` is the pod that waits for the room.
pub fn intruders(Facts { index, .. }: Facts<'_>, node: &Name, holder: &Pod, due: &Entitlement) -> Vec<Intruder> {
    let immunity_of = |pod: &Pod| {
        let is_on_network = |claim| index.claims().find(&claim).is_some_and(|entry| index.is_on_network(entry));
        if pod.controller == Controller::Node {
            Some(Immunity::Daemon)
        } else if !pod.is_controlled {
            Some(Immunity::NoController)
        } else if !pod.claim_keys().all(is_on_network) {
            Some(Immunity::LocalClaim)
        } else if pod.priority > holder.priority {
            Some(Immunity::Priority)
        } else if index.policies().reservation_pods == ReservationPods::Ignored && pod.scheduler != holder.scheduler {
            Some(Immunity::Unheld)
        } else if pod.bound_at.and_then(|at| due.may_evict_from(at)).is_none() {
            Some(Immunity::Repeated)
        } else {
            None
        }
    };
    let bound_since = index.pods().bound_since(node, due.since);
    bound_since.map(|pod| Intruder { immunity: immunity_of(&pod), pod }).collect()
}
