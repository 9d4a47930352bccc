//! The table of reservations, and the sum of their requests on each node.

use std::sync::OnceLock;

use derive_more::Deref;

use super::reservation::{Lookup, Reservation, ReservationId};
use crate::placement::index::NodeId;
use crate::placement::model::{Map, Requests, Selector, Set};
use crate::placement::store::{Table, Tag};

/// The requests that are reserved on one node. With these sums, filter checks each node once, and not each of the
/// thousands of pods that wait in a burst.
#[derive(Clone, Default)]
pub struct ReservedTotals {
    /// The requests of all reservations on the node, with each pod counted once.
    pub asked: Requests,
    /// The requests of the pods that filter has passed and the scheduler has sent to the node.
    pub sent: Requests,
    /// Some reservation is more than a pass.
    pub is_held: bool,
}

/// The table of reservations. Every change goes through it, so that the totals stay right.
#[derive(Clone, Default, Deref)]
pub(super) struct Register {
    #[deref]
    table: Table<Reservation>,
    /// An entry for each node with reserved room. It is emptied at any change, and derived again when it is asked for.
    reserved_totals: Map<NodeId, OnceLock<ReservedTotals>>,
}

impl Register {
    pub fn insert(&mut self, reservation: Reservation) -> ReservationId {
        let node = reservation.node_with_room();
        let id = self.table.insert(reservation);
        self.forget_totals(node);
        id
    }

    pub fn edit<T>(&mut self, id: ReservationId, change: impl FnOnce(&mut Reservation) -> T) -> Option<T> {
        let (before, result, after) =
            self.table.edit(id, |it| (it.node_with_room(), change(it), it.node_with_room()))?;
        self.forget_totals(before);
        if after != before {
            self.forget_totals(after);
        }
        Some(result)
    }

    pub fn remove(&mut self, id: ReservationId) {
        let node = self.table.remove(id).and_then(|it| it.node_with_room());
        self.forget_totals(node);
    }

    /// Indexes the label keys that these selectors search by.
    pub fn prepare_for<'a>(&mut self, selectors: impl Iterator<Item = &'a Selector>) {
        self.table.prepare_for(selectors);
    }

    /// The reservations that hold requests on the node. `None` gives those whose node is not known yet.
    pub fn with_room_on(&self, node: Option<NodeId>) -> impl Iterator<Item = (&Reservation, &Requests)> {
        let near = self.tagged(Tag::of(Lookup::RoomOn(node))).filter(move |(_, it)| it.node() == node);
        near.filter_map(|(_, it)| Some((it, &**it.room.as_ref()?)))
    }

    /// The totals of each node with reserved room, in no order.
    pub fn reserved_totals(&self) -> impl Iterator<Item = (NodeId, &ReservedTotals)> {
        self.reserved_totals.iter().map(|(node, totals)| (*node, totals.get_or_init(|| self.derive_totals(*node))))
    }

    pub fn totals_on(&self, node: NodeId) -> Option<&ReservedTotals> {
        Some(self.reserved_totals.get(&node)?.get_or_init(|| self.derive_totals(node)))
    }

    fn derive_totals(&self, node: NodeId) -> ReservedTotals {
        let mut totals = ReservedTotals::default();
        let mut counted = Set::default();
        for (reservation, requests) in self.with_room_on(Some(node)) {
            match reservation.pass() {
                Some(_) => totals.sent.add(requests),
                None => totals.is_held = true,
            }
            if counted.insert(reservation.pod.uid) {
                totals.asked.add(requests);
            }
        }
        totals
    }

    fn forget_totals(&mut self, node: Option<NodeId>) {
        let Some(id) = node else { return };
        if self.with_room_on(node).next().is_some() {
            self.reserved_totals.insert(id, OnceLock::new());
        } else {
            self.reserved_totals.remove(&id);
        }
    }
}
