//! Lopsided input at two sizes, ten times apart: Berth's time and memory, and how long other callers wait meanwhile.
//!
//!     cargo bench --bench lopsided [-- PART-OF-A-NAME]
//!
//! Berth runs under the chart's limit on memory, and a reply must come within a minute. It needs Linux.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, clippy::indexing_slicing)]

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fs, thread};

use comfy_table::{Table, presets};
use itertools::Itertools;
use serde_json::{Value, json};
use support::certificates::Identity;
use support::http::{self, Reply};
use support::kit::objects::*;
use support::ports::Port;
use support::process::Process;
use support::wait::wait_until;

/// For which other callers are watched after the reply, as a refused pod is reviewed from then on.
const AFTERWARDS: Duration = Duration::from_secs(2);

/// A dump, and what to ask: a path, with a body if it is a POST.
type Input = (Vec<Json>, String, Option<Value>);
/// A name, the full size, and the input of a size.
type Case = (&'static str, usize, fn(usize) -> Input);

const CASES: [Case; 11] = [
    ("doctor: claims in apps of three", 20_000, |size| (apps(size, |_| ZONE.into()), "/v1/doctor".into(), None)),
    ("explain: claims in apps of three", 20_000, |size| {
        (apps(size, |_| HOSTNAME.into()), "/v1/explain/default/waiting".into(), None)
    }),
    ("doctor: topology keys", 5000, |size| (apps(size, |at| format!("key-{at}")), "/v1/doctor".into(), None)),
    ("doctor: one topology key", 5000, |size| (apps(size, |_| "key".into()), "/v1/doctor".into(), None)),
    ("filter: terms, each selecting 5,000 pods", 1000, many_terms),
    ("filter: equal nodes, 12 claims over 4 groups", 500, many_groups),
    ("explain: claims in one shared pool", 4000, shared_pool),
    ("filter: Available volumes on lost nodes", 20_000, spares_beside_live_nodes),
    ("doctor: claims whose pods fit nowhere", 20_000, all_waiting),
    ("doctor: Available volumes on lost nodes", 20_000, lost_spares),
    ("start: JSON documents on one line", 100_000, |size| {
        let namespaces = (0..size).map(|at| namespace(&format!("namespace-{at}")));
        (namespaces.chain(apps(3, |_| ZONE.into())).collect(), "/v1/pools".into(), None)
    }),
];

fn waiting(class: &str) -> [Json; 2] {
    [pod("waiting"), claim("waiting-data", class, 1 << 20)]
}

fn running(name: &str, pod: Json, class: &str, node: &str) -> [Json; 3] {
    let claim = claim(&format!("{name}-data"), class, 1).spec(json!({"volumeName": name}));
    [volume_for(name, &claim.0, "topolvm.io", (HOSTNAME, node)), claim, pod.bound_to(node).phase("Running")]
}

/// Ten claims a node, in three zones.
fn apps(claims: usize, key: fn(usize) -> String) -> Vec<Json> {
    let count = (claims / 30).max(1) * 3;
    let nodes = (0..count)
        .map(|at| node(&format!("n{at}")).with_cpus(8).label(ZONE, &format!("z{}", at % 3)).reporting("ssd", 100));
    let replicas = (0..claims).flat_map(|at| {
        let (name, app) = (format!("p{at}"), format!("app-{}", at / 3));
        running(
            &name,
            pod(&name).label("app", &app).avoiding(term(&key(at), &app)),
            "fast",
            &format!("n{}", at % count),
        )
    });
    let fast = class("fast", "topolvm.io", json!({"topolvm.io/device-class": "ssd"}));
    nodes.chain(replicas).chain(waiting("fast")).chain([fast]).collect()
}

fn filter_of(objects: Vec<Json>, pod: &Json) -> Input {
    let names = objects.iter().filter(|it| it.0["kind"] == "Node").map(|it| &it.0["metadata"]["name"]).collect_vec();
    let request = json!({"Pod": pod.0, "NodeNames": names});
    (objects, "/filter".into(), Some(request))
}

fn many_terms(terms: usize) -> Input {
    let selector =
        |at| json!({"matchExpressions": [{"key": "app", "operator": "NotIn", "values": [format!("other-{at}")]}]});
    let terms = (0..terms).map(|at| json!({"topologyKey": HOSTNAME, "labelSelector": selector(at)})).collect_vec();
    let affinity = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}});
    let pod = pod("waiting").spec(json!({"affinity": affinity}));
    filter_of([apps(5000, |_| HOSTNAME.into()), vec![pod.clone()]].concat(), &pod)
}

fn many_groups(nodes: usize) -> Input {
    let groups = (0..4).map(|at| group(&format!("vg{at}"), 100, 100)).collect_vec();
    let nodes = (0..nodes).map(|at| format!("n{at}")).flat_map(|name| [node(&name), lvm_node(&name, &groups)]);
    let lvm = class("lvm", "local.csi.openebs.io", json!({"vgpattern": "vg.*"}));
    filter_of(nodes.chain([lvm]).collect(), &asking(&(10..22).map(|gib| ("lvm", gib)).collect_vec()))
}

fn shared_pool(claims: usize) -> Input {
    let nodes = (0..claims / 4).map(|at| node(&format!("n{at}")).with_cpus(8).label("rack", "one"));
    let replicas = (0..claims)
        .flat_map(|at| running(&format!("p{at}"), pod(&format!("p{at}")), "shared", &format!("n{}", at / 4)));
    let pool = [class("shared", "example.com", json!({})), capacity("pool", "shared", ("rack", "one"), 10_000)];
    (nodes.chain(replicas).chain(pool).chain(waiting("shared")).collect(), "/v1/explain/default/waiting".into(), None)
}

fn lost_spares(volumes: usize) -> Input {
    let spare = |at| {
        volume(&format!("spare-{at}"), "static", 1, &format!("gone-{at}")).spec(json!({"local": {"path": "/disk"}}))
    };
    let pods = (0..volumes / 20).flat_map(|at| [pod(&format!("w{at}")), claim(&format!("w{at}-data"), "static", 1)]);
    let rest = [class("static", "kubernetes.io/no-provisioner", json!({})), node("left").with_cpus(8)];
    ((0..volumes).map(spare).chain(pods).chain(rest).collect(), "/v1/doctor".into(), None)
}

fn spares_beside_live_nodes(volumes: usize) -> Input {
    let spares = (0..volumes).map(|at| volume(&format!("spare-{at}"), "fast", 1, &format!("gone-{at}")));
    let rest = apps(volumes, |_| HOSTNAME.into())
        .into_iter()
        .filter(|it| it.0["kind"] == "Node" || it.0["kind"] == "StorageClass");
    filter_of(spares.chain(rest).collect(), &asking(&[("fast", 1)]))
}

fn all_waiting(claims: usize) -> Input {
    let unplace = |it: Json| match it.0["kind"].as_str().unwrap() {
        "PersistentVolume" => None,
        "PersistentVolumeClaim" => Some(it.requesting("1Ti").spec(json!({"volumeName": null}))),
        "Pod" => Some(it.phase("Pending").spec(json!({"nodeName": null}))),
        _ => Some(it),
    };
    (apps(claims, |_| HOSTNAME.into()).into_iter().filter_map(unplace).collect(), "/v1/doctor".into(), None)
}

/// Seconds to start and to answer, the longest that a probe waited in ms, the reply in kB, and peak memory in MB.
fn measure((objects, path, body): Input) -> [f64; 5] {
    let (folder, port, ops) = (tempfile::tempdir().unwrap(), Port::reserve(), Port::reserve());
    let file = |name: &str| folder.path().join(name);
    fs::write(file("dump.json"), objects.iter().map(|it| &it.0).join("")).unwrap();
    let mut command = support::berth::command_with_limits();
    command.args(["serve", "--listen", &port.to_string(), "--ops-listen", &ops.to_string()]);
    command.arg("--from").arg(file("dump.json")).arg("--tls-dir").arg(folder.path());
    let (began, mut berth) = (Instant::now(), Process::spawn("berth", folder.path(), command));
    wait_until("Berth to start", || {
        berth.assert_running();
        berth.log().contains("curl ")
    });
    let start = began.elapsed();

    let client =
        || http::client(&file("ca.crt"), Some(&Identity { certificate: file("client.crt"), key: file("client.key") }));
    let (url, is_done) = (format!("https://{port}{path}"), AtomicBool::new(false));
    let probe = || {
        let (agent, mut longest) = (client(), Duration::ZERO);
        while !is_done.load(Ordering::Relaxed) {
            let began = Instant::now();
            let Ok(_) = Reply::read(agent.get(format!("http://{ops}/readyz")).call()) else { break };
            longest = longest.max(began.elapsed());
            thread::sleep(Duration::from_millis(5));
        }
        longest
    };
    let (reply, answer, wait) = thread::scope(|scope| {
        // A verb holds the lock by design, and the scheduler sends no other meanwhile.
        let early = body.is_none().then(|| scope.spawn(probe));
        let began = Instant::now();
        let reply = Reply::read(
            body.as_ref().map_or_else(|| client().get(&url).call(), |body| client().post(&url).send(body.to_string())),
        );
        let (answer, prober) = (began.elapsed(), early.unwrap_or_else(|| scope.spawn(probe)));
        thread::sleep(AFTERWARDS);
        is_done.store(true, Ordering::Relaxed);
        (reply.unwrap(), answer, prober.join().unwrap())
    });
    assert_eq!(reply.status, 200, "{:.500}", reply.body);
    [
        start.as_secs_f64(),
        answer.as_secs_f64(),
        wait.as_secs_f64() * 1e3,
        reply.body.len() as f64 / 1e3,
        berth.peak_bytes() as f64 / 1e6,
    ]
}

fn main() {
    // Under `cargo test --all-targets` there is nothing to do.
    if !std::env::args().any(|argument| argument == "--bench") {
        return;
    }
    let wanted = std::env::args().skip(1).find(|argument| argument != "--bench").unwrap_or_default();
    let mut table = Table::new();
    table.load_style(presets::ASCII_MARKDOWN).set_header([
        "Input",
        "Size",
        "Start, s",
        "Answer, s",
        "Others wait, ms",
        "Reply, kB",
        "Memory, MB",
    ]);
    for (name, size, input) in CASES.into_iter().filter(|(name, ..)| name.contains(&wanted)) {
        eprintln!("{name}");
        let [small, large] = [size / 10, size].map(|size| measure(input(size)));
        let cells = small
            .iter()
            .zip(large)
            .zip([2, 2, 0, 0, 0])
            .map(|((small, large), places)| format!("{small:.places$}, {large:.places$}"));
        table.add_row([name.into(), format!("{}, {size}", size / 10)].into_iter().chain(cells));
    }
    println!("{table}");
}
