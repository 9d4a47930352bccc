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

/// A pod that has its controller's name.
#[derive(Clone, Debug, PartialEq)]
pub struct Template(pub Pod);

impl Template {
    pub fn pod(&self, name: &str) -> Pod {
        let (key, own) = (self.0.key.sibling(&name.into()), &*self.0.key.name);
        let renamed = |claim: &ClaimUse| match claim.name.strip_prefix(own).filter(|_| claim.template.is_some()) {
            Some(volume) => ClaimUse { name: format!("{name}{volume}").as_str().into(), ..claim.clone() },
            None => claim.clone(),
        };
        let uid = Uid::from(format!("planned {key}").as_str());
        Pod { key, uid, claims: self.0.claims.iter().map(renamed).collect(), ..self.0.clone() }
    }

    /// As it is in that revision of a Deployment, also in the rules that `matchLabelKeys` has given the label.
    pub fn of_revision(&self, hash: &Name) -> Self {
        let (key, rules) = (Name::from(REVISION), &self.0.rules);
        let Some(own) = self.0.labels.get(&key) else { return self.clone() };
        let requirement = |it: &Requirement| match it.key == key && it.values.contains(own) {
            true => Requirement { values: vec![hash.clone()], ..it.clone() },
            false => it.clone(),
        };
        let selector = |it: &Selector| it.requirements().iter().map(requirement).collect();
        let term = |it: &Term| Term { selector: selector(&it.selector), ..it.clone() };
        let spread = |it: &Spread| Spread { selector: it.selector.as_ref().map(selector), ..it.clone() };
        let rules = Rules {
            anti_affinity: Shared::new(rules.anti_affinity.iter().map(term).collect()),
            affinity: rules.affinity.iter().map(term).collect(),
            spread: Shared::new(rules.spread.iter().map(spread).collect()),
            ..(**rules).clone()
        };
        Self(Pod { labels: self.0.labels.with([(key, hash.clone())]), rules: Shared::new(rules), ..self.0.clone() })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct StatefulSet {
    /// Those that it has pods for.
    pub ordinals: Range<u64>,
    pub template: Template,
    /// Its volumeClaimTemplates, by name.
    pub claims: Box<[(Name, Shared<ClaimSpec>)]>,
}

impl StatefulSet {
    pub fn key(&self) -> &Key {
        &self.template.0.key
    }

    pub fn key_of(&self, ordinal: u64) -> Key {
        self.key().sibling(&format!("{}-{ordinal}", self.key().name).as_str().into())
    }

    pub fn claims_of(&self, ordinal: u64) -> impl Iterator<Item = (Key, &Shared<ClaimSpec>)> {
        let pod = self.key_of(ordinal);
        self.claims.iter().map(move |(name, spec)| (pod.sibling(&format!("{name}-{}", pod.name).as_str().into()), spec))
    }

    pub fn replica(&self, ordinal: u64) -> Pod {
        let pod = self.template.pod(&self.key_of(ordinal).name);
        let own = [(POD_NAME.into(), pod.key.name.clone()), (POD_INDEX.into(), ordinal.to_string().as_str().into())];
        let claims = self.claims_of(ordinal).map(|(claim, _)| ClaimUse { name: claim.name, template: None });
        Pod {
            labels: pod.labels.with(own),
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
    /// It leaves their number as it is.
    pub keeps_count: bool,
    /// So many of the first keep their old template.
    pub partition: u64,
    /// A scale-down deletes their claims.
    pub erases_scaled: bool,
}

/// A Deployment, a ReplicaSet or a Job. Its pods have its name as a prefix.
#[derive(Clone, Debug)]
pub struct ReplicatedWorkload {
    pub template: Template,
    pub selector: Selector,
    pub count: Option<u32>,
    /// How many old pods may go before a new one has started.
    pub max_unavailable: IntOrPercent,
}
