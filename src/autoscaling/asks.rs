//! Brings the asks in line with the nodes that are needed.
//!
//! An ask is open while the autoscaler should see it. It is closed when a node has come for it, and stays, so that nodes
//! which come in vain are counted. It goes when its pod no longer waits.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::prospect::Prospect;
use super::shape::Shape;
use crate::forecast::NewNode;
use crate::placement::index::Index;
use crate::placement::model::{AskNote, Autoscaler, Key, Name, Pod, ReservationPods, Set, Time, Uid};

/// As many nodes can be on their way at once.
pub const MOST_OPEN: usize = 10;
pub const MOST_IN_VAIN: u32 = 3;

#[derive(Debug)]
pub enum Step {
    /// It is made closed, so that it and the one that it replaces are never open together.
    Create(Key, AskNote, Box<Shape>),
    /// Opens or closes it.
    Update(Key, AskNote),
    Delete {
        key: Key,
        uid: Uid,
        /// The one that replaces it, and must have been made.
        successor: Option<Key>,
    },
}

pub fn asks_in(index: &Index) -> impl Iterator<Item = (&Pod, &AskNote)> {
    let is_own =
        |pod: &&Pod| pod.awaits_node() && index.policies().reservation_pods.are_believed_in(&pod.key.namespace);
    index.pods().values().filter_map(move |pod| Some((pod, pod.ask().filter(|_| is_own(&pod))?)))
}

pub(super) struct Asks<'a> {
    index: &'a Index,
    autoscaler: Autoscaler,
    /// The nodes that have a local claim, or are about to.
    in_use: Set<Name>,
    /// By the pod that each is for. One is taken out when it has been dealt with.
    left: BTreeMap<Key, (&'a Pod, &'a AskNote)>,
    open: usize,
    steps: Vec<Step>,
}

impl<'a> Asks<'a> {
    pub fn new(index: &'a Index, autoscaler: Autoscaler, in_use: Set<Name>) -> Self {
        let mut asks = Self { index, autoscaler, in_use, left: BTreeMap::new(), open: 0, steps: Vec::new() };
        for (pod, note) in asks_in(index).sorted_by_key(|(_, note)| note.generation) {
            let is_needed = index.pods().find(&note.asker()).is_some_and(Pod::awaits_node);
            let surplus =
                if is_needed { asks.left.insert(note.asker(), (pod, note)).map(|(older, _)| older) } else { Some(pod) };
            asks.steps.extend(surplus.map(|pod| Step::Delete { key: pod.key.clone(), uid: pod.uid, successor: None }));
        }
        asks
    }

    pub fn serve(&mut self, nodes: &[NewNode<'_>]) -> Vec<Prospect> {
        let name_of = |node: &NewNode<'_>| Some(self.index.nodes().get(node.starting?)?.node.name.clone());
        let starting = nodes.iter().map(name_of).collect_vec();
        let serve = |(node, own): (&NewNode<'_>, &Option<Name>)| {
            let ask = self.left.remove(&node.lead.key);
            let is_alike =
                |name: &&Name| self.index.nodes().find(name).is_some_and(|it| node.site.contains(&it.node.labels));
            match (own, starting.iter().flatten().find(is_alike)) {
                (Some(own), _) => {
                    self.update(ask, |note| AskNote { open: false, answer: Some(own.clone()), ..note });
                    Prospect::Starting(own.clone())
                }
                (None, Some(_)) if ask.is_some_and(|(_, note)| note.open) => {
                    self.open += 1;
                    Prospect::Asked(node.like.clone())
                }
                (None, Some(other)) => Prospect::Starting(other.clone()),
                (None, None) => self.ask_for(node, ask),
            }
        };
        nodes.iter().zip(&starting).map(serve).collect()
    }

    /// Closes those that no node is needed for. What withdraws comes before what asks, so the cap always holds.
    pub fn finish(mut self) -> Vec<Step> {
        std::mem::take(&mut self.left)
            .into_values()
            .for_each(|ask| self.update(Some(ask), |note| AskNote { open: false, ..note }));
        self.steps.sort_by_key(|step| matches!(step, Step::Update(_, note) if note.open));
        self.steps
    }

    fn ask_for(&mut self, node: &NewNode<'_>, ask: Option<(&Pod, &AskNote)>) -> Prospect {
        let newest_node = self.index.nodes().values().map(|it| it.node.created).max().unwrap_or(Time::LONG_AGO);
        let in_vain = ask.map_or(0, |(_, note)| note.in_vain.saturating_add(self.came_in_vain(node, note).into()));
        let settled = |open| move |note| AskNote { open, in_vain, newest_node, answer: None, ..note };
        let shape = match (Shape::of(self.index, self.autoscaler, node), ask) {
            (_, Some((pod, _))) if in_vain >= MOST_IN_VAIN => Err(Prospect::GivenUp(pod.key.to_string())),
            _ if self.open >= MOST_OPEN => Err(Prospect::Capped),
            (shape, _) => shape.ok_or(Prospect::NoLabel),
        };
        let shape = match shape {
            Ok(shape) => shape,
            Err(prospect) => {
                self.update(ask, settled(false));
                return prospect;
            }
        };
        let (pods, digest) = (&self.index.policies().reservation_pods, shape.digest());
        match (ask, pods.namespace()) {
            _ if *pods == ReservationPods::Ignored => return Prospect::NoRight,
            (Some((_, note)), _) if note.digest == digest => self.update(ask, settled(true)),
            (_, Some(namespace)) => {
                let generation = ask.map_or(0, |(_, note)| note.generation.wrapping_add(1));
                let note = settled(false)(AskNote {
                    generation,
                    ..AskNote::new(self.autoscaler, &node.lead.key, digest, newest_node)
                });
                let key = Key::new(namespace.clone(), &*format!("ask-{}-{generation}", Uid::derived(&node.lead.key)));
                self.steps.push(Step::Create(key.clone(), note.clone(), Box::new(shape)));
                self.steps.extend(ask.map(|(old, _)| Step::Delete {
                    key: old.key.clone(),
                    uid: old.uid,
                    successor: Some(key.clone()),
                }));
                self.steps.push(Step::Update(key, AskNote { open: true, ..note }));
            }
            (_, None) => {}
        }
        self.open += 1;
        if ask.is_some_and(|(_, note)| note.open) {
            Prospect::Asked(node.like.clone())
        } else {
            Prospect::ToBeAsked(node.like.clone())
        }
    }

    /// Whether a node that came for the ask has gone again, or stands empty.
    fn came_in_vain(&self, wanted: &NewNode<'_>, note: &AskNote) -> bool {
        let nodes = self.index.nodes().values().map(|it| &it.node).take_while(|_| note.open);
        let since = nodes.filter(|node| node.created > note.newest_node && wanted.site.contains(&node.labels));
        since.map(|node| &node.name).chain(&note.answer).any(|name| !self.in_use.contains(name))
    }

    fn update(&mut self, ask: Option<(&Pod, &AskNote)>, change: impl FnOnce(AskNote) -> AskNote) {
        let changed = ask.map(|(pod, note)| (pod, note, change(note.clone()))).filter(|(_, old, new)| *old != new);
        self.steps.extend(changed.map(|(pod, _, new)| Step::Update(pod.key.clone(), new)));
    }
}
