//! Brings the asks in line with the nodes that are needed.
//!
//! An ask is open while the autoscaler should see it. It is closed when a node has come for it, and stays, so that nodes
//! which come in vain are counted. It goes when its pod no longer waits, unless it has such a count.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::digests;
use super::placeholder_spec::PlaceholderSpec;
use super::prospect::{MAX_FAILED_SCALE_UPS, MAX_OPEN, Prospect};
use crate::placement::index::Index;
use crate::placement::model::durations::FAILED_ASK;
use crate::placement::model::{
    AskNote, Autoscaler, Key, Map, Name, NodeSelector, Pod, ReservationPods, Set, Time, Uid,
};
use crate::simulation::NewNode;

#[derive(Debug)]
pub enum AskStep {
    /// It is made closed, so that it and the one that it replaces are never open together.
    Create(Key, AskNote, Box<PlaceholderSpec>),
    /// Opens or closes it. With a resource version, a Berth whose view is behind changes nothing.
    Update(Key, AskNote, Option<u64>),
    Delete {
        key: Key,
        uid: Uid,
        /// The one that replaces it, and must have been made.
        successor: Option<Key>,
    },
}

type ScaleUpRequest<'a> = (&'a Pod, &'a AskNote);

pub fn asks_in(index: &Index) -> impl Iterator<Item = ScaleUpRequest<'_>> {
    let is_own =
        |pod: &&Pod| pod.awaits_node() && index.policies().reservation_pods.are_believed_in(&pod.key.namespace);
    index.pods().values().filter_map(move |pod| Some((pod, pod.ask().filter(|_| is_own(&pod))?)))
}

pub(super) struct ScaleUpRequests<'a> {
    index: &'a Index,
    autoscaler: Autoscaler,
    /// The nodes that have a local claim, or are about to.
    in_use: Set<&'a Name>,
    notes: Vec<&'a AskNote>,
    /// By the pod that each is for. One is taken out when it has been dealt with.
    left: BTreeMap<Key, ScaleUpRequest<'a>>,
    /// By kind, the asks that are open and the nodes that came in vain.
    open: Map<Uid, usize>,
    counts: Map<Uid, u32>,
    newest_node: Time,
    steps: Vec<AskStep>,
}

impl<'a> ScaleUpRequests<'a> {
    pub fn new(index: &'a Index, autoscaler: Autoscaler, awaited: &'a [Name], now: Time) -> Self {
        let all = asks_in(index).sorted_by_key(|(_, note)| note.generation).collect_vec();
        let homes = index
            .claims()
            .values()
            .take_while(|_| !all.is_empty())
            .filter_map(|entry| Some(&index.home_of(entry)?.name));
        let in_use = Set::from_iter(homes.chain(awaited));
        let (mut left, mut steps) = (BTreeMap::new(), Vec::new());
        for (pod, note) in all.iter().copied() {
            let has_failed = note.answer.as_ref().map_or(note.failed_scale_ups > 0, |node| !in_use.contains(node));
            let is_recent = pod.pending.as_ref().and_then(|it| it.created).is_some_and(|at| now < at + FAILED_ASK);
            let is_needed = index.pods().find(&note.asker()).map_or(has_failed && is_recent, Pod::awaits_node);
            let surplus =
                if is_needed { left.insert(note.asker(), (pod, note)).map(|(older, _)| older) } else { Some(pod) };
            steps.extend(surplus.map(|pod| AskStep::Delete { key: pod.key.clone(), uid: pod.uid, successor: None }));
        }
        Self {
            index,
            autoscaler,
            in_use,
            notes: all.into_iter().map(|(_, note)| note).collect(),
            left,
            open: Map::default(),
            counts: Map::default(),
            newest_node: index.nodes().values().map(|it| it.node.created).max().unwrap_or(Time::LONG_AGO),
            steps,
        }
    }

    pub fn serve(&mut self, nodes: &[NewNode<'_>]) -> Vec<Prospect> {
        let index = self.index;
        let starting_for = |node: &NewNode<'_>| Some(&index.nodes().get(node.starting?)?.node);
        let starting = nodes.iter().filter_map(starting_for).collect_vec();
        let serve = |node: &NewNode<'_>| {
            let ask = self.left.remove(&node.lead.key);
            match (starting_for(node), starting.iter().find(|it| node.site.contains(&it.labels))) {
                (Some(own), _) => {
                    self.update(ask, |note| AskNote { open: false, answer: Some(own.name.clone()), ..note });
                    Prospect::Starting(own.name.clone())
                }
                (None, Some(_)) if ask.is_some_and(|(_, note)| note.open) => Prospect::Asked(node.like.clone()),
                (None, Some(other)) => Prospect::Starting(other.name.clone()),
                (None, None) => self.ask_for(node, ask),
            }
        };
        nodes.iter().map(serve).collect()
    }

    /// Closes those that no node is needed for. What withdraws comes before what asks, so the cap always holds.
    pub fn finish(mut self) -> Vec<AskStep> {
        for ask in std::mem::take(&mut self.left).into_values() {
            self.update(Some(ask), |note| AskNote { open: false, ..note });
        }
        self.steps.sort_by_key(|step| matches!(step, AskStep::Update(_, note, _) if note.open));
        self.steps
    }

    fn ask_for(&mut self, node: &NewNode<'_>, ask: Option<ScaleUpRequest<'_>>) -> Prospect {
        let kind = digests::of_node_kind(&node.site);
        let (failed_scale_ups, newest_node) = (self.failed_scale_ups(kind, &node.site), self.newest_node);
        let settled = |open| move |note| AskNote { open, failed_scale_ups, newest_node, answer: None, ..note };
        let placeholder = match self.open.get(&kind) {
            _ if failed_scale_ups >= MAX_FAILED_SCALE_UPS => Err(Prospect::GivenUp),
            Some(MAX_OPEN..) => Err(Prospect::Capped),
            _ => PlaceholderSpec::of(self.index, self.autoscaler, node).ok_or(Prospect::NoLabel),
        };
        let placeholder = match placeholder {
            Ok(placeholder) => placeholder,
            Err(prospect) => {
                self.update(ask, settled(false));
                return prospect;
            }
        };
        let (pods, digest) = (&self.index.policies().reservation_pods, digests::of_spec(&placeholder));
        match (ask, pods.namespace()) {
            _ if *pods == ReservationPods::Ignored => return Prospect::NoRight,
            (Some((_, note)), _) if note.digest == digest => self.update(ask, settled(true)),
            (_, Some(namespace)) => {
                let generation = ask.map_or(0, |(_, note)| note.generation.wrapping_add(1));
                let note = AskNote {
                    generation,
                    failed_scale_ups,
                    ..AskNote::new(self.autoscaler, &node.lead.key, kind, digest, newest_node)
                };
                let key = Key::new(namespace.clone(), &*format!("ask-{}-{generation}", Uid::derived(&node.lead.key)));
                self.steps.push(AskStep::Create(key.clone(), note.clone(), Box::new(placeholder)));
                self.steps.extend(ask.map(|(old, _)| AskStep::Delete {
                    key: old.key.clone(),
                    uid: old.uid,
                    successor: Some(key.clone()),
                }));
                self.steps.push(AskStep::Update(key, AskNote { open: true, ..note }, None));
            }
            // A command writes nothing.
            (_, None) => {}
        }
        *self.open.entry(kind).or_default() += 1;
        if ask.is_some_and(|(_, note)| note.open) {
            Prospect::Asked(node.like.clone())
        } else {
            Prospect::ToBeAsked(node.like.clone())
        }
    }

    /// A note counts one more if the nodes that came for it stand empty or have gone, and none once any is of use.
    fn failed_scale_ups(&mut self, kind: Uid, site: &NodeSelector) -> u32 {
        *self.counts.entry(kind).or_insert_with(|| {
            let alike = self.index.nodes().values().map(|it| &it.node).filter(|it| site.contains(&it.labels));
            let alike = alike.collect_vec();
            let newest = alike.iter().map(|it| it.created).max();
            let newest_in_use = alike.iter().filter(|it| self.in_use.contains(&it.name)).map(|it| it.created).max();
            let count = |note: &&AskNote| {
                let (since, answer) = (Some(note.newest_node), note.answer.as_ref());
                match newest_in_use > since || answer.is_some_and(|name| self.in_use.contains(name)) {
                    true => 0,
                    false => {
                        note.failed_scale_ups.saturating_add((answer.is_some() || (note.open && newest > since)).into())
                    }
                }
            };
            self.notes.iter().filter(|note| note.kind == kind).map(count).max().unwrap_or(0)
        })
    }

    fn update(&mut self, ask: Option<ScaleUpRequest<'_>>, change: impl FnOnce(AskNote) -> AskNote) {
        let changed = ask.map(|(pod, note)| (pod, note, change(note.clone()))).filter(|(_, old, new)| *old != new);
        self.steps.extend(changed.map(|(pod, _, new)| AskStep::Update(pod.key.clone(), new, Some(pod.version()))));
    }
}
