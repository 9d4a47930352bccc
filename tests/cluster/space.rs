//! No overcommit and no waste.

use std::thread::sleep;
use std::time::Duration;

use itertools::Itertools;

use support::audit::Audit;
use support::berth::NO_ROOM;
use support::driver::Source;
use support::stage::Setup;
use support::wait::{wait_for, wait_until};
use support::workload::{Pod, placements};

#[test]
fn both_claims_of_a_pod_must_fit_together() {
    // After one pod, a node still has room for either claim of the next, but not for both.
    let stage = Setup::new(Source::TopoLvm).disks(&[110; 4]).start();
    let pods: Vec<_> = (0..8).map(|index| Pod::new(&format!("pod-{index}")).claim(30).claim(40)).collect();
    for pod in &pods {
        pod.create(&stage.api);
    }

    let placed = wait_for("four pods to be placed", || Some(placements(&stage.api)).filter(|all| all.len() >= 4));
    for pod in pods.iter().filter(|pod| !placed.contains_key(pod.name())) {
        stage.refused(pod.name(), NO_ROOM);
    }
    assert_eq!(placed.values().sorted().collect_vec(), ["n0", "n1", "n2", "n3"]);
    assert_eq!(stage.driver.volume_count(), 8, "a waiting pod has a volume");
    stage.driver.assert_no_try_on_a_full_disk();
}

#[test]
fn churn_on_nearly_full_disks_leaves_no_pod_waiting_that_fits() {
    let stage = Setup::new(Source::TopoLvm).disks(&[100; 4]).start();
    let mut dice = fastrand::Rng::with_seed(7);
    let mut pods = Vec::new();
    for index in 0..40 {
        let pod = Pod::new(&format!("pod-{index}")).claim(dice.u64(1..=3) * 10);
        let pod = if dice.bool() { pod.claim(dice.u64(1..=3) * 10) } else { pod };
        pod.create(&stage.api);
        pods.push(pod);
        // Sixteen pods ask for about 480 of the 400Gi, so some always wait.
        if pods.len() > 16 {
            let leaving = wait_for("a pod to run", || {
                let running = placements(&stage.api);
                dice.choice(pods.iter().positions(|pod| running.contains_key(pod.name())).collect_vec())
            });
            pods.swap_remove(leaving).delete(&stage.api);
            sleep(Duration::from_millis(400));
        }
    }

    wait_until("every pod that fits to be placed", || {
        let audit = Audit::take(&stage.api, &stage.driver, &pods);
        audit.is_at_rest() && audit.waiting_although_they_fit().is_empty()
    });
    assert_eq!(Audit::take(&stage.api, &stage.driver, &pods).broken_rules(), [""; 0]);
    stage.driver.assert_no_try_on_a_full_disk();
}

#[test]
fn an_offer_that_nobody_takes_up_lapses() {
    let stage = Setup::new(Source::TopoLvm).disks(&[200, 15]).start();
    // No scheduler will ever act on this answer.
    let lost = Pod::new("lost").claim(10).spec("schedulerName", "nobody").create(&stage.api);
    wait_until("an offer on both nodes", || stage.berth.filter(&lost, &["n0", "n1"]).passed.len() == 2);
    assert_eq!(stage.berth.metrics().sum("berth_offers_open", &[]), 1.0);

    let names = (0..15).map(|index| format!("pod-{index}")).collect_vec();
    for name in &names {
        Pod::new(name).claim(10).prefer("n0").create(&stage.api);
    }
    for name in &names {
        assert_eq!(stage.placed(name), "n0");
    }

    // This needs the offered bytes, and nothing that the scheduler watches changes when the offer lapses.
    Pod::new("last").claim(50).create(&stage.api);
    assert_eq!(stage.placed("last"), "n0");
    wait_until("every offer to close", || stage.berth.metrics().value("berth_offers_open", &[]) == Some(0.0));
    stage.driver.assert_no_try_on_a_full_disk();
}
