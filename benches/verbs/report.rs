//! Prints the medians of the rounds as Markdown tables.

use std::time::Duration;

use comfy_table::{CellAlignment, Table, presets};

use crate::round::{Load, Round};
use crate::scheduler::{Case, Timings, WHOLE_NODES};
use support::statistics::median;

pub struct Size {
    pub nodes: u32,
    pub rounds: Vec<Round>,
}

impl Size {
    fn median(&self, figure: impl Fn(&Round) -> f64) -> f64 {
        median(self.rounds.iter().map(figure))
    }

    fn cases(&self) -> impl Iterator<Item = Case> {
        self.rounds[0].timings.keys().copied()
    }
}

type Figure = fn(&Round) -> f64;

/// Each row's title and decimal places.
const COSTS: [(&str, usize, Figure); 13] = [
    ("start-up, s", 2, |round| round.start_up.as_secs_f64()),
    ("start-up, CPU s", 2, |round| round.start_up_cpu.as_secs_f64()),
    ("relist of every kind, s", 2, |round| round.relist.as_secs_f64()),
    ("peak memory when ready, MB", 1, |round| round.peak_bytes_when_ready as f64 / 1e6),
    ("peak memory after the requests, MB", 1, |round| round.peak_bytes_after_requests as f64 / 1e6),
    ("peak memory after the relist, MB", 1, |round| round.peak_bytes_after_relist as f64 / 1e6),
    ("peak memory after whole Nodes too, MB", 1, |round| round.peak_bytes_after_whole_nodes as f64 / 1e6),
    ("peak memory after plans too, MB", 1, |round| round.peak_bytes_after_plans as f64 / 1e6),
    ("a plan of 100 replicas, s", 2, |round| round.plans.as_ref().map_or(f64::NAN, |it| it.of_replicas.as_secs_f64())),
    ("--lose-any over all hosts, s", 2, |round| {
        round.plans.as_ref().map_or(f64::NAN, |it| it.of_every_loss.as_secs_f64())
    }),
    ("making the report, s", 2, |round| round.plans.as_ref().map_or(f64::NAN, |it| it.of_report.as_secs_f64())),
    ("opening it and searching, s", 2, |round| {
        round.plans.as_ref().map_or(f64::NAN, |it| it.of_opening_it.as_secs_f64())
    }),
    ("CPU a change, periodic work included, µs", 0, |round| round.cpu_a_change.as_secs_f64() * 1e6),
];

const COUNTS: [(&str, usize, Figure); 8] = [
    ("record writes a placed claim", 2, |round| round.calls_a_claim.records),
    ("Bindings a placed claim", 2, |round| round.calls_a_claim.bindings),
    ("other writes a placed claim", 2, |round| round.calls_a_claim.other_writes),
    ("single reads a placed claim", 2, |round| round.calls_a_claim.reads),
    ("records rewritten at start-up", 0, |round| round.records_rewritten as f64),
    ("waits for an offer", 0, |round| round.offer_waits),
    ("preemptions put off", 0, |round| round.preemptions_put_off as f64),
    ("changes a second", 0, |round| round.changes_a_second),
];

pub fn print(sizes: &[Size], load: &Load) {
    println!("Medians of {} rounds, each of {} pods placed one after another.", sizes[0].rounds.len(), load.pods);
    for size in sizes {
        let (nodes, pods, claims) = (size.nodes, size.nodes * 30, size.nodes * 10);
        println!("\n{nodes} nodes, {pods} pods, {claims} local claims; times in ms\n\n{}", latencies(size));
    }
    println!("\n{}\n", growth(sizes));
    println!(
        "A ratio is Berth's time over the echo's in the same round. The echo parses a request and returns its nodes."
    );
    println!(
        "The echo's bind makes the one API call that any bind must. Berth's first writes the claim's record as well."
    );
    println!("Start-up and a relist include the mock's time to send the lists, and the first short watch after them.");
    println!("Whole Nodes are 8 kB each, and a request carries at most {WHOLE_NODES} of them.");
}

fn latencies(size: &Size) -> Table {
    let rows = size.cases().map(|case| {
        let mut row = vec![case.title().to_owned()];
        for share in [0.5, 0.99] {
            let median = |figure: &dyn Fn(&Timings) -> f64| size.median(|round| figure(&round.timings[&case]));
            let berth = |timings: &Timings| percentile(&timings.berth, share);
            let echo = |timings: &Timings| percentile(&timings.echo, share);
            let ratio = median(&|timings| berth(timings) / echo(timings));
            row.extend([median(&berth), median(&echo), ratio].map(|figure| format!("{figure:.2}")));
        }
        row
    });
    table(["", "p50", "echo", "ratio", "p99", "echo", "ratio"].map(String::from).into(), rows)
}

fn growth(sizes: &[Size]) -> Table {
    let row = |title: &str, places: usize, figure: &dyn Fn(&Round) -> f64, with_growth: bool| {
        let figures: Vec<_> = sizes.iter().map(|size| size.median(figure)).collect();
        let mut row = vec![title.to_owned()];
        row.extend(figures.iter().map(|figure| format!("{figure:.places$}")));
        if let [first, .., last] = figures[..] {
            row.push(if with_growth { format!("{:.1}x", last / first) } else { String::new() });
        }
        row
    };
    let requests = sizes[0].cases().map(|case| {
        let p50 = |round: &Round| percentile(&round.timings[&case].berth, 0.5);
        row(&format!("{}, p50 ms", case.title()), 2, &p50, case != Case::FilterWholeNodes)
    });
    let costs = COSTS.map(|(title, places, figure)| row(title, places, &figure, true));
    let counts = COUNTS.map(|(title, places, figure)| row(title, places, &figure, false));
    let mut header = vec![String::new()];
    header.extend(sizes.iter().map(|size| format!("{} nodes", size.nodes)));
    header.extend((sizes.len() > 1).then(|| "growth".to_owned()));
    table(header, requests.chain(costs).chain(counts))
}

fn table(header: Vec<String>, rows: impl Iterator<Item = Vec<String>>) -> Table {
    let mut table = Table::new();
    table.load_style(presets::ASCII_MARKDOWN).set_header(header).add_rows(rows);
    table.column_iter_mut().skip(1).for_each(|column| column.set_cell_alignment(CellAlignment::Right));
    table
}

/// In milliseconds, by nearest rank.
fn percentile(timings: &[Duration], share: f64) -> f64 {
    let rank = (timings.len() as f64 * share).ceil() as usize;
    timings.to_vec().select_nth_unstable(rank - 1).1.as_secs_f64() * 1e3
}
