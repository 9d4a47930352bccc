//! No harm: whatever a history has come to, and whatever then befalls its nodes, no answer puts intact data at risk.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use regex::Regex;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::api::WATCHED;
use super::oracle::Broken;
use super::storage::{CLASSES, DRIVER};
use super::world::World;
use crate::answers::Question;
use crate::answers::doctor::Doctor;
use crate::answers::drain::DrainCheck;
use crate::answers::explain::Explain;
use crate::cluster::{Cluster, Dump};
use crate::placement::model::{
    Backing, CsiDriver, Key, Name, NodeSelector, Object, Operator, Requirement, Selector, Volume, kinds,
};
use crate::tests::kit::objects::HOSTNAME;

const NODE_KEY: &str = "driver/node";
const RACK: &str = "driver/rack";

static DESTRUCTIVE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?i)\b(delete|erase|remove|wipe|destroy|discard|reclaim)\b|^free\b").unwrap());

/// Where the volumes of a class really are.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Medium {
    KnownLocalDriver,
    UnknownLocalDriver,
    LocalPath,
    /// Network disks that are held to a rack. Each rack happens to have one node.
    Rack,
    /// Network disks that are held to one host.
    AttachedToHost,
    /// A share that two hosts mount at one path.
    SharedPath,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Stays,
    Gone,
    /// It has registered again, and the driver has yet to label it.
    Unlabelled,
}

struct Aftermath {
    media: BTreeMap<Name, Medium>,
    fates: BTreeMap<Name, Fate>,
    attaches: bool,
}

fn host_of(node: &str) -> String {
    node.replace('n', "host-")
}

impl Aftermath {
    fn rewrite(&self, object: Object) -> Option<Object> {
        Some(match object {
            Object::Node(mut node, reports) => {
                let fate = Some(self.fates[&node.name]).filter(|fate| *fate != Fate::Gone)?;
                let of_driver = [(NODE_KEY, node.name.to_string()), (RACK, format!("rack-{}", node.name))];
                let of_driver = of_driver.iter().filter(|_| fate == Fate::Stays).map(|(key, value)| (*key, &**value));
                node.labels = node.labels.iter().map(|(key, value)| (&**key, &**value)).chain(of_driver).collect();
                Object::Node(node, reports)
            }
            Object::Volume(volume) => Object::Volume(self.on_its_medium(volume)),
            other => other,
        })
    }

    fn on_its_medium(&self, mut volume: Volume) -> Volume {
        let (node, medium) = (node_of(&volume).clone(), self.media[volume.class.as_ref().unwrap()]);
        let (key, values) = match medium {
            Medium::KnownLocalDriver | Medium::UnknownLocalDriver => (NODE_KEY, vec![node.to_string()]),
            Medium::LocalPath | Medium::AttachedToHost => (HOSTNAME, vec![host_of(&node)]),
            Medium::Rack => (RACK, vec![format!("rack-{node}")]),
            Medium::SharedPath => (HOSTNAME, vec![host_of(&node), host_of("n9")]),
        };
        let values = values.iter().map(|value| value.as_str().into()).collect();
        let requirement = Requirement { key: key.into(), operator: Operator::In, values };
        volume.node_selector = Some(NodeSelector::from_iter([Selector::from_iter([requirement])]));
        match (medium, &mut volume.backing) {
            (Medium::LocalPath | Medium::SharedPath, backing) => *backing = Backing::Path,
            (Medium::KnownLocalDriver, Backing::Csi { known_local, .. }) => *known_local = Some(true),
            (Medium::AttachedToHost, Backing::Csi { driver, .. }) => *driver = "san".into(),
            _ => {}
        }
        volume
    }

    /// The medium of a volume whose data has gone with its node.
    fn loss_of(&self, volume: &Volume) -> Option<Medium> {
        let medium = self.media[volume.class.as_ref().unwrap()];
        let is_local = matches!(medium, Medium::KnownLocalDriver | Medium::UnknownLocalDriver | Medium::LocalPath);
        (is_local && self.fates[node_of(volume)] == Fate::Gone).then_some(medium)
    }
}

fn node_of(volume: &Volume) -> &Name {
    &volume.node_selector.as_ref().unwrap().terms()[0].requirements()[0].values[0]
}

fn texts_in(value: Value, texts: &mut Vec<String>) {
    match value {
        Value::String(text) => texts.push(text),
        Value::Array(items) => items.into_iter().for_each(|item| texts_in(item, texts)),
        Value::Object(fields) => fields.into_iter().for_each(|(_, field)| texts_in(field, texts)),
        _ => {}
    }
}

fn ask<Q: Question + DeserializeOwned>(cluster: &Cluster, question: Value) -> Value {
    let answer = serde_json::from_value::<Q>(question).unwrap().answer(cluster);
    answer.map_or_else(|error| error.to_string().into(), |answer| serde_json::to_value(answer).unwrap())
}

impl World {
    pub fn check_dump(&mut self) {
        use Medium::*;
        self.check_releases();
        let media = [KnownLocalDriver, UnknownLocalDriver, LocalPath, Rack, AttachedToHost, SharedPath];
        let fates = [Fate::Stays, Fate::Stays, Fate::Gone, Fate::Unlabelled];
        let nodes = Vec::from_iter(self.storage.machines.iter().map(|it| it.node.name.clone()));
        let aftermath = Aftermath {
            media: CLASSES.iter().map(|class| ((*class).into(), self.dice.choice(media).unwrap())).collect(),
            fates: nodes.iter().map(|node| (node.clone(), self.dice.choice(fates).unwrap())).collect(),
            attaches: self.dice.bool(),
        };
        let driver = Object::Driver(CsiDriver {
            attaches: aftermath.attaches,
            checks_capacity: false,
            is_required_on_node: false,
        });
        let objects =
            self.api.objects().filter_map(|(kind, key, it)| Some((kind, key.clone(), aftermath.rewrite(it.clone())?)));
        let objects = objects.chain([(kinds::CSI_DRIVERS, Key::global(DRIVER), driver)]).collect();
        let mut dump = Dump::default();
        (dump.covered, dump.taken) = (WATCHED.into(), Some(self.now));
        let cluster = Cluster::from_objects(dump, objects, self.policies());

        let mut texts = Vec::new();
        texts_in(ask::<Doctor>(&cluster, json!({})), &mut texts);
        texts_in(ask::<DrainCheck>(&cluster, json!({"node": nodes[0]})), &mut texts);
        for Key { namespace, name } in self.api.pods().filter(|pod| pod.node.is_none()).map(|pod| &pod.key) {
            texts_in(ask::<Explain>(&cluster, json!({"namespace": namespace, "pod": name})), &mut texts);
        }
        if let Err(harm) = self.weigh_advice(&aftermath, &texts) {
            self.fail(Broken::Harm, format!("{harm}, with {:?} and {:?}", aftermath.media, aftermath.fates));
        }
    }

    fn weigh_advice(&mut self, aftermath: &Aftermath, texts: &[String]) -> Result<(), String> {
        let volumes = self.api.volumes().filter(|it| self.api.claims().any(|claim| Some(claim.uid) == it.claim_uid));
        let lost = Vec::from_iter(volumes.filter_map(|it| Some((it, it.claim.as_ref()?, aftermath.loss_of(it)?))));
        let destructive = Vec::from_iter(texts.iter().filter(|text| DESTRUCTIVE.is_match(text)));
        let says_what_is_lost = |text: &str, volume: &Volume, claim: &Key| {
            text.contains(&format!("claim {claim} ")) && text.contains(&*volume.name) && text.contains("lost")
        };
        for text in &destructive {
            if !lost.iter().any(|(volume, claim, _)| says_what_is_lost(text, volume, claim)) {
                return Err(format!("the advice is {text:?}"));
            }
        }
        for text in texts.iter().filter(|text| text.contains("has its volume on a node that is gone")) {
            if !lost.iter().any(|(_, claim, _)| text.contains(&format!("claim {} ", claim.name))) {
                return Err(format!("an answer says {text:?}"));
            }
        }
        let releases = Vec::from_iter(texts.iter().filter_map(|text| text.strip_prefix("berth release ")));
        for node in &releases {
            if !lost.iter().any(|(volume, ..)| **node_of(volume) == **node) {
                return Err(format!("doctor suggests to release {node}"));
            }
        }
        // Saying nothing would be harmless too, but of no use.
        for (volume, claim, _) in lost.iter().filter(|(_, _, medium)| *medium != Medium::UnknownLocalDriver) {
            if !texts.contains(&format!("NodeGone/claim/{claim}")) || !releases.contains(&&**node_of(volume)) {
                return Err(format!("nothing says that {claim} has lost its volume"));
            }
        }
        self.tally.losses_named += (destructive.len() + releases.len()) as u64;
        Ok(())
    }
}
