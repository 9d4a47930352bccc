//! Verdicts equal those of naive models: each pass is legal, and each refusal has a cause.

use itertools::Itertools;
use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use proptest::sample::select;

use super::*;
use crate::tests::seeded;

type Word = &'static str;
/// The zone of each node, if it has one.
type Zones = [Option<Word>; 4];

#[derive(Clone, Debug)]
struct Rule {
    key: Word,
    operator: Word,
    app: Word,
    everywhere: bool,
}

#[derive(Clone, Debug)]
struct Member {
    namespace: Word,
    app: Option<Word>,
    rule: Option<Rule>,
    node: usize,
    bound: bool,
}

impl Rule {
    fn json(&self) -> Value {
        let values = self.operator.ends_with("In").then_some([self.app]);
        let selector = json!({"matchExpressions": [{"key": "app", "operator": self.operator, "values": values}]});
        let namespaces = self.everywhere.then_some(json!({}));
        json!({"topologyKey": self.key, "labelSelector": selector, "namespaceSelector": namespaces})
    }

    fn matches(&self, member: &Member) -> bool {
        match self.operator {
            "In" => member.app == Some(self.app),
            "NotIn" => member.app != Some(self.app),
            "Exists" => member.app.is_some(),
            _ => member.app.is_none(),
        }
    }

    fn domain(&self, zones: &Zones, node: usize) -> Option<Word> {
        if self.key == HOSTNAME { Some(NODE_NAMES[node]) } else { zones[node] }
    }
}

impl Member {
    fn json(&self, name: &str) -> Json {
        pod(&format!("{}/{name}", self.namespace)).meta(json!({"labels": {"app": self.app}}))
    }

    fn wary(&self, name: &str) -> Json {
        self.rule.iter().fold(self.json(name), |pod, rule| pod.avoiding(rule.json()))
    }
}

fn zones() -> impl Strategy<Value = Zones> {
    proptest::array::uniform4(option::weighted(0.85, select(&["east", "west"][..])))
}

fn rule() -> impl Strategy<Value = Rule> {
    let operators = &["In", "In", "NotIn", "Exists", "DoesNotExist"][..];
    (select(&[HOSTNAME, ZONE][..]), select(operators), select(&["db", "web"][..]), any::<bool>())
        .prop_map(|(key, operator, app, everywhere)| Rule { key, operator, app, everywhere })
}

fn member() -> impl Strategy<Value = Member> {
    let app = option::weighted(0.8, select(&["db", "web"][..]));
    (select(&["default", "default", "shop"][..]), app, option::of(rule()), 0..4_usize, any::<bool>())
        .prop_map(|(namespace, app, rule, node, bound)| Member { namespace, app, rule, node, bound })
}

fn passes(zones: &Zones, placed: &[Member], json: fn(&Member, &str) -> Json, incoming: Json) -> Vec<bool> {
    let mut cluster = Cluster::topolvm(&[100; 4]);
    cluster.put(namespace("shop"));
    for (name, zone) in NODE_NAMES.iter().zip(zones) {
        cluster.edit(NODES, name, |it| it.meta(json!({"labels": {ZONE: zone}})));
    }
    for (index, member) in placed.iter().enumerate() {
        let put = if member.bound { Cluster::run } else { Cluster::place };
        put(&mut cluster, json(member, &format!("pod-{index}")), "fast", 1, NODE_NAMES[member.node]);
    }
    let incoming = cluster.submit(incoming, "fast", 1);
    cluster.verdict(&incoming).split(' ').map(|word| word == "ok").collect()
}

/// The driver gives each claim the group with the least free space that fits.
fn driver_fits_all(free: &[u64], claims: &[&u64]) -> bool {
    let mut free = free.to_vec();
    claims
        .iter()
        .all(|size| free.iter_mut().filter(|free| **free >= **size).min().map(|free| *free -= **size).is_some())
}

/// The changes that each watch delivers while `pods` get their volumes on node `a`, which holds 100Gi.
fn watches(pods: &[(u64, usize)], reported: usize) -> [Vec<Json>; 4] {
    let [mut nodes, mut claims, mut volumes, mut users] = [const { Vec::new() }; 4];
    let mut free = 100;
    for (index, (gib, progress)) in pods.iter().enumerate() {
        let (name, claim_name) = (format!("db-{index}"), format!("db-{index}-data"));
        let pinned = claim(&claim_name, "fast", *gib).pinned_to("a");
        claims.push(pinned.clone());
        users.push(replica(&name));
        if *progress >= 1 {
            let spec = json!({"claimRef": {"name": claim_name}, "persistentVolumeReclaimPolicy": "Delete"});
            volumes.push(volume(&name, "fast", *gib, "a").spec(spec));
            free -= gib;
            nodes.extend((index < reported).then(|| node("a").reporting("ssd", free)));
        }
        if *progress >= 2 {
            claims.push(pinned.spec(json!({"volumeName": name})));
            users.push(replica(&name).bound_to("a"));
        }
    }
    [nodes, claims, volumes, users]
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn anti_affinity_is_upstreams_as_if_every_pod_were_bound(
        zones in zones(), placed in vec(member(), 0..5), incoming in member(),
    ) {
        let forbids = |owner: &Member, other: &Member| owner.rule.as_ref().is_some_and(|rule| {
            let (own, others) = (rule.domain(&zones, owner.node), rule.domain(&zones, other.node));
            let covered = rule.everywhere || owner.namespace == other.namespace;
            covered && rule.matches(other) && own.is_some() && own == others
        });
        let legal = |node| {
            let incoming = Member { node, ..incoming.clone() };
            !placed.iter().any(|other| forbids(&incoming, other) || forbids(other, &incoming))
        };
        let actual = passes(&zones, &placed, Member::wary, incoming.wary("next"));
        prop_assert_eq!(actual, Vec::from_iter((0..4).map(legal)));
    }

    #[test]
    fn spread_is_upstreams_as_if_every_pod_were_bound(
        zones in zones(), placed in vec(member(), 0..10), incoming in member(), rule in rule(),
        max_skew in 1..3_usize, min_domains in 1..4_usize,
    ) {
        let counted = Vec::from_iter(placed.iter().filter(|it| it.namespace == incoming.namespace && rule.matches(it)));
        let count = |domain| counted.iter().filter(|it| rule.domain(&zones, it.node) == Some(domain)).count();
        let domains = Vec::from_iter((0..4).filter_map(|node| rule.domain(&zones, node)).unique());
        let least = if domains.len() < min_domains { 0 } else { domains.iter().map(|it| count(it)).min().unwrap() };
        let own = usize::from(rule.matches(&incoming));
        let left_to_scheduler = counted.iter().all(|it| it.bound);
        let within_skew = |domain| count(domain) + own <= least + max_skew;
        let legal = |node| left_to_scheduler || rule.domain(&zones, node).is_some_and(within_skew);
        let constraint = merged(rule.json(), json!({"maxSkew": max_skew, "minDomains": min_domains}));
        let actual = passes(&zones, &placed, Member::json, incoming.json("next").spreading(constraint));
        prop_assert_eq!(actual, Vec::from_iter((0..4).map(legal)));
    }

    #[test]
    fn claims_pass_exactly_if_the_driver_fits_them_in_every_order(
        free in vec(4..20_u64, 1..4), sizes in vec(1..10_u64, 1..6), pins in 0..3_usize,
    ) {
        let always_fit = |all: &[u64]| all.iter().permutations(all.len()).all(|order| driver_fits_all(&free, &order));
        let (pinned, asked) = sizes.split_at(pins.min(sizes.len() - 1));
        prop_assume!(always_fit(pinned));
        let groups = Vec::from_iter(["x", "y", "z"].iter().zip(&free).map(|(name, free)| group(name, *free, *free)));
        let lvm = class("lvm", "local.csi.openebs.io", json!({}));
        let mut cluster = Cluster::new("", [node("a"), lvm, lvm_node("a", &groups)]);
        for (index, gib) in pinned.iter().enumerate() {
            cluster.place(pod(&format!("pod-{index}")), "lvm", *gib, "a");
        }
        let pod = asking(&Vec::from_iter(asked.iter().map(|gib| ("lvm", *gib))));
        prop_assert_eq!(cluster.verdict(&pod) == "ok", always_fit(&sizes));
    }

    #[test]
    fn the_order_of_events_between_kinds_changes_no_verdict(
        pods in vec((1..25_u64, 0..3_usize), 1..5), reported in 0..5_usize, turns in vec(0..4_usize, 0..30),
    ) {
        let mut cluster = Cluster::topolvm(&[100, 100]);
        for (index, (gib, _)) in pods.iter().enumerate() {
            cluster.put(claim(&format!("db-{index}-data"), "fast", *gib));
            cluster.filter(&pod(&format!("db-{index}")));
        }
        let left = 100 - pods.iter().map(|(gib, _)| gib).sum::<u64>();
        let mut watches = watches(&pods, reported).map(Vec::into_iter);
        for turn in turns {
            let Some(object) = watches[turn].next() else { continue };
            cluster.put(object);
            prop_assert!(!cluster.verdict(&asking(&[("fast", left + 1)])).starts_with("ok"));
        }
        watches.into_iter().flatten().for_each(|object| cluster.put(object));
        prop_assert_eq!([cluster.room("fast", "a"), cluster.room("fast", "b")], [left, 100]);
        prop_assert_eq!(cluster.verdict(&asking(&[("fast", 1)]).label("app", "db")), "anti-affinity ok");
    }
}
