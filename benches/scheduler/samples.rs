//! What a measurement gives, and the summary of all rounds.

use std::collections::BTreeMap;

use itertools::Itertools;

use crate::Subject;
use support::berth::Berth;
use support::statistics::{geometric_mean, median};

const WRITE_KINDS: [&str; 5] = ["record", "bind", "wake", "event", "hold"];
const PROCESSES: [&str; 5] = ["scheduler", "API server", "etcd", "controllers", "extender"];

pub struct Sample {
    pub placed: usize,
    pub pods_per_second: f64,
    /// Of each of [`PROCESSES`] for one pod, while the rate was measured.
    pub cpu_milliseconds: [f64; PROCESSES.len()],
    /// Only with Berth in the first round, and only if every pod was placed in time.
    pub cost: Option<Cost>,
}

impl Sample {
    /// The rate with the machine's drift taken out, among subjects that cost the scheduler the same work.
    fn scheduler_cores(&self) -> f64 {
        self.pods_per_second * self.cpu_milliseconds[0] / 1000.0
    }
}

/// What Berth spent on one pod, from its filter to its bind.
pub struct Cost {
    pub cpu_milliseconds: f64,
    pub writes: [f64; WRITE_KINDS.len()],
}

impl Cost {
    /// For all pods together.
    pub fn so_far(berth: &Berth) -> Self {
        let (cpu_milliseconds, metrics) = (berth.process.cpu_time().as_secs_f64() * 1000.0, berth.metrics());
        Self { cpu_milliseconds, writes: WRITE_KINDS.map(|kind| metrics.sum("berth_writes_total", &[("kind", kind)])) }
    }
}

pub fn report(samples: &BTreeMap<Subject, Vec<Sample>>, reference: Subject) {
    let rates = |subject| samples[&subject].iter().map(|sample| sample.pods_per_second);
    let ratios = |subject, other| rates(subject).zip(rates(other)).map(|(own, other)| own / other).collect_vec();
    println!("\nmedians        pods/s {:>16}   (each round's own)", format!("over {reference:?}"));
    for &subject in samples.keys() {
        let (name, rate, ratios) = (format!("{subject:?}"), median(rates(subject)), ratios(subject, reference));
        println!("{name:<10} {rate:>10.2} {:>16.3}   {ratios:.3?}", median(ratios.iter().copied()));
    }
    if samples.contains_key(&Subject::Berth) && samples.contains_key(&Subject::Echo) {
        let ratios = ratios(Subject::Berth, Subject::Echo);
        println!("Berth over Echo: {:.3}   {ratios:.3?}", median(ratios.iter().copied()));
    }
    if let Some((own, baseline)) = samples.get(&Subject::Berth).zip(samples.get(&Subject::Baseline)) {
        let compare = |what, figure: fn(&Sample) -> f64| {
            let (mean, [low, high]) = geometric_mean(own.iter().zip(baseline).map(|(a, b)| figure(a) / figure(b)));
            println!("Berth over Baseline, {what}: geometric mean {mean:.3} ({low:.3} to {high:.3})");
        };
        compare("pods a second", |it| it.pods_per_second);
        compare("the same at equal machine speed", Sample::scheduler_cores);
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
