//! Volumes whose data has gone with their node, or from it.
//!
//! A Node that is younger than its volumes has either been re-imaged or has only registered again. Only figures can
//! tell which, and one pod that has started from such a volume outweighs them.

use std::cell::OnceCell;

use itertools::Itertools;

use crate::placement::capacity::{Allocation, Payer, Pool, Showing};
use crate::placement::index::{Index, Locality, NodeEntry, PoolId, VolumeEntry, VolumeId};
use crate::placement::judge::Facts;
use crate::placement::model::{Bytes, CAPACITY_OBJECTS, Claim, Map, Name, Node, Pod, Role, Site, Volume};
use crate::quantity::human;

/// Sizes within one part in this many are those of equal disks.
const TOLERANCE: Bytes = 500;
const LIKE_PEERS: &str = "its pool is as free as the whole of those like it";

/// The proof that advice needs before it may speak of deleting a claim.
pub struct Loss<'a> {
    pub claim: &'a Claim,
    pub volume: &'a Volume,
    pub node: &'a Name,
    /// What shows that the node has been re-imaged. Without it, the node is gone.
    pub wiped: Option<&'static str>,
}

impl Loss<'_> {
    /// A node that is gone has left only the names that its volumes and claims give it.
    pub fn is_on(&self, node: &str) -> bool {
        **self.node == *node || (self.wiped.is_none() && names_of_node(self.claim, self.volume).any(|it| **it == *node))
    }

    pub fn advice(&self) -> String {
        let Self { claim: Claim { key, .. }, volume, node, wiped } = self;
        let condition = match wiped {
            Some(_) => "If the old disks cannot be put back",
            None => "Bring the node back. If its disks will never return",
        };
        format!(
            "{condition}, `berth release {node}` can delete claim {key} and then its pod. All data in volume {} ({}) is \
             then lost, and the pod starts with an empty one on a node that has room.",
            volume.name,
            human(volume.bytes.into())
        )
    }
}

fn names_of_node<'a>(claim: &'a Claim, volume: &'a Volume) -> impl Iterator<Item = &'a Name> {
    let listed = volume.site.iter().flat_map(Site::requirements).filter(|it| !it.is_regional());
    let (of_nodes, others): (Vec<_>, Vec<_>) =
        listed.partition(|it| it.key.contains("node") || it.key.contains("name"));
    let by_volume = if of_nodes.is_empty() { others } else { of_nodes }.into_iter().flat_map(|it| &it.values);
    claim.selected.iter().chain(by_volume)
}

/// The volumes that re-imaged nodes no longer have, each with what shows it.
#[derive(Default)]
pub struct Wiped(Map<VolumeId, &'static str>);

impl Wiped {
    pub fn find(facts @ Facts { index, capacity, .. }: Facts<'_>) -> Self {
        let (mut wiped, peers) = (Map::default(), OnceCell::new());
        for entry @ NodeEntry { node, pools, .. } in index.nodes().values() {
            for (id, pool) in capacity.pools(pools).filter(|(_, pool)| !node.unreachable && is_older(pool, node)) {
                let suspect = Suspect::new(facts, entry, id, pool);
                let volumes = suspect.old.iter().map(|(id, ..)| *id);
                wiped.extend(
                    suspect
                        .evidence(peers.get_or_init(|| Peers::new(facts)))
                        .into_iter()
                        .cartesian_product(volumes)
                        .map(|(why, id)| (id, why)),
                );
            }
        }
        Self(wiped)
    }

    pub fn bytes_in(&self, pool: &Pool) -> Bytes {
        let allocations = pool.allocations.iter().take_while(|_| !self.0.is_empty());
        allocations.filter(|it| self.has(it.payer)).map(|it| Bytes::from(it.bytes)).sum()
    }

    pub fn has(&self, payer: Payer) -> bool {
        matches!(payer, Payer::Volume(id) if self.0.contains_key(&id))
    }

    pub fn loss_of<'a>(&self, index: &'a Index, claim: &'a Claim) -> Option<Loss<'a>> {
        if let Some(volume) = index.lost_volume(claim) {
            return Some(Loss { claim, volume, node: names_of_node(claim, volume).next()?, wiped: None });
        }
        let (id, entry) = index.volumes().of_claim(claim).filter(|_| !self.0.is_empty() && index.minds(claim))?;
        let node = &index.nodes().get(entry.home()?)?.node.name;
        Some(Loss { claim, volume: &entry.volume, node, wiped: Some(self.0.get(&id)?) })
    }

    /// Of nodes that are gone, too.
    pub fn losses<'a>(&self, index: &'a Index) -> impl Iterator<Item = Loss<'a>> {
        let of_wiped = self.0.keys().filter_map(|id| Some(index.claim_of(&index.volumes().get(*id)?.volume)?.1));
        index.claims().adrift().chain(of_wiped).filter_map(|entry| self.loss_of(index, &entry.claim))
    }
}

/// A pool on a node that is younger than some of its volumes.
struct Suspect<'a> {
    facts: Facts<'a>,
    node: &'a NodeEntry,
    id: PoolId,
    pool: &'a Pool,
    old: Vec<(VolumeId, &'a Volume, &'a Allocation)>,
}

impl<'a> Suspect<'a> {
    fn new(facts: Facts<'a>, node: &'a NodeEntry, id: PoolId, pool: &'a Pool) -> Self {
        let describe = |it: &'a Allocation| {
            let Payer::Volume(id) = it.payer else { return None };
            let VolumeEntry { volume, locality, .. } = facts.index.volumes().get(id)?;
            let is_old =
                it.volume().is_some() && volume.created < node.node.created && volume.created > Default::default();
            (is_old && *locality == Locality::Local && it.showing == Showing::Late && it.bytes > 0)
                .then_some((id, volume, it))
        };
        let allocations = facts.capacity.same_store(id).flat_map(|(_, pool)| &pool.allocations);
        Self { facts, node, id, pool, old: allocations.filter_map(describe).collect() }
    }

    fn users(&self) -> impl Iterator<Item = &Pod> {
        let index = self.facts.index;
        let claims = self.old.iter().filter_map(|(_, volume, _)| index.claim_of(volume));
        let users = claims.flat_map(|(_, entry)| index.pods().users_of(&entry.claim.key));
        users.filter(|pod| pod.node.as_ref() == Some(&self.node.node.name))
    }

    /// Whether the old volumes could be in another pool of the node, and the figure not theirs.
    fn may_be_elsewhere(&self) -> bool {
        let capacity = self.facts.capacity;
        let is_alias = |(_, pool): (_, &Pool)| pool.figure.as_ref().is_some_and(|figure| figure.role == Role::Alias);
        let store = || capacity.same_store(self.id);
        self.old.iter().any(|(.., it)| capacity.pools_of(it.payer).len() > 1)
            || (store().any(|(id, pool)| is_alias((id, pool)) && !pool.allocations.is_empty())
                && store().count() < self.node.pools.len())
    }

    fn evidence(&self, peers: &Peers<'_>) -> Option<&'static str> {
        let Facts { index, capacity, now, .. } = self.facts;
        let figure =
            self.pool.measured().filter(|figure| !figure.closed && !figure.is_thin() && figure.listing.is_none())?;
        let sizes = || self.old.iter().map(|(.., it)| Bytes::from(it.bytes));
        let (least, old) = (sizes().min()?, sizes().sum::<Bytes>());
        let store = || capacity.same_store(self.id).map(|(_, pool)| pool);
        // A volume that the figure has yet to show would look like one that has gone.
        let is_settled = store()
            .flat_map(|pool| &pool.allocations)
            .all(|it| it.volume().is_none_or(|own| now >= own.sized_at.max(self.node.node.created) + it.lag));
        if !is_settled || self.users().any(|pod| pod.started) || self.may_be_elsewhere() {
            return None;
        }
        let without = Bytes::from(figure.free) + store().map(|pool| pool.totals.volumes).sum::<Bytes>() - old;
        let margin = (least / 2).min(without / TOLERANCE);
        if let Some(size) = figure.size {
            return (Bytes::from(size) - without < least - margin)
                .then_some("its pool has too little in use to hold it");
        }
        // Without a size, the disk may just be larger than was thought. So it also takes a pod that fails to start.
        let key = &index.pools().get(self.id)?.key;
        let has_peer =
            |size: Bytes, with_volumes: bool| peers.has((&key.source, &key.name, with_volumes), size, margin);
        let any_peer = |size| has_peer(size, true) || has_peer(size, false);
        let recorded = |(.., it): &(_, _, &Allocation)| {
            it.payer.claim(index)?.record().filter(|it| it.time < self.node.node.created)?.pool_bytes
        };
        // A tenant can edit one record, so all must agree.
        let by_records =
            self.old.iter().all(|it| recorded(it).is_some_and(|size| (Bytes::from(size) - without).abs() < margin));
        if !self.users().any(Pod::is_active) || any_peer(without + old) {
            None
        } else if key.source == *CAPACITY_OBJECTS {
            // The driver may be thin, and only a peer with volumes shows that they take their whole size.
            has_peer(without, true).then_some(LIKE_PEERS)
        } else {
            by_records
                .then_some("its pool is as free as it would be without it")
                .or(any_peer(without).then_some(LIKE_PEERS))
        }
    }
}

/// A pool's source and name, and whether it has volumes.
type Sort<'a> = (&'a Name, &'a Name, bool);

/// The sizes of the pools that are not suspect themselves, in order.
struct Peers<'a>(Map<Sort<'a>, Vec<Bytes>>);

impl<'a> Peers<'a> {
    fn new(Facts { index, capacity, .. }: Facts<'a>) -> Self {
        let mut sizes = Map::<_, Vec<_>>::default();
        for NodeEntry { node, pools, .. } in index.nodes().values() {
            for (id, pool) in
                capacity.pools(pools).filter(|(_, pool)| pool.measured().is_some() && !is_older(pool, node))
            {
                let Some(key) = index.pools().get(id).map(|it| &it.key) else { continue };
                sizes.entry((&key.source, &key.name, pool.totals.volumes > 0)).or_default().push(pool.balance.size);
            }
        }
        sizes.values_mut().for_each(|sizes| sizes.sort());
        Self(sizes)
    }

    fn has(&self, sort: Sort<'a>, size: Bytes, margin: Bytes) -> bool {
        let nearest = self.0.get(&sort).and_then(|sizes| sizes.get(sizes.partition_point(|it| *it <= size - margin)));
        nearest.is_some_and(|it| *it < size + margin)
    }
}

/// Whether any of the pool's volumes is older than the Node.
fn is_older(pool: &Pool, node: &Node) -> bool {
    pool.allocations.iter().any(|it| it.volume().is_some_and(|volume| volume.sized_at < node.created))
}
