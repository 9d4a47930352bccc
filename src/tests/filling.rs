//! How full the disks get under each strategy. `BERTH_SEEDS` sets how many sequences of workloads each mix gets.

use fastrand::Rng;
use itertools::Itertools;

use super::*;

struct Mix {
    name: &'static str,
    /// Repeated over the nodes.
    disks: &'static [u64],
    nodes: usize,
    sizes: &'static [u64],
    /// The chance that a workload is deleted before the next comes.
    deletions: f64,
}

const WIDE: &[u64] = &[50, 100, 100, 200, 200, 400, 400, 800, 1250, 1800, 2500];
const MIXES: [Mix; 4] = [
    Mix { name: "up to 70% of a disk", disks: &[3576], nodes: 48, sizes: WIDE, deletions: 0.0 },
    Mix { name: "the same, with deletions", disks: &[3576], nodes: 48, sizes: WIDE, deletions: 0.3 },
    Mix {
        name: "up to 25% of a disk",
        disks: &[1000],
        nodes: 24,
        sizes: &[10, 20, 50, 50, 100, 100, 200, 250],
        deletions: 0.0,
    },
    Mix {
        name: "three sizes of disk",
        disks: &[1000, 2000, 4000],
        nodes: 24,
        sizes: &[20, 50, 100, 200, 300, 500, 900, 1500],
        deletions: 0.0,
    },
];

/// A size, and how many replicas of it go to a node each.
type Workload = (u64, usize);

impl Mix {
    fn disks(&self) -> Vec<u64> {
        self.disks.iter().copied().cycle().take(self.nodes).collect()
    }

    fn workloads(&self, seed: u64) -> impl Iterator<Item = Workload> {
        let mut rng = Rng::with_seed(seed);
        std::iter::repeat_with(move || (self.sizes[rng.usize(..self.sizes.len())], [1, 3, 3, 3, 5][rng.usize(..5)]))
    }

    fn share_used(&self, free: &[u64]) -> f64 {
        1.0 - free.iter().sum::<u64>() as f64 / self.disks().iter().sum::<u64>() as f64
    }

    /// The most that best fit places of the sequence's start, when it knows all of that and takes the largest first.
    fn hindsight(&self, seed: u64) -> f64 {
        let place = |count| {
            let mut free = self.disks();
            for (size, replicas) in self.workloads(seed).take(count).sorted().rev() {
                free.sort();
                let first = free.partition_point(|left| *left < size);
                free.get_mut(first..first + replicas)?.iter_mut().for_each(|left| *left -= size);
            }
            Some(self.share_used(&free))
        };
        // Bisection finds a start that fits near the longest, and so saves placing all the shorter ones.
        let counts = Vec::from_iter(1..=self.nodes * 20);
        let near = counts.partition_point(|count| place(*count).is_some());
        (near.saturating_sub(50).max(1)..).map_while(place).last().unwrap()
    }

    /// The share in use at the first refusal, and the share of volumes that could grow by a quarter at half full.
    /// Each pod is shown the next `sample` nodes, or if none of those has room is steered.
    fn fill(&self, strategy: &str, sample: usize, seed: u64) -> (f64, f64) {
        let (mut cluster, mut free) = (Cluster::configured(&format!("strategy: {strategy}"), &[]), self.disks());
        let name_of = |node: usize| format!("n{node:02}");
        free.iter().enumerate().for_each(|(at, gib)| cluster.put(node(&name_of(at)).reporting("ssd", *gib)));
        let (mut rng, mut placed, mut can_grow) =
            (Rng::with_seed(!seed), Vec::<Vec<(String, usize, u64)>>::new(), None);
        let mut in_turn = (0..self.nodes).cycle();
        for (number, (size, replicas)) in self.workloads(seed).enumerate() {
            if !placed.is_empty() && rng.f64() < self.deletions {
                for (claim, node, size) in placed.swap_remove(rng.usize(..placed.len())) {
                    cluster.delete(CLAIMS, &claim);
                    cluster.delete(VOLUMES, &format!("pv-{claim}"));
                    free[node] += size;
                    cluster.report(&name_of(node), free[node]);
                }
            }
            if free.iter().filter(|left| **left >= size).count() < replicas {
                break;
            }
            let mut own = Vec::new();
            for name in (0..replicas).map(|replica| format!("w{number}-{replica}")) {
                let is_open = |node: &usize| free[*node] >= size && own.iter().all(|(_, taken, _)| taken != node);
                let mut open = in_turn.by_ref().take(sample).filter(is_open).collect_vec();
                if open.is_empty() {
                    open = (0..self.nodes).filter(is_open).collect();
                }
                let scores =
                    cluster.scores_of(&asking(&[("fast", size)]), &open.iter().map(|it| name_of(*it)).collect_vec());
                let (node, _) = rng.choice(open.into_iter().zip(scores).max_set_by_key(|(_, score)| *score)).unwrap();
                cluster.put(claim(&name, "fast", size).pinned_to(&name_of(node)));
                cluster.provision(&name);
                free[node] -= size;
                cluster.report(&name_of(node), free[node]);
                own.push((name, node, size));
            }
            placed.push(own);
            cluster.now = cluster.now + std::time::Duration::from_secs(60);
            cluster.state.advance(cluster.now);
            if can_grow.is_none() && self.share_used(&free) >= 0.5 {
                let all = placed.iter().flatten();
                can_grow = Some(
                    all.clone().filter(|(_, node, size)| free[*node] * 4 >= *size).count() as f64 / all.count() as f64,
                );
            }
        }
        (self.share_used(&free), can_grow.unwrap_or(0.0))
    }

    /// Medians over the seeds: the share of hindsight, and of the volumes that can grow.
    fn medians(&self, strategy: &str, sample: usize, seeds: u64) -> (f64, f64) {
        let runs = (0..seeds).map(|seed| (self.fill(strategy, sample, seed), self.hindsight(seed)));
        let (full, growing): (Vec<_>, Vec<_>) = runs.map(|((used, can_grow), best)| (used / best, can_grow)).unzip();
        let [full, growing] =
            [full, growing].map(|all| all.into_iter().sorted_by(f64::total_cmp).nth(seeds as usize / 2).unwrap());
        println!(
            "{}, {strategy}, samples of {sample}: {full:.3} of hindsight, and {:.0}% can grow",
            self.name,
            growing * 100.0
        );
        (full, growing)
    }
}

fn seeds() -> u64 {
    std::env::var("BERTH_SEEDS").map_or(1, |text| text.parse().unwrap())
}

#[test]
fn a_sample_of_100_nodes_fills_the_disks_as_well_as_all_do() {
    let nodes = if seeds() > 1 { 1000 } else { 200 };
    let mix = Mix { name: "many nodes", nodes, ..MIXES[0] };
    let [all, sampled] = [nodes, 100].map(|sample| mix.medians("auto", sample, seeds()));
    assert!(sampled.0 >= all.0 - 0.02 && sampled.1 >= 0.95);
}

#[test]
fn auto_fills_more_than_spread_and_leaves_more_room_to_grow_than_pack() {
    let mut lead = 0.0;
    for mix in &MIXES {
        let [spread, pack, auto] = ["spread", "pack", "auto"].map(|strategy| mix.medians(strategy, mix.nodes, seeds()));
        assert!(auto.0 >= 0.85 && auto.1 >= pack.1.max(0.95), "{}", mix.name);
        lead += auto.0 - spread.0;
    }
    assert!(lead > 0.2, "{lead}");
}

#[test]
fn auto_takes_the_closest_fit_that_leaves_room_to_grow_until_the_class_runs_short() {
    let mut cluster = Cluster::configured("strategy: auto", &[110, 130, 200, 1000]);
    let best = |cluster: &Cluster| cluster.scores(&asking(&[("fast", 100)])).into_iter().position(|score| score == 10);
    assert_eq!(best(&cluster), Some(1));
    cluster.place(pod("large"), "fast", 800, "d");
    assert_eq!(best(&cluster), Some(0));
}
