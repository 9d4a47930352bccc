//! The PodMonitor, the alerts and the dashboard, against promtool and a Prometheus that scrapes a real Berth.

use std::collections::BTreeSet;
use std::fs;
use std::process::Command;

use regex::Regex;
use serde_json::{Value, json};

use crate::rig::cluster::Cluster;
use crate::rig::helm::{CHART, Manifests};
use crate::rig::{each, run, text, yaml};
use support::api::PODS;
use support::http::{self, Reply};
use support::ports::Port;
use support::process::Process;
use support::programs::{debian_program, program};
use support::workload::{Pod, node_of, why_pending};

const ALERT_TESTS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/install/alerts.test.yaml");

#[test]
fn every_alert_fires_when_it_should() {
    run(Command::new(debian_program("prometheus", "promtool")).args(["test", "rules", ALERT_TESTS]), "").unwrap();

    let rules = yaml(&fs::read_to_string(format!("{CHART}/files/alerts.yaml")).unwrap());
    assert_eq!(monitored().get("PrometheusRule")["spec"], rules);
    let tests = yaml(&fs::read_to_string(ALERT_TESTS).unwrap());
    let cases = each(&tests["tests"]).flat_map(|test| each(&test["alert_rule_test"]));
    let fired = cases.filter(|case| case["exp_alerts"].is_array()).map(|case| text(&case["alertname"]));
    let alerts = each(&rules["groups"][0]["rules"]).map(|rule| text(&rule["alert"]));
    assert_eq!(fired.collect::<BTreeSet<_>>(), alerts.collect());
}

#[test]
fn every_alert_links_to_its_runbook() {
    const URL: &str = "https://wiki.example.com/runbooks";
    let manifests = Manifests::render(&json!({"monitoring": {"alerts": {"enabled": true, "runbooks": URL}}}), &[]);
    let mut alerts = Vec::new();
    for rule in each(&manifests.get("PrometheusRule")["spec"]["groups"][0]["rules"]) {
        alerts.push(text(&rule["alert"]));
        assert_eq!(rule["annotations"]["runbook_url"], format!("{URL}#{}", text(&rule["alert"]).to_lowercase()));
    }
    assert_eq!(captures(r"(?m)^## (\w+)$", include_str!("../../docs/runbooks.md")), alerts);
}

#[test]
fn the_dashboard_and_the_alerts_find_what_berth_exports() {
    let manifests = monitored();
    let mut cluster = Cluster::start(&[20]);
    cluster.roll_out(&json!({"scheduler": {"replicas": 1}}), 1);
    let prometheus = Prometheus::scrape(&mut cluster, manifests.get("PodMonitor"));
    for (name, size) in [("placed", 10), ("refused", 50)] {
        Pod::new(name).claim(size).spec("schedulerName", "berth").create(&cluster.api);
    }
    cluster.run_until("one pod to be placed and one refused", |Cluster { api, .. }| {
        node_of(api, "placed").is_some() && why_pending(&api.get(&format!("{PODS}/refused"))).is_some()
    });
    let mut expect = |query: &str, labels: &[&str]| {
        cluster.run_until(&format!("a result for {query} with the labels {labels:?}"), |_| {
            prometheus.query(query).iter().any(|series| labels.iter().all(|label| series["metric"][label].is_string()))
        });
    };

    let dashboard: Value = manifests.file("berth.json").parse().unwrap();
    let targets: Vec<_> = each(&dashboard["panels"]).flat_map(|panel| each(&panel["targets"])).collect();
    assert!(!targets.is_empty());
    for target in targets {
        let query = text(&target["expr"]).replace("$__rate_interval", "5m").replace("$__range", "1h");
        expect(&query.replace("$node", "node-0"), &captures(r"\{\{(\w+)\}\}", text(&target["legendFormat"])));
    }
    for variable in each(&dashboard["templating"]["list"]).filter(|variable| variable["type"] == "query") {
        let query = text(&variable["query"]);
        expect(captures(r"^label_values\((\w+),", query)[0], &captures(r", (\w+)\)$", query));
    }

    // No alert fires here, so it is each selector that must find something.
    for rule in each(&manifests.get("PrometheusRule")["spec"]["groups"][0]["rules"]) {
        let annotations = rule["annotations"].to_string();
        let selectors = captures(r"(berth_\w+(?:\{[^}]*\})?)", text(&rule["expr"]));
        assert!(!selectors.is_empty(), "{rule}");
        for selector in selectors {
            expect(selector, &captures(r"\$labels\.(\w+)", &annotations));
        }
    }
}

fn monitored() -> Manifests {
    let on = json!({"enabled": true});
    Manifests::render(&json!({"monitoring": {"podMonitor": on, "alerts": on, "dashboard": on}}), &[])
}

fn captures<'a>(pattern: &str, haystack: &'a str) -> Vec<&'a str> {
    Regex::new(pattern).unwrap().captures_iter(haystack).map(|found| found.get(1).unwrap().as_str()).collect()
}

struct Prometheus {
    _process: Process,
    port: Port,
    agent: ureq::Agent,
}

impl Prometheus {
    /// Scrapes what `monitor` selects, as the Prometheus Operator would arrange.
    fn scrape(cluster: &mut Cluster, monitor: &Value) -> Self {
        let pod = cluster.leading_pod();
        for (label, value) in monitor["spec"]["selector"]["matchLabels"].as_object().unwrap() {
            assert_eq!(pod.object["metadata"]["labels"][label], *value);
        }
        let endpoint = &monitor["spec"]["podMetricsEndpoints"][0];
        let job = json!({
            "job_name": "berth",
            "scrape_interval": "1s",
            "metrics_path": endpoint["path"],
            "static_configs": [{"targets": [format!("127.0.0.1:{}", pod.container("berth").port(&endpoint["port"]))]}],
        });

        let (folder, port) = (cluster.plane.folder(), Port::reserve());
        fs::write(folder.join("prometheus.yml"), json!({"scrape_configs": [job]}).to_string()).unwrap();
        let mut command = Command::new(program("prometheus", "2.34.0", "prometheus"));
        command.current_dir(folder).arg(format!("--web.listen-address={port}"));
        let agent = http::client(&cluster.plane.authority.certificate, None);
        Self { _process: Process::spawn("prometheus", folder, command), port, agent }
    }

    /// Empty while Prometheus starts.
    fn query(&self, query: &str) -> Vec<Value> {
        match Reply::read(self.agent.get(format!("http://{}/api/v1/query", self.port)).query("query", query).call()) {
            Ok(reply) if reply.status == 200 => each(&reply.json()["data"]["result"]).cloned().collect(),
            Ok(reply) if reply.status != 503 => panic!("{query}: {reply:?}"),
            _ => Vec::new(),
        }
    }
}
