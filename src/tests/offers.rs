//! A pod's bytes are held on every passed node until the scheduler's choice is seen.

use super::*;
use crate::placement::effects::Effect;

/// `db` has been offered 60Gi on both nodes.
fn offered(db: Json) -> (Cluster, Json) {
    let mut cluster = Cluster::topolvm(&[100, 100]);
    let db = cluster.submit(db, "fast", 60);
    cluster.filter(&db);
    (cluster, db)
}

fn rooms(cluster: &mut Cluster) -> [u64; 2] {
    ["a", "b"].map(|node| cluster.room("fast", node))
}

#[test]
fn an_offer_holds_every_passed_node_until_the_pin() {
    let (mut cluster, _) = offered(pod("db"));
    assert_eq!(rooms(&mut cluster), [40, 40]);
    let next = cluster.submit(pod("next"), "fast", 60);
    assert_eq!(cluster.filter(&next), "on-offer on-offer");
    cluster.pin("db-data", "a");
    assert_eq!(cluster.open_offers(), 0);
    assert_eq!(cluster.filter(&next), "no-space ok");
}

#[test]
fn filter_waits_only_for_a_young_offer_that_is_in_the_way() {
    let (mut cluster, _) = offered(pod("db"));
    let (start, large) = (cluster.now, asking(&[("fast", 60)]));
    let small = cluster.submit(pod("small"), "fast", 10);
    assert_eq!((cluster.filter(&small), cluster.now), ("ok ok".into(), start));
    cluster.filter(&large);
    let later = cluster.now;
    assert!(later > start);
    assert_eq!((cluster.filter(&large), cluster.now), ("on-offer on-offer".into(), later));
}

#[test]
fn the_first_pin_narrows_the_rest_of_an_offer() {
    let mut cluster = Cluster::topolvm(&[100, 100]);
    cluster.put(claim("log", "fast", 20));
    let db = cluster.submit(pod("db").using(&["db-data", "log"]), "fast", 50);
    cluster.filter(&db);
    cluster.pin("db-data", "b");
    assert_eq!(rooms(&mut cluster), [100, 30]);
    cluster.restart();
    assert_eq!(rooms(&mut cluster), [100, 30]);
}

#[test]
fn a_nomination_narrows_an_offer() {
    let (mut cluster, db) = offered(pod("db"));
    cluster.put(db.nominated_to("b"));
    assert_eq!(rooms(&mut cluster), [100, 40]);
}

#[test]
fn an_offer_closes_once_its_attempt_is_over() {
    let endings: [(Step, u64); 5] = [
        (|it| it.delete(CLAIMS, "db-data"), 0),
        (|it| it.delete(PODS, "db"), 1),
        (|it| it.edit(PODS, "db", Json::terminating), 1),
        (|it| it.edit(PODS, "db", |pod| pod.unschedulable("no luck")), 1),
        (|_| {}, 30),
    ];
    for (index, (end, seconds)) in endings.into_iter().enumerate() {
        let (mut cluster, _) = offered(pod("db"));
        end(&mut cluster);
        cluster.wait(seconds);
        assert_eq!(rooms(&mut cluster), [100, 100], "ending {index}");
    }
}

#[test]
fn a_new_attempt_replaces_the_pods_offer() {
    let (mut cluster, db) = offered(pod("db"));
    assert_eq!(cluster.filter(&db), "ok ok");
    cluster.wait(1);
    assert_eq!(rooms(&mut cluster), [40, 40]);
}

#[test]
fn an_earlier_attempts_failure_does_not_close_an_offer() {
    let (mut cluster, db) = offered(pod("db").unschedulable("no luck"));
    cluster.put(db.label("touched", "yes"));
    cluster.wait(5);
    assert_eq!(rooms(&mut cluster), [40, 40]);
}

#[test]
fn an_offer_outlasts_its_time_for_a_pin_that_the_watch_has_not_shown() {
    let (mut cluster, _) = offered(pod("db"));
    cluster.put_unseen(cluster.get(CLAIMS, "db-data").pinned_to("a"));
    cluster.wait(60);
    assert_eq!(rooms(&mut cluster), [40, 100]);
    assert_eq!(cluster.reads, 16, "once when it ends, and every 2 s from then on");
}

#[test]
fn an_offer_stays_while_its_claims_cannot_be_read() {
    let (mut cluster, _) = offered(pod("db"));
    cluster.now = cluster.now + crate::placement::model::durations::OFFER_LIFE;
    let [Effect::ReadOffer(offer, _)] = cluster.state.effects(cluster.now)[..] else { panic!("no check is due") };
    cluster.state.offer_read(offer, cluster.now, None, cluster.now);
    assert_eq!(rooms(&mut cluster), [40, 40]);
    cluster.wait(3);
    assert_eq!(rooms(&mut cluster), [100, 100]);
}

#[test]
fn an_ephemeral_claim_that_appears_after_the_offer_fulfils_it() {
    let mut cluster = Cluster::topolvm(&[100, 100]);
    let job = pod_with("job", &[claim("template", "fast", 60)]);
    cluster.filter(&job);
    cluster.place(job, "fast", 60, "a");
    assert_eq!(rooms(&mut cluster), [40, 100]);
}

#[test]
fn a_replica_whose_pin_is_not_seen_yet_is_looked_up() {
    let (mut cluster, _) = offered(replica("one"));
    cluster.put_unseen(cluster.get(CLAIMS, "one-data").pinned_to("a"));
    cluster.wait(2);
    let two = cluster.submit(replica("two"), "fast", 1);
    assert_eq!(cluster.filter(&two), "anti-affinity ok");
}
