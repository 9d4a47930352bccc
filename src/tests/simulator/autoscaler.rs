//! Histories with a node autoscaler. They take hours, so they have a coarser clock and a simpler world than the others.

use std::collections::BTreeMap;

use fastrand::Rng;
use itertools::Itertools;
use serde_json::{Value, json};

use super::number_in;
use crate::placement::model::kinds::{NODES, PODS};
use crate::tests::autoscaling::DRIVER_KEY;
use crate::tests::harness::Cluster;
use crate::tests::kit::autoscalers::{Autoscaler, INSTANCE_TYPE, each, node_terms};
use crate::tests::kit::objects::{Json, node, pod};

const STEP: u64 = 20;
const LONGEST: u64 = 4 * 3600;
const DISK: u64 = 100;
/// As cluster-autoscaler's default.
const UNNEEDED: u64 = 600;

struct Machine {
    registers: u64,
    /// Absent if its driver stays silent.
    reports: Option<u64>,
    used: u64,
    is_removed: bool,
}

struct History {
    rng: Rng,
    autoscaler: Autoscaler,
    cluster: Cluster,
    now: u64,
    machines: BTreeMap<String, Machine>,
    /// Each pod's size and when it comes.
    to_come: Vec<(u64, u64)>,
    waiting: Vec<(String, u64)>,
    silent_share: f64,
    obeys_asks: bool,
}

fn machine_node(name: &str) -> Json {
    node(name).with_cpus(8).label(INSTANCE_TYPE, "disks")
}

fn selects(pod: &Value, node: &Value) -> bool {
    let holds = |it: &Value| {
        let value = &node["metadata"]["labels"][it["key"].as_str().unwrap()];
        match it["operator"].as_str().unwrap() {
            "In" => each(&it["values"]).contains(value),
            "NotIn" => !each(&it["values"]).contains(value),
            "DoesNotExist" => value.is_null(),
            other => panic!("{other}"),
        }
    };
    node_terms(pod).any(|term| each(&term["matchExpressions"]).all(holds))
}

/// The fewest disks that hold these, by trying every order.
fn fewest_disks(sizes: &[u64]) -> usize {
    let mut best = vec![(usize::MAX, 0); 1 << sizes.len()];
    best[0] = (0, DISK);
    for (set, (at, size)) in
        (0..best.len()).cartesian_product(sizes.iter().enumerate()).filter(|(set, (at, _))| set >> at & 1 == 0)
    {
        let (disks, last) = best[set];
        let next = if last + size <= DISK { (disks, last + size) } else { (disks + 1, *size) };
        best[set | 1 << at] = best[set | 1 << at].min(next);
    }
    best[best.len() - 1].0
}

impl History {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (autoscaler, span) = (Autoscaler::ALL[rng.usize(..2)], [1, 300, 1800][rng.usize(..3)]);
        let mut cluster = Cluster::topolvm(&[]).scaled_by(autoscaler);
        cluster.put(machine_node("first").label(DRIVER_KEY, "first").reporting("ssd", DISK));
        cluster.run(pod("filler"), "fast", DISK, "first");
        cluster.report("first", 0);
        // Its pod is away, so only the mark keeps the node.
        cluster.delete(PODS, "filler");
        cluster.skip(3600);
        let first = Machine { registers: 0, reports: Some(0), used: DISK, is_removed: false };
        Self {
            to_come: (0..rng.usize(1..=10)).map(|_| (rng.u64(5..=DISK), rng.u64(..span))).collect(),
            silent_share: [0.0, 0.0, 0.2, 1.0][rng.usize(..4)],
            machines: [("first".into(), first)].into(),
            waiting: Vec::new(),
            now: 0,
            obeys_asks: true,
            rng,
            autoscaler,
            cluster,
        }
    }

    fn play(&mut self) {
        let mut busy_until = 0;
        while self.now < LONGEST && (self.now < busy_until + 2 * UNNEEDED || !self.to_come.is_empty()) {
            self.now += STEP;
            self.cluster.skip(STEP);
            self.start_machines();
            self.schedule();
            let crashes = self.rng.u8(..10) == 0;
            let writes = self.cluster.scale_until(if crashes { self.rng.usize(..3) } else { usize::MAX });
            if crashes && writes > 0 {
                self.cluster.restart();
            }
            self.scale_up();
            self.scale_down();
            let is_starting = self.machines.values().any(|it| self.now < it.reports.unwrap_or(it.registers));
            busy_until = if writes > 0 || is_starting { self.now } else { busy_until };
        }
        assert!(self.now < LONGEST, "it never comes to rest");
    }

    fn start_machines(&mut self) {
        let is_due = |at: u64| (self.now - STEP + 1..=self.now).contains(&at);
        for (name, machine) in &self.machines {
            if is_due(machine.registers) {
                self.cluster.put(machine_node(name));
            }
            if machine.reports.is_some_and(is_due) && !machine.is_removed {
                self.cluster.edit(NODES, name, |node| node.label(DRIVER_KEY, name).reporting("ssd", DISK));
            }
        }
    }

    fn schedule(&mut self) {
        for (size, at) in Vec::from_iter(self.to_come.extract_if(.., |(_, at)| *at <= self.now)) {
            let name = format!("pod-{at}-{}", self.rng.u32(..));
            self.cluster.refuse(pod(&name), size);
            self.waiting.push((name, size));
        }
        self.rng.shuffle(&mut self.waiting);
        for (name, size) in std::mem::take(&mut self.waiting) {
            let nodes =
                self.cluster.all(NODES).into_iter().map(|node| node.0["metadata"]["name"].as_str().unwrap().to_owned());
            let verdict = self.cluster.verdict(&self.cluster.get(PODS, &name));
            let passed = nodes.zip(verdict.split(' ')).filter(|(_, verdict)| *verdict == "ok").collect_vec();
            let Some((node, _)) = self.rng.choice(passed) else {
                self.waiting.push((name, size));
                continue;
            };
            let (claim, machine) = (format!("{name}-data"), self.machines.get_mut(&node).unwrap());
            machine.used += size;
            self.cluster.pin(&claim, &node);
            self.cluster.provision(&claim);
            self.cluster.edit(PODS, &name, |pod| pod.bound_to(&node));
            self.cluster.report(&node, DISK - machine.used);
        }
    }

    /// Each ask takes a node of its own: one that exists, one that is on its way, or else a new one.
    fn scale_up(&mut self) {
        let template = self.autoscaler.template(&self.cluster.get(NODES, "first"), DRIVER_KEY, "template");
        let coming = self.machines.values().filter(|it| self.now < it.registers).map(|_| template.clone());
        let mut free = self.cluster.all(NODES).into_iter().chain(coming).collect_vec();
        for Json(ask) in self.cluster.asks().iter().filter(|ask| self.obeys_asks && self.autoscaler.acts_on(&ask.0)) {
            if let Some(taken) = free.iter().position(|node| selects(ask, &node.0)) {
                free.remove(taken);
            } else if selects(ask, &template.0) {
                let registers = self.now + self.rng.u64(30..600);
                let reports = (self.rng.f64() >= self.silent_share).then(|| registers + self.rng.u64(..300));
                let machine = Machine { registers, reports, used: 0, is_removed: false };
                self.machines.insert(format!("new-{}", self.machines.len()), machine);
            }
        }
    }

    fn scale_down(&mut self) {
        let pods = self.cluster.all(PODS);
        for (name, machine) in
            self.machines.iter_mut().filter(|(_, it)| !it.is_removed && self.now >= it.registers + UNNEEDED)
        {
            let is_empty = pods.iter().all(|pod| pod.0["spec"]["nodeName"] != json!(name));
            if is_empty && self.autoscaler.may_remove(&self.cluster.get(NODES, name).0) {
                assert_eq!(machine.used, 0, "{name} is removed with its data");
                machine.is_removed = true;
                self.cluster.delete(NODES, name);
            }
        }
    }
}

#[test]
fn pods_get_their_nodes_and_few_are_added_in_vain() {
    let (mut all_needed, mut all_working, mut all_silent) = (0, 0, 0);
    let seeds = number_in("BERTH_SEED").map_or(0..number_in("BERTH_HISTORIES").unwrap_or(12), |seed| seed..seed + 1);
    for seed in seeds.clone() {
        let mut history = History::new(seed);
        let (pods, needed) =
            (history.to_come.len(), fewest_disks(&history.to_come.iter().map(|(size, _)| *size).collect_vec()));
        history.play();
        let silent = history.machines.values().filter(|it| it.reports.is_none()).count();
        let working = history.machines.len() - 1 - silent;
        let told =
            format!("BERTH_SEED={seed}: {needed} needed, {working} added, {silent} silent, {:?} wait", history.waiting);
        assert!(history.waiting.is_empty() || silent >= 3, "{told}");
        assert!(!history.waiting.is_empty() || history.cluster.asks().is_empty(), "{told}");
        assert!(working <= 2 * needed && silent <= 3 * pods, "{told}");
        if history.silent_share < 1.0 {
            (all_needed, all_working, all_silent) = (all_needed + needed, all_working + working, all_silent + silent);
        }
    }
    println!(
        "{} histories. Where drivers can work: {all_needed} nodes needed, {all_working} added, {all_silent} silent",
        seeds.count()
    );
}

#[test]
fn without_asks_the_pods_wait() {
    let mut history = History { obeys_asks: false, ..History::new(0) };
    history.play();
    assert!(!history.waiting.is_empty());
}
