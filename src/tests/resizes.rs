//! What the resizer says of a growth.

use super::*;

#[test]
fn a_growth_holds_what_it_will_come_to_and_one_that_was_refused_holds_nothing() {
    for (request, status, room, is_named) in [
        (300, "ControllerResizeInProgress", 200, false),
        (150, "ControllerResizeInProgress", 200, false),
        (300, "ControllerResizeInfeasible", 400, true),
        (300, "ControllerResizeFailed", 400, true),
        (150, "ControllerResizeInfeasible", 350, false),
        (300, "NodeResizeInfeasible", 200, true),
    ] {
        let mut cluster = Cluster::topolvm(&[500]);
        cluster.run(pod("db"), "fast", 100, "a");
        cluster.report("a", 400);
        let status =
            json!({"allocatedResources": {"storage": "300Gi"}, "allocatedResourceStatuses": {"storage": status}});
        cluster.edit(CLAIMS, "db-data", |claim| claim.requesting(request * GI).with(json!({"status": status})));
        let named = cluster.findings().contains(&"ResizeCannotFinish/claim/default/db-data".into());
        assert_eq!((cluster.room("fast", "a"), named), (room, is_named), "{request} {status}");
    }
}
