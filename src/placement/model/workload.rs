//! What controllers make pods from.

use std::ops::Range;

use super::controller::Controller;
use super::disruption_budget::IntOrPercent;
use super::labels::{Requirement, Selector};
use super::names::{Key, Name, Shared, Uid};
use super::pod::{ClaimUse, Pod};
use super::rules::{Rules, Spread, Term};
use super::storage::ClaimSpec;

/// The labels by which a StatefulSet tells its pods apart.
const POD_NAME: &str = "statefulset.kubernetes.io/pod-name";
const POD_INDEX: &str = "apps.kubernetes.io/pod-index";
/// The label by which a Deployment tells its templates apart.
pub const REVISION: &str = "pod-template-hash";

/// A pod template, kept as a pod that has its controller's name.
#[derive(Clone, Debug, PartialEq)]
pub struct Template(pub Pod);

impl Template {
    /// The pod of this name that the controller would make.
    pub fn pod(&self, name: &str) -> Pod {
        let key = self.0.key.sibling(&name.into());
        let template_name = &*self.0.key.name;
        // The PVC of a generic ephemeral volume is named `<pod>-<volume>`.
        let renamed = |claim: &ClaimUse| match claim.name.strip_prefix(template_name) {
            Some(suffix) if claim.template.is_some() => {
                ClaimUse { name: format!("{name}{suffix}").as_str().into(), ..claim.clone() }
            }
            _ => claim.clone(),
        };
        let uid = Uid::from(format!("planned {key}").as_str());
        Pod { key, uid, claims: self.0.claims.iter().map(renamed).collect(), ..self.0.clone() }
    }

    /// The template with `hash` as its `pod-template-hash`, both in its labels and in the selectors to which
    /// `matchLabelKeys` has added that label.
    pub fn of_revision(&self, hash: &Name) -> Self {
        let key = Name::from(REVISION);
        let rules = &self.0.rules;
        let Some(old_hash) = self.0.labels.get(&key) else { return self.clone() };
        let requirement = |old: &Requirement| {
            if old.key == key && old.values.contains(old_hash) {
                Requirement { values: vec![hash.clone()], ..old.clone() }
            } else {
                old.clone()
            }
        };
        let selector = |old: &Selector| old.requirements().iter().map(requirement).collect();
        let term = |old: &Term| Term { selector: selector(&old.selector), ..old.clone() };
        let spread = |old: &Spread| Spread { selector: old.selector.as_ref().map(selector), ..old.clone() };
        let rules = Rules {
            anti_affinity: Shared::new(rules.anti_affinity.iter().map(term).collect()),
            affinity: rules.affinity.iter().map(term).collect(),
            spread: Shared::new(rules.spread.iter().map(spread).collect()),
            ..(**rules).clone()
        };
        Self(Pod { labels: self.0.labels.with([(key, hash.clone())]), rules: Shared::new(rules), ..self.0.clone() })
    }
}

/// A StatefulSet, reduced to what tells which pods and PVCs it makes.
#[derive(Clone, Debug, PartialEq)]
pub struct StatefulSet {
    /// The ordinals that the set wants pods for.
    pub ordinals: Range<u64>,
    pub template: Template,
    /// Its volumeClaimTemplates, by name.
    pub claims: Box<[(Name, Shared<ClaimSpec>)]>,
}

impl StatefulSet {
    pub fn key(&self) -> &Key {
        &self.template.0.key
    }

    /// The key of the pod with this ordinal.
    pub fn key_of(&self, ordinal: u64) -> Key {
        self.key().sibling(&format!("{}-{ordinal}", self.key().name).as_str().into())
    }

    /// The PVCs that the volumeClaimTemplates give the pod with this ordinal.
    pub fn claims_of(&self, ordinal: u64) -> impl Iterator<Item = (Key, &Shared<ClaimSpec>)> {
        let pod = self.key_of(ordinal);
        self.claims.iter().map(move |(name, spec)| (pod.sibling(&format!("{name}-{}", pod.name).as_str().into()), spec))
    }

    /// The pod that the StatefulSet controller would make for this ordinal.
    pub fn replica(&self, ordinal: u64) -> Pod {
        let pod = self.template.pod(&self.key_of(ordinal).name);
        let identity =
            [(POD_NAME.into(), pod.key.name.clone()), (POD_INDEX.into(), ordinal.to_string().as_str().into())];
        let claims = self.claims_of(ordinal).map(|(claim, _)| ClaimUse { name: claim.name, template: None });
        Pod {
            labels: pod.labels.with(identity),
            claims: claims.chain(pod.claims.iter().cloned()).collect(),
            controller: Controller::StatefulSet,
            ..pod
        }
    }
}

/// A controller or a pod in a manifest.
#[derive(Clone, Debug)]
pub enum Workload {
    Set(StatefulSet, SetUpdate),
    ReplicatedWorkload(ReplicatedWorkload),
    Pod(Pod),
}

/// What a StatefulSet's manifest says of the replicas that exist.
#[derive(Clone, Copy, Debug)]
pub struct SetUpdate {
    /// The manifest leaves the number of replicas as it is.
    pub keeps_count: bool,
    /// The rolling update's `partition`: this many of the first replicas keep their old template.
    pub partition: u64,
    /// A scale-down deletes the PVCs of the replicas that it removes.
    pub erases_scaled: bool,
}

/// A Deployment, a ReplicaSet or a Job. Its name is the prefix of its pods' names.
#[derive(Clone, Debug)]
pub struct ReplicatedWorkload {
    pub template: Template,
    pub selector: Selector,
    pub count: Option<u32>,
    /// How many old pods may go before a new one has started.
    pub max_unavailable: IntOrPercent,
}
