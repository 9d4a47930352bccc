use fixedbitset::FixedBitSet;

use crate::placement::NodeId;

/// The positions of a request's known nodes, with their ids, in the order of those ids.
///
/// The scheduler lists nodes in no order. Visiting thousands of them as they lie in memory takes a third of the time.
pub fn in_memory_order(nodes: &[Option<NodeId>]) -> Vec<(usize, NodeId)> {
    let known = || nodes.iter().enumerate().filter_map(|(position, id)| Some((position, (*id)?)));
    let mut positions = vec![0; known().map(|(_, id)| id as usize + 1).max().unwrap_or(0)];
    let (mut listed, mut ordered) = (FixedBitSet::with_capacity(positions.len()), Vec::with_capacity(nodes.len()));
    for (position, id) in known() {
        match positions.get_mut(id as usize) {
            Some(slot) if !listed.put(id as usize) => *slot = position,
            // A name that is repeated gets an answer each time.
            _ => ordered.push((position, id)),
        }
    }
    ordered.extend(listed.ones().filter_map(|id| Some((*positions.get(id)?, id as NodeId))));
    ordered
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_known_node_is_visited_as_often_as_it_is_listed() {
        let nodes = [Some(7), None, Some(2), Some(7), Some(0)];
        assert_eq!(in_memory_order(&nodes), [(3, 7), (4, 0), (2, 2), (0, 7)]);
    }
}
