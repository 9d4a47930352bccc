//! What would let a stuck pod run. Each remedy has been tried on the scene, and none costs data that could be intact.

use itertools::Itertools;

use super::addition::models_for;
use super::cause::Cause;
use super::check::{CORDON, Check};
use super::company::Member;
use super::faults::Fault;
use super::largest_below;
use super::scene::Scene;
use super::wants::{Place, Supposed, Unmade};
use crate::placement::capacity::PoolChange;
use crate::placement::index::{NodeId, PoolId};
use crate::placement::judge::{Refusal, selects};
use crate::placement::model::{
    Bytes, CPU, ClaimSpec, Controller, Key, Name, Operator, POD_COUNT, Pod, Requests, Rules, Selector, Shared, Term,
    Toleration, quantity_of,
};
use crate::placement::reservations::Phase;
use crate::quantity::{exact, human};

const MOST_REMEDIES: usize = 5;
/// Of the nodes that have the same causes.
const MOST_TRIED: usize = 3;
const MOST_STEPS: usize = 12;

/// One change that ends a cause.
enum Step {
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
enum Yielding {
    Cluster,
    Pod,
}

/// As sentences. It leaves the scene as it was.
pub fn remedies(scene: &mut Scene, pod: &Pod) -> Vec<String> {
    let faults = Check::new(scene, pod).wants.faults;
    if !faults.is_empty() {
        return scene.trying(|scene| of_faults(scene, pod, faults));
    }
    let (mut remedies, mut fewest) = (Vec::new(), usize::MAX);
    for (causes, nodes) in promising_nodes(&Check::new(scene, pod)) {
        if causes > fewest || remedies.len() == MOST_REMEDIES {
            break;
        }
        let attempt = |node| {
            let ways =
                [Yielding::Cluster, Yielding::Pod].map(|who| scene.trying(|scene| mend(scene, pod.clone(), node, who)));
            Some(ways.into_iter().flatten().dedup().join(", or ")).filter(|ways| !ways.is_empty())
        };
        if let Some(remedy) = nodes.into_iter().find_map(attempt) {
            remedies.push(sentence(&remedy));
            fewest = causes;
        }
    }
    remedies.extend(new_node(scene, pod));
    remedies.into_iter().unique().collect()
}

fn sentence(phrase: &str) -> String {
    let mut letters = phrase.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).chain(['.']).collect()
}

/// A fault's fix is shown if the pod would then run. For a lost volume that means a new one.
fn of_faults(scene: &mut Scene, pod: &Pod, faults: Vec<Fault>) -> Vec<String> {
    let (mut mended, mut has_lost_volume) = (Pod { node: None, ..pod.clone() }, false);
    for key in faults.iter().map(|fault| pod.key.sibling(&fault.claim)) {
        let claim = scene.index().claims().find(&key).map(|entry| &entry.claim);
        if claim.is_some_and(|claim| scene.loss_of(claim).is_some()) {
            scene.start_afresh(&key);
            scene.remove(&pod.key);
            has_lost_volume = true;
        } else {
            mended = without_claim(&mended, &key.name);
        }
    }
    let fixes = faults.into_iter().map(|fault| fault.fix).unique();
    match Check::new(scene, &mended).best(&mut 0) {
        Some(_) => fixes.collect(),
        None if has_lost_volume => {
            vec!["Bring the node or its disks back: no node could take the pod with a new volume.".into()]
        }
        None => remedies(scene, &mended)
            .first()
            .map(|then| format!("{} Also: {then}", { fixes }.join(" ")))
            .into_iter()
            .collect(),
    }
}

fn without_claim(pod: &Pod, name: &Name) -> Pod {
    Pod { claims: pod.claims.iter().filter(|claim| claim.name != *name).cloned().collect(), ..pod.clone() }
}

/// For each combination of causes, how many they are and the nodes that lack the least. The fewest causes come first.
fn promising_nodes(check: &Check<'_>) -> Vec<(usize, Vec<NodeId>)> {
    let nodes = check.candidates().filter(|node| !check.scene.is_out(*node)).enumerate();
    let described = nodes.map(|(position, node)| {
        let causes = check.causes(node);
        let lacking = causes.iter().map(|cause| check.lack(cause, node)).collect_vec();
        let is_timed = causes
            .iter()
            .any(|cause| matches!(check.step(cause, node, Yielding::Cluster), Some((Step::Outwait(_), _))));
        ((causes.iter().map(Cause::code).collect_vec(), is_timed), (lacking, position, node))
    });
    // More disk is the likeliest wish, and giving up a rule the least.
    let rank = |codes: &[&str]| (codes.len(), !codes.contains(&"no-space"), !codes.contains(&"resources"));
    let sorts =
        described.into_group_map().into_iter().sorted_by(|(a, _), (b, _)| (rank(&a.0), a).cmp(&(rank(&b.0), b)));
    sorts
        .map(|((codes, _), nodes)| {
            (codes.len(), nodes.into_iter().k_smallest(MOST_TRIED).map(|(.., node)| node).collect())
        })
        .collect()
}

/// Ends one cause on the node after the other, and says how if the pod then fits there.
fn mend(scene: &mut Scene, mut pod: Pod, node: NodeId, who: Yielding) -> Option<String> {
    let (mut phrases, mut evicted) = (Vec::new(), Vec::new());
    for _ in 0..MOST_STEPS {
        let check = Check::new(scene, &pod);
        if let Some(booking) = check.seat(node).map(|seat| check.booking(seat)) {
            scene.book(&pod, booking);
            phrases.extend(rehouse(scene, &evicted, node));
            return Some(phrases.into_iter().filter(|phrase: &String| !phrase.is_empty()).unique().join(" and "));
        }
        let (step, phrase) = check.step(check.causes(node).first()?, node, who)?;
        phrases.push(phrase);
        match step {
            Step::Edit(edited) => pod = *edited,
            Step::AddDisk(pool, added) => scene.change_pool(pool, PoolChange { added, ..PoolChange::default() }),
            Step::Shrink(claim, spec) => scene.suppose_claim(claim, Supposed::Unmade(spec)),
            Step::Outwait(other) => scene.remove(&other),
            Step::Evict(other) => {
                scene.remove(&other.key);
                evicted.push(other.successor());
            }
            Step::Reconcile(key) => {
                let Member { pod: other, node, role, .. } = scene.neighbours.find(&key)?.clone();
                let other = with_rules(&other, |rules| rules.anti_affinity = Shared::default());
                scene.set_neighbour(&key, Some(Member::new(other, node, role)));
            }
        }
    }
    None
}

/// Says what becomes of the pods that had to give way.
fn rehouse(scene: &mut Scene, evicted: &[Pod], from: NodeId) -> Vec<String> {
    let (moved, stopped): (Vec<_>, Vec<_>) = evicted
        .iter()
        .partition(|pod| Check::new(scene, pod).best(&mut 0).map(|booking| scene.book(pod, booking)).is_some());
    let (node, names) = (scene.name_of(from), |pods: Vec<&Pod>| {
        Some(pods.iter().map(|pod| format!("pod {}", pod.key)).join(", ")).filter(|it| !it.is_empty())
    });
    let moved = names(moved).map(|pods| format!("move {pods} off {node}"));
    moved
        .into_iter()
        .chain(names(stopped).map(|pods| format!("stop {pods} on {node} (no other node has room)")))
        .collect()
}

fn with_rules(pod: &Pod, change: impl FnOnce(&mut Rules)) -> Pod {
    let mut rules = (*pod.rules).clone();
    change(&mut rules);
    Pod { rules: Shared::new(rules), ..pod.clone() }
}

impl Check<'_> {
    /// How far the node is from having enough, where that is a quantity.
    fn lack(&self, cause: &Cause<'_>, node: NodeId) -> Bytes {
        match cause {
            Cause::Space(Refusal::NoSpace) => self.shortest_pool(node).map_or(0, |(_, bytes)| bytes),
            Cause::Resource(resource) => -Bytes::from(self.free(resource, node)),
            _ => 0,
        }
    }

    fn free(&self, resource: &str, node: NodeId) -> u64 {
        let all = self.scene.index().nodes().get(node).map_or(0, |entry| entry.node.allocatable.get(resource));
        all.saturating_sub(self.scene.load(node).map_or(0, |load| load.amounts.get(resource)))
    }

    /// The pool that lacks the least for all the claims that may draw on it, and by how much.
    fn shortest_pool(&self, node: NodeId) -> Option<(PoolId, Bytes)> {
        let (entry, needs, capacity) =
            (self.scene.index().nodes().get(node)?, &self.space.needs, self.scene.facts().capacity);
        let lack = |(id, class)| {
            let twins = &capacity.pool(id)?.twins;
            let drawing = needs.iter().filter(|need| {
                entry.pools_for(&need.class.class.name).iter().any(|it| *it == id || twins.contains(it))
            });
            Some((id, drawing.map(|need| Bytes::from(need.cost)).sum::<Bytes>() - self.available(id, class)))
        };
        let pools =
            needs.iter().flat_map(|need| entry.pools_for(&need.class.class.name).iter().map(|id| (*id, need.class)));
        pools.filter_map(lack).filter(|(_, lack)| *lack > 0).min_by_key(|(_, lack)| *lack)
    }

    fn step(&self, cause: &Cause<'_>, id: NodeId, who: Yielding) -> Option<(Step, String)> {
        let (pod, node) = (self.pod, self.scene.name_of(id));
        let edit =
            |change: &dyn Fn(&mut Rules), phrase: String| Some((Step::Edit(Box::new(with_rules(pod, change))), phrase));
        let tolerate = |key: &Name, phrase| {
            let toleration =
                Toleration { key: Some(key.clone()), operator: Operator::Exists, value: Name::default(), effect: None };
            let more = Shared::new(pod.rules.tolerations.iter().cloned().chain([toleration]).collect());
            edit(&|rules| rules.tolerations = Shared::clone(&more), phrase)
        };
        match *cause {
            Cause::Cordon => tolerate(&CORDON.key, format!("uncordon {node}")),
            Cause::Taint(key) => tolerate(key, format!("let the pod tolerate the taint {key} of {node}")),
            Cause::NodeRules => edit(
                &|rules| (rules.node_selector, rules.node_affinity) = (Selector::default(), None),
                format!("drop the pod's node selector or affinity, which excludes {node}"),
            ),
            Cause::Affinity(key) => {
                edit(&|rules| rules.affinity = Box::default(), format!("relax the pod's affinity over {key}"))
            }
            Cause::Spread(constraint) => edit(
                &|rules| rules.spread = rules.spread.iter().filter(|it| *it != constraint).cloned().collect(),
                format!("relax the pod's topology spread over {}", constraint.topology_key),
            ),
            Cause::AntiAffinity(key) => self.step_past_bar(key, id),
            Cause::RoomHeld => {
                let (hold, _) =
                    self.holds_on(id).into_iter().min_by_key(|(hold, _)| (hold.until().is_none(), hold.until()))?;
                let phrase = format!(
                    "wait until {}, when the room of pod {} on {node} is no longer held",
                    hold.until()?,
                    hold.pod.key
                );
                Some((Step::Outwait(hold.pod.key.clone()), phrase))
            }
            Cause::Resource(resource) if who == Yielding::Pod => {
                let free = Some(self.free(resource, id)).filter(|free| *free > 0 && resource != POD_COUNT)?;
                let mut requests = Requests::clone(&pod.requests);
                requests.amounts.set(resource, free);
                let shown = if resource == CPU { quantity_of(resource, free) } else { exact(round_down(free)) };
                let phrase = format!("ask for at most {shown} of {resource}");
                Some((Step::Edit(Box::new(Pod { requests: Shared::new(requests), ..pod.clone() })), phrase))
            }
            Cause::Resource(_) | Cause::Port(_) | Cause::InUse(_) => {
                let may_move = |other: &&Pod| {
                    let exists = self.scene.index().pods().any(&other.key).is_some_and(|it| it.uid == other.uid);
                    exists
                        && other.priority <= pod.priority
                        && other.controller != Controller::Node
                        && Check::new(self.scene, other).wants.home().is_none()
                };
                Some((Step::Evict(Box::new(self.users(cause, id).into_iter().find(may_move)?.clone())), String::new()))
            }
            Cause::Space(Refusal::NoSpace) => self.step_to_space(id, who),
            _ => self.step_on_trust(cause, &node),
        }
    }

    fn step_past_bar(&self, key: &Name, id: NodeId) -> Option<(Step, String)> {
        let (index, pod) = (self.scene.index(), self.pod);
        let (_, other) = self.surroundings.bars_on(&index.nodes().get(id)?.node).find(|(own, _)| *own == key)?;
        let (theirs, name) = (&other.pod, &other.pod.key);
        if let Some(absent) = other.role.as_ref().filter(|it| matches!(it.phase, Phase::Absent(_))) {
            let node = self.scene.name_of(absent.node()?);
            return Some((
                Step::Outwait(name.clone()),
                format!(
                    "wait until {}, when pod {name} loses its place on {node} unless it has returned",
                    absent.until
                ),
            ));
        }
        let avoids = |term: &&Term| {
            term.topology_key == *key && selects(index, term, &pod.key.namespace, &name.namespace, &theirs.labels)
        };
        if !pod.rules.required_anti_affinity().any(|term| avoids(&term)) {
            return Some((Step::Reconcile(name.clone()), format!("relax the anti-affinity of pod {name}")));
        }
        let fewer = with_rules(pod, |rules| {
            rules.anti_affinity =
                Shared::new(rules.anti_affinity.iter().filter(|term| !avoids(term)).cloned().collect())
        });
        Some((Step::Edit(Box::new(fewer)), format!("relax the pod's anti-affinity over {key}")))
    }

    fn step_to_space(&self, id: NodeId, who: Yielding) -> Option<(Step, String)> {
        let (pool, lack) = self.shortest_pool(id)?;
        let name = &self.scene.index().pools().get(pool)?.key.name;
        if who == Yielding::Cluster {
            // A share of headroom grows with the pool.
            let size = self.scene.facts().capacity.pool(pool)?.balance.size;
            let headroom =
                |size| self.space.needs.iter().map(|need| need.class.policy.headroom.of(size)).max().unwrap_or(0);
            let is_short =
                |added: u64| Bytes::from(added) - (headroom(size + Bytes::from(added)) - headroom(size)) < lack;
            let added = round_up(largest_below(u64::MAX / 2, is_short) + 1);
            return Some((
                Step::AddDisk(pool, added.into()),
                format!("add {} to pool {name} on {}", exact(added), self.scene.name_of(id)),
            ));
        }
        let [need] = &self.space.needs[..] else { return None };
        let fits =
            |bytes| Bytes::from(need.class.cost(bytes, need.spec.shape.block)) <= self.available(pool, need.class);
        let bytes = Some(round_down(largest_below(need.spec.bytes, fits))).filter(|bytes| *bytes >= 1 << 20)?;
        let spec = Shared::new(ClaimSpec { bytes, ..(*need.spec).clone() });
        Some((Step::Shrink(need.claim.clone(), spec), format!("ask for at most {}", exact(bytes))))
    }

    /// What the driver or its operator must do cannot be played, so the pod is tried without the claim.
    fn step_on_trust(&self, cause: &Cause<'_>, node: &Name) -> Option<(Step, String)> {
        let unmade = |test: &dyn Fn(&Unmade<'_>) -> bool| self.wants.unmade.iter().find(|it| test(it));
        let need =
            |position: usize| self.space.needs.get(position).map(|need| (&need.claim.name, &need.class.class.name));
        let (claim, phrase) = match *cause {
            Cause::NoVolume(claim) => {
                let size = human(unmade(&|it| it.claim.name == *claim)?.spec.bytes.into());
                (claim, format!("add a volume of at least {size} on {node} that matches claim {claim}"))
            }
            Cause::NoCapacityObject(class) => {
                let claim = &unmade(&|it| it.maker.as_ref().is_ok_and(|it| it.class.name == *class))?.claim.name;
                // Berth's own check still applies then.
                self.seat_waiving(self.scene.index().nodes().id(node)?, |cause| !matches!(cause, Cause::Space(_)))?;
                (claim, format!("set spec.storageCapacity to false on the CSIDriver of class {class}"))
            }
            Cause::Space(Refusal::NoFigure(at)) => {
                (need(at)?.0, format!("have the driver report a pool with room for class {} on {node}", need(at)?.1))
            }
            Cause::Space(Refusal::NoDriver(at)) => {
                let class = need(at)?.1;
                self.shortest_pool(self.scene.index().nodes().id(node)?).is_none().then_some(())?;
                (need(at)?.0, format!("have the driver of class {class} register with the kubelet of {node}"))
            }
            Cause::Space(Refusal::DriverRefused(at)) => {
                (need(at)?.0, format!("end the use of the pool on {node} that its figure does not show"))
            }
            Cause::Space(Refusal::NoSlots) => (need(0)?.0, format!("raise the volume limit of the pool on {node}")),
            Cause::Space(Refusal::Freeing) => (need(0)?.0, format!("wait until the space on {node} has been freed")),
            _ => return None,
        };
        Some((Step::Edit(Box::new(without_claim(self.pod, claim))), phrase))
    }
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

/// An empty copy of a node: as it is, with the labels that its volumes and its spread call for, or in a new domain.
fn new_node(scene: &mut Scene, pod: &Pod) -> Option<String> {
    let (check, nodes) = (Check::new(scene, pod), scene.index().nodes());
    let sites = check
        .wants
        .confined
        .iter()
        .filter_map(|(_, place)| if let Place::Site(site) = place { site.terms().first() } else { None });
    let of_sites = sites.flat_map(Selector::lists).filter_map(|it| Some((&it.key, it.values.first()?)));
    let of_spread = check.surroundings.spreads.iter().filter_map(|it| {
        let mut allowed = scene.nodes().filter(|(_, entry)| it.allows(&entry.node));
        Some((
            &it.constraint.topology_key,
            allowed.find_map(|(_, entry)| it.constraint.domain_of(&pod.rules, &entry.node))?,
        ))
    });
    let called_for = of_sites.chain(of_spread).filter(|(key, _)| !nodes.is_node_key(key)).unique_by(|(key, _)| *key);
    let called_for = called_for.map(|(key, value)| (key.clone(), value.clone())).collect_vec();
    let said = called_for.iter().map(|(key, value)| format!("{key}={value}")).join(",");
    let mut ways = vec![(Vec::new(), String::new()), (called_for, format!(", with {said}"))];
    let keys = pod
        .rules
        .required_anti_affinity()
        .map(|term| &term.topology_key)
        .chain(pod.rules.required_spread().map(|it| &it.topology_key));
    ways.extend(
        keys.filter(|key| !nodes.is_node_key(key))
            .map(|key| (vec![(key.clone(), "(new)".into())], format!(", with a new value of {key}"))),
    );
    ways.dedup_by(|a, b| a.0 == b.0);
    drop(check);
    let (like, (_, how)) = ways
        .iter()
        .cartesian_product(models_for(scene, &[pod], |node| !scene.is_out(node)))
        .map(|(way, like)| (like, way))
        .find(|(like, (labels, _))| {
            scene.trying(|scene| {
                scene.add_copy(*like, labels).is_some_and(|copy| Check::new(scene, pod).seat(copy).is_some())
            })
        })?;
    Some(format!("Add an empty node like {}{how}.", scene.name_of(like)))
}
