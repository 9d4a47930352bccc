//! The life of a release: install, upgrade and uninstall.

use std::time::Duration;

use serde_json::Value;
use ureq::Agent;
use ureq::tls::TlsConfig;

use crate::rig::cluster::{Cluster, WORKERS};
use crate::rig::release::{CHART, CHART_0_2_0};
use crate::rig::workloads::{self, DB};
use crate::rig::{BERTH_NAMESPACE, WORKLOAD_NAMESPACE};
use support::http::{Reply, crypto};
use support::ports::Port;
use support::process::Process;
use support::wait::{wait_for, wait_until};

#[test]
fn the_default_install_places_a_replica_marks_its_node_and_answers() {
    let cluster = Cluster::without_berth();
    // The namespace enforces the pod security profile `restricted`, so pods that break it would never be made.
    cluster.release().install(CHART);

    let replicas = cluster.start_db(workloads::db(1, "100m"));
    cluster.wait_for_marks(&replicas);

    let explanation = get_through_port_forward(&cluster, &format!("/v1/explain/{WORKLOAD_NAMESPACE}/db-0"));
    assert_eq!(explanation["node"], replicas[0].node(), "{explanation}");
    cluster.release().assert_no_restarts();
}

#[test]
fn an_upgrade_from_0_2_0_keeps_replicas_running_and_their_records() {
    let cluster = Cluster::without_berth();
    let release = cluster.release();
    release.install(CHART_0_2_0);
    let old_berths = release.pods();
    let replicas = cluster.start_db(workloads::db(WORKERS, "100m"));
    let records = || Vec::from_iter(replicas.iter().map(|replica| cluster.wait_for_record(replica)));
    let old_records = records();

    release.upgrade(CHART);
    assert!(release.pods().iter().all(|pod| !old_berths.contains(pod)), "the upgrade did not replace Berth's pods");
    // 0.2.0's chart sets no marks by default, so these show that the new pods and rights are at work.
    cluster.wait_for_marks(&replicas);
    assert_eq!(cluster.pods(DB), replicas);
    assert_eq!(records(), old_records);

    // The new release can place a replica that the old one recorded, and may write its record.
    cluster.tools.kubectl("delete pod db-0 --wait=false");
    cluster.assert_returns(&replicas[0]);
    cluster.wait_for_record(&cluster.pods(DB)[0]);
    release.assert_no_restarts();
}

#[test]
fn an_uninstall_removes_berth_and_leaves_the_workloads() {
    let mut cluster = Cluster::with_berth();
    let replicas = cluster.start_db(workloads::db(WORKERS, "100m"));
    let record = cluster.wait_for_record(&replicas[1]);
    // Helm does not know of reservation pods. A replica that cannot return keeps one in place.
    cluster.tools.kubectl(&format!("cordon {}", replicas[0].node()));
    cluster.tools.kubectl("delete pod db-0 --wait=false");
    wait_until("a reservation pod for db-0", || !cluster.release().reservation_pods().is_empty());
    let manifest = cluster.tools.helm(&["get", "manifest", "berth"], "");

    cluster.uninstall();
    wait_until("the chart's objects to go", || {
        let line = format!("get --namespace={BERTH_NAMESPACE} --filename=- --ignore-not-found --output=name");
        cluster.tools.kubectl_with_input(&line, &manifest).is_empty()
    });
    assert_eq!(cluster.release().reservation_pods(), []);
    assert_eq!(cluster.ready_pods(DB), replicas[1..]);
    assert_eq!(cluster.wait_for_record(&replicas[1]), record);
}

/// Asks as docs/troubleshooting.md does. Berth signs its own certificate, and kubectl verifies the tunnel.
fn get_through_port_forward(cluster: &Cluster, path: &str) -> Value {
    let port = Port::reserve();
    let line = format!("port-forward --namespace={BERTH_NAMESPACE} deployment/berth {}:8443", port.number());
    let mut tunnel = Process::spawn("port-forward", cluster.tools.folder(), cluster.tools.kubectl_command(&line));
    wait_until("the tunnel to open", || {
        tunnel.assert_running();
        tunnel.log().contains(&format!("Forwarding from {port}"))
    });

    let tls = TlsConfig::builder().unversioned_rustls_crypto_provider(crypto()).disable_verification(true).build();
    let config = Agent::config_builder().tls_config(tls).proxy(None).http_status_as_error(false);
    let client = config.timeout_global(Some(Duration::from_secs(60))).build().new_agent();
    // The pod behind the tunnel may be the one that stands by, and lag behind the leader.
    wait_for(&format!("an answer to {path}"), || {
        let reply = Reply::read(client.get(format!("https://{port}{path}")).call()).unwrap();
        (reply.status == 200).then(|| reply.json())
    })
}
