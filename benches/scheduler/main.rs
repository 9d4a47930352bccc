//! Pods a second through a real kube-scheduler: with no capacity check, with Berth, and with the built-in check.
//!
//!     cargo bench --bench scheduler -- --nodes 1000 --pods 300 --rounds 5 --workload rules
//!
//! All pods are queued before the scheduler starts, and the driver is paused, so the rate is the scheduler's own:
//! from its first choice of a node to its last. Afterwards Berth's pods are provisioned and bound, to count its writes.
//! With `--until-bound` the driver runs, and the rate counts from the first choice to the last bind.

#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

#[path = "../tests/support/mod.rs"]
mod support;

#[path = "verbs/connection.rs"]
#[allow(dead_code, reason = "the echo needs only a part")]
mod connection;
#[path = "verbs/echo.rs"]
mod echo;

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use clap::{Parser, ValueEnum};
use itertools::Itertools;
use parking_lot::Mutex;
use serde_json::{Value, json};

use echo::Echo;
use support::api::{CLAIMS, PODS, VOLUMES, annotation, name_of};
use support::berth::{Berth, command_for, extender_entry};
use support::control_plane::ControlPlane;
use support::driver::{Driver, Settings, Source};
use support::kit::objects::{HOSTNAME, SELECTED_NODE, ZONE};
use support::process::Process;
use support::rights::{Account, HOLD_FLAGS, RESERVATION_PODS};
use support::scheduler;
use support::statistics::median;
use support::wait::{poll, wait_until};
use support::watch::Watch;
use support::workload::{CLASS, Pod, ready_node};

const VOLUME_GI: u64 = 10;
const ZONES: usize = 3;
/// The class whose driver has turned the scheduler's own check on.
const CHECKED_CLASS: &str = "checked";
const WRITE_KINDS: [&str; 5] = ["record", "bind", "wake", "event", "hold"];
const PROCESSES: [&str; 5] = ["scheduler", "API server", "etcd", "controllers", "extender"];
const CLIENT_THREADS: usize = 4;

#[derive(Parser)]
#[command(about = "Measures pods a second through a real kube-scheduler")]
struct Options {
    #[arg(long, default_value_t = 100, value_parser = at_least(ZONES))]
    nodes: usize,
    #[arg(long, default_value_t = 300, value_parser = at_least(2))]
    pods: usize,
    /// How often each subject is measured
    #[arg(long, default_value_t = 3, value_parser = at_least(1))]
    rounds: usize,
    #[arg(long, value_enum, default_value_t = Workload::Plain)]
    workload: Workload,
    /// What to measure beside the ceiling
    #[arg(long, value_enum, value_delimiter = ',', default_value = "berth,built-in")]
    subjects: Vec<Subject>,
    /// Another build of Berth to measure in turns with this one
    #[arg(long, value_name = "BINARY")]
    baseline: Option<PathBuf>,
    /// A measurement ends after this many seconds, with the pods placed until then
    #[arg(long, default_value_t = 30)]
    seconds: u64,
    /// Lets the driver run, and times the pods until they are bound. The built-in check's class has no driver
    #[arg(long, requires = "subjects")]
    until_bound: bool,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
    #[command(subcommand)]
    role: Option<echo::Role>,
}

fn at_least(least: usize) -> clap::builder::RangedU64ValueParser<usize> {
    (least as u64..).into()
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
enum Workload {
    /// One claim a pod, on disks with plenty of room
    Plain,
    /// Like plain, in apps of three replicas with anti-affinity by host and spread by zone
    Rules,
    /// One claim a pod, on the smallest equal disks that hold all pods, so that offers are contended
    NearlyFull,
    /// Pods without volumes, timed by their binds
    NoClaims,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
enum Subject {
    /// The ceiling
    #[value(skip)]
    NoCheck,
    /// An extender on Berth's stack that returns every node, watches nothing and does not bind
    Echo,
    /// Berth, reading TopoLVM's annotations and keeping reservation pods
    Berth,
    #[value(skip)]
    Baseline,
    /// The scheduler's own CSIStorageCapacity check
    BuiltIn,
}

struct Sample {
    placed: usize,
    pods_per_second: f64,
    /// Of each of [`PROCESSES`] for one pod, while the rate was measured.
    cpu_milliseconds: [f64; PROCESSES.len()],
    /// Only with Berth in the first round, and only if every pod was placed in time.
    cost: Option<Cost>,
}

/// What Berth spent on one pod, from its filter to its bind.
struct Cost {
    cpu_milliseconds: f64,
    writes: [f64; WRITE_KINDS.len()],
}

fn main() -> anyhow::Result<()> {
    // `cargo test --all-targets` runs benchmarks too, but without this flag.
    if !std::env::args().any(|argument| argument == "--bench") {
        return Ok(());
    }
    let options = Options::parse();
    if let Some(echo::Role::Echo(options)) = options.role {
        return echo::serve(options);
    }
    assert!(!(options.until_bound && options.subjects.contains(&Subject::BuiltIn)), "leave built-in out of --subjects");
    let Options { nodes, pods, rounds, workload, .. } = options;
    let implied = [Subject::NoCheck].into_iter().chain(options.baseline.as_ref().map(|_| Subject::Baseline));
    let mut subjects = implied.chain(options.subjects.iter().copied()).sorted().dedup().collect_vec();
    let bench = Bench::set_up(options);
    println!("{nodes} nodes, {pods} pods, workload {workload:?}, Kubernetes {}", bench.plane.version);

    let mut samples: BTreeMap<Subject, Vec<Sample>> = BTreeMap::new();
    for round in 1..=rounds {
        for &subject in &subjects {
            let sample = bench.measure(subject, round == 1);
            println!("round {round}: {subject:?} placed {} at {:.2} pods/s", sample.placed, sample.pods_per_second);
            samples.entry(subject).or_default().push(sample);
        }
        // So that no subject always runs on the freshest API server.
        subjects.rotate_left(1);
    }
    report(&samples);
    Ok(())
}

struct Bench {
    options: Options,
    driver: Driver,
    berth_kubeconfig: PathBuf,
    plane: ControlPlane,
}

impl Bench {
    fn set_up(options: Options) -> Self {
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
        Self { options, driver, berth_kubeconfig, plane }
    }

    fn measure(&self, subject: Subject, with_cost: bool) -> Sample {
        let (api, pods) = (&self.plane.api, self.options.pods);
        self.driver.pause();
        in_parallel(pods, |index| drop(self.pod(subject, index).create(api)));
        let berth = self.start_berth(subject);
        let echo = (subject == Subject::Echo).then(|| self.start_echo());
        self.wait_until_quiet();
        let idle_cpu = berth.as_ref().map(|berth| berth.process.cpu_time());

        let extender = (berth.as_ref().map(|berth| (&berth.process, berth.extender())))
            .or(echo.as_ref().map(|(echo, entry)| (&echo.process, entry.clone())));
        let (scheduler, mut sample) = self.run_scheduler(extender);
        let idle_cpu = idle_cpu.filter(|_| with_cost && subject == Subject::Berth && sample.placed == pods);
        sample.cost = berth.as_ref().zip(idle_cpu).map(|(berth, idle)| self.bind_all(berth, idle));

        drop((scheduler, berth, echo));
        self.clear();
        sample
    }

    fn start_berth(&self, subject: Subject) -> Option<Berth> {
        let (plane, kubeconfig) = (&self.plane, &self.berth_kubeconfig);
        let mut berth = match subject {
            Subject::Berth => Berth::spawn(plane, kubeconfig, &HOLD_FLAGS),
            Subject::Baseline => {
                Berth::spawn_from(command_for(self.options.baseline.as_ref()?), plane, kubeconfig, &[])
            }
            _ => return None,
        };
        berth.wait_until_ready();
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
    fn run_scheduler(&self, extender: Option<(&Process, Value)>) -> (Process, Sample) {
        let Self { options, plane, .. } = self;
        let has_claims = options.workload != Workload::NoClaims;
        let choices = Arrivals::watch(plane, if has_claims { CLAIMS } else { PODS });
        let binds = options.until_bound.then(|| Arrivals::watch(plane, PODS));
        if options.until_bound {
            self.driver.resume();
        }
        let (extender, entry) = extender.unzip();
        let scheduler = scheduler::start(plane, &json!({"extenders": entry.as_slice()}));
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

    fn bind_all(&self, berth: &Berth, idle_cpu: Duration) -> Cost {
        self.driver.resume();
        self.wait_until_empty(&format!("{PODS}?fieldSelector=spec.nodeName%3D"));
        wait_until("the driver to finish", || self.driver.is_idle());
        self.driver.assert_no_try_on_a_full_disk();
        let pods = self.options.pods as f64;
        let cpu_milliseconds = (berth.process.cpu_time() - idle_cpu).as_secs_f64() * 1000.0 / pods;
        wait_until("the last record", || berth.metrics().value("berth_records_due", &[]) == Some(0.0));
        let metrics = berth.metrics();
        Cost {
            cpu_milliseconds,
            writes: WRITE_KINDS.map(|kind| metrics.sum("berth_writes_total", &[("kind", kind)]) / pods),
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

fn report(samples: &BTreeMap<Subject, Vec<Sample>>) {
    println!("\nmedians        pods/s   of the ceiling   (each round's own)");
    for (subject, rounds) in samples {
        let rates = rounds.iter().map(|sample| sample.pods_per_second);
        let ceilings = samples[&Subject::NoCheck].iter().map(|sample| sample.pods_per_second);
        let ratios = rates.clone().zip(ceilings).map(|(rate, ceiling)| rate / ceiling).collect_vec();
        let (name, rate, ratio) = (format!("{subject:?}"), median(rates), median(ratios.iter().copied()));
        println!("{name:<10} {rate:>10.2} {ratio:>16.3}   {ratios:.3?}");
    }
    for other in [Subject::Echo, Subject::Baseline] {
        let Some((own, theirs)) = samples.get(&Subject::Berth).zip(samples.get(&other)) else { continue };
        let ratios = own.iter().zip(theirs).map(|(own, it)| own.pods_per_second / it.pods_per_second).collect_vec();
        println!("Berth over {other:?}: {:.3}   {ratios:.3?}", median(ratios.iter().copied()));
    }
    println!("\nCPU ms a pod{}", PROCESSES.iter().format_with("", |name, write| write(&format_args!("{name:>13}"))));
    for (subject, rounds) in samples {
        let of = |at: usize| format!("{:>13.1}", median(rounds.iter().map(|sample| sample.cpu_milliseconds[at])));
        println!("{:<12}{}", format!("{subject:?}"), (0..PROCESSES.len()).map(of).join(""));
    }
    if let Some(cost) = samples.values().flatten().find_map(|sample| sample.cost.as_ref()) {
        println!("\nBerth, for each pod until it is bound: {:.2} ms of CPU", cost.cpu_milliseconds);
        for (writes, kind) in cost.writes.iter().zip(WRITE_KINDS) {
            println!("  {writes:.2} {kind} writes");
        }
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
