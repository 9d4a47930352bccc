//! For each reason that keeps a pod off a node, the one change that would end it, and its words.
//!
//! A remedy is a series of these.

use crate::diagnostics::Shortfall;
use crate::placement::filters::{Reason, UNSCHEDULABLE, WhatIf, selects};
use crate::placement::index::{NodeId, PoolId};
use crate::placement::model::{
    Bytes, CPU, ClaimSpec, Controller, Key, Name, Operator, POD_COUNT, Pod, Requests, Rules, Selector, Shared, Taint,
    Term, Toleration, quantity_of,
};
use crate::placement::reservations::Phase;
use crate::quantity::{exact, human};
use crate::simulation::largest_below;
use crate::simulation::pod_check::PodCheck;

/// One change that ends a reason.
pub(super) enum Change {
    /// The pod itself is changed to this.
    Edit(Box<Pod>),
    /// The pool grows by this many bytes.
    AddDisk(PoolId, Bytes),
    /// The claim gets this smaller spec.
    Shrink(Key, Shared<ClaimSpec>),
    /// Another pod leaves the node.
    Evict(Box<Pod>),
    /// Another pod's stand-in and reservation run out.
    Outwait(Key),
    /// Another pod gives up its anti-affinity.
    DropAntiAffinity(Key),
}

/// A change, and how a remedy words it.
pub(super) struct Step {
    pub change: Change,
    /// Empty for an eviction, whose words depend on where the evicted pod can go.
    pub phrase: String,
}

impl Step {
    fn new(change: Change, phrase: String) -> Self {
        Self { change, phrase }
    }
}

/// Who gives way where something is short.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Yielding {
    Cluster,
    Pod,
}

impl PodCheck<'_> {
    /// A sort key for how far the node is from having enough, where that is a quantity. Lower is closer.
    pub(super) fn lack(&self, reason: Reason, node: NodeId) -> Bytes {
        match reason {
            Reason::NoSpace => self.shortest_pool(node).map_or(0, |shortfall| shortfall.bytes),
            _ if let Some(resource) = reason.resource(self.pod) => -Bytes::from(self.free(resource, node)),
            _ => 0,
        }
    }

    fn free(&self, resource: &str, node: NodeId) -> u64 {
        self.snapshot.free(node, resource).unwrap_or(0)
    }

    /// The pool that lacks the least for all the claims that may draw on it, and by how much.
    pub(super) fn shortest_pool(&self, node: NodeId) -> Option<Shortfall> {
        let entry = self.snapshot.index().nodes().get(node)?;
        let needs = &self.space.needs;
        let capacity = self.snapshot.facts().capacity;
        let lack = |(id, class)| {
            let shared_with = &capacity.pool(id)?.shared_with;
            let drawing = needs.iter().filter(|need| {
                entry.pools_for(&need.class.class.name).iter().any(|it| *it == id || shared_with.contains(it))
            });
            let needed: Bytes = drawing.map(|need| Bytes::from(need.cost)).sum();
            Some(Shortfall { pool: id, bytes: needed - self.available(id, class) })
        };
        let pools =
            needs.iter().flat_map(|need| entry.pools_for(&need.class.class.name).iter().map(|id| (*id, need.class)));
        pools.filter_map(lack).filter(|lack| lack.bytes > 0).min_by_key(|lack| lack.bytes)
    }

    /// The change that would end one reason on a node, or `None` if there is none to recommend.
    pub(super) fn step(&self, reason: Reason, id: NodeId, who: Yielding) -> Option<Step> {
        let pod = self.pod;
        let node = self.snapshot.name_of(id);
        let edit = |change: &dyn Fn(&mut Rules), phrase: String| {
            Some(Step::new(Change::Edit(Box::new(with_rules(pod, change))), phrase))
        };
        let tolerate = |key: &Name, phrase| {
            let toleration =
                Toleration { key: Some(key.clone()), operator: Operator::Exists, value: Name::default(), effect: None };
            let more = Shared::new(pod.rules.tolerations.iter().cloned().chain([toleration]).collect());
            edit(&|rules| rules.tolerations = Shared::clone(&more), phrase)
        };
        match reason {
            Reason::Unschedulable => tolerate(&UNSCHEDULABLE.key, format!("uncordon {node}")),
            // Kubernetes sets these for a fault of the node, which a toleration would only hide.
            _ if let Some(Taint { key, .. }) = reason.taint(self.snapshot.index()).filter(|it| it.is_transient()) => {
                let phrase = if *key == UNSCHEDULABLE.key {
                    format!("uncordon {node}")
                } else {
                    format!("mend {node}, which has the taint {key}")
                };
                tolerate(key, phrase)
            }
            _ if let Some(Taint { key, .. }) = reason.taint(self.snapshot.index()) => {
                tolerate(key, format!("let the pod tolerate the taint {key} of {node}"))
            }
            Reason::NodeAffinity => edit(
                &|rules| {
                    rules.node_selector = Selector::default();
                    rules.node_affinity = None;
                },
                format!("drop the pod's node selector or affinity, which excludes {node}"),
            ),
            Reason::PodAffinity(_) => {
                let key = self.affinity.topology_key(reason)?;
                edit(&|rules| rules.affinity = Box::default(), format!("relax the pod's affinity over {key}"))
            }
            // These rules keep copies apart. Giving one up to get over a loss would make the next loss fatal.
            Reason::AntiAffinity(_) | Reason::Spread(_) if self.snapshot.is_recovering(pod) => None,
            Reason::Spread(_) => {
                let constraint = self.spread.count_of(reason)?.constraint;
                let others = Shared::new(pod.rules.spread.iter().filter(|it| *it != constraint).cloned().collect());
                let phrase = format!("relax the pod's topology spread over {}", constraint.topology_key);
                edit(&|rules| rules.spread = Shared::clone(&others), phrase)
            }
            Reason::AntiAffinity(_) => self.step_past_anti_affinity(reason, id),
            Reason::ResourcesReserved => self.step_past_reservation(id, &node),
            Reason::Resource(_) if who == Yielding::Pod => self.step_to_lower_requests(reason, id),
            Reason::Resource(_)
            | Reason::HostPort(_)
            | Reason::ClaimInUse(_)
            | Reason::DiskInUse(_)
            | Reason::AttachLimit(_) => self.step_by_eviction(reason, id),
            Reason::NoSpace => self.step_to_space(id, who),
            _ => self.step_on_trust(reason, &node),
        }
    }

    /// Waits for the resource reservation on the node that ends first.
    fn step_past_reservation(&self, id: NodeId, node: &Name) -> Option<Step> {
        let reservations = self.reserved.on(id).into_iter().map(|(reservation, _)| reservation);
        let first = reservations.min_by_key(|reservation| (reservation.until().is_none(), reservation.until()))?;
        let phrase = format!(
            "wait until {}, when the requests of pod {} are no longer reserved on {node}",
            first.until()?,
            first.pod.key
        );
        Some(Step::new(Change::Outwait(first.pod.key.clone()), phrase))
    }

    /// Lowers the pod's request for a resource to what the node has free.
    fn step_to_lower_requests(&self, reason: Reason, id: NodeId) -> Option<Step> {
        let resource = reason.resource(self.pod)?;
        let free = self.free(resource, id);
        if free == 0 || resource == POD_COUNT {
            return None;
        }
        let mut requests = Requests::clone(&self.pod.requests);
        requests.amounts.set(resource, free);
        let smaller = Pod { requests: Shared::new(requests), ..self.pod.clone() };
        let shown = if resource == CPU { quantity_of(resource, free) } else { exact(round_down(free)) };
        Some(Step::new(Change::Edit(Box::new(smaller)), format!("ask for at most {shown} of {resource}")))
    }

    /// Evicts the largest user of what is missing that really exists, is no more important, and can move.
    fn step_by_eviction(&self, reason: Reason, id: NodeId) -> Option<Step> {
        let may_move = |other: &&Pod| {
            let exists = self.snapshot.index().pods().any(&other.key).is_some_and(|real| real.uid == other.uid);
            exists
                && other.priority <= self.pod.priority
                && other.controller != Controller::Node
                && self.snapshot.volumes_of(other).home().is_none()
        };
        let victim = self.users(reason, id).into_iter().find(may_move)?;
        Some(Step::new(Change::Evict(Box::new(victim.clone())), String::new()))
    }

    /// Waits for an absent pod's reservation to end, or else relaxes the anti-affinity of whichever pod has the term.
    fn step_past_anti_affinity(&self, reason: Reason, id: NodeId) -> Option<Step> {
        let index = self.snapshot.index();
        let pod = self.pod;
        let key = self.affinity.topology_key(reason)?;
        let other = self.affinity.cause_of(reason, &index.nodes().get(id)?.node)?;
        let name = other.key();
        if let Some(absent) = other.reservation.filter(|it| matches!(it.phase, Phase::Absent(_))) {
            let node = self.snapshot.name_of(absent.node()?);
            return Some(Step::new(
                Change::Outwait(name.clone()),
                format!(
                    "wait until {}, when pod {name} loses its place on {node} unless it has returned",
                    absent.until
                ),
            ));
        }
        let avoids = |term: &&Term| {
            term.topology_key == *key && selects(index, term, &pod.key.namespace, &name.namespace, other.labels)
        };
        if !pod.rules.required_anti_affinity().any(|term| avoids(&term)) {
            return Some(Step::new(
                Change::DropAntiAffinity(name.clone()),
                format!("relax the anti-affinity of pod {name}"),
            ));
        }
        let fewer = with_rules(pod, |rules| {
            rules.anti_affinity =
                Shared::new(rules.anti_affinity.iter().filter(|term| !avoids(term)).cloned().collect())
        });
        Some(Step::new(Change::Edit(Box::new(fewer)), format!("relax the pod's anti-affinity over {key}")))
    }

    /// Adds disk to the pool that lacks the least or, if the pod yields, shrinks its only claim to 1 MiB at least.
    fn step_to_space(&self, id: NodeId, who: Yielding) -> Option<Step> {
        let Shortfall { pool, bytes: lack } = self.shortest_pool(id)?;
        let name = &self.snapshot.index().pools().get(pool)?.key.name;
        if who == Yielding::Cluster {
            // A share of headroom grows with the pool.
            let size = self.snapshot.facts().capacity.pool(pool)?.balance.size;
            let headroom =
                |size| self.space.needs.iter().map(|need| need.class.policy.headroom.of(size)).max().unwrap_or(0);
            let is_short =
                |added: u64| Bytes::from(added) - (headroom(size + Bytes::from(added)) - headroom(size)) < lack;
            let added = round_up(largest_below(u64::MAX / 2, is_short) + 1);
            return Some(Step::new(
                Change::AddDisk(pool, added.into()),
                format!("add {} to pool {name} on {}", exact(added), self.snapshot.name_of(id)),
            ));
        }
        let [need] = &self.space.needs[..] else { return None };
        let fits =
            |bytes| Bytes::from(need.class.cost(bytes, need.spec.modes.block)) <= self.available(pool, need.class);
        let bytes = round_down(largest_below(need.spec.bytes, fits));
        if bytes < 1 << 20 {
            return None;
        }
        let spec = Shared::new(ClaimSpec { bytes, ..(*need.spec).clone() });
        Some(Step::new(Change::Shrink(need.claim.clone(), spec), format!("ask for at most {}", exact(bytes))))
    }

    /// What the driver or its operator must do cannot be simulated, so the pod is tried without the claim.
    fn step_on_trust(&self, reason: Reason, node: &Name) -> Option<Step> {
        let claim_at = |position: usize| self.space.needs.get(position).map(|need| &need.claim.name);
        let class_at = |position: usize| self.space.needs.get(position).map(|need| &need.class.class.name);
        let start_driver = |class| {
            format!("start the driver of class {class} on {node}, where it has not registered with the kubelet")
        };
        let (claim, phrase) = match reason {
            Reason::NoAvailableVolume(at) => {
                let unbound = self.volumes.unbound.get(at)?;
                let claim = &unbound.claim.name;
                let size = human(unbound.spec.bytes.into());
                (claim, format!("add a volume of at least {size} on {node} that matches claim {claim}"))
            }
            Reason::ClaimMounted(at) => {
                let claim = &self.pod.claims.get(at)?.name;
                let other = self.snapshot.other_user_of(&self.pod.key.sibling(claim), &self.pod.key)?;
                (claim, format!("stop pod {} first, as a Deployment with the strategy Recreate does", other.key))
            }
            Reason::NotServed(at) => {
                (claim_at(at)?, format!("give {node} a path in the configuration of class {}", class_at(at)?))
            }
            Reason::NoCapacityObject(at) | Reason::CapacityObjectTooSmall(at) => {
                let unbound = self.volumes.unbound.get(at)?;
                let claim = &unbound.claim.name;
                let class = &unbound.class?.class.name;
                let id = self.snapshot.index().nodes().id(node)?;
                let entry = self.snapshot.index().nodes().get(id)?;
                if entry.lacks_driver(&unbound.class?.class.provisioner) {
                    (claim, start_driver(class))
                } else {
                    // Berth's own check still applies then.
                    self.fit_waiving(id, |reason| !reason.is_about_space()).possible()?;
                    (claim, format!("set spec.storageCapacity to false on the CSIDriver of class {class}"))
                }
            }
            Reason::NoReportedCapacity(at) => (
                claim_at(at)?,
                format!("have the driver report a pool with space for class {} on {node}", class_at(at)?),
            ),
            Reason::NoDriver(at) => {
                let class = class_at(at)?;
                if self.shortest_pool(self.snapshot.index().nodes().id(node)?).is_some() {
                    return None; // The driver would find too little space.
                }
                (claim_at(at)?, start_driver(class))
            }
            Reason::DriverRefused(at) => (
                claim_at(at)?,
                format!("find what else takes space in the pool on {node}, which the driver does not report"),
            ),
            Reason::NoSlots => (claim_at(0)?, format!("raise the volume limit of the pool on {node}")),
            Reason::Freeing => (claim_at(0)?, format!("wait until the space on {node} has been freed")),
            _ => return None,
        };
        Some(Step::new(Change::Edit(Box::new(without_claim(self.pod, claim))), phrase))
    }
}

/// A copy of the pod with its rules changed.
pub(super) fn with_rules(pod: &Pod, change: impl FnOnce(&mut Rules)) -> Pod {
    let mut rules = (*pod.rules).clone();
    change(&mut rules);
    Pod { rules: Shared::new(rules), ..pod.clone() }
}

/// A copy of the pod that does not mount the claim.
pub(super) fn without_claim(pod: &Pod, name: &Name) -> Pod {
    Pod { claims: pod.claims.iter().filter(|claim| claim.name != *name).cloned().collect(), ..pod.clone() }
}

/// The unit in which a size of this order is given.
fn unit(bytes: u64) -> u64 {
    if bytes >= 10 << 30 {
        1 << 30
    } else if bytes >= 1 << 20 {
        1 << 20
    } else {
        1
    }
}

fn round_down(bytes: u64) -> u64 {
    bytes - bytes % unit(bytes)
}

fn round_up(bytes: u64) -> u64 {
    bytes.next_multiple_of(unit(bytes).max(1 << 20))
}
