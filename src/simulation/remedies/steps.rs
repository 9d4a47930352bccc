//! For each cause, the one change that would end it, and its words. A remedy is a series of these.

use crate::placement::filters::{Reason, UNSCHEDULABLE, selects};
use crate::placement::index::{NodeId, PoolId};
use crate::placement::model::{
    Bytes, CPU, ClaimSpec, Controller, Key, Name, Operator, POD_COUNT, Pod, Requests, Rules, Selector, Shared, Taint,
    Term, Toleration, quantity_of,
};
use crate::placement::reservations::Phase;
use crate::quantity::{exact, human};
use crate::simulation::largest_below;
use crate::simulation::pod_check::PodCheck;

/// One change that ends a cause.
pub enum RemedyStep {
    /// To the pod itself.
    Edit(Box<Pod>),
    AddDisk(PoolId, Bytes),
    Shrink(Key, Shared<ClaimSpec>),
    Evict(Box<Pod>),
    /// Its stand-in and its hold end.
    Outwait(Key),
    /// Another pod gives up its anti-affinity.
    Reconcile(Key),
}

/// Who gives way where something is short.
#[derive(Clone, Copy, PartialEq)]
pub enum Yielding {
    Cluster,
    Pod,
}

impl PodCheck<'_> {
    /// How far the node is from having enough, where that is a quantity.
    pub fn lack(&self, reason: Reason, node: NodeId) -> Bytes {
        match reason {
            Reason::NoSpace => self.shortest_pool(node).map_or(0, |(_, bytes)| bytes),
            _ if let Some(resource) = reason.resource(self.pod) => -Bytes::from(self.free(resource, node)),
            _ => 0,
        }
    }

    fn free(&self, resource: &str, node: NodeId) -> u64 {
        self.snapshot.free(node, resource).unwrap_or(0)
    }

    /// The pool that lacks the least for all the claims that may draw on it, and by how much.
    fn shortest_pool(&self, node: NodeId) -> Option<(PoolId, Bytes)> {
        let (entry, needs, capacity) =
            (self.snapshot.index().nodes().get(node)?, &self.space.needs, self.snapshot.facts().capacity);
        let lack = |(id, class)| {
            let shared_with = &capacity.pool(id)?.shared_with;
            let drawing = needs.iter().filter(|need| {
                entry.pools_for(&need.class.class.name).iter().any(|it| *it == id || shared_with.contains(it))
            });
            Some((id, drawing.map(|need| Bytes::from(need.cost)).sum::<Bytes>() - self.available(id, class)))
        };
        let pools =
            needs.iter().flat_map(|need| entry.pools_for(&need.class.class.name).iter().map(|id| (*id, need.class)));
        pools.filter_map(lack).filter(|(_, lack)| *lack > 0).min_by_key(|(_, lack)| *lack)
    }

    pub fn step(&self, reason: Reason, id: NodeId, who: Yielding) -> Option<(RemedyStep, String)> {
        let (pod, node) = (self.pod, self.snapshot.name_of(id));
        let edit = |change: &dyn Fn(&mut Rules), phrase: String| {
            Some((RemedyStep::Edit(Box::new(with_rules(pod, change))), phrase))
        };
        let tolerate = |key: &Name, phrase| {
            let toleration =
                Toleration { key: Some(key.clone()), operator: Operator::Exists, value: Name::default(), effect: None };
            let more = Shared::new(pod.rules.tolerations.iter().cloned().chain([toleration]).collect());
            edit(&|rules| rules.tolerations = Shared::clone(&more), phrase)
        };
        match reason {
            Reason::Unschedulable => tolerate(&UNSCHEDULABLE.key, format!("uncordon {node}")),
            _ if let Some(Taint { key, .. }) = reason.taint(self.snapshot.index()) => {
                tolerate(key, format!("let the pod tolerate the taint {key} of {node}"))
            }
            Reason::NodeAffinity => edit(
                &|rules| (rules.node_selector, rules.node_affinity) = (Selector::default(), None),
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
            Reason::RoomHeld => {
                let (hold, _) =
                    self.reserved.on(id).into_iter().min_by_key(|(hold, _)| (hold.until().is_none(), hold.until()))?;
                let phrase = format!(
                    "wait until {}, when the room of pod {} on {node} is no longer held",
                    hold.until()?,
                    hold.pod.key
                );
                Some((RemedyStep::Outwait(hold.pod.key.clone()), phrase))
            }
            Reason::Resource(_) if who == Yielding::Pod => {
                let resource = reason.resource(pod)?;
                let free = Some(self.free(resource, id)).filter(|free| *free > 0 && resource != POD_COUNT)?;
                let mut requests = Requests::clone(&pod.requests);
                requests.amounts.set(resource, free);
                let shown = if resource == CPU { quantity_of(resource, free) } else { exact(round_down(free)) };
                let phrase = format!("ask for at most {shown} of {resource}");
                Some((RemedyStep::Edit(Box::new(Pod { requests: Shared::new(requests), ..pod.clone() })), phrase))
            }
            Reason::Resource(_) | Reason::HostPort(_) | Reason::ClaimInUse(_) => {
                let may_move = |other: &&Pod| {
                    let exists = self.snapshot.index().pods().any(&other.key).is_some_and(|it| it.uid == other.uid);
                    exists
                        && other.priority <= pod.priority
                        && other.controller != Controller::Node
                        && self.snapshot.volumes_of(other).home().is_none()
                };
                Some((
                    RemedyStep::Evict(Box::new(self.users(reason, id).into_iter().find(may_move)?.clone())),
                    String::new(),
                ))
            }
            Reason::NoSpace => self.step_to_space(id, who),
            _ => self.step_on_trust(reason, &node),
        }
    }

    fn step_past_anti_affinity(&self, reason: Reason, id: NodeId) -> Option<(RemedyStep, String)> {
        let (index, pod) = (self.snapshot.index(), self.pod);
        let key = self.affinity.topology_key(reason)?;
        let other = self.affinity.cause_of(reason, &index.nodes().get(id)?.node)?;
        let name = other.key();
        if let Some(absent) = other.reservation.filter(|it| matches!(it.phase, Phase::Absent(_))) {
            let node = self.snapshot.name_of(absent.node()?);
            return Some((
                RemedyStep::Outwait(name.clone()),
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
            return Some((RemedyStep::Reconcile(name.clone()), format!("relax the anti-affinity of pod {name}")));
        }
        let fewer = with_rules(pod, |rules| {
            rules.anti_affinity =
                Shared::new(rules.anti_affinity.iter().filter(|term| !avoids(term)).cloned().collect())
        });
        Some((RemedyStep::Edit(Box::new(fewer)), format!("relax the pod's anti-affinity over {key}")))
    }

    fn step_to_space(&self, id: NodeId, who: Yielding) -> Option<(RemedyStep, String)> {
        let (pool, lack) = self.shortest_pool(id)?;
        let name = &self.snapshot.index().pools().get(pool)?.key.name;
        if who == Yielding::Cluster {
            // A share of headroom grows with the pool.
            let size = self.snapshot.facts().capacity.pool(pool)?.balance.size;
            let headroom =
                |size| self.space.needs.iter().map(|need| need.class.policy.headroom.of(size)).max().unwrap_or(0);
            let is_short =
                |added: u64| Bytes::from(added) - (headroom(size + Bytes::from(added)) - headroom(size)) < lack;
            let added = round_up(largest_below(u64::MAX / 2, is_short) + 1);
            return Some((
                RemedyStep::AddDisk(pool, added.into()),
                format!("add {} to pool {name} on {}", exact(added), self.snapshot.name_of(id)),
            ));
        }
        let [need] = &self.space.needs[..] else { return None };
        let fits =
            |bytes| Bytes::from(need.class.cost(bytes, need.spec.modes.block)) <= self.available(pool, need.class);
        let bytes = Some(round_down(largest_below(need.spec.bytes, fits))).filter(|bytes| *bytes >= 1 << 20)?;
        let spec = Shared::new(ClaimSpec { bytes, ..(*need.spec).clone() });
        Some((RemedyStep::Shrink(need.claim.clone(), spec), format!("ask for at most {}", exact(bytes))))
    }

    /// What the driver or its operator must do cannot be played, so the pod is tried without the claim.
    fn step_on_trust(&self, reason: Reason, node: &Name) -> Option<(RemedyStep, String)> {
        let need =
            |position: usize| self.space.needs.get(position).map(|need| (&need.claim.name, &need.class.class.name));
        let (claim, phrase) = match reason {
            Reason::NoAvailableVolume(at) => {
                let unbound = self.volumes.unbound.get(at)?;
                let (claim, size) = (&unbound.claim.name, human(unbound.spec.bytes.into()));
                (claim, format!("add a volume of at least {size} on {node} that matches claim {claim}"))
            }
            Reason::NoCapacityObject(at) => {
                let unbound = self.volumes.unbound.get(at)?;
                let (claim, class) = (&unbound.claim.name, &unbound.class?.class.name);
                // Berth's own check still applies then.
                self.fit_waiving(self.snapshot.index().nodes().id(node)?, |reason| !reason.is_about_space())
                    .possible()?;
                (claim, format!("set spec.storageCapacity to false on the CSIDriver of class {class}"))
            }
            Reason::NoFigure(at) => {
                (need(at)?.0, format!("have the driver report a pool with room for class {} on {node}", need(at)?.1))
            }
            Reason::NoDriver(at) => {
                let class = need(at)?.1;
                self.shortest_pool(self.snapshot.index().nodes().id(node)?).is_none().then_some(())?;
                (need(at)?.0, format!("have the driver of class {class} register with the kubelet of {node}"))
            }
            Reason::DriverRefused(at) => {
                (need(at)?.0, format!("end the use of the pool on {node} that its figure does not show"))
            }
            Reason::NoSlots => (need(0)?.0, format!("raise the volume limit of the pool on {node}")),
            Reason::Freeing => (need(0)?.0, format!("wait until the space on {node} has been freed")),
            _ => return None,
        };
        Some((RemedyStep::Edit(Box::new(without_claim(self.pod, claim))), phrase))
    }
}

pub fn with_rules(pod: &Pod, change: impl FnOnce(&mut Rules)) -> Pod {
    let mut rules = (*pod.rules).clone();
    change(&mut rules);
    Pod { rules: Shared::new(rules), ..pod.clone() }
}

pub fn without_claim(pod: &Pod, name: &Name) -> Pod {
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
