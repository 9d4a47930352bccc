//! A workload that copies its data from its peers moves to other nodes.

use crate::rig::cluster::Cluster;
use crate::rig::workloads::{self, DATA_FILE, DB};
use support::wait::{wait_for, wait_until};

const REPLICAS: u32 = 3;

#[test]
fn every_replica_arrives_with_every_byte_while_a_majority_serves() {
    let cluster = Cluster::with_berth();
    let tools = &cluster.tools;
    let (old, new) = cluster.nodes.split_first().unwrap();
    let addresses = "jsonpath={.items[*].status.addresses[?(@.type==\"InternalIP\")].address}";
    let hosts = Vec::from_iter(tools.kubectl(&format!("get nodes --output={addresses}")).split(' ').map(String::from));
    tools.apply(cluster.nodes.iter().flat_map(|node| (1..REPLICAS).map(|number| workloads::volume(node, number))));
    tools.kubectl(&format!("cordon {}", new.join(" ")));
    tools.apply([workloads::copying_db(REPLICAS, &hosts)]);
    let fill = "exec db-0 -- dd if=/dev/urandom of=/data/seed bs=1M count=8";
    wait_until("db-0 to start", || tools.try_kubectl(fill).is_ok());
    tools.kubectl(&format!("exec db-0 -- busybox mv /data/seed {DATA_FILE}"));
    wait_until("the others to copy from it", || cluster.ready_pods(DB).len() == REPLICAS as usize);
    let digest_on = |pod: &str| tools.kubectl(&format!("exec {pod} -- busybox sha256sum {DATA_FILE}"));
    let digest = digest_on("db-0");
    assert!(cluster.pods(DB).iter().all(|pod| pod.node() == old));
    tools.kubectl(&format!("uncordon {}", new.join(" ")));

    let mut run = tools.berth_command(&format!("evacuate {old} --yes --timeout=80s")).spawn().unwrap();
    let status = wait_for("the evacuation to end", || {
        let ready = cluster.ready_pods(DB);
        assert!(ready.len() >= REPLICAS as usize - 1, "only {ready:?} serve");
        run.try_wait().unwrap()
    });
    assert!(status.success());

    let replicas = cluster.ready_pods(DB);
    assert_eq!(replicas.len(), REPLICAS as usize);
    for replica in replicas {
        assert_ne!(replica.node(), old);
        assert_eq!(digest_on(&replica.name), digest);
    }
    let volumes = tools.list("persistentvolumes");
    assert_eq!(volumes.iter().filter(|volume| volume["status"]["phase"] == "Released").count(), REPLICAS as usize);
}
