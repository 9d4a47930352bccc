//! Churn with random faults on a real control plane. Prints its figures, and fails on a broken promise.
//!
//!     cargo bench --bench soak -- --minutes 30 --seed 1

#![allow(clippy::expect_used, clippy::indexing_slicing, clippy::panic, clippy::unwrap_used)]

use std::collections::BTreeMap;
use std::thread::sleep;
use std::time::{Duration, Instant};

use clap::{Parser, ValueEnum};
use fastrand::Rng;
use itertools::Itertools;

use support::api::PODS;
use support::audit::Audit;
use support::driver::Source;
use support::kit::objects::HOSTNAME;
use support::proxy::Fault;
use support::stage::{Setup, Stage};
use support::statistics::median;
use support::wait::poll;
use support::workload::{Pod, why_pending};

const DISKS: [u64; 8] = [60, 80, 100, 100, 120, 120, 140, 160];
/// This many pods ask for a little more than the disks hold, so some always wait.
const POPULATION: usize = 34;
const APPS: usize = 3;
const STEP: Duration = Duration::from_millis(250);
const FAULTS_BETWEEN_RESTS: usize = 5;
/// The controller manager can need 100 s to get over the API server's death, and Berth its lag after that.
const LONGEST_REST: Duration = Duration::from_secs(180);
/// A rest says what it waits for whenever it has lasted this much longer.
const SLOW_REST: Duration = Duration::from_secs(10);
const FOLLOWED: [&str; 4] = ["nodes", "pods", "persistentvolumeclaims", "persistentvolumes"];

const MIB: f64 = (1 << 20) as f64;
/// What the allocator may add without any leak.
const MEMORY_SLACK_MIB: f64 = 2.0;

#[derive(Parser)]
#[command(about = "Runs churn with random faults on a real control plane")]
struct Options {
    /// How long the churn lasts
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u64).range(1..))]
    minutes: u64,
    /// Fixes the order of the faults and the dice of the workload, though not their timing [default: random]
    #[arg(long)]
    seed: Option<u64>,
    /// The kinds of fault that strike
    #[arg(long, value_enum, value_delimiter = ',', default_values_t = Trouble::value_variants().to_vec())]
    faults: Vec<Trouble>,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() {
    // `cargo test --all-targets` runs benchmarks too, but without this flag.
    if !std::env::args().any(|argument| argument == "--bench") {
        return;
    }
    let options = Options::parse();
    let seed = options.seed.unwrap_or_else(|| fastrand::u64(..1_000_000));
    println!("soak of {} minutes with seed {seed}", options.minutes);
    let mut dice = Rng::with_seed(seed);
    let mut soak = Soak::new(Duration::from_secs(options.minutes * 60), dice.fork());

    // Dealt from a deck, so that a few minutes meet every kind. Berth's death comes first, as it is not allowed late.
    let mut deck = options.faults.iter().copied().filter(|it| *it == Trouble::BerthKilled).collect_vec();
    for turn in 1.. {
        soak.churn_for(Duration::from_secs(dice.u64(4..12)));
        if deck.is_empty() {
            deck.clone_from(&options.faults);
            dice.shuffle(&mut deck);
        }
        let resource = dice.choice(FOLLOWED).unwrap();
        soak.suffer(deck.pop().unwrap(), resource, Duration::from_secs(dice.u64(2..15)));
        if soak.started.elapsed() >= soak.length {
            break;
        }
        if turn % FAULTS_BETWEEN_RESTS == 0 {
            soak.rest();
        }
    }
    soak.rest();
    soak.report();
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
enum Trouble {
    ApiServerDown,
    Silence,
    TooManyRequests,
    ServerErrors,
    FailingWrites,
    ExpiredWatch,
    LaggingWatch,
    RevokedRight,
    RotatedToken,
    SchedulerKilled,
    BerthKilled,
}

struct Soak {
    stage: Stage,
    dice: Rng,
    started: Instant,
    length: Duration,
    /// Every pod whose claims exist.
    pods: Vec<Pod>,
    /// The replica that is away from its claims, if any.
    absent: Option<Pod>,
    submitted: usize,
    completed: usize,
    absences: usize,
    faults: BTreeMap<Trouble, usize>,
    /// How long each rest took until no waiting pod fitted anywhere.
    rests: Vec<Duration>,
    stale_schedulers: usize,
    /// Berth's resident MiB at each step since it was last started.
    memory: Vec<f64>,
}

impl Soak {
    fn new(length: Duration, dice: Rng) -> Self {
        Self {
            stage: Setup::new(Source::TopoLvm).disks(&DISKS).proxied().start(),
            dice,
            started: Instant::now(),
            length,
            pods: Vec::new(),
            absent: None,
            submitted: 0,
            completed: 0,
            absences: 0,
            faults: BTreeMap::new(),
            rests: Vec::new(),
            stale_schedulers: 0,
            memory: Vec::new(),
        }
    }

    fn churn_for(&mut self, period: Duration) {
        let end = Instant::now() + period;
        while Instant::now() < end {
            let running = self.check_promises();
            match self.dice.choice(running) {
                _ if self.pods.len() < POPULATION => self.submit(),
                _ if self.absent.is_some() && self.dice.u8(..10) == 0 => self.bring_back(),
                Some(index) if self.dice.u8(..5) == 0 => self.send_away(index),
                Some(index) => {
                    self.pods.swap_remove(index).delete(&self.stage.api);
                    self.completed += 1;
                }
                None => {}
            }
            self.memory.push(self.stage.berth.process.resident_bytes() as f64 / MIB);
            sleep(STEP);
        }
    }

    /// Checks what must hold at every moment. Returns the indexes of the pods that are bound.
    fn check_promises(&mut self) -> Vec<usize> {
        self.stage.berth.process.assert_running();
        self.stage.driver.assert_no_try_on_a_full_disk();
        let audit = Audit::take(&self.stage.api, &self.stage.driver, &self.pods);
        let broken = audit.broken_rules();
        assert!(broken.is_empty(), "broken rules: {broken:#?}");
        self.pods.iter().positions(|pod| audit.is_placed(pod)).collect()
    }

    fn submit(&mut self) {
        self.submitted += 1;
        let pod = Pod::new(&format!("pod-{}", self.submitted));
        let [size, second_size] = [(); 2].map(|()| self.dice.u64(1..=3) * 10);
        let pod = match self.dice.u8(..4) {
            0 => pod.claim(size).claim(second_size),
            1 => pod.ephemeral(size),
            _ => pod.claim(size),
        };
        let pod = if self.dice.bool() { pod.apart(&format!("app-{}", self.dice.usize(..APPS)), HOSTNAME) } else { pod };
        pod.create(&self.stage.api);
        self.pods.push(pod);
    }

    fn send_away(&mut self, index: usize) {
        let pod = &self.pods[index];
        if self.absent.is_none() && !pod.has_ephemeral_volume() {
            pod.delete_pod(&self.stage.api);
            self.absent = Some(pod.clone());
            self.absences += 1;
        }
    }

    fn bring_back(&mut self) {
        if let Some(pod) = self.absent.take() {
            pod.create_pod(&self.stage.api);
        }
    }

    fn suffer(&mut self, trouble: Trouble, resource: &'static str, period: Duration) {
        // A restart would hide a leak, so the last two thirds of the run belong to one process.
        if trouble == Trouble::BerthKilled && self.started.elapsed() > self.length / 3 {
            return;
        }
        println!("{:>5} s  {trouble:?}", self.started.elapsed().as_secs());
        *self.faults.entry(trouble).or_default() += 1;
        let stage = &mut self.stage;
        match trouble {
            Trouble::ApiServerDown => {
                stage.plane.api_server.kill();
                // Together with the restart this stays below the lag, which the driver's reports must keep to.
                sleep(period / 2);
                return stage.plane.restart_api_server();
            }
            Trouble::RotatedToken => return stage.account.rotate_token(&stage.plane),
            Trouble::SchedulerKilled => return stage.start_scheduler(),
            Trouble::BerthKilled => {
                self.memory.clear();
                return stage.berth.restart();
            }
            Trouble::Silence => stage.proxy().inject(Fault::Silence, |_| true),
            Trouble::TooManyRequests => stage.proxy().inject(Fault::Status(429), |_| true),
            Trouble::ServerErrors => stage.proxy().inject(Fault::Status(503), move |call| call.follows(resource)),
            Trouble::FailingWrites => stage.proxy().inject(Fault::Status(500), |call| call.is_write()),
            Trouble::ExpiredWatch => {
                stage.proxy().inject(Fault::Expired, move |call| call.is_watch && call.follows(resource));
            }
            Trouble::LaggingWatch => stage.proxy().inject(Fault::Lag(period / 4), move |call| call.follows(resource)),
            Trouble::RevokedRight => stage.account.revoke(resource),
        }
        self.churn_for(period);
        self.stage.proxy().heal();
        self.stage.account.restore();
    }

    /// Stops all churn, whose events would make the scheduler retry a pod that Berth has forgotten.
    fn rest(&mut self) {
        self.bring_back();
        let began = Instant::now();
        let mut outcome = self.settle();
        // A scheduler whose watch was down can go on counting a pod that has gone, which only its restart mends.
        if outcome
            .as_ref()
            .is_err_and(|pods| !pods.is_empty() && pods.iter().all(|(pod, _)| self.is_schedulers_own(pod)))
        {
            println!("{:>5} s  the scheduler's own filters refuse {outcome:?}", self.started.elapsed().as_secs());
            self.stage.start_scheduler();
            self.stale_schedulers += 1;
            outcome = self.settle();
        }
        assert_eq!(outcome, Ok(()), "not settled; these are the forgotten pods");
        self.rests.push(began.elapsed());
        self.check_promises();
        self.stage.berth.wait_until_ready();
        println!(
            "{:>5} s  settled after {:.1} s; {} pods completed, {:.1} MiB",
            self.started.elapsed().as_secs(),
            began.elapsed().as_secs_f64(),
            self.completed,
            self.stage.berth.process.resident_bytes() as f64 / MIB
        );
    }

    /// Fails with each pod that waits, and a node on which it fits.
    fn settle(&self) -> Result<(), Vec<(String, String)>> {
        let audit = || Audit::take(&self.stage.api, &self.stage.driver, &self.pods);
        let is_settled = |audit: &Audit| audit.is_at_rest() && audit.waiting_although_they_fit().is_empty();
        for _ in 0..LONGEST_REST.as_secs() / SLOW_REST.as_secs() {
            if poll(SLOW_REST, || is_settled(&audit()).then_some(())).is_some() {
                return Ok(());
            }
            self.print_what_is_awaited(&audit());
        }
        Err(audit().waiting_although_they_fit())
    }

    fn print_what_is_awaited(&self, audit: &Audit) {
        let [pinned, bound, made] = audit.pinned_bound_and_made();
        let (seconds, readiness) = (self.started.elapsed().as_secs(), self.stage.berth.probe("/readyz"));
        println!("{seconds:>5} s  {pinned} claims pinned, {bound} bound, {made} volumes; /readyz gives {readiness:?}");
        for (pod, node) in audit.waiting_although_they_fit() {
            println!("         {pod} fits on {node}: {}", self.why_pending(&pod).unwrap_or_default());
        }
    }

    /// Whether the pod was refused before Berth had a say.
    fn is_schedulers_own(&self, name: &str) -> bool {
        self.why_pending(name).is_some_and(|why| why.starts_with("0/") && !why.contains("berth: "))
    }

    fn why_pending(&self, name: &str) -> Option<String> {
        why_pending(&self.stage.api.get(&format!("{PODS}/{name}"))).map(String::from)
    }

    fn report(&self) {
        // The first quarter is the process's warm-up.
        let quarter = self.memory.len() / 4;
        let [early, late] = [1, 3].map(|nth| median(self.memory.iter().skip(nth * quarter).take(quarter).copied()));
        let rests = self.rests.iter().map(Duration::as_secs_f64).collect_vec();
        let metrics = self.stage.berth.metrics();
        let repairs = metrics.value("berth_repairs_total", &[]).unwrap();

        println!();
        println!("minutes                {:.1}", self.started.elapsed().as_secs_f64() / 60.0);
        println!("pods                   {} submitted, {} ran and left", self.submitted, self.completed);
        println!("absences               {}", self.absences);
        println!("faults                 {} {:?}", self.faults.values().sum::<usize>(), self.faults);
        println!("tries on a full disk   {}", self.stage.driver.tries_on_full_disks().len());
        println!("rests                  {}, each without a broken rule or a forgotten pod", rests.len());
        println!("seconds to settle      median {:.1}, longest {:.1}", median(rests.clone()), largest(&rests));
        println!("stale schedulers       {}", self.stale_schedulers);
        println!("Berth's last process:");
        println!("  resident MiB         {early:.1} in its second quarter, {late:.1} in its last");
        println!("  peak MiB             {:.1}", largest(&self.memory));
        println!("  relists              {}", metrics.sum("berth_relists_total", &[]));
        println!("  repairs              {repairs}");

        assert!(self.completed > POPULATION, "too few pods ran for the soak to show anything");
        assert!(late <= early + MEMORY_SLACK_MIB, "memory is not flat");
        assert_eq!(repairs, 0.0, "derived state differed from the objects");
    }
}

fn largest(values: &[f64]) -> f64 {
    values.iter().copied().fold(0.0, f64::max)
}
