//! `berth report` in a real Chromium.

use itertools::Itertools;
use serde_json::json;

use crate::run::{assert_has, berth, from_dump, read};
use crate::served::Served;
use support::browser::{Browser, ENTER, TAB};
use support::kit::objects::{GI, Json, MI, ZONE, bare_pod, class, node};

const ZONES: &str = "examples/zones.yaml";
const HOSTILE: &str = "</script><img src=x onerror=alert(1)><!--{script}&amp;";

fn open(dump: &str) -> Browser {
    let browser = Browser::start();
    browser.open(from_dump("report", dump).exits(0));
    browser
}

/// The cells of each row of the first table.
fn rows(table: &str) -> Vec<Vec<&str>> {
    table.lines().skip(1).take_while(|line| !line.is_empty()).map(|line| line.split_whitespace().collect()).collect()
}

fn dump_of(objects: impl IntoIterator<Item = Json>) -> String {
    objects.into_iter().map(|object| object.0).join("\n")
}

/// Nodes with this many bytes free each, in three zones.
fn nodes(free: impl IntoIterator<Item = u64>) -> impl Iterator<Item = Json> {
    let nodes = free.into_iter().enumerate().map(|(number, bytes)| {
        let node = node(&format!("n{number}")).with_cpus(4).label(ZONE, &format!("z{}", number % 3));
        node.annotation("capacity.topolvm.io/ssd", bytes.to_string())
    });
    nodes.chain([class("fast", "topolvm.io", json!({"topolvm.io/device-class": "ssd"}))])
}

#[test]
fn it_shows_what_the_commands_say_and_loads_nothing() {
    let browser = open(&read(ZONES));
    let pools = berth(&format!("pools --sort usage --from {ZONES}")).exits(0);
    let expected = rows(&pools).into_iter().map(|it| [it[0], it[1], it[9], it[7], it[3]].join(" "));
    let without_zone = |row: &String| row.split_whitespace().filter(|cell| !cell.starts_with("zone-")).join(" ");
    assert_eq!(
        browser.texts("#pools tbody tr:first-child").iter().map(without_zone).collect_vec(),
        expected.collect_vec()
    );
    assert_eq!(browser.texts("#pools .nearly-full .name"), ["node-a1"]);

    let findings = berth(&format!("doctor -o json --from {ZONES}")).json()["findings"].take();
    let field = |name| findings.as_array().unwrap().iter().map(move |it| it[name].as_str().unwrap()).collect_vec();
    assert_eq!(browser.texts("#findings .problem"), field("problem"));
    assert_eq!(browser.texts("#findings .command"), field("command"));
    assert!(!browser.texts("body")[0].contains('`'));

    assert_eq!(browser.texts("#losses h3")[0], "Survives the loss of 0 of 3 zones");
    assert_eq!(browser.evaluate("[...document.links].filter((it) => document.querySelector(it.hash)).length"), 5);
    assert_eq!(browser.evaluate("performance.getEntriesByType('resource').length"), 0);
    assert_eq!(browser.console(), json!([]));
}

#[test]
fn the_largest_size_can_be_typed_into_a_claim() {
    let browser = Browser::start();
    for free in [1999 * GI + 1020 * MI, 100 * GI - 1, 999 * MI + 7] {
        let dump = dump_of(nodes([free]));
        browser.open(from_dump("report", &dump).exits(0));
        let size = browser.texts(".largest code").remove(0);
        from_dump(&format!("fit --class fast --size {size}"), &dump).exits(0);
        let refusal = from_dump(&format!("fit --class fast --size {}", free + 1), &dump).exits(1);
        assert_has(&refusal, &format!("The largest size that would is {size}."));
    }
}

#[test]
fn its_losses_are_those_of_plan_while_pods_wait() {
    let running = |name, cpus, node| bare_pod(name).controlled_by("ReplicaSet", name).needing_cpus(cpus).bound_to(node);
    let pods = [running("a", 3, "n0"), running("b", 1, "n1"), running("c", 2, "n2"), bare_pod("waits").needing_cpus(3)];
    let dump = dump_of(nodes([GI; 3]).chain(pods).chain([bare_pod("small").needing_cpus(1)]));
    let browser = open(&dump);
    let shown = |verdict: &str| browser.texts(&format!("#losses .{verdict} + .value"));
    let mut verdicts = Vec::new();
    for (value, loss) in
        (0..3).flat_map(|n| [(format!("n{n}"), format!("n{n}")), (format!("z{n}"), format!("{ZONE}=z{n}"))])
    {
        let planned = from_dump(&format!("plan -o json --lose {loss}"), &dump).json()["verdict"].take();
        let on_page = ["no", "depends", "unknown"].into_iter().find(|verdict| shown(verdict).contains(&value));
        assert_eq!(on_page.unwrap_or("yes"), planned, "{value}");
        verdicts.push(planned);
    }
    assert!(!verdicts.iter().all_equal(), "{verdicts:?}");
}

#[test]
fn without_pods_no_loss_is_known_to_be_survived() {
    let browser = open(&dump_of(nodes([GI; 3])));
    assert_eq!(browser.texts("#losses h3"), ["Unknown for the loss of 3 zones", "Unknown for the loss of 3 nodes"]);
    assert_has(&browser.texts("#losses .card")[0], "the dump has no pods");
}

#[test]
fn it_says_why_a_pool_takes_nothing_and_why_a_class_has_no_size() {
    let immediate = class("now", "topolvm.io", json!({})).with(json!({"volumeBindingMode": "Immediate"}));
    let cordoned = node("closed").reporting("ssd", 10).spec(json!({"unschedulable": true}));
    let browser = open(&dump_of(nodes([GI]).chain([immediate, cordoned])));
    assert_has(&browser.texts("#pools .closed").concat(), "Takes no new volume: its node is cordoned.");
    assert_has(&browser.texts(".unsized").concat(), "is unknown. It binds immediately");
}

#[test]
fn the_keyboard_finds_a_claim_and_opens_its_pool() {
    let browser = open(&read(ZONES));
    browser.press(&format!("{TAB}data-kafka-3"));
    assert_eq!(browser.texts("#pools .name"), ["node-b2"]);
    let [found] = &browser.texts(".claim")[..] else { panic!("only the claim that matches is shown") };
    assert_has(found, "left by a scale-down");
    // Past the five links of the summary, and the six columns that sort.
    browser.press(&TAB.repeat(12));
    browser.press(ENTER);
    assert_has(&browser.texts(".details").concat(), "Read from topolvm");
    assert_eq!(browser.console(), json!([]));
}

#[test]
fn a_long_table_sorts_keeps_the_focus_and_prints_whole() {
    let browser = open(&dump_of(nodes((1..=300).map(|gib| gib * GI))));
    let press_on = |selector: &str| {
        browser.evaluate(&format!("document.querySelector('{selector}').focus()"));
        browser.press(ENTER);
    };
    press_on("#pools th:nth-child(6) button");
    assert_eq!(browser.texts("#pools .name")[..2], ["n299", "n298"]);
    press_on("#pools table + .more");
    assert_eq!(browser.evaluate("document.activeElement.querySelector('.name').innerText"), "n279");
    assert_eq!(browser.texts("#pools .name").len(), 220);
    browser.print();
    assert_eq!(browser.texts("#pools .name").len(), 300);
    assert_eq!(browser.console(), json!([]));
}

#[test]
fn it_fits_a_phone_in_light_and_in_dark() {
    let browser = open(&read(ZONES).replace("node-a1", &"long".repeat(40)));
    let backgrounds = ["light", "dark"].map(|scheme| {
        browser.emulate(360, scheme);
        assert_eq!(browser.evaluate("document.documentElement.scrollWidth <= innerWidth"), true);
        browser.evaluate("getComputedStyle(document.body).backgroundColor")
    });
    assert_ne!(backgrounds[0], backgrounds[1]);
}

#[test]
fn names_stay_text() {
    let rename = |dump: String, name: &str| dump.replace(name, &json!(format!("{name}{HOSTILE}")).to_string());
    let browser = open(&["node-b2", "zone-b", "local-ssd", "archive"].into_iter().fold(read(ZONES), rename));
    browser.evaluate("document.querySelectorAll('.name').forEach((it) => it.click())");
    for selector in ["#findings", ".name", ".claim", "#classes", "#losses"] {
        assert_has(&browser.texts(selector).concat(), HOSTILE);
    }
    assert_eq!(browser.evaluate("[document.images.length, document.scripts.length]"), json!([0, 2]));
    assert_eq!(browser.console(), json!([]));
}

#[test]
fn the_server_has_the_same_page() {
    let served = Served::start(ZONES);
    let without_time = |page: &str| page.split_once("\"healthy\"").map(|(_, rest)| rest.to_owned()).unwrap();
    let own = berth(&format!("report --from {ZONES}")).exits(0);
    assert_eq!(without_time(&served.get("/report").body), without_time(&own));
    assert_eq!(without_time(&served.ask("report").exits(0)), without_time(&own));
}
