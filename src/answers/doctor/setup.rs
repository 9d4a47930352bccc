//! Findings about classes, drivers and schedulers.

use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;

use super::{Observation, Subject, some_of};
use crate::answers::nodes_by_name;
use crate::cluster::is_optional;
use crate::diagnostics::DEFAULT_SCHEDULER;
use crate::placement::filters::Facts;
use crate::placement::index::{ClaimEntry, ClassEntry, Index, Locality, NodeEntry, PoolId};
use crate::placement::model::{CAPACITY_OBJECTS, Key, Kind, Name, Set};
use crate::simulation::ClusterSnapshot;
use crate::text::in_shell;

fn is_local(index: &Index, class: &ClassEntry) -> bool {
    !class.policy.ignored && index.locality_of(class) == Locality::Local
}

/// Reports StorageClasses and CSIDrivers that are set up wrongly, and configured classes that do not exist.
pub fn classes(Facts { index, .. }: Facts<'_>) -> Vec<Observation> {
    let classes = || index.classes().values();
    let mut observations = Vec::new();
    observations.extend(classes().filter_map(|entry| immediate_binding(index, entry)));
    observations.extend(classes().filter_map(missing_crd));
    for driver in index.drivers_that_check_capacity() {
        observations.extend(built_in_check(index, driver));
    }
    observations.extend(index.policies().classes.keys().filter_map(|name| unknown_class(index, name)));
    observations
}

fn immediate_binding(index: &Index, entry: &ClassEntry) -> Option<Observation> {
    if !is_local(index, entry) || entry.class.waits_for_pod {
        return None;
    }
    Some(Observation::new(
        "ImmediateBinding",
        Subject::Class(entry.class.name.clone()),
        "Its volumeBindingMode is Immediate, so a volume gets its node before any pod is scheduled.",
        "Create the class again with volumeBindingMode: WaitForFirstConsumer.",
    ))
}

/// Reports a class whose driver publishes its capacity in a kind of object that the cluster does not serve.
fn missing_crd(entry: &ClassEntry) -> Option<Observation> {
    if !entry.is_managed() || entry.is_metered() {
        return None;
    }
    let kind = entry.class.layout.as_ref()?.kind;
    if is_optional(kind) {
        return None;
    }
    let problem = format!("The cluster serves no {kind}, so space is not checked.");
    Some(Observation::new(
        "NoSource",
        Subject::Class(entry.class.name.clone()),
        problem,
        "Install the driver with its CRDs.",
    ))
}

/// Reports a CSIDriver with `storageCapacity: true`, if Berth checks the space of any of its classes too.
fn built_in_check(index: &Index, driver: &Name) -> Option<Observation> {
    let is_checked =
        |entry: &&ClassEntry| entry.class.provisioner == *driver && entry.is_metered() && entry.concerns_berth();
    let classes: Vec<_> = index.classes().values().filter(is_checked).collect();
    // A driver that runs nowhere publishes nothing, which is reported as such.
    if classes.is_empty() || index.nodes().values().all(|entry| entry.lacks_driver(driver)) {
        return None;
    }
    let problem = match classes.iter().find(|entry| !entry.evidence.has_capacity_objects) {
        Some(entry) => format!("The scheduler's own capacity check is on, but class {} has no CSIStorageCapacity, so it refuses every node.", entry.class.name),
        None => "The scheduler's own capacity check is on. For pods that go through Berth it is redundant, and slow on many nodes.".into(),
    };
    let fix = "Once all of these pods go through Berth, set spec.storageCapacity to false on the CSIDriver.";
    let subject = Subject::other(format!("CSIDriver {driver}"), "kubectl get csistoragecapacities -A");
    let without_objects = classes.iter().filter(|entry| !entry.evidence.has_capacity_objects);
    let refused = without_objects.map(|entry| Subject::Class(entry.class.name.clone()));
    Some(Observation::new("BuiltInCheck", subject, problem, fix).explaining(refused))
}

/// Reports a class that the configuration names, if the cluster lacks it.
fn unknown_class(index: &Index, name: &Name) -> Option<Observation> {
    if index.classes().contains_key(name) {
        return None;
    }
    let hint = crate::text::suggestion(name, index.classes().keys().map(|name| &**name));
    Some(Observation::new(
        "UnknownClass",
        Subject::other(format!("class {name}"), "kubectl get storageclasses"),
        format!("The configuration names it, but the cluster has no such class{hint}"),
        "Correct or remove the entry.",
    ))
}

/// Reports, for each local class, the nodes that it allows but that report no capacity for it.
///
/// Unless all nodes lack the class's pool, some are taken to lack it on purpose: those of the control plane, those with
/// another pool of the same driver, and those with a lasting taint that no node with the pool has.
pub fn nodes_without_capacity(Facts { index, .. }: Facts<'_>) -> Vec<Observation> {
    let control_plane = Name::from("node-role.kubernetes.io/control-plane");
    let nodes = nodes_by_name(index);
    let check = |class: &ClassEntry| {
        let reports_capacity = |id: &PoolId| index.pools().get(*id).is_some_and(|pool| pool.reported().is_some());
        let source = class.class.layout.as_ref().map_or(&*CAPACITY_OBJECTS, |layout| &layout.source);
        let runs_driver = |node: &NodeEntry| {
            node.pools
                .iter()
                .filter_map(|id| index.pools().get(*id))
                .any(|it| it.key.source == *source && it.reported().is_some())
        };
        let (with, without): (Vec<_>, Vec<_>) = nodes
            .iter()
            .map(|(_, node)| *node)
            .partition(|node| node.pools_for(&class.class.name).iter().any(reports_capacity));
        let usual_taints = Set::from_iter(with.iter().flat_map(|entry| &entry.node.taints).map(|taint| &taint.key));
        let is_set_apart = |entry: &NodeEntry| {
            runs_driver(entry)
                || entry.node.labels.get(&control_plane).is_some()
                || entry.node.taints.iter().any(|taint| !taint.is_transient() && !usual_taints.contains(&taint.key))
        };
        let expected =
            |entry: &&&NodeEntry| class.class.allows(&entry.node) && (with.is_empty() || !is_set_apart(entry));
        let names: Vec<_> = without.iter().filter(expected).map(|entry| &entry.node.name).collect();
        let fix =
            "Check that the driver runs there and has the class's pool, or leave the nodes out with allowedTopologies.";
        if names.is_empty() {
            return None;
        }
        let problem = format!("No capacity is reported on {}.", some_of(&names));
        let subject = Subject::Class(class.class.name.clone());
        let explained = with.is_empty().then(|| subject.clone());
        Some(Observation::new("NoFigure", subject, problem, fix).explaining(explained.clone()).following(explained))
    };
    let needs_reported_capacity = |class: &&ClassEntry| {
        class.is_metered()
            && !class.evidence.declared
            && class.is_managed()
            && index.locality_of(class) >= Locality::Tied
    };
    index.classes().values().filter(needs_reported_capacity).filter_map(check).collect()
}

/// Reports drivers that have not registered with the kubelet where they are meant to run: on nodes where they report
/// capacity or have a claim, or on any node if they run on none although a claim needs them.
pub fn unregistered_drivers(Facts { index, .. }: Facts<'_>) -> Vec<Observation> {
    let claims_by_class = index.claims().values().into_group_map_by(|entry| &entry.claim.spec.class);
    let mut by_driver = BTreeMap::<&Name, BTreeSet<&Name>>::new();
    for class in index.classes().values().filter(|class| is_local(index, class)) {
        let Some(driver) = index.driver_of(class) else { continue };
        let claims = claims_by_class.get(&Some(class.class.name.clone())).map_or(&[][..], Vec::as_slice);
        let homes = Set::from_iter(claims.iter().filter_map(|entry| entry.home()));
        let runs_nowhere = !claims.is_empty() && index.nodes().values().all(|entry| entry.lacks_driver(driver));
        let reports_capacity =
            |id: &PoolId| index.pools().get(*id).is_some_and(|pool| pool.reported().is_some_and(|it| !it.closed));
        for (id, entry) in index.nodes().iter().filter(|(_, it)| it.lacks_driver(driver) && !it.node.is_down()) {
            if runs_nowhere || homes.contains(&id) || entry.pools_for(&class.class.name).iter().any(reports_capacity) {
                by_driver.entry(driver).or_default().insert(&entry.node.name);
            }
        }
    }
    let describe = |(driver, nodes): (&Name, BTreeSet<&Name>)| {
        let problem = format!("It has not registered with the kubelet on {}.", some_of(&Vec::from_iter(&nodes)));
        let fix = "Check that the driver's pods run there. If they do, look at the log of its node-driver-registrar, and \
                   at the kubelet's folder that it is given.";
        let subject = Subject::other(format!("driver {driver}"), "kubectl get daemonsets -A");
        let classes = index.classes().values().filter(|class| index.driver_of(class) == Some(driver));
        Observation::new("DriverNotRegistered", subject, problem, fix)
            .explaining(classes.map(|entry| Subject::Class(entry.class.name.clone())))
            .explaining(nodes.into_iter().cloned().map(Subject::DriverOn))
    };
    by_driver.into_iter().map(describe).collect()
}

pub fn unreadable_objects(Facts { index, .. }: Facts<'_>) -> Vec<Observation> {
    let fix = "Correct the object; `berth serve --log-level debug` names the field.";
    let describe = |(kind, key): &(Kind, Key)| {
        let namespace =
            if key.namespace.is_empty() { String::new() } else { format!(" -n {}", in_shell(&key.namespace)) };
        let command = format!("kubectl get {kind} {}{namespace} -o yaml", in_shell(&key.name));
        Observation::new("Unreadable", Subject::other(format!("{kind} {key}"), command), "Berth cannot decode it.", fix)
    };
    index.unreadable().map(describe).collect()
}

/// Reports pods with local claims whose scheduler does not call Berth.
/// `calling` is one more that does.
pub fn bypassing_pods(snapshot: &ClusterSnapshot, calling: Option<&str>) -> Vec<Observation> {
    let index = snapshot.index();
    let schedulers = snapshot.schedulers();
    let calls_berth = |name: &Name| schedulers.is_meant_to_call_berth(name, calling);
    let local = index.classes().values().filter(|class| class.is_managed() && is_local(index, class));
    let local: BTreeSet<_> = local.map(|entry| &entry.class.name).collect();
    let mut by_scheduler = BTreeMap::<&str, Vec<&Key>>::new();
    let is_local = |entry: &ClaimEntry| index.class_of(&entry.claim).is_some_and(|it| local.contains(&it.class.name));
    for pod in index.pods().values().filter(|pod| pod.is_active() && !calls_berth(&pod.scheduler)) {
        let has_scheduler =
            pod.node.is_some() || schedulers.is_known(&pod.scheduler) || *pod.scheduler == *DEFAULT_SCHEDULER;
        if has_scheduler && index.claims_of(pod).any(is_local) {
            by_scheduler.entry(&pod.scheduler).or_default().push(&pod.key);
        }
    }
    let describe = |(scheduler, mut pods): (&str, Vec<&Key>)| {
        pods.sort();
        let problem = format!(
            "These pods have local claims but bypass Berth, so they can be sent to a full disk: {}.",
            some_of(&pods)
        );
        let fix = format!(
            "Set schedulerName: {} in their templates, or register Berth with that scheduler.",
            schedulers.one_that_calls_berth()
        );
        Observation::new("BypassesBerth", Subject::Scheduler(scheduler.into()), problem, fix)
    };
    by_scheduler.into_iter().map(describe).collect()
}
