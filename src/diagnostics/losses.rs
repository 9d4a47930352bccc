//! Volumes whose data has gone with their node, or seems to have gone from it.

use super::reimages::Reimages;
use crate::placement::index::Index;
use crate::placement::model::{Claim, Name, NodeSelector, Volume};
use crate::quantity::human;

/// A bound claim whose data is lost, or seems to be. Only with this may advice speak of deleting a claim.
pub struct Loss<'a> {
    pub claim: &'a Claim,
    pub volume: &'a Volume,
    pub node: &'a Name,
    /// Why the node seems to have been re-imaged. Without this, the node is gone.
    pub reimage_sign: Option<&'static str>,
}

impl<'a> Loss<'a> {
    /// `None` unless the claim's node is gone or seems to have been re-imaged.
    pub fn of(index: &'a Index, reimages: &Reimages, claim: &'a Claim) -> Option<Self> {
        if let Some(volume) = index.lost_volume(claim) {
            return Some(Self { claim, volume, node: node_names(claim, volume).next()?, reimage_sign: None });
        }
        let (id, entry) = index.volumes().of_claim(claim)?;
        let sign = reimages.sign_for(id)?;
        if !index.manages(claim) {
            return None;
        }
        let node = &index.nodes().get(entry.home()?)?.node.name;
        Some(Self { claim, volume: &entry.volume, node, reimage_sign: Some(sign) })
    }

    pub fn all(index: &'a Index, reimages: &'a Reimages) -> impl Iterator<Item = Self> {
        let volumes = reimages.volumes().filter_map(|id| index.volumes().get(id));
        let on_reimaged_nodes = volumes.filter_map(|entry| Some(index.claim_of(&entry.volume)?.1));
        index.claims().adrift().chain(on_reimaged_nodes).filter_map(|entry| Self::of(index, reimages, &entry.claim))
    }

    /// A node that is gone has left only the names that its volumes and claims give it.
    pub fn node_names(&self) -> impl Iterator<Item = &'a Name> {
        node_names(self.claim, self.volume)
    }

    /// Tells the operator what to check, and which `berth release` command then applies.
    pub fn advice(&self) -> String {
        let Self { claim, volume, node, reimage_sign } = self;
        let (condition, flag) = match reimage_sign {
            Some(_) => ("Look at the node's disks. If they were wiped", " --reimaged"),
            None => ("Bring the node back. If its disks will never return", ""),
        };
        format!(
            "{condition}, `berth release {node}{flag}` can delete claim {} and then its pod, which starts with an \
             empty volume on another node. It keeps volume {} ({}), in case the data is not lost.",
            claim.key,
            volume.name,
            human(volume.bytes.into())
        )
    }
}

/// The claim's selected node, and then the values of the volume's node affinity that look like a node's name.
fn node_names<'a>(claim: &'a Claim, volume: &'a Volume) -> impl Iterator<Item = &'a Name> {
    let listed = volume.node_selector.iter().flat_map(NodeSelector::requirements).filter(|it| !it.is_regional());
    let (of_nodes, others): (Vec<_>, Vec<_>) =
        listed.partition(|requirement| requirement.key.contains("node") || requirement.key.contains("name"));
    let requirements = if of_nodes.is_empty() { others } else { of_nodes };
    let by_volume = requirements.into_iter().flat_map(|requirement| &requirement.values);
    claim.selected.iter().chain(by_volume)
}
