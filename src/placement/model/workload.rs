//! What controllers make pods from.

use std::ops::Range;

use super::controller::Controller;
use super::disruption_budget::IntOrPercent;
use super::labels::{Requirement, Selector};
use super::names::{Key, Name, Shared, Uid};
use super::pod::{ClaimUse, Pod};
use super::rules::{Rules, Spread, Term};
use super::storage::ClaimSpec;
use super::{Labels, Origin, PodResources};

/// The labels by which a StatefulSet tells its pods apart.
const POD_NAME: &str = "statefulset.kubernetes.io/pod-name";
const POD_INDEX: &str = "apps.kubernetes.io/pod-index";
/// The label by which a Deployment tells its templates apart.
pub const REVISION: &str = "pod-template-hash";

/// A pod template.
#[derive(Clone, Debug, PartialEq)]
pub struct Template {
    /// The template as a pod that has its controller's name.
    pub prototype: Pod,
    pub resources: Shared<PodResources>,
    pub runtime_class: Option<Name>,
}

#[cfg(test)]
impl From<Pod> for Template {
    fn from(prototype: Pod) -> Self {
        Self { prototype, resources: Shared::default(), runtime_class: None }
    }
}

impl Template {
    /// The pod of this name that the controller would make.
    pub fn pod(&self, name: &str) -> Pod {
        let key = self.prototype.key.sibling(&name.into());
        let template_name = &*self.prototype.key.name;
        // The PVC of a generic ephemeral volume is named `<pod>-<volume>`.
        let renamed = |claim: &ClaimUse| match claim.name.strip_prefix(template_name) {
            Some(suffix) if claim.template.is_some() => {
                ClaimUse { name: format!("{name}{suffix}").as_str().into(), ..claim.clone() }
            }
            _ => claim.clone(),
        };
        let uid = Uid::from(format!("planned {key}").as_str());
        Pod { key, uid, claims: self.prototype.claims.iter().map(renamed).collect(), ..self.prototype.clone() }
    }

    /// The template with `hash` as its `pod-template-hash`, both in its labels and in the selectors to which
    /// `matchLabelKeys` has added that label.
    pub fn of_revision(&self, hash: &Name) -> Self {
        let key = Name::from(REVISION);
        let rules = &self.prototype.rules;
        let Some(old_hash) = self.prototype.labels.get(&key) else { return self.clone() };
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
        let labels = self.prototype.labels.with([(key, hash.clone())]);
        Self { prototype: Pod { labels, rules: Shared::new(rules), ..self.prototype.clone() }, ..self.clone() }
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
    /// The rolling update's `partition`: this many of the first replicas keep an older template.
    pub partition: u32,
    pub fixed: Shared<FixedFields>,
    /// Its annotation says that each replica has all of the data.
    pub is_replicated: bool,
}

/// The fields of a StatefulSet that no update may change, besides the specs of its claims. A hand-written set or an
/// older snapshot may lack any of them.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct FixedFields {
    pub selector: Option<Selector>,
    pub service_name: Option<Name>,
    pub pod_management_policy: Option<Name>,
    /// The labels of each of its volumeClaimTemplates.
    pub claim_labels: Box<[Labels]>,
}

impl StatefulSet {
    pub fn key(&self) -> &Key {
        &self.template.prototype.key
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
    DaemonSet {
        template: Template,
        selector: Selector,
        /// Its rollout starts a node's new pod before it stops the old one.
        surges: bool,
    },
    Instances(Instances),
    Pod(Template),
}

impl Workload {
    /// How many pods it has. A DaemonSet counts as one, as its number is the cluster's.
    pub fn size(&self) -> u64 {
        match self {
            Self::Set(set, _) => set.ordinals.end - set.ordinals.start,
            Self::ReplicatedWorkload(workload) => workload.count.unwrap_or(1).into(),
            Self::Instances(instances) => instances.count.into(),
            Self::DaemonSet { .. } | Self::Pod(_) => 1,
        }
    }
}

/// The numbered pods that an operator makes, each with its own claims. They are named `NAME-NUMBER`, after the template.
///
/// The numbers of existing instances may have gaps, and an operator grows their claims when the spec's size does.
#[derive(Clone, Debug)]
pub struct Instances {
    pub template: Template,
    pub count: u32,
    /// The lowest number that a new instance can get.
    pub first_number: u64,
    pub claims: Vec<ClaimPattern>,
    /// The operator deletes the claims of an instance that it scales away.
    pub erases_scaled: bool,
    /// The operator's webhook refuses a smaller size for a claim that exists.
    pub refuses_shrinking: bool,
    pub refuses_other_class: bool,
    /// An object that may add rules to the template, and that the manifests lack.
    pub lacks_rules_of: Option<Key>,
}

/// A claim that each instance has. Its name is the pod's, between `prefix` and `suffix`.
#[derive(Clone, Debug)]
pub struct ClaimPattern {
    pub prefix: String,
    pub suffix: String,
    pub spec: Shared<ClaimSpec>,
    /// Where the first instance of a new workload gets its data from. The others get theirs from that one.
    pub first_origin: Option<Origin>,
}

impl ClaimPattern {
    pub fn key_for(&self, pod: &Key) -> Key {
        pod.sibling(&format!("{}{}{}", self.prefix, pod.name, self.suffix).as_str().into())
    }
}

/// What a StatefulSet's manifest says of the replicas that exist.
#[derive(Clone, Copy, Debug)]
pub struct SetUpdate {
    /// The manifest leaves the number of replicas as it is.
    pub keeps_count: bool,
    /// A scale-down deletes the PVCs of the replicas that it removes.
    pub erases_scaled: bool,
}

/// A Deployment, a ReplicaSet, a Job or the like. Its name is the prefix of its pods' names.
#[derive(Clone, Debug)]
pub struct ReplicatedWorkload {
    pub template: Template,
    pub selector: Selector,
    pub count: Option<u32>,
    /// How many old pods may go before a new one has started.
    pub max_unavailable: IntOrPercent,
    /// Present for a Job or a CronJob.
    pub run: Option<JobRun>,
}

/// What a Job's manifest does where the Job has run before.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum JobRun {
    /// Nothing: it is not run again, and its template cannot change.
    Once,
    /// It is run again, as a Helm hook or a CronJob is.
    Anew,
    /// It is a CronJob whose runs never overlap.
    AfterTheLast,
}
