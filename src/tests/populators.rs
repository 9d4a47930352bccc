//! A populator fills a second claim, and then hands its volume to the first.

use super::*;

const UID: &str = "00000000-0000-4000-8000-000000000001";

fn with_target() -> (Cluster, String) {
    let mut cluster = Cluster::topolvm(&[100, 100]);
    let source = json!({"dataSourceRef": {"kind": "Download", "name": "corpus"}});
    cluster.put(claim("vm-data", "fast", 40).meta(json!({"uid": UID})).spec(source).pinned_to("a"));
    cluster.put(pod("vm"));
    (cluster, format!("populator/prime-{UID}"))
}

#[test]
fn the_two_claims_are_one_volume_from_start_to_end() {
    let (mut cluster, prime) = with_target();
    assert_eq!(cluster.room("fast", "a"), 60);
    cluster.put(claim(&prime, "fast", 40).pinned_to("a"));
    assert_eq!(cluster.room("fast", "a"), 60);
    cluster.provision(&prime);
    cluster.report("a", 60);
    cluster.wait(700);
    assert_eq!((cluster.room("fast", "a"), cluster.problems()), (60, vec![]));
    let target = json!({"claimRef": {"namespace": "default", "name": "vm-data", "uid": UID}});
    cluster.edit(VOLUMES, &format!("pv-prime-{UID}"), |volume| volume.spec(target));
    cluster.edit(CLAIMS, &prime, |claim| claim.phase("Lost"));
    assert_eq!((cluster.room("fast", "a"), cluster.problems()), (60, vec![]));
    cluster.delete(CLAIMS, &prime);
    assert_eq!(cluster.room("fast", "a"), 60);
}

#[test]
fn a_claim_that_only_has_such_a_name_pays_for_nothing_but_itself() {
    for (gib, node, room) in [(10, "a", 50), (40, "b", 60)] {
        let (mut cluster, prime) = with_target();
        cluster.put(claim(&prime, "fast", gib).pinned_to(node));
        assert_eq!(cluster.room("fast", "a"), room);
    }
}
