//! One control plane, on which the subjects are measured in turns.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use itertools::Itertools;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::echo::Echo;
use crate::samples::{Cost, Sample};
use crate::{Options, Subject, Workload};
use support::api::{CLAIMS, PODS, VOLUMES, annotation, name_of};
use support::berth::{Berth, command_for, extender_entry};
use support::control_plane::ControlPlane;
use support::driver::{Driver, Settings, Source};
use support::kit::objects::{HOSTNAME, SELECTED_NODE, ZONE};
use support::process::{Process, Signal};
use support::rights::{Account, HOLD_FLAGS, RESERVATION_PODS};
use support::scheduler;
use support::wait::{poll, wait_until};
use support::watch::Watch;
use support::workload::{CLASS, Pod, ready_node};

const VOLUME_GI: u64 = 10;
pub const ZONES: usize = 3;
/// The class whose driver has turned the scheduler's own check on.
const CHECKED_CLASS: &str = "checked";
/// Their namespace, which is not cleared between measurements.
const RESIDENTS: &str = "residents";
const CLIENT_THREADS: usize = 4;
/// As the chart's start-up probe allows.
const START_UP: Duration = Duration::from_secs(300);

pub struct Bench {
    options: Options,
    /// Those that are reused, between their turns.
    idle: BTreeMap<Subject, Berth>,
    driver: Driver,
    berth_kubeconfig: PathBuf,
    pub plane: ControlPlane,
}

impl Bench {
    pub fn set_up(options: Options) -> Self {
        let plane = ControlPlane::start();
        let berth_kubeconfig = Account::create(&plane).kubeconfig(&plane, &plane.url());
        let driver = Driver::start(&plane.api, Source::TopoLvm);
        // This one only publishes: claims of its class are deleted before they get a volume.
        let checked = Source::StorageCapacity { scheduler_checks: true };
        let checked = Driver::start(&plane.api, Settings { class: CHECKED_CLASS, ..checked.into() });

        let volumes_a_node = options.pods.div_ceil(options.nodes) as u64;
        let disk =
            VOLUME_GI * if options.workload == Workload::NearlyFull { volumes_a_node } else { 100 * volumes_a_node };
        in_parallel(options.nodes, |index| {
            let name = format!("n{index}");
            let mut node = ready_node(&name).label(ZONE, &format!("zone-{}", index % ZONES));
            node.0["status"]["images"] = images();
            driver.add(node, &[disk]);
            if options.subjects.contains(&Subject::BuiltIn) {
                checked.attach(&name, &[disk]);
            }
        });
        plane.api.create("/api/v1/namespaces", &json!({"metadata": {"name": RESIDENTS}}));
        in_parallel(options.residents, |index| {
            let node = format!("n{}", index % options.nodes);
            let pod = Pod::new(&format!("resident-{index}")).cpu("100m").spec("nodeName", node);
            plane.api.create(&format!("/api/v1/namespaces/{RESIDENTS}/pods"), &pod.manifest);
        });
        Self { options, idle: BTreeMap::new(), driver, berth_kubeconfig, plane }
    }

    pub fn measure(&mut self, subject: Subject, with_cost: bool) -> Sample {
        let (api, pods) = (&self.plane.api, self.options.pods);
        self.driver.pause();
        in_parallel(pods, |index| drop(self.pod(subject, index).create(api)));
        let berth = self.idle.remove(&subject).inspect(wait_until_ready).or_else(|| self.start_berth(subject));
        let echo = (subject == Subject::Echo).then(|| self.start_echo());
        self.signal_idle(Signal::STOP);
        self.wait_until_quiet();
        let before = berth.as_ref().filter(|_| with_cost && subject == Subject::Berth).map(Cost::so_far);

        let extender = (berth.as_ref().map(|berth| (&berth.process, berth.extender())))
            .or(echo.as_ref().map(|(echo, entry)| (&echo.process, entry.clone())));
        let (scheduler, mut sample) = self.run_scheduler(subject, extender);
        let before = before.filter(|_| sample.placed == pods);
        sample.cost = berth.as_ref().zip(before).map(|(berth, before)| self.bind_all(berth, before));

        drop((scheduler, echo));
        self.idle.extend(berth.filter(|_| self.options.reuse).map(|berth| (subject, berth)));
        self.clear();
        self.signal_idle(Signal::CONT);
        sample
    }

    fn signal_idle(&self, signal: Signal) {
        self.idle.values().for_each(|berth| berth.process.signal(signal));
    }

    fn start_berth(&self, subject: Subject) -> Option<Berth> {
        let (plane, kubeconfig) = (&self.plane, &self.berth_kubeconfig);
        let began = Instant::now();
        let berth = match subject {
            Subject::Berth => Berth::spawn(plane, kubeconfig, &HOLD_FLAGS),
            Subject::InCluster => Berth::spawn(plane, kubeconfig, &["--never-choose"]),
            Subject::Baseline => {
                Berth::spawn_from(command_for(self.options.baseline.as_ref()?), plane, kubeconfig, &[])
            }
            _ => return None,
        };
        wait_until_ready(&berth);
        println!(
            "{subject:?} was ready after {:.1?}, at {} MB",
            began.elapsed(),
            berth.process.peak_bytes() / 1_000_000
        );
        Some(berth)
    }

    /// Also returns its entry for the scheduler's `extenders`.
    fn start_echo(&self) -> (Echo, Value) {
        let (authority, folder) = (&self.plane.authority, self.plane.folder().join("echo-tls"));
        let server = authority.issue("echo");
        fs::create_dir_all(&folder).unwrap();
        for (from, to) in
            [(&authority.certificate, "ca.crt"), (&server.certificate, "server.crt"), (&server.key, "server.key")]
        {
            fs::copy(from, folder.join(to)).unwrap();
        }
        let echo = Echo::start(&folder, None).unwrap();
        let mut entry = extender_entry(echo.address(), &authority.certificate, &authority.issue("kube-scheduler"));
        entry["bindVerb"] = "".into();
        (echo, entry)
    }

    /// The controllers go on reacting to new pods and claims for a while, which would slow whoever starts first.
    fn wait_until_quiet(&self) {
        const GLANCE: Duration = Duration::from_millis(500);
        wait_until("the API server to be idle", || {
            let before = self.plane.api_server.cpu_time();
            thread::sleep(GLANCE);
            self.plane.api_server.cpu_time() - before < GLANCE / 10
        });
    }

    fn pod(&self, subject: Subject, index: usize) -> Pod {
        let pod = Pod::new(&format!("pod-{index}")).cpu("10m");
        let class = if subject == Subject::BuiltIn { CHECKED_CLASS } else { CLASS };
        let app = format!("app-{}", index / ZONES);
        match self.options.workload {
            Workload::NoClaims => pod,
            Workload::Plain | Workload::NearlyFull => pod.claim_of(class, VOLUME_GI),
            Workload::Rules => pod.claim_of(class, VOLUME_GI).apart(&app, HOSTNAME).spread(&app, ZONE),
        }
    }

    /// Starts a scheduler, and times it.
    fn run_scheduler(&self, subject: Subject, extender: Option<(&Process, Value)>) -> (Process, Sample) {
        let Self { options, plane, .. } = self;
        let has_claims = options.workload != Workload::NoClaims;
        let choices = Arrivals::watch(plane, if has_claims { CLAIMS } else { PODS });
        let binds = options.until_bound.then(|| Arrivals::watch(plane, PODS));
        if options.until_bound {
            self.driver.resume();
        }
        let (extender, mut entry) = extender.unzip();
        if let (Subject::InCluster, Some(entry)) = (subject, &mut entry) {
            entry["bindVerb"] = "".into();
        }
        let is_default = matches!(subject, Subject::Shipped | Subject::InCluster | Subject::BuiltIn);
        let settings =
            json!({"extenders": entry.as_slice(), "percentageOfNodesToScore": if is_default { 0 } else { 1 }});
        let scheduler = scheduler::start(plane, &settings);
        let cpu = || {
            let own = [&scheduler, &plane.api_server, &plane.etcd, &plane.controller_manager].map(Some);
            let all = own.into_iter().chain([extender]);
            all.map(|process| process.map_or(0.0, |it| it.cpu_time().as_secs_f64() * 1000.0)).collect_vec()
        };

        wait_until("the first pod to get a node", || !choices.times().is_empty());
        let ends = binds.as_ref().unwrap_or(&choices);
        let (before, placed_before) = (cpu(), ends.times().len());
        poll(Duration::from_secs(options.seconds), || (ends.times().len() == options.pods).then_some(()));
        let (after, times) = (cpu(), ends.times());
        let placed = times.len();
        assert!(placed > placed_before.max(1), "too few pods were placed to be timed; raise --seconds or --pods");
        let span = *times.iter().max().unwrap() - choices.times().into_iter().min().unwrap();
        let sample = Sample {
            placed,
            pods_per_second: (placed - 1) as f64 / span.as_secs_f64(),
            cpu_milliseconds: std::array::from_fn(|at| (after[at] - before[at]) / (placed - placed_before) as f64),
            cost: None,
        };
        (scheduler, sample)
    }

    fn bind_all(&self, berth: &Berth, before: Cost) -> Cost {
        self.driver.resume();
        self.wait_until_empty(&format!("{PODS}?fieldSelector=spec.nodeName%3D"));
        wait_until("the driver to finish", || self.driver.is_idle());
        self.driver.assert_no_try_on_a_full_disk();
        wait_until("the last record", || berth.metrics().value("berth_records_due", &[]) == Some(0.0));
        let (after, pods) = (Cost::so_far(berth), self.options.pods as f64);
        Cost {
            cpu_milliseconds: (after.cpu_milliseconds - before.cpu_milliseconds) / pods,
            writes: std::array::from_fn(|at| (after.writes[at] - before.writes[at]) / pods),
        }
    }

    /// Leaves the cluster as it was before the measurement.
    fn clear(&self) {
        self.plane.api.delete(&format!("{PODS}?gracePeriodSeconds=0"));
        self.plane.api.delete(RESERVATION_PODS);
        self.plane.api.delete(CLAIMS);
        self.driver.resume();
        for path in [PODS, CLAIMS, VOLUMES] {
            self.wait_until_empty(path);
        }
        wait_until("the driver to finish", || self.driver.is_idle());
    }

    /// Waits for as long as the list keeps shrinking.
    fn wait_until_empty(&self, query: &str) {
        let count = || self.plane.api.list(query).len();
        while let left @ 1.. = count() {
            thread::sleep(Duration::from_secs(1));
            wait_until(&format!("{query} to shrink"), || count() < left);
        }
    }
}

fn wait_until_ready(berth: &Berth) {
    poll(START_UP, || berth.probe("/readyz").filter(|status| *status == 200)).expect("Berth did not become ready");
}

/// When each claim or pod was first seen to have a node.
struct Arrivals {
    seen: Arc<Mutex<HashMap<String, Instant>>>,
    _watch: Watch,
}

impl Arrivals {
    fn watch(plane: &ControlPlane, path: &'static str) -> Self {
        let seen = Arc::new(Mutex::new(HashMap::new()));
        let own = seen.clone();
        let _watch = Watch::start(&plane.api, path, move |object| {
            if annotation(object, SELECTED_NODE).is_some() || object["spec"]["nodeName"].is_string() {
                own.lock().entry(name_of(object).to_owned()).or_insert_with(Instant::now);
            }
        });
        Self { seen, _watch }
    }

    fn times(&self) -> Vec<Instant> {
        self.seen.lock().values().copied().collect()
    }
}

/// A kubelet reports up to 50 images, which make up most of a real Node.
fn images() -> Value {
    let names = |index| [format!("example.com/app-{index}@sha256:{index:064x}"), format!("example.com/app-{index}:1")];
    (1..=40).map(|index: u32| json!({"names": names(index), "sizeBytes": index << 20})).collect()
}

fn in_parallel(count: usize, task: impl Fn(usize) + Sync) {
    thread::scope(|scope| {
        for first in 0..CLIENT_THREADS {
            let task = &task;
            scope.spawn(move || (first..count).step_by(CLIENT_THREADS).for_each(task));
        }
    });
}
