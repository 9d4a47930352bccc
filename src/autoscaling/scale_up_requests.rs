//! Brings the asks, the placeholder pods that request a scale-up, in line with the nodes that are needed.
//!
//! An ask is open while the autoscaler should see it. It is closed when a node has come for it, and stays, so that failed
//! scale-ups are counted. It goes when its pod no longer waits, unless it has such a count.
//!
//! For example, `db-0` needs 500Gi and gets an open ask with a count of 0. Node n1 comes, and the ask is closed with n1 as
//! its answer. n1 turns out to have only 400Gi and stays empty, so the ask opens again with a count of 1. At 3 it stays
//! closed. If a local claim lands on such a new node, the count is 0 again.

use std::collections::BTreeMap;

use itertools::Itertools;

use super::digests;
use super::placeholder_spec::PlaceholderSpec;
use super::prospect::{MAX_FAILED_SCALE_UPS, MAX_OPEN, Prospect};
use crate::placement::index::Index;
use crate::placement::model::durations::FAILED_SCALE_UP;
use crate::placement::model::{
    Autoscaler, Key, Map, Name, NodeSelector, Pod, ReservationPods, ScaleUpNote, Set, Time, Uid,
};
use crate::simulation::NewNode;

/// One write to an ask.
#[derive(Debug)]
pub enum ScaleUpStep {
    /// Creates the ask closed, so that it and the one that it replaces are never open together.
    Create(Key, ScaleUpNote, Box<PlaceholderSpec>),
    /// Opens or closes the ask. With a resource version, a Berth whose view is behind changes nothing.
    Update(Key, ScaleUpNote, Option<u64>),
    Delete {
        key: Key,
        uid: Uid,
        /// The ask that replaces this one, and must have been created first.
        successor: Option<Key>,
    },
}

impl ScaleUpStep {
    /// Deletes an ask that nothing replaces.
    pub(super) fn delete(ask: &Pod) -> Self {
        Self::Delete { key: ask.key.clone(), uid: ask.uid, successor: None }
    }
}

/// An ask's pod, and the note in its annotation.
type ScaleUpRequest<'a> = (&'a Pod, &'a ScaleUpNote);

/// The asks that have no node and are in a namespace where Berth trusts such pods to be its own.
pub fn scale_up_requests_in(index: &Index) -> impl Iterator<Item = ScaleUpRequest<'_>> {
    let is_own = |pod: &Pod| pod.awaits_node() && index.policies().reservation_pods.are_believed_in(&pod.key.namespace);
    index.pods().values().filter_map(move |pod| {
        let note = pod.scale_up_note()?;
        if is_own(pod) { Some((pod, note)) } else { None }
    })
}

/// One round's work on the asks: call `new`, then `serve` with the nodes that are needed, then `finish`.
pub(super) struct ScaleUpRequests<'a> {
    index: &'a Index,
    autoscaler: Autoscaler,
    /// The nodes that have a local claim, or are about to.
    in_use: Set<&'a Name>,
    notes: Vec<&'a ScaleUpNote>,
    /// The asks that this round has yet to deal with, by the pod that each is for.
    left: BTreeMap<Key, ScaleUpRequest<'a>>,
    /// How many asks this round leaves open, by kind of node.
    open: Map<Uid, usize>,
    /// A cache of `failed_scale_ups`, by kind of node.
    counts: Map<Uid, u32>,
    /// When the cluster's youngest node was created.
    newest_node: Time,
    steps: Vec<ScaleUpStep>,
}

impl<'a> ScaleUpRequests<'a> {
    /// Reads the asks, and deletes those that are no longer needed or have been replaced by a later generation.
    pub fn new(index: &'a Index, autoscaler: Autoscaler, awaited: &'a [Name], now: Time) -> Self {
        let all = scale_up_requests_in(index).sorted_by_key(|(_, note)| note.generation).collect_vec();
        let mut in_use = Set::default();
        // Without an ask, no scale-up can have failed, so the walk over all claims is skipped.
        if !all.is_empty() {
            in_use.extend(index.claims().values().filter_map(|entry| Some(&index.home_of(entry)?.name)));
        }
        in_use.extend(awaited);
        let mut left = BTreeMap::new();
        let mut steps = Vec::new();
        for (pod, note) in all.iter().copied() {
            let has_failed = note.answer.as_ref().map_or(note.failed_scale_ups > 0, |node| !in_use.contains(node));
            let is_recent = pod.pending.as_ref().and_then(|it| it.created).is_some_and(|at| now < at + FAILED_SCALE_UP);
            let is_needed = index.pods().find(&note.asker()).map_or(has_failed && is_recent, Pod::awaits_node);
            if !is_needed {
                steps.push(ScaleUpStep::delete(pod));
            } else if let Some((older, _)) = left.insert(note.asker(), (pod, note)) {
                steps.push(ScaleUpStep::delete(older));
            }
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

    /// Asks for each of the nodes, unless one of its kind is starting already. Returns one prospect for each.
    pub fn serve(&mut self, nodes: &[NewNode<'_>]) -> Vec<Prospect> {
        let index = self.index;
        let starting_for = |node: &NewNode<'_>| Some(&index.nodes().get(node.starting?)?.node);
        let starting = nodes.iter().filter_map(starting_for).collect_vec();
        let serve = |node: &NewNode<'_>| {
            let ask = self.left.remove(&node.lead.key);
            match (starting_for(node), starting.iter().find(|it| node.node_selector.contains(&it.labels))) {
                (Some(own), _) => {
                    self.update(ask, |note| ScaleUpNote { open: false, answer: Some(own.name.clone()), ..note });
                    Prospect::Starting(own.name.clone())
                }
                (None, Some(_)) if ask.is_some_and(|(_, note)| note.open) => Prospect::Asked(node.like.clone()),
                (None, Some(other)) => Prospect::Starting(other.name.clone()),
                (None, None) => self.ask_for(node, ask),
            }
        };
        nodes.iter().map(serve).collect()
    }

    /// Closes the asks that no node is needed for, and returns all writes. Those that open an ask come last, so that
    /// [`MAX_OPEN`] holds after each.
    pub fn finish(mut self) -> Vec<ScaleUpStep> {
        for ask in std::mem::take(&mut self.left).into_values() {
            self.update(Some(ask), |note| ScaleUpNote { open: false, ..note });
        }
        self.steps.sort_by_key(|step| matches!(step, ScaleUpStep::Update(_, note, _) if note.open));
        self.steps
    }

    /// Opens an ask for the node, unless a limit forbids it. `ask` is the one that the node's first pod has already.
    fn ask_for(&mut self, node: &NewNode<'_>, ask: Option<ScaleUpRequest<'_>>) -> Prospect {
        let kind = digests::of_node_kind(&node.node_selector);
        let failed_scale_ups = self.failed_scale_ups(kind, &node.node_selector);
        let newest_node = self.newest_node;
        let with_open = |open| move |note| ScaleUpNote { open, failed_scale_ups, newest_node, answer: None, ..note };
        let placeholder = if failed_scale_ups >= MAX_FAILED_SCALE_UPS {
            Err(Prospect::GivenUp)
        } else if self.open.get(&kind).is_some_and(|open| *open >= MAX_OPEN) {
            Err(Prospect::Capped)
        } else {
            PlaceholderSpec::of(self.index, self.autoscaler, node).ok_or(Prospect::NoLabel)
        };
        let placeholder = match placeholder {
            Ok(placeholder) => placeholder,
            Err(prospect) => {
                self.update(ask, with_open(false));
                return prospect;
            }
        };
        let reservation_pods = &self.index.policies().reservation_pods;
        if *reservation_pods == ReservationPods::Ignored {
            return Prospect::NoRight;
        }
        let digest = digests::of_spec(&placeholder);
        if ask.is_some_and(|(_, note)| note.digest == digest) {
            self.update(ask, with_open(true));
        } else if let Some(namespace) = reservation_pods.namespace() {
            // Only the server has a namespace to write to. A command creates nothing.
            let generation = ask.map_or(0, |(_, note)| note.generation.wrapping_add(1));
            let note = ScaleUpNote {
                generation,
                failed_scale_ups,
                ..ScaleUpNote::new(self.autoscaler, &node.lead.key, kind, digest, newest_node)
            };
            let key = Key::new(namespace.clone(), &*format!("ask-{}-{generation}", Uid::derived(&node.lead.key)));
            self.steps.push(ScaleUpStep::Create(key.clone(), note.clone(), Box::new(placeholder)));
            if let Some((old, _)) = ask {
                self.steps.push(ScaleUpStep::Delete {
                    key: old.key.clone(),
                    uid: old.uid,
                    successor: Some(key.clone()),
                });
            }
            self.steps.push(ScaleUpStep::Update(key, ScaleUpNote { open: true, ..note }, None));
        }
        *self.open.entry(kind).or_default() += 1;
        if ask.is_some_and(|(_, note)| note.open) {
            Prospect::Asked(node.like.clone())
        } else {
            Prospect::ToBeAsked(node.like.clone())
        }
    }

    /// How many scale-ups of this kind have failed in a row, by the ask with the highest count.
    ///
    /// An ask counts one more if the nodes that came for it are empty or have gone, and 0 once any of them is in use.
    fn failed_scale_ups(&mut self, kind: Uid, selector: &NodeSelector) -> u32 {
        *self.counts.entry(kind).or_insert_with(|| {
            let nodes = self.index.nodes().values().map(|entry| &entry.node);
            let alike = nodes.filter(|node| selector.contains(&node.labels)).collect_vec();
            let newest = alike.iter().map(|node| node.created).max();
            let newest_in_use =
                alike.iter().filter(|node| self.in_use.contains(&node.name)).map(|node| node.created).max();
            let count = |note: &&ScaleUpNote| {
                let since = Some(note.newest_node);
                if newest_in_use > since || note.answer.as_ref().is_some_and(|name| self.in_use.contains(name)) {
                    return 0;
                }
                let has_node_come = note.answer.is_some() || (note.open && newest > since);
                note.failed_scale_ups.saturating_add(has_node_come.into())
            };
            self.notes.iter().filter(|note| note.kind == kind).map(count).max().unwrap_or(0)
        })
    }

    /// Adds a write of the changed note, if there is an ask and `change` makes a difference.
    fn update(&mut self, ask: Option<ScaleUpRequest<'_>>, change: impl FnOnce(ScaleUpNote) -> ScaleUpNote) {
        let Some((pod, old)) = ask else { return };
        let new = change(old.clone());
        if new != *old {
            self.steps.push(ScaleUpStep::Update(pod.key.clone(), new, Some(pod.version())));
        }
    }
}
