//! `berth report` in a real Chromium.

use itertools::Itertools;
use serde_json::json;

use crate::run::{assert_has, berth, from_dump, read};
use crate::served::Served;
use support::browser::{Browser, ENTER, TAB};
use support::wait::wait_for;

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

#[test]
fn it_shows_what_the_commands_say_and_loads_nothing() {
    let browser = open(&read(ZONES));
    let pools = berth(&format!("pools --from {ZONES}")).exits(0);
    let expected = rows(&pools).into_iter().map(|it| format!("{} {} {} of {} available", it[0], it[1], it[7], it[3]));
    let shown = browser.texts(".pool summary").into_iter().map(|text| text.split_whitespace().join(" "));
    assert_eq!(shown.sorted().collect_vec(), expected.collect_vec());

    let findings = berth(&format!("doctor -o json --from {ZONES}")).json()["findings"].take();
    let problems = findings.as_array().unwrap().iter().map(|it| it["problem"].as_str().unwrap());
    assert_eq!(browser.texts("#findings article p:nth-child(2)"), problems.collect_vec());
    assert_eq!(browser.texts("#pools h3").len(), 3);

    let largest = browser.texts("#largest b").remove(0);
    let too_large = berth(&format!("fit --class local-ssd --size 9Ti --from {ZONES}")).exits(1);
    assert_has(&too_large, &format!("The largest size that would is {largest}."));
    for (zone, status) in [("zone-a", 1), ("zone-b", 1), ("zone-c", 1)] {
        berth(&format!("plan --lose topology.kubernetes.io/zone={zone} --from {ZONES}")).exits(status);
    }
    assert_eq!(browser.texts("#losses h3")[0], "0 of 3 zones could be lost");
    assert_eq!(browser.evaluate("performance.getEntriesByType('resource').length"), 0);
    assert_eq!(browser.console(), json!([]));
}

#[test]
fn the_keyboard_finds_a_claim_and_opens_its_pool() {
    let browser = open(&read(ZONES));
    browser.press(&format!("{TAB}data-kafka-3"));
    assert_eq!(browser.texts(".pool .name"), ["node-b2 ssd"]);
    browser.press(&format!("{TAB}{ENTER}"));
    let claims = wait_for("the pool to open", || Some(browser.texts(".claim")).filter(|claims| !claims.is_empty()));
    assert_has(&claims.concat(), "left by a scale-down");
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
    browser.evaluate("document.querySelectorAll('details').forEach((it) => { it.open = true; })");
    wait_for("the pools to open", || browser.texts(".claim").pop());
    for selector in ["#findings", ".name", "#pools h3", ".claim", "#largest", "#losses"] {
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
