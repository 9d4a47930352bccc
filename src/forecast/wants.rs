//! What a pod's claims ask of a node, whatever their class.

use itertools::Itertools;

use super::faults::{self, Fault};
use super::scene::{Scene, Spares};
use super::supposed::{Place, Supposed, blank};
use crate::placement::index::{ClaimEntry, ClassEntry, Index, Locality, NodeId, SourceNode, VolumeEntry, VolumeId};
use crate::placement::model::durations::PROVISIONING;
use crate::placement::model::{ClaimSpec, ClaimUse, Key, Name, Node, Origin, Pod, Replication, Shared, Site, kinds};
use crate::survey::overdue_since;

/// A claim that has no volume yet.
pub struct Unmade<'a> {
    pub claim: Key,
    /// With the scene's growth.
    pub spec: Shared<ClaimSpec>,
    pub(super) asked: Shared<ClaimSpec>,
    pub maker: Result<&'a ClassEntry, Fault>,
    /// The node of its source, if it can be made nowhere else.
    pub source: Option<NodeId>,
    spares: Option<&'a Spares>,
}

impl<'a> Unmade<'a> {
    /// The class, if Berth has its figures.
    pub fn metered(&self) -> Option<&'a ClassEntry> {
        self.maker.as_ref().ok().copied().filter(|class| has_checked_space(class))
    }

    /// Whether it would be made off its node.
    pub(super) fn is_remote(&self, index: &Index) -> bool {
        let is_local = |class: &&ClassEntry| class.concerns_berth() || index.locality_of(class) >= Locality::Tied;
        !self.maker.as_ref().is_ok_and(|class| is_local(class) && class.class.replication.needs_pods_node())
    }

    /// Whether one node's disks would have all of its data.
    pub(super) fn is_on_one_node(&self, index: &Index) -> bool {
        match self.maker.as_ref().map(|class| &class.class.replication) {
            Ok(Replication::None) => !self.is_remote(index),
            Ok(replication) => replication.count() == 1,
            Err(_) => self.spares.is_some_and(|spares| spares.keys().any(Option::is_some)),
        }
    }

    /// Whether it would be a network disk, which is often held to the zone of its first pod.
    fn may_be_zonal(&self, index: &Index) -> bool {
        let is_disk = |class: &&ClassEntry| {
            (class.class.waits_for_pod && class.class.replication.needs_pods_node())
                && index.csi_driver(&class.class.provisioner).is_none_or(|it| it.attaches)
        };
        self.is_remote(index) && self.maker.as_ref().is_ok_and(is_disk) && !self.spec.shape.has_mode("ReadWriteMany")
    }

    /// Whether it makes no difference to other pods where it is made.
    pub(super) fn is_anywhere(&self, index: &Index) -> bool {
        self.is_remote(index) && !self.has_spares() && self.metered().is_none() && !self.may_be_zonal(index)
    }

    pub(super) fn spares_of(&self, scene: &Scene, node: NodeId) -> usize {
        self.matching(scene, self.spares.and_then(|spares| spares.get(&Some(node))).into_iter().flatten()).count()
    }

    /// The smallest Available volume that it could take on the node.
    pub(super) fn spare_on(
        &self,
        scene: &Scene,
        id: NodeId,
        node: &Node,
        earlier: impl Fn(VolumeId) -> bool,
    ) -> Option<VolumeId> {
        let spares = self.spares?;
        let near = [spares.get(&Some(id)), spares.get(&None)].into_iter().flatten().flatten();
        let usable = self.matching(scene, near).filter(|(volume, entry)| {
            !earlier(*volume) && entry.volume.site.as_ref().is_none_or(|site| site.contains(&node.labels))
        });
        usable.min_by_key(|(_, entry)| entry.volume.bytes).map(|(volume, _)| volume)
    }

    pub(super) fn has_spares(&self) -> bool {
        self.spares.is_some()
    }

    pub(super) fn has_spares_for_several_nodes(&self) -> bool {
        self.spares.is_some_and(|spares| spares.contains_key(&None))
    }

    fn matching<'s>(
        &self,
        scene: &'s Scene,
        ids: impl Iterator<Item = &'s VolumeId>,
    ) -> impl Iterator<Item = (VolumeId, &'s VolumeEntry)> {
        let free =
            ids.filter(|id| !scene.taken.contains(id)).filter_map(|id| Some((*id, scene.index().volumes().get(*id)?)));
        free.filter(|(_, entry)| entry.volume.satisfies(&self.spec))
    }
}

pub(super) fn has_checked_space(class: &ClassEntry) -> bool {
    class.is_metered() && !class.policy.ignored && class.policy.local != Some(false)
}

#[derive(Default)]
pub struct Wants<'a> {
    pub faults: Vec<Fault>,
    /// By claim.
    pub confined: Vec<(Name, Place)>,
    /// Smallest first, which is how the scheduler matches them to volumes.
    pub unmade: Vec<Unmade<'a>>,
    /// Claims that one pod alone may use.
    pub exclusive: Vec<Key>,
    /// What decides whether the pod runs, and cannot be known.
    pub doubts: Vec<String>,
}

impl<'a> Wants<'a> {
    pub(super) fn of(scene: &'a Scene, pod: &Pod) -> Self {
        let mut wants = Self::default();
        for claim in pod.claims.iter().unique_by(|claim| &claim.name) {
            if let Err(fault) = wants.add(scene, pod, claim) {
                wants.faults.push(fault);
            }
        }
        wants.unmade.sort_by_key(|it| it.spec.bytes);
        wants
    }

    /// The only node that can use one of its volumes.
    pub(super) fn home(&self) -> Option<NodeId> {
        self.confined.iter().find_map(|(_, place)| if let Place::Node(node) = place { Some(*node) } else { None })
    }

    /// Where its volumes are that several nodes can use.
    pub(super) fn sites(&self) -> impl Iterator<Item = &Site> {
        self.confined.iter().filter_map(|(_, place)| if let Place::Site(site) = place { Some(site) } else { None })
    }

    /// Berth's filter applies the rules of absent pods only to a pod that needs a new local volume.
    pub(super) fn meets_stand_ins(&self) -> bool {
        self.home().is_none()
            && self.unmade.iter().any(|it| it.maker.as_ref().is_ok_and(|class| class.concerns_berth()))
    }

    fn add(&mut self, scene: &'a Scene, pod: &Pod, ClaimUse { name, template }: &ClaimUse) -> Result<(), Fault> {
        let (index, key) = (scene.index(), pod.key.sibling(name));
        // An earlier pod of the same name may have left its ephemeral claim behind.
        let is_own = |it: &&ClaimEntry| template.is_none() || it.claim.owner.is_none() || it.claim.is_owned_by(pod.uid);
        let (supposed, entry) = (scene.claims.get(&key), index.claims().find(&key).filter(is_own));
        let spec = supposed.map(Supposed::spec).or(entry.map(|it| &it.claim.spec)).or(template.as_ref());
        let missing =
            || Fault::new(&key, "does not exist", format!("Create claim {name}, or correct its name in the pod."));
        let spec = spec.ok_or_else(missing)?;
        self.exclusive.extend(spec.shape.has_mode("ReadWriteOncePod").then(|| key.clone()));
        let place = match (supposed, entry) {
            (Some(Supposed::Made(_, place)), _) => place.clone(),
            (Some(Supposed::Unmade(_)), _) | (_, None) => return self.add_unmade(scene, pod, key, spec, None),
            (_, Some(entry)) if !has_node(scene, pod, entry)? => {
                return self.add_unmade(scene, pod, key, spec, Some(entry));
            }
            (_, Some(entry)) => {
                let volume = index.volumes().of_claim(&entry.claim);
                volume.map_or(entry.whereabouts.pin.map(Place::Node), |(_, volume)| {
                    Place::of_volume(volume).or(entry.home().map(Place::Node))
                })
            }
        };
        if matches!(place, Some(Place::Node(node)) if scene.is_out(node)) || scene.has_lost_volume(&key) {
            return self.add_unmade(scene, pod, key, &blank(spec), None);
        }
        self.confined.extend(place.map(|place| (name.clone(), place)));
        Ok(())
    }

    fn add_unmade(
        &mut self,
        scene: &'a Scene,
        pod: &Pod,
        claim: Key,
        spec: &Shared<ClaimSpec>,
        entry: Option<&ClaimEntry>,
    ) -> Result<(), Fault> {
        let (index, name) = (scene.index(), claim.name.clone());
        let class = index.class_named(spec.class.as_ref());
        let class_name = class.map(|it| it.class.name.clone()).or(spec.class.clone()).unwrap_or_default();
        let maker =
            faults::maker(scene, &claim, spec).and_then(|class| Ok((class, source_of(scene, &claim, spec, class)?)));
        let source = maker.as_ref().ok().and_then(|(_, source)| *source);
        let (asked, spares) = (spec.clone(), scene.spares.get(&class_name));
        let spec = if class.is_some_and(has_checked_space) { scene.grown(spec) } else { spec.clone() };
        let mut unmade = Unmade { claim, spec, asked, maker: maker.map(|(class, _)| class), source, spares };
        let first_spare = unmade
            .matching(scene, unmade.spares.into_iter().flat_map(Spares::values).flatten())
            .next()
            .map(|(_, it)| it);
        unmade.spares = unmade.spares.filter(|_| first_spare.is_some());
        if let (Err(fault), None) = (&unmade.maker, first_spare) {
            return Err(fault.clone());
        }
        if class.is_some_and(|class| class.class.waits_for_pod) {
            if pod.node.is_some() {
                let problem = "waits for a scheduler to choose its node, which spec.nodeName bypasses";
                return Err(Fault::new(
                    &unmade.claim,
                    problem,
                    "Give the pod a node selector in place of spec.nodeName.",
                ));
            }
        } else if entry.is_some_and(|it| it.claim.created.is_none_or(|at| scene.now >= at + PROVISIONING)) {
            let fix = format!("Look at the events of claim {name}, and at the log of its provisioner.");
            return Err(Fault::new(
                &unmade.claim,
                "binds immediately but has no volume, and no scheduler takes its pod until it has",
                fix,
            ));
        } else if first_spare
            .map_or(class.is_some_and(|it| index.locality_of(it) >= Locality::Tied), |it| it.volume.site.is_some())
        {
            self.doubts.push(format!(
                "Claim {name} binds immediately, so its volume may get a node that does not suit its pod."
            ));
        }
        if let Some(kind) = &unmade.spec.populator {
            self.doubts.push(format!("Claim {name} is to be filled from a {kind}, which is up to a populator."));
        }
        if let (Some(Origin::Snapshot(snapshot)), false) =
            (&unmade.spec.origin, index.views().has_all_of(kinds::SNAPSHOTS, scene.now))
        {
            self.doubts.push(format!(
                "Claim {name} is to be filled from snapshot {}, and snapshots could not be read.",
                snapshot.name
            ));
        }
        self.unmade.push(unmade);
        Ok(())
    }
}

impl Scene {
    /// New pods are placed after a loss, which says nothing of a loss that comes once their volumes are made.
    pub fn doubt_of_losing(&self, key: &Name, pods: &[Pod]) -> Option<String> {
        let pods = pods.iter().take_while(|_| !self.index().nodes().is_node_key(key));
        let zonal = pods.flat_map(|pod| Wants::of(self, pod).unmade).find(|it| it.may_be_zonal(self.index()))?;
        Some(format!("Claim {} gets a network volume, which may then hold its pod to one value of {key}.", zonal.claim))
    }
}

/// Whether an existing claim has its volume, or the node for it.
fn has_node(scene: &Scene, pod: &Pod, entry: &ClaimEntry) -> Result<bool, Fault> {
    let (index, claim) = (scene.index(), &entry.claim);
    let (name, fault) = (&claim.key.name, |problem: String, fix: String| Err(Fault::new(&claim.key, problem, fix)));
    let volume = index.volumes().of_claim(claim).map(|(_, entry)| entry);
    if volume.map_or(entry.whereabouts.pin, VolumeEntry::home).is_some_and(|node| scene.is_out(node)) {
        return Ok(true);
    }
    if claim.terminating && pod.node.is_none() {
        let fix = format!("Look at claim {name}: its data is safe only if its volume's policy is Retain.");
        return fault("is being deleted".into(), fix);
    }
    if let Some(loss) = scene.loss_of(claim) {
        let re_imaged = |_| format!("had its volume on node {}, which may have been re-imaged", loss.node);
        return fault(
            loss.reimage_sign.map_or_else(|| "has its volume on a node that is gone".into(), re_imaged),
            loss.advice(),
        );
    }
    match (volume, &claim.volume, &claim.selected) {
        (Some(entry), Some(_), _) if !claim.lost => faults::of_binding(claim, &entry.volume).map_or(Ok(true), Err),
        (Some(_), None, _) => Ok(true),
        (_, Some(volume), _) if entry.whereabouts.pin.is_none() => {
            let problem = if claim.lost {
                format!("is Lost: it no longer has volume {volume}")
            } else {
                format!("names volume {volume}, which does not exist")
            };
            fault(problem, format!("Create PersistentVolume {volume} for claim {name}. Its data may be intact."))
        }
        (_, _, Some(node)) if entry.whereabouts.pin.is_none() => {
            let fix = format!(
                "Take the annotation volume.kubernetes.io/selected-node off claim {name}, which has no volume yet."
            );
            fault(format!("is pinned to node {node}, which is gone"), fix)
        }
        (_, None, Some(node)) => {
            match (faults::maker(scene, &claim.key, &claim.spec), overdue_since(index, entry, scene.now)) {
                (Err(fault), _) => Err(fault),
                (_, Some(since)) => fault(
                    format!("has waited for its volume on node {node} since {since}"),
                    format!("Check the driver on {node}."),
                ),
                _ => Ok(true),
            }
        }
        (_, volume, _) => Ok(volume.is_some()),
    }
}

/// The one node on which a clone or a restore can be made.
fn source_of(scene: &Scene, claim: &Key, spec: &ClaimSpec, class: &ClassEntry) -> Result<Option<NodeId>, Fault> {
    let Some(origin) = spec.origin.as_ref().filter(|_| class.restores_in_place()) else { return Ok(None) };
    let supposed = if let Origin::Claim(source) = origin { scene.claims.get(source) } else { None };
    let source = match supposed {
        Some(Supposed::Made(_, Some(Place::Node(node)))) => Some(SourceNode::On(*node)),
        _ => scene.index().source_node(origin),
    };
    match source {
        Some(SourceNode::On(node)) if !scene.is_out(node) => Ok(Some(node)),
        Some(SourceNode::On(_) | SourceNode::Gone) => {
            let fix = format!("Bring back the node that has the source of claim {}.", claim.name);
            Err(Fault::new(claim, "has its source on a node that is gone", fix))
        }
        Some(SourceNode::Anywhere) | None => Ok(None),
    }
}
