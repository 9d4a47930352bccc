//! Nodes that seem to have been re-imaged.
//!
//! A Node that is younger than its volumes has either been re-imaged or has only registered again. Its pool's reported
//! capacity can make the first likely, but never certain, so what is found here is reported and allows no delete.
//!
//! For example, a young Node has one old volume of 300Gi and reports 1000Gi free. If the pools of its peers hold 1000Gi
//! in all, the volume is probably gone. But the disk may as well hold 1300Gi, and any of these shows that it does: a
//! pod has mounted the volume, a peer holds 1300Gi, the claim's record says 1300Gi, or the driver counts the volume.

use std::cell::OnceCell;

use crate::placement::capacity::{Allocation, AllocationOwner, Pool, ReportStatus};
use crate::placement::filters::Facts;
use crate::placement::index::{Locality, NodeEntry, PoolId, VolumeEntry, VolumeId};
use crate::placement::model::{Bytes, CAPACITY_OBJECTS, Map, Name, Node, Pod, ReportedCapacity, Role, Time, Volume};

/// Two pools count as equal disks if their sizes differ by less than the size divided by this.
const EQUAL_SIZE_DIVISOR: Bytes = 500;

/// The volumes that re-imaged nodes seem to have lost, each with the evidence as a phrase.
#[derive(Default)]
pub struct Reimages(Map<VolumeId, &'static str>);

impl Reimages {
    pub fn find(facts: Facts<'_>) -> Self {
        let mut signs = Map::default();
        let peers = OnceCell::new();
        for entry in facts.index.nodes().values().filter(|entry| !entry.node.unreachable) {
            for (id, pool) in facts.capacity.pools(&entry.pools) {
                if !has_volume_older_than(pool, &entry.node) {
                    continue;
                }
                let suspect = Suspect::new(facts, entry, id, pool);
                if let Some(sign) = suspect.sign(peers.get_or_init(|| PeerPools::new(facts))) {
                    signs.extend(suspect.old_volumes.iter().map(|old| (old.id, sign)));
                }
            }
        }
        Self(signs)
    }

    pub(super) fn volumes(&self) -> impl Iterator<Item = VolumeId> {
        self.0.keys().copied()
    }

    /// The evidence that the volume is gone. It completes "the node is younger than the volume, and".
    pub fn sign_for(&self, volume: VolumeId) -> Option<&'static str> {
        self.0.get(&volume).copied()
    }

    /// Whether the allocation is that of a volume which seems to be gone.
    pub fn has(&self, owner: AllocationOwner) -> bool {
        matches!(owner, AllocationOwner::Volume(id) if self.0.contains_key(&id))
    }

    /// What the volumes that seem to be gone would take in a pool.
    pub fn bytes_in(&self, pool: &Pool) -> Bytes {
        if self.0.is_empty() {
            return 0;
        }
        pool.allocations.iter().filter(|it| self.has(it.owner)).map(|it| Bytes::from(it.bytes)).sum()
    }
}

/// A pool on a node that is younger than some of its volumes.
struct Suspect<'a> {
    facts: Facts<'a>,
    node: &'a NodeEntry,
    id: PoolId,
    pool: &'a Pool,
    old_volumes: Vec<OldVolume<'a>>,
}

/// A local volume that is older than its Node, and that the reported capacity would show if it were there.
struct OldVolume<'a> {
    id: VolumeId,
    volume: &'a Volume,
    allocation: &'a Allocation,
}

impl<'a> Suspect<'a> {
    fn new(facts: Facts<'a>, node: &'a NodeEntry, id: PoolId, pool: &'a Pool) -> Self {
        let as_old_volume = |allocation: &'a Allocation| {
            let AllocationOwner::Volume(id) = allocation.owner else { return None };
            let VolumeEntry { volume, locality, .. } = facts.index.volumes().get(id)?;
            let is_old = Time::LONG_AGO < volume.created && volume.created < node.node.created;
            let lowers_free_bytes = allocation.volume().is_some()
                && (allocation.report_status == ReportStatus::Late && allocation.bytes > 0)
                && !facts.index.class_of_volume(volume)?.class.may_report_real_space;
            (is_old && *locality == Locality::Local && lowers_free_bytes).then_some(OldVolume {
                id,
                volume,
                allocation,
            })
        };
        let allocations = facts.capacity.same_store(id).flat_map(|(_, pool)| &pool.allocations);
        Self { facts, node, id, pool, old_volumes: allocations.filter_map(as_old_volume).collect() }
    }

    /// Why the old volumes seem to be gone, unless anything speaks against that.
    fn sign(&self, peers: &PeerPools<'_>) -> Option<&'static str> {
        let reported = self.pool.measured()?;
        if reported.closed || reported.is_thin() || reported.listing.is_some() || !self.is_settled() {
            return None;
        }
        let old_sizes = || self.old_volumes.iter().map(|old| Bytes::from(old.allocation.bytes));
        let smallest = old_sizes().min()?;
        let old_bytes: Bytes = old_sizes().sum();
        let size_if_intact = Bytes::from(reported.free) + self.store().map(|pool| pool.totals.volumes).sum::<Bytes>();
        let size_if_wiped = size_if_intact - old_bytes;
        let margin = (smallest / 2).min(size_if_wiped / EQUAL_SIZE_DIVISOR);

        let recorded_sizes = || self.old_volumes.iter().map(|old| self.size_recorded_before(old));
        let is_on_record = recorded_sizes().flatten().any(|size| (size - size_if_intact).abs() < smallest / 2);
        let is_mounted = self.users().any(|pod| pod.started);
        if is_mounted || is_on_record || self.is_counted_by_driver(reported) || self.may_be_in_another_pool() {
            return None;
        }
        if let Some(stated_size) = reported.size {
            let is_too_empty = Bytes::from(stated_size) - size_if_wiped < smallest - margin;
            return is_too_empty.then_some("its pool has too little in use to hold it");
        }

        // Without a stated size, the disk may just be larger than was thought. So it also takes a pod that cannot start.
        let key = &self.facts.index.pools().get(self.id)?.key;
        let peers_of_size = |size| peers.near(&key.source, &key.name, size, margin);
        if !self.users().any(Pod::is_active) || !peers_of_size(size_if_intact).is_empty() {
            return None;
        }
        let is_like_peers = if key.source == *CAPACITY_OBJECTS {
            // An unknown driver may be thin. Only a peer with sizeable volumes shows that they take their whole size.
            peers_of_size(size_if_wiped).iter().any(|peer| peer.volume_bytes > 2 * margin)
        } else if recorded_sizes().all(|size| size.is_some_and(|size| (size - size_if_wiped).abs() < margin)) {
            // A tenant can edit one record, so all must agree.
            return Some("its pool is as free as it would be without it");
        } else {
            !peers_of_size(size_if_wiped).is_empty()
        };
        is_like_peers.then_some("its pool is as free as the whole of those like it")
    }

    /// The pool, and the others that are surely the same disks.
    fn store(&self) -> impl Iterator<Item = &'a Pool> {
        self.facts.capacity.same_store(self.id).map(|(_, pool)| pool)
    }

    /// Whether the reported capacity has had time to show every volume. One that it has yet to show would look gone.
    fn is_settled(&self) -> bool {
        self.store().flat_map(|pool| &pool.allocations).all(|allocation| {
            let Some(volume) = allocation.volume() else { return true };
            self.facts.now >= volume.sized_at.max(self.node.node.created) + allocation.lag
        })
    }

    /// The pods on the node that use an old volume.
    fn users(&self) -> impl Iterator<Item = &Pod> {
        let index = self.facts.index;
        let claims = self.old_volumes.iter().filter_map(|old| index.claim_of(old.volume));
        let users = claims.flat_map(|(_, entry)| index.pods().users_of(&entry.claim.key));
        users.filter(|pod| pod.node.as_ref() == Some(&self.node.node.name))
    }

    /// The pool's size in the claim's record, if that was written before the Node registered again.
    fn size_recorded_before(&self, old: &OldVolume<'_>) -> Option<Bytes> {
        let record = old.allocation.owner.claim(self.facts.index)?.record()?;
        if record.time < self.node.node.created { record.pool_bytes.map(Bytes::from) } else { None }
    }

    /// Whether the driver's own count of volumes, or of bytes in use, covers all that Kubernetes has in the pool.
    fn is_counted_by_driver(&self, reported: &ReportedCapacity) -> bool {
        let volumes = || self.store().flat_map(|pool| &pool.allocations).filter(|it| it.volume().is_some());
        let bytes: Bytes = volumes().map(|it| Bytes::from(it.bytes)).sum();
        reported.volume_count as usize >= volumes().count()
            || Bytes::from(reported.used) >= bytes - bytes / EQUAL_SIZE_DIVISOR
    }

    /// Whether the old volumes could be in another pool of the node, so that this pool's report says nothing of them.
    fn may_be_in_another_pool(&self) -> bool {
        let is_used_alias = |pool: &Pool| {
            pool.reported.as_ref().is_some_and(|reported| reported.role == Role::Alias) && !pool.allocations.is_empty()
        };
        self.old_volumes.iter().any(|old| self.facts.capacity.pools_of(old.allocation.owner).len() > 1)
            || (self.store().any(is_used_alias) && self.store().count() < self.node.pools.len())
    }
}

/// The pools that are not suspect themselves, by source and name, in order of size.
struct PeerPools<'a>(Map<(&'a Name, &'a Name), Vec<PeerPool>>);

/// A pool whose size a suspect's is compared with.
struct PeerPool {
    size: Bytes,
    volume_bytes: Bytes,
}

impl<'a> PeerPools<'a> {
    fn new(Facts { index, capacity, .. }: Facts<'a>) -> Self {
        let mut peers = Map::<_, Vec<_>>::default();
        for NodeEntry { node, pools, .. } in index.nodes().values() {
            for (id, pool) in capacity.pools(pools) {
                let Some(entry) = index.pools().get(id) else { continue };
                if pool.measured().is_some() && !has_volume_older_than(pool, node) {
                    let peer = PeerPool { size: pool.balance.size, volume_bytes: pool.totals.volumes };
                    peers.entry((&entry.key.source, &entry.key.name)).or_default().push(peer);
                }
            }
        }
        for pools in peers.values_mut() {
            pools.sort_by_key(|pool| pool.size);
        }
        Self(peers)
    }

    /// The pools of this source and name whose size differs from `size` by less than `margin`.
    fn near(&self, source: &'a Name, name: &'a Name, size: Bytes, margin: Bytes) -> &[PeerPool] {
        let Some(pools) = self.0.get(&(source, name)) else { return &[] };
        let start = pools.partition_point(|pool| pool.size <= size - margin);
        let end = pools.partition_point(|pool| pool.size < size + margin);
        pools.get(start..end).unwrap_or_default()
    }
}

fn has_volume_older_than(pool: &Pool, node: &Node) -> bool {
    pool.allocations.iter().any(|it| it.volume().is_some_and(|volume| volume.sized_at < node.created))
}
