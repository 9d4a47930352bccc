//! Berth has nothing to lose: SIGKILL at the worst moment costs only time.

use crate::burst::{Burst, DISKS};
use support::berth::NO_ROOM;
use support::driver::Source;
use support::kit::objects::RECORD;
use support::proxy::{Call, Fault};
use support::stage::Setup;
use support::wait::wait_until;
use support::workload::{Pod, claim_annotation, node_of};

#[test]
fn berth_is_killed_in_a_burst() {
    let mut stage = Setup::new(Source::TopoLvm).disks(&DISKS).start_without_scheduler();
    let burst = Burst::submit(&stage, "pod");
    stage.start_scheduler();
    // Once with offers open, and once with volumes that the reports do not show yet.
    wait_until("the first filter", || stage.berth.metrics().sum("berth_requests_total", &[("verb", "filter")]) > 0.0);
    stage.berth.restart();
    wait_until("some volumes", || stage.driver.volume_count() >= 10);
    stage.berth.restart();
    burst.assert_fills_the_disks(&stage);
}

#[test]
fn berth_is_killed_between_a_record_and_its_bind() {
    let mut stage = Setup::new(Source::TopoLvm).disks(&[100]).proxied().start();
    stage.proxy().inject(Fault::Silence, Call::is_binding);
    Pod::new("db").claim(60).create(&stage.api);
    wait_until("Berth to send the binding", || !stage.proxy().calls(Call::is_binding).is_empty());
    stage.berth.process.kill();
    assert!(claim_annotation(&stage.api, "db-0", RECORD).is_some(), "the record comes before the bind");
    assert_eq!(node_of(&stage.api, "db"), None);

    Pod::new("rival").claim(60).create(&stage.api);
    stage.proxy().heal();
    stage.berth.restart();
    assert_eq!(stage.placed("db"), "n0");
    stage.refused("rival", NO_ROOM);
    stage.driver.assert_no_try_on_a_full_disk();
}
