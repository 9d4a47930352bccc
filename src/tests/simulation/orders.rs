//! Verdicts equal those of a naive model that tries every order and every node, and shares no code with the simulation.

use std::collections::HashSet;

use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;

use super::*;
use crate::simulation::{ClusterSnapshot, Effort, Verdict, simulate};
use crate::tests::seeded;

type Key = &'static str;

#[derive(Clone, Debug)]
struct Host {
    zone: u8,
    cpus: u32,
    disk: u64,
}

/// A rule has a topology key, and the number of the app that it is about.
#[derive(Clone, Debug)]
struct App {
    replicas: usize,
    cpus: u32,
    disk: u64,
    has_port: bool,
    avoids: Option<(Key, usize)>,
    seeks: Option<(Key, usize)>,
    spreads: Vec<(Key, usize, usize)>,
}

#[derive(Clone, Debug)]
struct World {
    hosts: Vec<Host>,
    apps: Vec<App>,
}

/// An app and a host for each pod, sorted.
type Placed = Vec<(usize, usize)>;

impl World {
    fn domain(&self, key: Key, host: usize) -> usize {
        if key == ZONE { self.hosts[host].zone.into() } else { host }
    }

    fn allows(&self, placed: &Placed, app: usize, host: usize) -> bool {
        let own = &self.apps[app];
        let here = || placed.iter().filter(|(_, at)| *at == host).map(|(other, _)| &self.apps[*other]).chain([own]);
        let count = |key, of, domain| {
            placed.iter().filter(|(other, at)| *other == of && self.domain(key, *at) == domain).count()
        };
        let near = |key, of| count(key, of, self.domain(key, host));
        let is_avoided =
            |(other, theirs): (usize, &App)| theirs.avoids.is_some_and(|(key, of)| of == app && near(key, other) > 0);
        let is_even = |&(key, of, skew): &(Key, usize, usize)| {
            let least = (0..self.hosts.len()).map(|at| count(key, of, self.domain(key, at))).min().unwrap();
            near(key, of) + usize::from(of == app) <= least + skew
        };
        here().map(|it| it.cpus).sum::<u32>() <= self.hosts[host].cpus
            && here().map(|it| it.disk).sum::<u64>() <= self.hosts[host].disk
            && here().filter(|it| it.has_port).count() <= 1
            && own.avoids.is_none_or(|(key, of)| near(key, of) == 0)
            && !self.apps.iter().enumerate().any(is_avoided)
            && own.seeks.is_none_or(|(key, of)| {
                near(key, of) > 0 || (of == app && placed.iter().all(|(other, _)| *other != of))
            })
            && own.spreads.iter().all(is_even)
    }

    fn verdict(&self) -> Verdict {
        let (mut open, mut seen, mut ends) = (vec![Placed::new()], HashSet::new(), HashSet::new());
        while let Some(placed) = open.pop() {
            let waiting = (0..self.apps.len())
                .filter(|app| placed.iter().filter(|it| it.0 == *app).count() < self.apps[*app].replicas)
                .collect_vec();
            let moves = waiting
                .iter()
                .copied()
                .cartesian_product(0..self.hosts.len())
                .filter(|(app, host)| self.allows(&placed, *app, *host))
                .collect_vec();
            ends.extend(moves.is_empty().then_some(waiting.is_empty()));
            let next = moves.into_iter().map(|step| placed.iter().copied().chain([step]).sorted().collect_vec());
            open.extend(next.filter(|it| seen.insert(it.clone())));
        }
        match (ends.contains(&true), ends.contains(&false)) {
            (true, true) => Verdict::Depends,
            (true, false) => Verdict::Yes,
            (false, _) => Verdict::No,
        }
    }

    fn planned_verdict(&self, effort: Effort) -> Verdict {
        let nodes = self.hosts.iter().enumerate().map(|(at, host)| {
            node(&format!("n{at}")).with_cpus(host.cpus).label(ZONE, &host.zone.to_string()).reporting("ssd", host.disk)
        });
        let cluster =
            Cluster::new("", nodes.chain([class("fast", "topolvm.io", json!({"topolvm.io/device-class": "ssd"}))]));
        let term = |key, app: usize| term(key, &app.to_string());
        let pod = |number: usize, app: &App, replica| {
            let claims = Vec::from_iter((app.disk > 0).then(|| claim("template", "fast", app.disk)));
            let spreads = app.spreads.iter().map(|(key, of, skew)| merged(term(key, *of), json!({"maxSkew": skew})));
            let mut pod = pod_with(&format!("app{number}-{replica}"), &claims)
                .label("app", &number.to_string())
                .needing_cpus(app.cpus);
            pod = pod.spec(json!({"topologySpreadConstraints": spreads.collect_vec()}));
            pod = app.avoids.iter().fold(pod, |pod, (key, of)| pod.avoiding(term(key, *of)));
            pod = app.seeks.iter().fold(pod, |pod, (key, of)| pod.seeking(term(key, *of)));
            as_pod(&if app.has_port { pod.on_host_port(80) } else { pod })
        };
        let pods = self
            .apps
            .iter()
            .enumerate()
            .flat_map(|(number, app)| (0..app.replicas).map(move |replica| pod(number, app, replica)));
        simulate(&mut ClusterSnapshot::new(cluster.state.copy(), cluster.now), pods.collect(), effort).verdict
    }
}

fn worlds() -> impl Strategy<Value = World> {
    let host = (0..3_u8, select(&[2, 4, 8, 16][..]), select(&[30, 60, 100, 400][..]))
        .prop_map(|(zone, cpus, disk)| Host { zone, cpus, disk });
    type RuleDraws = (Option<(Key, usize)>, Option<(Key, usize)>, Option<Vec<((Key, usize), usize)>>);
    let rule = || (select(&[HOSTNAME, ZONE][..]), 0..3_usize);
    let rules = (
        option::weighted(0.3, rule()),
        option::weighted(0.1, rule()),
        option::weighted(0.35, vec((rule(), 1..3_usize), 1..3)),
    );
    let app =
        (1..4_usize, select(&[0, 1, 1, 2, 4][..]), select(&[0, 10, 30, 50][..]), prop::bool::weighted(0.1), rules);
    (vec(host, 2..6), vec(app, 1..4)).prop_map(|(hosts, apps)| {
        let count = apps.len();
        let app = |(number, (replicas, cpus, disk, has_port, rules)): (usize, (_, _, _, _, RuleDraws))| {
            // Two rules in three are about the app itself.
            let aim = move |(key, of): (Key, usize)| (key, (number + of / 2) % count);
            let spreads =
                rules.2.into_iter().flatten().map(|(rule, skew)| (aim(rule).0, aim(rule).1, skew)).unique_by(|it| it.0);
            App {
                replicas,
                cpus,
                disk,
                has_port,
                avoids: rules.0.map(aim),
                seeks: rules.1.map(aim),
                spreads: spreads.collect(),
            }
        };
        World { hosts, apps: apps.into_iter().enumerate().map(app).collect() }
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: std::env::var("BERTH_WORLDS").map_or(150, |it| it.parse().unwrap()), max_shrink_iters: 100, ..seeded() })]

    #[test]
    fn a_verdict_is_true_and_a_search_that_gives_up_says_unknown(world in worlds()) {
        let expected = world.verdict();
        let (planned, pods) = (world.planned_verdict(Effort::FULL), world.apps.iter().map(|app| app.replicas).sum::<usize>());
        prop_assert!(planned == expected || (planned == Verdict::Unknown && pods > 7), "{planned} is not {expected}");
        for details in [true, false] {
            let hasty = world.planned_verdict(Effort { budget: 0, details });
            prop_assert!(hasty == expected || hasty == Verdict::Unknown, "{hasty} is not {expected}");
        }
    }
}
