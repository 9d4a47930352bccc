//! A simulated CSI driver. It knows the true free space, and publishes it late as real drivers do.
//!
//! A claim that is pinned to a node without room counts as a try on a full disk, and loses its selected node.

mod provisioner;
mod source;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use serde_json::json;

use self::provisioner::Provisioner;
pub use self::source::Source;
use super::api::{Api, CLASSES, NODES, VOLUMES, name_of};
use super::kit::disks::Group;
use super::kit::objects::{GI, Json, class, csi_driver};
use super::watch::Watch;
use super::workload::{CLASS, ready_node};

#[derive(Clone, Copy, Debug)]
pub struct Settings {
    pub source: Source,
    /// The name of the StorageClass that the driver creates and serves.
    pub class: &'static str,
    /// From a claim's selected node until its bytes are taken.
    pub carve_delay: Duration,
    /// From taking or freeing bytes until the PV appears or goes.
    pub volume_delay: Duration,
    /// From taking or freeing bytes until the report shows it.
    pub report_delay: Duration,
}

impl From<Source> for Settings {
    fn from(source: Source) -> Self {
        let millis = Duration::from_millis;
        Self { source, class: CLASS, carve_delay: millis(250), volume_delay: millis(100), report_delay: millis(600) }
    }
}

pub struct Driver {
    provisioner: Arc<Provisioner>,
    worker: JoinHandle<()>,
    watches: [Watch; 2],
}

impl Driver {
    /// Installs the driver's CSIDriver, StorageClass and CRD, and starts provisioning. Takes a `Source` or `Settings`.
    pub fn start(api: &Api, settings: impl Into<Settings>) -> Self {
        let settings: Settings = settings.into();
        let source = settings.source;
        source.define(api);
        let scheduler_checks = source == Source::StorageCapacity { scheduler_checks: true };
        let registration = csi_driver(source.provisioner(), false).spec(json!({"storageCapacity": scheduler_checks}));
        api.create("/apis/storage.k8s.io/v1/csidrivers", &registration.0);
        api.create(CLASSES, &class(settings.class, source.provisioner(), source.class_parameters()).0);

        let provisioner = Arc::new(Provisioner::new(api.clone(), settings));
        let [for_claims, for_volumes, for_worker] = [(); 3].map(|()| provisioner.clone());
        let watches = [
            Watch::start(api, "/api/v1/persistentvolumeclaims", move |claim| for_claims.on_claim(claim)),
            Watch::start(api, VOLUMES, move |volume| for_volumes.on_volume(volume)),
        ];
        Self { provisioner, worker: thread::spawn(move || for_worker.work()), watches }
    }

    /// Creates a plain node with one empty group of `gibibytes`.
    pub fn add_node(&self, name: &str, gibibytes: u64) {
        self.add(ready_node(name), &[gibibytes]);
    }

    /// Creates `node` with one empty group for each size in gibibytes.
    pub fn add(&self, node: Json, groups: &[u64]) {
        let name = name_of(&node.0).to_owned();
        self.provisioner.api.create(NODES, &node.label(self.source().topology_key(), &name).0);
        self.install_groups(&name, groups);
    }

    /// Gives a node that exists one empty group for each size in gibibytes.
    pub fn attach(&self, node: &str, groups: &[u64]) {
        let label = json!({"metadata": {"labels": {self.source().topology_key(): node}}});
        self.provisioner.api.patch(&format!("{NODES}/{node}"), &label);
        self.install_groups(node, groups);
    }

    /// Adds `gibibytes` to the node's first group.
    pub fn grow(&self, node: &str, gibibytes: u64) {
        self.provisioner.with_state(|state| state.disks.nodes.get_mut(node).unwrap()[0].size += gibibytes * GI);
        self.provisioner.report_later(node);
    }

    /// Publishes the node's true reports now.
    pub fn report(&self, node: &str) {
        self.provisioner.report(node).unwrap_or_else(|error| panic!("cannot report {node}: {error}"));
    }

    /// Holds back all provisioning and reporting until `resume`.
    pub fn pause(&self) {
        self.provisioner.with_state(|state| state.paused = true);
    }

    pub fn resume(&self) {
        self.provisioner.with_state(|state| state.paused = false);
    }

    /// Whether all work that the driver knows of is done and reported.
    pub fn is_idle(&self) -> bool {
        self.provisioner.with_state(|state| state.is_idle())
    }

    /// The true free gibibytes of each group, by node.
    pub fn free(&self) -> BTreeMap<String, Vec<u64>> {
        let free = |groups: &[Group]| groups.iter().map(|group| group.free() / GI).collect();
        self.provisioner
            .with_state(|state| state.disks.nodes.iter().map(|(node, groups)| (node.clone(), free(groups))).collect())
    }

    pub fn volume_count(&self) -> usize {
        self.provisioner.with_state(|state| state.disks.volumes.keys().filter(|(_, replica)| *replica == 0).count())
    }

    /// Whether the driver could make one more volume for a pod on some node.
    pub fn has_room_for(&self, gibibytes: u64) -> bool {
        self.provisioner.with_state(|state| {
            state.disks.nodes.keys().any(|node| self.source().place(&state.disks, node, gibibytes * GI).is_some())
        })
    }

    /// One sentence for each claim that was sent to a node without room for it.
    pub fn tries_on_full_disks(&self) -> Vec<String> {
        // A dead driver would count nothing, which must not pass for success.
        let is_alive = !self.worker.is_finished() && self.watches.iter().all(Watch::is_running);
        assert!(is_alive, "the simulated driver has crashed");
        self.provisioner.with_state(|state| state.tries_on_full_disks.clone())
    }

    #[track_caller]
    pub fn assert_no_try_on_a_full_disk(&self) {
        let tries = self.tries_on_full_disks();
        assert!(tries.is_empty(), "claims were sent to full disks: {tries:#?}");
    }

    pub fn source(&self) -> Source {
        self.provisioner.settings.source
    }

    fn install_groups(&self, node: &str, gibibytes: &[u64]) {
        assert!(gibibytes.len() == 1 || self.source().has_several_groups(), "this source has one group a node");
        let groups = gibibytes.iter().map(|size| Group::empty(size * GI)).collect();
        self.provisioner.with_state(|state| state.disks.nodes.insert(node.to_owned(), groups));
        self.report(node);
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.provisioner.with_state(|state| state.stopped = true);
    }
}
