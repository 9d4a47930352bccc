//! What `doctor` reads from reports alone.

use super::*;

const FINDING: &str = "TakesAMultiple/class/fast";

/// Runs volumes of these sizes on the nodes in turn, each of which lowers its report by a multiple.
fn findings_after(disks: &[u64], sizes: &[u64], multiple: f64, keeps_records: bool) -> Vec<String> {
    let (mut cluster, mut free) = (Cluster::topolvm(disks), disks.to_vec());
    cluster.rejects = if keeps_records { |_| false } else { |_| true };
    for (at, gib) in sizes.iter().enumerate() {
        let node = at % disks.len();
        cluster.run(pod(&format!("db-{at}")), "fast", *gib, NODE_NAMES[node]);
        cluster.wait(10);
        free[node] -= (*gib as f64 * multiple) as u64;
        cluster.report(NODE_NAMES[node], free[node]);
        cluster.wait(40);
    }
    cluster.findings()
}

#[test]
fn a_pool_that_falls_by_twice_each_volume_shows_a_mirror() {
    assert_eq!(findings_after(&[500], &[40, 10], 2.0, true), [FINDING]);
    assert_eq!(findings_after(&[500], &[40, 10], 1.0, true), [""; 0]);
}

#[test]
fn parity_takes_two_pools_to_show() {
    assert_eq!(findings_after(&[500], &[40], 1.5, true), [""; 0]);
    assert_eq!(findings_after(&[500, 300], &[40, 20], 1.5, true), [FINDING]);
}

#[test]
fn without_records_it_takes_three_equal_disks() {
    assert_eq!(findings_after(&[500, 500, 500], &[40, 20, 100], 2.0, false), [FINDING]);
    assert_eq!(findings_after(&[100, 100, 100], &[10, 30], 2.0, false), [FINDING]);
    assert_eq!(findings_after(&[460, 480], &[40, 20], 1.0, false), [""; 0]);
    assert_eq!(findings_after(&[500, 500, 500], &[40, 20, 100], 1.0, false), [""; 0]);
}

#[test]
fn a_lost_claim_is_named_without_a_pod() {
    let mut cluster = Cluster::topolvm(&[100]);
    cluster.put(claim("data", "fast", 10).spec(json!({"volumeName": "gone"})).phase("Lost"));
    assert_eq!(cluster.findings(), ["ClaimLost/claim/default/data"]);
}
