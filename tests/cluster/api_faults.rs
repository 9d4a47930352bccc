//! Whatever the API server does, Berth stays up, says that it cannot decide, and recovers by itself.

use serde_json::Value;

use crate::burst::{Burst, VOLUME_GI};
use support::berth::UNDECIDED;
use support::driver::Source;
use support::process::Signal;
use support::proxy::Fault;
use support::stage::{Setup, Stage};
use support::wait::wait_until;
use support::workload::Pod;

/// A new node with room for two volumes, and a pod that Berth is known to pass there.
struct Witness {
    node: String,
    pod: Pod,
    stored: Value,
}

impl Witness {
    fn prepare(stage: &Stage, name: &str) -> Self {
        stage.driver.add_node(name, 2 * VOLUME_GI);
        let pod = Pod::new(&format!("{name}-witness")).claim(VOLUME_GI).spec("schedulerName", "nobody");
        let stored = pod.create(&stage.api);
        wait_until("Berth to pass the node", || stage.berth.filter(&stored, &[name]).passed == [name]);
        Self { node: name.to_owned(), pod, stored }
    }

    /// The view of `resource` must show as stale in readiness, metrics and reasons, and nowhere else.
    fn sees_a_stale_view(&self, stage: &Stage, resource: &str) {
        let berth = &stage.berth;
        wait_until(&format!("the view of {resource} to be stale"), || {
            berth.metrics().value("berth_view_fresh", &[("kind", resource)]) == Some(0.0)
        });
        assert_eq!((berth.probe("/readyz"), berth.probe("/healthz")), (Some(503), Some(200)));
        assert_eq!(berth.metrics().value("berth_ready", &[]), Some(0.0));
        let verdict = berth.filter(&self.stored, &[&self.node]);
        assert!(verdict.passed.is_empty() && verdict.is_undecided(), "{verdict:?}");

        let mut without_claims = Pod::new("web").manifest;
        without_claims["metadata"]["namespace"] = "default".into();
        without_claims["metadata"]["uid"] = "5d3a1c52-7f0e-4b69-9c1d-2e8f6a4b7c90".into();
        assert_eq!(berth.filter(&without_claims, &[&self.node]).passed, [self.node.as_str()]);
    }
}

#[test]
fn a_driver_that_cannot_be_read_stops_no_scheduler_and_a_blind_berth_does() {
    let stage = Setup::new(Source::OpenEbsLvm).disks(&[100]).start();
    let probes = || ["/readyz", "/readyz/essential", "/readyz/leader"].map(|path| stage.berth.probe(path).unwrap());
    stage.account.revoke("lvmnodes");
    wait_until("only the driver's view to be stale", || probes() == [503, 200, 200]);
    Pod::new("db").claim(10).create(&stage.api);
    stage.refused("db", UNDECIDED);
    assert!(stage.berth.get("/v1/explain/default/db").body.contains("lvmnodes"));
    stage.account.revoke("persistentvolumeclaims");
    wait_until("every probe to fail", || probes() == [503; 3]);
}

/// Plays a fault that only Berth suffers. Pods that arrive meanwhile must wait, and fill the new node afterwards.
fn outlive(stage: &mut Stage, name: &str, resource: &str, begin: impl Fn(&Stage), end: impl Fn(&Stage)) {
    let witness = Witness::prepare(stage, name);
    begin(stage);
    witness.sees_a_stale_view(stage, resource);
    witness.pod.delete(&stage.api);
    let burst = Burst::submit(stage, name);
    stage.refused(&format!("{name}-0"), UNDECIDED);

    end(stage);
    stage.berth.wait_until_ready();
    burst.assert_fills_the_disks(stage);
}

fn outlive_proxy_fault(stage: &mut Stage, name: &str, fault: &Fault) {
    let begin = |stage: &Stage| stage.proxy().inject(fault.clone(), |_| true);
    outlive(stage, name, "persistentvolumeclaims", begin, |stage| stage.proxy().heal());
}

#[test]
fn the_api_server_answers_with_errors() {
    let mut stage = Setup::new(Source::TopoLvm).proxied().start();
    for status in [429, 500, 503, 410] {
        outlive_proxy_fault(&mut stage, &format!("status-{status}"), &Fault::Status(status));
    }
}

#[test]
fn the_api_server_is_silent_on_open_connections() {
    let mut stage = Setup::new(Source::TopoLvm).proxied().start();
    outlive_proxy_fault(&mut stage, "silence", &Fault::Silence);
}

#[test]
fn the_api_server_is_stopped_and_restarted() {
    let mut stage = Setup::new(Source::TopoLvm).start();
    let witness = Witness::prepare(&stage, "n0");
    stage.plane.api_server.kill();
    witness.sees_a_stale_view(&stage, "nodes");
    wait_until("the scheduler's liveness probe to pass", || stage.berth.probe("/readyz/leader") == Some(200));

    stage.plane.restart_api_server();
    witness.pod.delete(&stage.api);
    stage.berth.wait_until_ready();
    Burst::submit(&stage, "pod").assert_fills_the_disks(&stage);
}

#[test]
fn the_api_server_is_down_when_berth_starts() {
    let mut stage = Setup::new(Source::TopoLvm).start_without_scheduler();
    let witness = Witness::prepare(&stage, "n0");
    stage.plane.api_server.kill();
    stage.berth.process.restart();
    wait_until("Berth to listen", || stage.berth.probe("/healthz").is_some());
    witness.sees_a_stale_view(&stage, "nodes");

    stage.plane.restart_api_server();
    witness.pod.delete(&stage.api);
    stage.berth.wait_until_ready();
    stage.start_scheduler();
    Burst::submit(&stage, "pod").assert_fills_the_disks(&stage);
}

#[test]
fn a_right_is_revoked_and_given_back() {
    let mut stage = Setup::new(Source::TopoLvm).start();
    let resource = "persistentvolumes";
    outlive(&mut stage, "revoked", resource, |stage| stage.account.revoke(resource), |stage| stage.account.restore());
}

#[test]
fn the_token_rotates() {
    let mut stage = Setup::new(Source::TopoLvm).disks(&[2 * VOLUME_GI]).start();
    stage.account.rotate_token(&stage.plane);
    Burst::submit(&stage, "pod").assert_fills_the_disks(&stage);
    stage.berth.wait_until_ready();
}

#[test]
fn etcd_hangs_while_watches_still_end_on_time() {
    let mut stage = Setup::new(Source::TopoLvm).disks(&[100]).start_without_scheduler();
    stage.plane.etcd.signal(Signal::STOP);
    wait_until("Berth to turn unready", || stage.berth.probe("/readyz") == Some(503));
    // The watches alone would have kept it ready.
    assert_eq!(stage.berth.metrics().value("berth_view_fresh", &[("kind", "namespaces")]), Some(0.0));
    assert_eq!(stage.berth.metrics().value("berth_view_fresh", &[("kind", "nodes")]), Some(1.0));
    stage.plane.etcd.signal(Signal::CONT);
    stage.berth.wait_until_ready();
}
