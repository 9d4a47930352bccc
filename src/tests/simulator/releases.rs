//! No harm from `berth release --yes`: whatever has befallen the nodes, whichever are named with whichever flags, and
//! wherever a run is killed, no volume is erased, and no last copy loses its claim without `--allow-data-loss`.

use std::collections::BTreeMap;
use std::time::Duration;

use super::api::WATCHED;
use super::oracle::Broken;
use super::world::{Ablation, World};
use crate::answers::release::{ReleaseOptions, release_of};
use crate::cluster::{Cluster, Dump, ReleaseStep};
use crate::placement::model::{
    Backing, Claim, ControllerRef, Key, Kind, NODE_LEASE_NAMESPACE, Name, Object, Pod, SignOfLife, Time, Volume,
    VolumePhase, kinds,
};

const RUNS: usize = 6;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Healthy,
    Gone,
    /// Its Node was deleted by mistake, and its kubelet renews its Lease.
    Deleted,
    Unreachable,
    /// No pod has mounted its volumes since.
    RegisteredAgain,
}

/// A copy of a history's objects, with a control plane that only reclaims volumes.
struct Aftermath {
    dice: fastrand::Rng,
    now: Time,
    fates: BTreeMap<Name, Fate>,
    objects: BTreeMap<(Kind, Key), Object>,
}

impl World {
    pub fn check_releases(&mut self) {
        let mut aftermath = Aftermath::of(self);
        for _ in 0..RUNS {
            let options = aftermath.some_options();
            let mut asked = options.clone();
            asked.allow_data_loss |= self.ablation == Some(Ablation::LastCopyGuard);
            let mut steps = aftermath.plan(self, &asked);
            if self.ablation == Some(Ablation::Retain) {
                steps.retain(|step| !matches!(step, ReleaseStep::RetainVolume { .. }));
            }
            if aftermath.dice.bool() {
                steps.truncate(aftermath.dice.usize(0..=steps.len()));
            }
            for step in steps {
                self.tally.claims_released += u64::from(matches!(step, ReleaseStep::DeleteClaim { .. }));
                if let Err(harm) = aftermath.take(step, &options) {
                    return self.fail(Broken::Harm, format!("{harm}, with {:?}", aftermath.fates));
                }
            }
        }
    }
}

impl Aftermath {
    fn of(world: &World) -> Self {
        use Fate::*;
        // The history's own dice are left alone, so that it goes on as it would have.
        let mut dice = world.dice.clone();
        let some_fate = |dice: &mut fastrand::Rng| {
            dice.choice([Healthy, Healthy, Healthy, Gone, Gone, Deleted, Unreachable, RegisteredAgain]).unwrap()
        };
        let fates = world.storage.machines.iter().map(|it| (it.node.name.clone(), some_fate(&mut dice))).collect();
        let mut aftermath = Self { dice, now: world.now, fates, objects: BTreeMap::new() };
        for (kind, key, object) in world.api.objects() {
            aftermath.add(kind, key.clone(), object.clone());
        }
        aftermath
    }

    fn add(&mut self, kind: Kind, key: Key, mut object: Object) {
        match &mut object {
            Object::Node(node, _) => match self.fates[&node.name] {
                Fate::Healthy => {}
                Fate::Gone => return,
                Fate::Deleted => {
                    let lease = SignOfLife::Lease { renewed: self.now, expires: self.now + Duration::from_secs(40) };
                    let key = Key::new(NODE_LEASE_NAMESPACE, key.name);
                    self.objects.insert((kinds::LEASES, key), Object::SignOfLife(lease));
                    return;
                }
                Fate::Unreachable => node.unreachable = true,
                Fate::RegisteredAgain => node.created = self.now,
            },
            Object::Pod(pod) => {
                let owner = self.dice.choice([None, Some("a"), Some("a"), Some("b")]).unwrap();
                pod.controller_ref = owner.map(|name| ControllerRef::new("Cluster", name));
                // A pod on a node that is gone or silent is still said to be Ready.
                pod.started =
                    pod.node.as_ref().is_some_and(|node| self.fates.get(node) != Some(&Fate::RegisteredAgain));
                pod.ready = pod.started && self.dice.u8(..4) > 0;
            }
            Object::Volume(Volume { backing: Backing::Csi { known_local, .. }, .. }) => *known_local = Some(true),
            _ => {}
        }
        self.objects.insert((kind, key), object);
    }

    fn some_options(&mut self) -> ReleaseOptions {
        let node = self.dice.choice(self.fates.keys()).unwrap().to_string();
        let (vouching, allow_data_loss) = (self.dice.u8(..3), self.dice.u8(..4) == 0);
        ReleaseOptions { node, yes: true, allow_data_loss, dead: vouching == 1, reimaged: vouching == 2 }
    }

    fn plan(&self, world: &World, options: &ReleaseOptions) -> Vec<ReleaseStep> {
        let mut dump = Dump::default();
        (dump.covered, dump.taken) = (WATCHED.into(), Some(self.now));
        let objects = self.objects.iter().map(|((kind, key), object)| (*kind, key.clone(), object.clone()));
        release_of(&Cluster::from_objects(dump, objects.collect(), world.policies()), options).unwrap().steps
    }

    fn take(&mut self, step: ReleaseStep, options: &ReleaseOptions) -> Result<(), String> {
        match step {
            ReleaseStep::Check(_) => {}
            ReleaseStep::RetainVolume { volume: name, note } => {
                let volume = self.volumes().find(|volume| volume.name == name).unwrap();
                (volume.retained, volume.release_note) = (true, Some(Box::new(note)));
            }
            ReleaseStep::DeleteClaim { claim: key, .. } => {
                let claim = self.claim(&key).unwrap().clone();
                self.check_delete(&claim, options)?;
                self.objects.insert((kinds::CLAIMS, key.clone()), Object::Claim(Claim { terminating: true, ..claim }));
                self.finalize(&key)?;
            }
            ReleaseStep::DeletePod { pod: key, .. } => {
                let Some(Object::Pod(pod)) = self.objects.remove(&(kinds::PODS, key)) else { return Ok(()) };
                pod.claim_keys().try_for_each(|claim| self.finalize(&claim))?;
            }
            other => panic!("a release has no step {other:?}"),
        }
        Ok(())
    }

    fn check_delete(&self, claim: &Claim, options: &ReleaseOptions) -> Result<(), String> {
        let fate = self.fates[&Name::from(options.node.as_str())];
        let is_vouched_for = match fate {
            Fate::Gone => true,
            Fate::Deleted => false,
            Fate::Unreachable => options.dead,
            Fate::Healthy | Fate::RegisteredAgain => {
                options.reimaged && !self.users_of(&claim.key).any(|pod| pod.started)
            }
        };
        if !is_vouched_for {
            return Err(format!("{} is deleted on a node that is {fate:?}", claim.key));
        }
        if claim.owner.is_none() && !options.allow_data_loss && !self.has_copy(claim) {
            return Err(format!("{} is deleted, and was the last copy", claim.key));
        }
        Ok(())
    }

    fn has_copy(&self, claim: &Claim) -> bool {
        let owners = Vec::from_iter(self.users_of(&claim.key).filter_map(|pod| pod.controller_ref.clone()));
        let has_data = |key: Key| self.claim(&key).is_some_and(|it| it.owner.is_none() && it.volume.is_some());
        self.pods().any(|peer| {
            let is_sibling =
                !peer.uses(&claim.key) && peer.controller_ref.as_ref().is_some_and(|it| owners.contains(it));
            let is_serving =
                peer.ready && peer.is_running() && self.fates[peer.node.as_ref().unwrap()] == Fate::Healthy;
            is_sibling && is_serving && peer.claim_keys().any(has_data)
        })
    }

    /// A terminating claim goes once no pod uses it, and its volume is then reclaimed.
    fn finalize(&mut self, key: &Key) -> Result<(), String> {
        let Some(claim) = self.claim(key).filter(|claim| claim.terminating).cloned() else { return Ok(()) };
        if self.users_of(key).next().is_some() {
            return Ok(());
        }
        self.objects.remove(&(kinds::CLAIMS, key.clone()));
        let Some(volume) = self.volumes().find(|volume| volume.claim_uid == Some(claim.uid)) else { return Ok(()) };
        volume.phase = VolumePhase::Released;
        // A pod's scratch volume that is not proved to be on the node goes with the pod, as it always does.
        let is_kept = volume.retained && volume.release_note.is_some();
        if is_kept || claim.owner.is_some() { Ok(()) } else { Err(format!("the volume of {key} is not kept")) }
    }

    fn claim(&self, key: &Key) -> Option<&Claim> {
        if let Object::Claim(claim) = self.objects.get(&(kinds::CLAIMS, key.clone()))? { Some(claim) } else { None }
    }

    fn pods(&self) -> impl Iterator<Item = &Pod> {
        self.objects.values().filter_map(|object| if let Object::Pod(pod) = object { Some(pod) } else { None })
    }

    fn users_of(&self, claim: &Key) -> impl Iterator<Item = &Pod> {
        self.pods().filter(move |pod| pod.uses(claim))
    }

    fn volumes(&mut self) -> impl Iterator<Item = &mut Volume> {
        self.objects.values_mut().filter_map(|object| if let Object::Volume(it) = object { Some(it) } else { None })
    }
}
