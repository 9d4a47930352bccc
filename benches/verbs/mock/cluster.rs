//! Who lives in the cluster, and what its controllers, kubelets and storage driver do.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use uuid::Uuid;

use super::objects::{Kind, Object, Replica, Stateless, namespace_of, node_index, node_name};
use super::record;
use super::shapes::{CLAIM_BYTES, REPLICAS_A_SET};
use super::store::Store;
use support::kit::objects::{GI, SELECTED_NODE};

const REPLICAS_A_NODE: usize = 10;
const STATELESS_A_NODE: usize = 20;

pub struct Cluster {
    pub nodes: usize,
    pub(super) store: Mutex<Store>,
    /// The current pod in each place for a stateless one. Place `n` is on node `n % nodes`.
    stateless: Mutex<Vec<Stateless>>,
}

impl Cluster {
    /// A cluster that Berth has been scheduling for a day, so that every claim carries its record.
    pub fn new(nodes: usize, has_sets: bool) -> Self {
        let yesterday = now() - SignedDuration::from_hours(24);
        let stateless: Vec<_> = (0..nodes * STATELESS_A_NODE).map(Stateless).collect();
        let mut store = Store::new();
        let mut add = |object| _ = store.create(object, yesterday);
        add(Object::StorageClass);
        add(Object::CsiDriver);
        (0..=namespace_of(nodes * REPLICAS_A_NODE / REPLICAS_A_SET)).for_each(|index| add(Object::Namespace(index)));
        (0..nodes).for_each(|index| add(Object::Node { index, free: initially_free(index) }));
        (0..nodes * REPLICAS_A_NODE / REPLICAS_A_SET)
            .filter(|_| has_sets)
            .for_each(|set| add(Object::StatefulSet(set)));
        for &pod in &stateless {
            add(Object::StatelessPod { pod, node: Some(pod.0 % nodes), restarts: 0 });
        }
        for index in 0..nodes * REPLICAS_A_NODE {
            let (replica, node) = (existing_replica(index), index % nodes);
            let pool_size = initially_free(node) + REPLICAS_A_NODE as u64 * CLAIM_BYTES;
            let mut annotations = BTreeMap::from([record::annotation(replica, node, pool_size, yesterday)]);
            annotations.insert(SELECTED_NODE.to_owned(), node_name(node));
            annotations.extend(annotations_of_binding());
            add(Object::ReplicaPod { replica, node: Some(node), restarts: 0 });
            add(Object::Claim { replica, bound: true, annotations });
            add(Object::Volume { replica, node });
            add(Object::LogicalVolume { replica, node });
        }
        store.compact();
        Self { nodes, store: Mutex::new(store), stateless: Mutex::new(stateless) }
    }

    /// Whether the node has never had room for another claim.
    pub fn is_full(name: &str) -> bool {
        node_index(name).is_some_and(|index| initially_free(index) < CLAIM_BYTES)
    }

    /// Scales StatefulSets up by `count` pending replicas in all. Every tenth of these sets loses a running pod, so
    /// that only its claim's record keeps its place.
    pub fn scale_up(&self, count: usize) -> Vec<Replica> {
        let sets = self.nodes * REPLICAS_A_NODE / REPLICAS_A_SET;
        let replicas = (0..count).map(|index| Replica { set: index % sets, ordinal: REPLICAS_A_SET + index / sets });
        let mut store = self.store.lock();
        for replica in replicas.clone() {
            store.create(Object::Claim { replica, bound: false, annotations: BTreeMap::new() }, now());
            store.create(Object::ReplicaPod { replica, node: None, restarts: 0 }, now());
            if replica.set % 10 == 9 && replica.ordinal == REPLICAS_A_SET {
                store.delete(Kind::Pod, &Replica { ordinal: 0, ..replica }.pod_key());
            }
        }
        replicas.collect()
    }

    /// Creates a pending pod without claims, and returns it.
    pub fn submit_stateless_pod(&self) -> String {
        let pod = Stateless(self.nodes * STATELESS_A_NODE);
        self.store.lock().create(Object::StatelessPod { pod, node: None, restarts: 0 }, now()).json()
    }

    pub fn pod_json(&self, replica: Replica) -> String {
        self.store.lock().get(Kind::Pod, &replica.pod_key()).unwrap().json()
    }

    pub fn node_json(&self, index: usize) -> String {
        self.store.lock().get(Kind::Node, &node_name(index)).unwrap().json()
    }

    /// A running pod of low priority on the node, which is never replaced.
    pub fn victim_on(&self, node: usize) -> Uuid {
        self.stateless.lock()[node].uid()
    }

    pub fn is_bound(&self, replica: Replica) -> bool {
        let pod = self.store.lock().get(Kind::Pod, &replica.pod_key()).unwrap();
        matches!(pod.object, Object::ReplicaPod { node: Some(_), .. })
    }

    /// What the scheduler does once it has chosen.
    pub fn pin(&self, replica: Replica, node: &str) {
        annotate(&mut self.store.lock(), replica, SELECTED_NODE, node.to_owned());
    }

    /// What the driver and the volume controller do with a pinned claim.
    pub fn provision(&self, replica: Replica, node_name: &str) {
        let node = node_index(node_name).unwrap();
        let mut store = self.store.lock();
        store.create(Object::LogicalVolume { replica, node }, now());
        store.create(Object::Volume { replica, node }, now());
        store.update(Kind::Claim, &replica.claim_key(), |claim| {
            let Object::Claim { bound, annotations, .. } = claim else { unreachable!() };
            *bound = true;
            annotations.extend(annotations_of_binding());
        });
        store.update(Kind::Node, node_name, |node| {
            let Object::Node { free, .. } = node else { unreachable!() };
            *free = free.checked_sub(CLAIM_BYTES).expect("Berth passed a node whose disk is full");
        });
    }

    /// The number of changes so far, from any cause.
    pub fn changes(&self) -> u64 {
        self.store.lock().version()
    }

    /// Changes objects at random, one at a time and evenly spaced, until the task is dropped. Of ten changes, four are
    /// pods' statuses, two are the deletion and replacement of a stateless pod, two are nodes' free space and two are
    /// claims' annotations.
    pub async fn churn(self: Arc<Self>, changes_a_second: u32) {
        let mut random = fastrand::Rng::with_seed(1);
        let mut ticks = tokio::time::interval(Duration::from_secs(1) / changes_a_second);
        let mut unused = self.nodes * STATELESS_A_NODE + 1..;
        let mut place = 0;
        for step in (0..10).cycle() {
            ticks.tick().await;
            let replica = existing_replica(random.usize(..self.nodes * REPLICAS_A_NODE));
            let (mut store, mut stateless) = (self.store.lock(), self.stateless.lock());
            match step {
                0 | 5 => restart(&mut store, &replica.pod_key()),
                1 | 6 => shift_free_space(&mut store, random.usize(..self.nodes)),
                2 | 7 => annotate(&mut store, replica, "backup.example/last-run", now().to_string()),
                3 => {
                    place = random.usize(self.nodes..stateless.len());
                    store.delete(Kind::Pod, &stateless[place].key());
                }
                4 => {
                    let pod = Stateless(unused.next().unwrap());
                    stateless[place] = pod;
                    store.create(Object::StatelessPod { pod, node: Some(place % self.nodes), restarts: 0 }, now());
                }
                _ => restart(&mut store, &stateless[random.usize(..stateless.len())].key()),
            }
        }
    }
}

/// One pool in twenty is full, and one in twenty has room for a single claim, so that any open offer contends for it.
fn initially_free(node: usize) -> u64 {
    match node % 20 {
        0 => 4 * GI,
        10 => 14 * GI,
        _ => (200 + node as u64 * 37 % 1800) * GI,
    }
}

/// Consecutive replicas share a set and have consecutive nodes, which are in different zones.
fn existing_replica(index: usize) -> Replica {
    Replica { set: index / REPLICAS_A_SET, ordinal: index % REPLICAS_A_SET }
}

fn annotations_of_binding() -> [(String, String); 4] {
    [
        ("pv.kubernetes.io/bind-completed", "yes"),
        ("pv.kubernetes.io/bound-by-controller", "yes"),
        ("volume.beta.kubernetes.io/storage-provisioner", "topolvm.io"),
        ("volume.kubernetes.io/storage-provisioner", "topolvm.io"),
    ]
    .map(|(key, value)| (key.to_owned(), value.to_owned()))
}

fn annotate(store: &mut Store, replica: Replica, key: &str, value: String) {
    store.update(Kind::Claim, &replica.claim_key(), |claim| {
        let Object::Claim { annotations, .. } = claim else { unreachable!() };
        annotations.insert(key.to_owned(), value);
    });
}

fn restart(store: &mut Store, pod: &str) {
    store.update(Kind::Pod, pod, |pod| {
        let (Object::ReplicaPod { restarts, .. } | Object::StatelessPod { restarts, .. }) = pod else { unreachable!() };
        *restarts += 1;
    });
}

/// Something outside Kubernetes takes a gibibyte, or gives it back.
fn shift_free_space(store: &mut Store, node: usize) {
    store.update(Kind::Node, &node_name(node), |node| {
        let Object::Node { free, .. } = node else { unreachable!() };
        *free ^= GI;
    });
}

/// Kubernetes keeps whole seconds.
fn now() -> Timestamp {
    Timestamp::from_second(Timestamp::now().as_second()).unwrap()
}
