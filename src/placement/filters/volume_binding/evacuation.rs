//! Keeps a replica's successor off the node that `berth evacuate` is moving it from. That node may not be cordoned.

use super::{Tie, TieCause, VolumeReach, VolumeRequirements};
use crate::placement::filters::facts::Facts;
use crate::placement::model::{NODE_NAME, Name, NodeSelector, Operator, Requirement, Selector, Volume};

impl VolumeRequirements<'_> {
    /// An operator may number the successor's claims anew, so names are compared without their digits.
    pub(super) fn keep_off_evacuated_nodes(&mut self, namespace: &Name) {
        if !self.is_bound_by_reservations() {
            return;
        }
        let Facts { index, now, .. } = self.view.facts;
        for (note, unfinished) in index.volumes().being_evacuated(namespace).filter_map(Volume::unfinished_move) {
            let pattern = note.claim_key().without_ordinals();
            if now < unfinished.keeps_off_until
                && let Some(successor) = self.unbound.iter().find(|it| it.claim.without_ordinals() == pattern)
            {
                let elsewhere =
                    Requirement { key: NODE_NAME.clone(), operator: Operator::NotIn, values: vec![note.node.clone()] };
                self.ties.push(Tie {
                    claim: successor.claim.name.clone(),
                    place: VolumeReach::NodeSelector(NodeSelector::from_iter([Selector::from_iter([elsewhere])])),
                    cause: TieCause::Evacuation,
                });
            }
        }
    }
}
