//! Nominates pods to the nodes that filter has found for them outside the scheduler's sample, and follows that up.

use super::effect::{Effect, Wake};
use crate::placement::index::{Event, Index, NodeId};
use crate::placement::model::durations::{STEERING, UNTIL_PREEMPTED, UNTIL_SEEN, UNTIL_STEERED};
use crate::placement::model::{Key, Map, Pod, Time, Uid};
use crate::placement::verbs::{Filtered, MaySteer, Target, VictimUids};

/// How many nodes one pod is steered to in vain within [`STEERING`]. The scheduler may have a filter that Berth lacks,
/// and the pod must then get its chance to preempt.
const MAX_TRIED: usize = 5;
/// How often one nomination is written. The attempt that filter has just failed may take it off again.
const MAX_WRITES: u8 = 5;
/// With this many pods steered, further ones are left to the scheduler's next sample.
const MAX_PODS: usize = 20_000;

/// A nomination that the scheduler has yet to take up.
struct Nomination {
    target: Target,
    since: Time,
    /// A later attempt has found no node. It is not written again, and only waits to be withdrawn.
    has_failed: bool,
    /// The scheduler has not called preempt since filter chose the target.
    awaits_preempt: bool,
    writes: u8,
    /// The pod's version at the last write, and the time of that write.
    written: Option<(u64, Time)>,
}

/// A pod that has been steered, and still has no node.
struct Steered {
    key: Key,
    /// When it was first steered.
    since: Time,
    /// The nodes that it was steered to, until the scheduler asks about one. Each has the time of that.
    tried: Vec<(NodeId, Time)>,
    /// Where it was steered to preempt, the victims that the scheduler chose in vain. It may have found none.
    chosen_victims: Vec<(NodeId, VictimUids)>,
}

#[derive(Default)]
pub struct Steering {
    pods: Map<Uid, Steered>,
    nominations: Map<Uid, Nomination>,
    /// A pod with a nomination has changed since the writes were last started.
    has_news: bool,
}

impl Steering {
    /// `None` if the pod has used up its tries for now.
    pub fn allowance(&self, pod: &Pod, now: Time) -> Option<MaySteer> {
        let Some(Steered { tried, chosen_victims, since, .. }) = self.pods.get(&pod.uid) else {
            let first = MaySteer { tried: Vec::new(), chosen_victims: Vec::new(), for_preference: true };
            return (self.pods.len() < MAX_PODS).then_some(first);
        };
        // An attempt that began before the nomination was written says nothing about its node.
        let unwritten = match pod.nominated() {
            Some(_) => None,
            None => self.nominations.get(&pod.uid).map(|it| it.target.node),
        };
        let recent = tried.iter().filter(|(node, at)| now < *at + STEERING && Some(*node) != unwritten);
        let tried = Vec::from_iter(recent.map(|(node, _)| *node));
        let for_preference = unwritten.is_some() && now < *since + UNTIL_STEERED;
        (tried.len() < MAX_TRIED).then(|| MaySteer { tried, chosen_victims: chosen_victims.clone(), for_preference })
    }

    /// Takes filter's answer about `nodes`.
    pub fn filtered(&mut self, pod: &Pod, nodes: &[Option<NodeId>], filtered: &Filtered, now: Time) {
        if let Some(Steered { tried, .. }) = self.pods.get_mut(&pod.uid) {
            tried.retain(|(node, at)| now < *at + STEERING && !nodes.contains(&Some(*node)));
        }
        if let Some(target) = filtered.target {
            let steered = self.pods.entry(pod.uid).or_insert_with(|| Steered {
                key: pod.key.clone(),
                since: now,
                tried: Vec::new(),
                chosen_victims: Vec::new(),
            });
            steered.tried.retain(|(node, _)| *node != target.node);
            steered.tried.push((target.node, now));
            let nomination =
                Nomination { target, since: now, has_failed: false, awaits_preempt: true, writes: 0, written: None };
            self.nominations.insert(pod.uid, nomination);
        } else if filtered.passes_some() {
            self.nominations.remove(&pod.uid);
        } else if let Some(nomination) = self.nominations.get_mut(&pod.uid) {
            nomination.has_failed = true;
            if nomination.target.needs_victims && pod.nominated().is_some() {
                // If the scheduler finds no victims there, it does not call preempt about the node.
                let node = nomination.target.node;
                self.note_victims(pod, node, VictimUids::new());
            }
        }
    }

    /// Whether the pod is on its way to a node where it need evict nobody.
    ///
    /// If preempt's `pod` has that nomination, the scheduler has tried the node in vain. The first call after filter is
    /// the exception: the scheduler reads the pod again before it preempts, so the nomination may have just arrived.
    pub fn has_free_node(&self, index: &Index, pod: &Pod) -> bool {
        self.nominations.get(&pod.uid).is_some_and(|Nomination { target, has_failed, awaits_preempt, .. }| {
            let was_tried = !awaits_preempt && index.nomination_of(pod) == Some(target.node);
            !target.needs_victims && !has_failed && !was_tried
        })
    }

    /// The scheduler is about to nominate the pod itself. A node to which it was steered to preempt has not failed it,
    /// and may be free in a moment.
    pub fn preempts(&mut self, pod: &Pod) {
        let target = self.nominations.remove(&pod.uid).map(|nomination| nomination.target);
        if let Some(Steered { tried, chosen_victims, .. }) = self.pods.get_mut(&pod.uid) {
            chosen_victims.clear();
            tried.retain(|(node, _)| target != Some(Target { node: *node, needs_victims: true }));
        }
    }

    /// Preempt has refused all of these candidates.
    pub fn cannot_preempt(&mut self, pod: &Pod, refused: &[(NodeId, VictimUids)]) {
        let Some(nomination) = self.nominations.get_mut(&pod.uid) else { return };
        nomination.awaits_preempt = false;
        if let Some((node, victims)) = refused.iter().find(|(node, _)| *node == nomination.target.node) {
            self.note_victims(pod, *node, victims.clone());
        }
    }

    fn note_victims(&mut self, pod: &Pod, node: NodeId, victims: VictimUids) {
        if let Some(Steered { chosen_victims, .. }) = self.pods.get_mut(&pod.uid) {
            chosen_victims.retain(|(other, _)| *other != node);
            chosen_victims.push((node, victims));
        }
    }

    /// Forgets a pod that no longer waits for a node.
    pub fn follow(&mut self, index: &Index, event: &Event) {
        let uid = match event {
            Event::Pod(id) if let Some(pod) = index.pods().get(*id) => {
                if pod.awaits_node() {
                    self.has_news |= self.nominations.contains_key(&pod.uid);
                    return;
                }
                pod.uid
            }
            Event::PodGone(pod) => pod.uid,
            _ => return,
        };
        self.pods.remove(&uid);
        self.nominations.remove(&uid);
    }

    pub fn has_work(&self) -> bool {
        self.has_news
    }

    /// The nominations to write, and those to withdraw because they have come to nothing.
    pub fn start_due(&mut self, index: &Index, now: Time) -> Vec<Effect> {
        self.has_news = false;
        let mut effects = Vec::new();
        self.nominations.retain(|uid, nomination| {
            let is_over = now >= nomination.since + STEERING;
            let pod = self.pods.get(uid).and_then(|steered| index.pods().find_with_uid(&steered.key, *uid));
            let Some(pod) = pod.filter(|pod| pod.awaits_node()) else {
                if is_over {
                    self.pods.remove(uid);
                }
                return !is_over;
            };
            let wake = Wake { object: pod.key.clone(), uid: *uid, if_version: Some(pod.version()) };
            if index.nomination_of(pod) == Some(nomination.target.node) {
                if is_over {
                    effects.push(Effect::Unmark(wake));
                }
            } else if nomination.start_write(index, pod, now)
                && let Some(entry) = index.nodes().get(nomination.target.node)
            {
                effects.push(Effect::Steer(wake, entry.node.name.clone()));
            }
            !is_over
        });
        effects
    }
}

impl Nomination {
    /// Whether to write it now. A write is guarded by the pod's version, so it fails if the scheduler writes first.
    fn start_write(&mut self, index: &Index, pod: &Pod, now: Time) -> bool {
        let is_under_way = self.written.is_some_and(|(version, at)| version == pod.version() && now < at + UNTIL_SEEN);
        // The scheduler's own nomination has victims behind it, and must not be replaced by one that needs more.
        let yields =
            self.target.needs_victims && (now < self.since + UNTIL_PREEMPTED || index.nomination_of(pod).is_some());
        if is_under_way || yields || self.has_failed || self.writes >= MAX_WRITES {
            return false;
        }
        self.writes += 1;
        self.written = Some((pod.version(), now));
        true
    }
}
