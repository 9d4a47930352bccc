//! A list finishes although pages are throttled or its token expires.

use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;

use support::api::{ApiError, NODES};
use support::driver::Source;
use support::kit::objects::{GI, node};
use support::proxy::{Call, Fault};
use support::stage::{Setup, Stage};
use support::wait::wait_until;

/// Three pages.
const COUNT: usize = 250;

fn with_many_nodes(setup: Setup) -> Stage {
    let mut stage = setup.proxied().start_without_scheduler();
    stage.berth.process.kill();
    (0..COUNT).for_each(|at| _ = stage.api.create(NODES, &node(&format!("n{at:03}")).reporting("ssd", 1).0));
    stage
}

fn is_later_page(call: &Call) -> bool {
    call.path == NODES && call.query.contains("continue=")
}

fn first_pages(stage: &Stage) -> usize {
    stage.proxy().calls(|call| call.path == NODES && !call.is_watch && !is_later_page(call)).len()
}

fn free_bytes(stage: &Stage) -> f64 {
    stage.berth.metrics().sum("berth_pool_reported_free_bytes", &[])
}

#[test]
fn a_throttled_page_is_asked_for_again() {
    let mut stage = with_many_nodes(Setup::new(Source::TopoLvm));
    let (before, was_refused) = (first_pages(&stage), AtomicBool::new(false));
    stage.proxy().intercept(move |call| {
        (is_later_page(call) && !was_refused.fetch_not(Ordering::Relaxed)).then_some(Fault::Status(429))
    });
    stage.berth.restart();
    assert_eq!((first_pages(&stage) - before, stage.proxy().calls(is_later_page).len()), (1, 4));
    assert_eq!(free_bytes(&stage), (COUNT as u64 * GI) as f64);
}

#[test]
fn a_list_that_outlives_its_token_finishes_and_misses_no_change() {
    let flags = &["--etcd-compaction-interval=1s", "--feature-gates=ListFromCacheSnapshot=false"];
    let mut stage = with_many_nodes(Setup::new(Source::TopoLvm).api_server_flags(flags));
    let (before, api, is_done) = (first_pages(&stage), stage.api.clone(), AtomicBool::new(false));
    stage.proxy().intercept(move |call| {
        if is_later_page(call) && !is_done.swap(true, Ordering::Relaxed) {
            // Nodes that have been listed, and one that has yet to be.
            ["n000", "n249"].into_iter().for_each(|name| api.delete(&format!("{NODES}/{name}")));
            api.patch(&format!("{NODES}/n001"), &json!({"metadata": node("n001").reporting("ssd", 11).0["metadata"]}));
            let page = || api.call("GET", &format!("{NODES}?{}", call.query), None);
            wait_until("the token to expire", || {
                page().as_ref().is_err_and(|error: &ApiError| error.status() == Some(410))
            });
        }
        None
    });
    stage.berth.restart();
    assert_eq!((first_pages(&stage) - before, free_bytes(&stage)), (1, ((COUNT as u64 + 8) * GI) as f64));
}
