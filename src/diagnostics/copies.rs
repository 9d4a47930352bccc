//! Whether the data of a claim has a copy that outlasts the loss of some nodes.
//!
//! Berth cannot know what an application replicates, but it can know when nothing does. A *copy* is a healthy replica
//! that the driver keeps on a node that stays, or a *peer*: a Ready pod of the same controller, whose own volumes stay.
//! Data without one is a *last copy*.
//!
//! For example, `db-0` and `db-1` have their volumes on nodes a and b. If a is lost, `db-1` is the copy of `db-0`. If b
//! is lost too, or `db-1` is not Ready, both claims are last copies.

use itertools::Itertools;

use super::locations::{Location, Locator};
use super::workloads::WorkloadId;
use crate::placement::filters::Facts;
use crate::placement::index::{ClaimEntry, ClaimId, Index, NodeId, VolumeId};
use crate::placement::model::{Claim, Key, Map, Node, Pod, Set, Time, Uid};

/// How many claims are listed as possible last copies. One loss can put every claim with unnamed replicas in doubt.
const MAX_UNCERTAIN_CLAIMS: usize = 3;

/// Where each claim's data is, and which pods could have a copy of it. One value serves any [`Outage`].
pub struct Copies {
    locations: Map<ClaimId, Location>,
    claims_by_node: Map<NodeId, Vec<ClaimId>>,
    /// The claims with a [`Location::Unnamed`], those with the fewest replicas first.
    unnamed: Vec<UnnamedReplicas>,
    peers: Map<WorkloadId, Vec<Peer>>,
    /// The last copies that `berth release` has kept. They have no claim any more.
    kept_by_node: Map<NodeId, Vec<VolumeId>>,
    nodes_down: Vec<NodeId>,
}

/// A claim whose replicas are on nodes that no object names. It sorts by `replicas` first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct UnnamedReplicas {
    replicas: u32,
    claim: ClaimId,
}

/// A Ready pod that has a claim of its own.
pub struct Peer {
    pub pod: Key,
    pub uid: Uid,
    claims: Vec<ClaimId>,
    /// When `berth release` last took a last copy from it, so that it started with nothing to copy from.
    emptied_at: Option<Time>,
    /// When the newest of its claims was made.
    created: Time,
}

/// When a claim's data was being served. A peer can have copied it only during that time.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Uptime {
    /// The claim's pod serves, so any Ready peer can have copied from it.
    Serving,
    /// Its pod is down. `until` is [`Time::NEVER`] if nothing says since when.
    Ended { from: Time, until: Time },
}

/// The nodes and pods that a simulation takes away.
#[derive(Clone, Copy)]
pub struct Outage<'a> {
    pub nodes: &'a Set<NodeId>,
    /// Pods that a manifest scales away.
    pub pods: &'a Set<Key>,
}

/// What becomes of a volume's data, or of all copies of it. From the best to the worst.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Survival {
    Stays,
    Unknown,
    Lost,
}

/// How the volumes of a workload's best peer fare in an outage.
enum BestPeer<'a> {
    Stays(&'a Peer),
    /// With `Unknown` if some peer may keep its volumes, and else with `Lost`.
    NoneStays(Survival),
}

impl BestPeer<'_> {
    fn survival(&self) -> Survival {
        match self {
            Self::Stays(_) => Survival::Stays,
            Self::NoneStays(survival) => *survival,
        }
    }
}

/// The data that an outage leaves without a copy.
#[derive(Default)]
pub struct DataLoss {
    pub last_copies: Vec<ClaimId>,
    /// Last copies that `berth release` has kept.
    pub kept: Vec<VolumeId>,
    /// A few of the claims that may be last copies.
    pub uncertain: Vec<ClaimId>,
}

impl Copies {
    pub fn new(facts: Facts<'_>) -> Self {
        let index = facts.index;
        let locator = Locator::new(facts);
        let mut locations = Map::default();
        let mut claims_by_node = Map::<_, Vec<_>>::default();
        let mut unnamed = Vec::new();
        for (id, entry) in index.claims().iter() {
            let Some(location) = locator.locate(entry) else { continue };
            for node in location.nodes() {
                claims_by_node.entry(*node).or_default().push(id);
            }
            if let Location::Unnamed { replicas, .. } = location {
                unnamed.push(UnnamedReplicas { replicas, claim: id });
            }
            locations.insert(id, location);
        }
        unnamed.sort();
        let healthy = index.pods().values().filter(|pod| is_serving(index, pod) && !pod.runs_once);
        let peers = healthy.filter_map(|pod| Some((WorkloadId::of_pod(index, pod)?, Peer::new(index, pod)?)));
        let kept = index.volumes().iter().filter(|(_, entry)| {
            entry.volume.kept_by_release().is_some_and(|note| note.last_copy) && !entry.volume.is_written_off()
        });
        let kept = kept.filter_map(|(id, entry)| Some((entry.home()?, id)));
        Self {
            locations,
            claims_by_node,
            unnamed,
            peers: peers.into_group_map().into_iter().collect(),
            kept_by_node: kept.into_group_map().into_iter().collect(),
            nodes_down: index.nodes().iter().filter(|(_, entry)| entry.node.is_down()).map(|(id, _)| id).collect(),
        }
    }

    /// The claims that have data on any of the nodes, each once.
    pub fn claims_on<'a>(&'a self, nodes: &'a [NodeId]) -> impl Iterator<Item = ClaimId> {
        nodes.iter().filter_map(|node| self.claims_by_node.get(node)).flatten().copied().unique()
    }

    /// Whether the outage takes some of the claim's data, and leaves none of it.
    pub fn is_volume_lost(&self, index: &Index, claim: ClaimId, outage: Outage<'_>) -> bool {
        let Some(location) = self.locations.get(&claim) else { return false };
        location.nodes().iter().any(|node| outage.nodes.contains(node))
            && self.survival_of_volume(index, claim, outage) == Survival::Lost
    }

    /// The data that is lost with `nodes`, which are among those of the outage.
    pub fn data_lost_with(&self, index: &Index, nodes: &[NodeId], outage: Outage<'_>) -> DataLoss {
        // A cache of `best_peer`: many claims of one workload may be lost, and most have the same uptime.
        let mut peer_survivals = Map::default();
        let mut survival_of = |id: ClaimId| {
            // A claim that is being deleted has been given up already.
            let is_wanted = |entry: &&ClaimEntry| is_lasting(&entry.claim) && !entry.claim.terminating;
            let Some(entry) = index.claims().get(id).filter(is_wanted) else { return Survival::Stays };
            let of_volume = self.survival_of_volume(index, id, outage);
            if of_volume == Survival::Stays {
                return Survival::Stays;
            }
            let Some(workload) = self.workload_of(index, &entry.claim) else { return of_volume };
            let of_peers = *peer_survivals
                .entry((workload, uptime_of(index, &entry.claim)))
                .or_insert_with_key(|(workload, uptime)| self.best_peer(index, workload, *uptime, outage).survival());
            of_volume.min(of_peers)
        };
        let mut loss = DataLoss::default();
        for id in self.claims_on(nodes) {
            if survival_of(id) == Survival::Lost {
                loss.last_copies.push(id);
            }
        }
        loss.kept.extend(nodes.iter().filter_map(|node| self.kept_by_node.get(node)).flatten());
        let nodes_out = outage.nodes.len() + self.nodes_down.len();
        let exposed = self.unnamed.iter().take_while(|unnamed| unnamed.replicas as usize <= nodes_out);
        let listed = Set::from_iter(loss.last_copies.iter().copied());
        let candidates =
            exposed.map(|unnamed| unnamed.claim).chain(self.claims_on(nodes)).filter(|id| !listed.contains(id));
        let uncertain = candidates.filter(|id| survival_of(*id) != Survival::Stays);
        loss.uncertain = uncertain.unique().take(MAX_UNCERTAIN_CLAIMS).collect();
        loss
    }

    /// A peer that has its volumes, for a claim whose own volume is out of reach.
    pub fn copy_of(&self, index: &Index, claim: &Claim, outage: Outage<'_>) -> Option<&Peer> {
        let workload = self.workload_of(index, claim)?;
        match self.best_peer(index, &workload, uptime_of(index, claim), outage) {
            BestPeer::Stays(peer) => Some(peer),
            BestPeer::NoneStays(_) => None,
        }
    }

    /// The workload whose pods could have a copy. An operator also owns claims that are no instance's, as for backups.
    /// So one without a pod must have had one by its record, or be named like a peer's.
    fn workload_of(&self, index: &Index, claim: &Claim) -> Option<WorkloadId> {
        if let Some(workload) = WorkloadId::using(index, claim) {
            return Some(workload);
        }
        let owner = WorkloadId::owning(claim)?;
        let had_pod = claim.record.as_ref().and_then(|record| record.pod.as_ref()).is_some_and(|pod| !pod.runs_once);
        let pattern = claim.key.without_ordinals();
        let of_peers = self.peers.get(&owner).into_iter().flatten().flat_map(|peer| &peer.claims);
        let mut of_peers = of_peers.filter_map(|id| index.claims().get(*id));
        (had_pod || of_peers.any(|other| other.claim.key.without_ordinals() == pattern)).then_some(owner)
    }

    /// Among the peers that can have copied data with this uptime, the one whose volumes fare best.
    fn best_peer(&self, index: &Index, workload: &WorkloadId, uptime: Uptime, outage: Outage<'_>) -> BestPeer<'_> {
        let peers = || self.peers.get(workload).into_iter().flatten();
        let is_untouched = |peer: &&Peer| match uptime {
            Uptime::Serving => true,
            Uptime::Ended { from, .. } => peer.emptied_at.is_none_or(|emptied| emptied < from),
        };
        // Peers that were all made after the data went down have had nothing to copy from.
        if let Uptime::Ended { until, .. } = uptime
            && peers().filter(is_untouched).all(|peer| peer.created > until)
        {
            return BestPeer::NoneStays(Survival::Lost);
        }
        let mut best = Survival::Lost;
        for peer in peers().filter(is_untouched).filter(|peer| !outage.pods.contains(&peer.pod)) {
            let of_volumes = peer.claims.iter().map(|claim| self.survival_of_volume(index, *claim, outage));
            match of_volumes.max().unwrap_or(Survival::Lost) {
                Survival::Stays => return BestPeer::Stays(peer),
                other => best = best.min(other),
            }
        }
        BestPeer::NoneStays(best)
    }

    /// What becomes of the claim's own volume, whatever its peers hold.
    fn survival_of_volume(&self, index: &Index, claim: ClaimId, outage: Outage<'_>) -> Survival {
        let node_of = |id: &NodeId| Some(&index.nodes().get(*id)?.node);
        match self.locations.get(&claim) {
            None => Survival::Stays,
            Some(Location::On(nodes)) => {
                let stays = |id: &NodeId| !outage.nodes.contains(id) && node_of(id).is_some_and(|it| !it.is_down());
                if nodes.iter().any(stays) { Survival::Stays } else { Survival::Lost }
            }
            Some(Location::Unnamed { replicas: 1, likely: Some(node), .. }) if outage.nodes.contains(node) => {
                Survival::Lost
            }
            Some(Location::Unnamed { replicas, within, .. }) => {
                let may_have_it =
                    |node: &&Node| within.as_ref().is_none_or(|node_selector| node_selector.contains(&node.labels));
                let count_hosts = |nodes: &mut dyn Iterator<Item = &NodeId>| {
                    nodes.filter_map(node_of).filter(may_have_it).take(*replicas as usize).count()
                };
                let lost = count_hosts(&mut outage.nodes.iter());
                let down = count_hosts(&mut self.nodes_down.iter().filter(|id| !outage.nodes.contains(id)));
                if lost > 0 && lost + down >= *replicas as usize { Survival::Unknown } else { Survival::Stays }
            }
        }
    }
}

impl Peer {
    /// `None` if all of the pod's claims are scratch or shared with its siblings, or if any is on its way out.
    fn new(index: &Index, pod: &Pod) -> Option<Self> {
        let entries = pod.claim_keys().filter_map(|key| index.claims().entry(&key));
        let entries = entries.filter(|(_, entry)| is_lasting(&entry.claim)).collect_vec();
        let is_sound = |ClaimEntry { claim, .. }: &ClaimEntry| {
            claim.volume.is_some() && index.volumes().of_claim(claim).is_some() && !claim.lost && !claim.terminating
        };
        let is_own = |ClaimEntry { claim, .. }: &ClaimEntry| {
            let is_sibling = |other: &Pod| other.uid != pod.uid && other.controller_ref == pod.controller_ref;
            !index.pods().users_of(&claim.key).any(|other| other.is_active() && is_sibling(other))
        };
        if !entries.iter().all(|(_, entry)| is_sound(entry)) || !entries.iter().any(|(_, entry)| is_own(entry)) {
            return None;
        }
        let notes = entries.iter().flat_map(|(_, entry)| index.volumes().release_notes_of(&entry.claim.key));
        Some(Self {
            pod: pod.key.clone(),
            uid: pod.uid,
            emptied_at: notes.filter(|note| note.last_copy).map(|note| note.time).max(),
            created: entries.iter().filter_map(|(_, entry)| entry.claim.created).max().unwrap_or(Time::LONG_AGO),
            claims: entries.into_iter().map(|(id, _)| id).collect(),
        })
    }
}

/// Whether the claim outlives its pod. An ephemeral volume is scratch, and so never a last copy.
pub fn is_lasting(claim: &Claim) -> bool {
    claim.owner.is_none()
}

/// Whether the pod is Ready on a node that is up. A pod stays Ready for a while after its node has gone or fallen silent.
pub(super) fn is_serving(index: &Index, pod: &Pod) -> bool {
    let node = pod.node.as_ref().and_then(|name| index.nodes().find(name));
    pod.is_healthy() && node.is_some_and(|entry| !entry.node.is_down())
}

fn uptime_of(index: &Index, claim: &Claim) -> Uptime {
    let users = || index.pods().users_of(&claim.key);
    if users().any(|pod| is_serving(index, pod)) {
        return Uptime::Serving;
    }
    // The data was down at each of these times at the latest.
    let down_by = |pod: &Pod| match &pod.node {
        Some(node) => index.nodes().find(node)?.node.not_ready_since,
        None => pod.pending.as_ref()?.created,
    };
    let home = index.claims().find(&claim.key).and_then(|entry| index.home_of(entry));
    let of_node = home.and_then(|node| node.not_ready_since);
    let of_record = claim.record.as_ref().and_then(|record| record.absent_since);
    let until = users().filter(|pod| !pod.runs_once).filter_map(down_by).chain(of_node).chain(of_record).min();
    Uptime::Ended { from: claim.created.unwrap_or(Time::LONG_AGO), until: until.unwrap_or(Time::NEVER) }
}
