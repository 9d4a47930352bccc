//! Finds the machines that a dump shows to be alive, so that a Node which it merely leaves out does not count as gone.

use crate::placement::model::{Key, Kind, Map, NODE_LEASE_NAMESPACE, Name, Object, Pod, Set, SignOfLife, Time, kinds};

/// Returns the objects to put on top of the dump's own.
pub fn in_dump(objects: &[(Kind, Key, Object)]) -> Vec<(Kind, Key, Object)> {
    let mut registered = Set::default();
    let mut reachable = Set::default();
    for (_, _, object) in objects {
        if let Object::Node(node, _) = object {
            registered.insert(&node.name);
            if !node.unreachable {
                reachable.insert(&node.name);
            }
        }
    }
    let dumped_at = last_renewal(objects, &reachable);

    let mut signs = Map::<&Name, SignOfLife>::default();
    for (_, key, object) in objects {
        match object {
            // It was fresh when the dump was made, however long ago that is.
            Object::SignOfLife(lease @ SignOfLife::Lease { renewed, .. })
                if dumped_at.is_some_and(|time| lease.holds_at(time)) =>
            {
                signs.insert(&key.name, SignOfLife::Lease { renewed: *renewed, expires: Time::NEVER });
            }
            Object::Registered(_) if !registered.contains(&key.name) => {
                signs.entry(&key.name).or_insert(SignOfLife::CsiNode);
            }
            Object::Pod(pod) if shows_its_node_alive(pod) => {
                if let Some(node) = &pod.node
                    && !registered.contains(node)
                {
                    signs.entry(node).or_insert(SignOfLife::RunningPod);
                }
            }
            _ => {}
        }
    }
    let as_object = |(node, sign): (&Name, _)| {
        (kinds::LEASES, Key::new(NODE_LEASE_NAMESPACE, node.clone()), Object::SignOfLife(sign))
    };
    signs.into_iter().map(as_object).collect()
}

/// A dump does not say when it was made, but the Leases of the nodes that answer do.
fn last_renewal(objects: &[(Kind, Key, Object)], nodes: &Set<&Name>) -> Option<Time> {
    let renewal = |(_, key, object): &(Kind, Key, Object)| match object {
        Object::SignOfLife(SignOfLife::Lease { renewed, .. }) if nodes.contains(&key.name) => Some(*renewed),
        _ => None,
    };
    objects.iter().filter_map(renewal).max()
}

/// Someone who writes a dump of a lost node by hand takes the Node out, and leaves the pod that had its volume there.
/// So a pod with a claim counts only on a kubelet's word.
fn shows_its_node_alive(pod: &Pod) -> bool {
    pod.is_active() && pod.started && (pod.has_container_statuses || pod.claims.is_empty())
}
