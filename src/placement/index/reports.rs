//! Files reports under their pools.

use super::changes::Event;
use super::objects::Index;
use super::parts::{PartEntry, PartKey};
use super::pools::{PoolEntry, PoolId, PoolReport};
use crate::placement::model::{
    CAPACITY_OBJECTS, DECLARED, Key, Kind, Name, NodeSelector, Part, PoolKey, Replication, Report, ReportedCapacity,
    Requirement, kinds,
};
use crate::placement::store::Tag;

impl Index {
    /// Adds the configured sizes that a node's own annotations do not override.
    pub(super) fn with_declared(&self, node: &Name, mut reports: Vec<Report>) -> Vec<Report> {
        for (class, bytes) in
            self.policies.classes.iter().filter_map(|(class, policy)| Some((class, policy.pool_size?)))
        {
            if !reports.iter().any(|report| report.pool.source == *DECLARED && report.pool.name == *class) {
                reports.push(Report::declared(node.clone(), class.clone(), bytes));
            }
        }
        reports
    }

    /// Replaces all that the object `from` reports. A pool that it no longer reports loses its report, but stays.
    pub(super) fn set_reports(&mut self, kind: Kind, from: &Key, reports: Vec<Report>) {
        let mut withdrawn = self.pools.reported_by(kind, from);
        if kind == kinds::CAPACITIES {
            self.as_sent.remove(from);
        }
        for sent in reports {
            let adjusted = if kind == kinds::CAPACITIES { self.adjusted(&sent) } else { None };
            let Report { pool: key, reported: capacity } = match adjusted {
                Some(adjusted) => {
                    self.as_sent.insert(from.clone(), sent);
                    adjusted
                }
                None => sent,
            };
            let id = match self.pools.id(&key) {
                Some(id) => id,
                None => self.pools.insert(PoolEntry { key, kind, reports: Vec::new() }),
            };
            withdrawn.retain(|other| *other != id);
            self.set_capacity(id, from, Some(capacity));
        }
        for id in withdrawn {
            self.set_capacity(id, from, None);
        }
    }

    /// A capacity object in terms of the disks: for all nodes that it sums over, and with the bytes of all mirrors.
    /// `None` if that is what it says already.
    fn adjusted(&self, Report { pool, reported }: &Report) -> Option<Report> {
        let copies = u64::from(self.classes.get(&pool.name)?.class.mirrors) + 1;
        let segment = self.segment_of_sum(pool);
        if segment.is_none() && copies == 1 {
            return None;
        }
        Some(Report {
            pool: PoolKey { node_selector: segment.unwrap_or_else(|| pool.node_selector.clone()), ..pool.clone() },
            reported: ReportedCapacity { free: reported.free.saturating_mul(copies), ..reported.clone() },
        })
    }

    /// The nodes that a capacity object really covers, if its class reports a sum over the nodes that share some
    /// labels.
    fn segment_of_sum(&self, PoolKey { node_selector, name, .. }: &PoolKey) -> Option<NodeSelector> {
        let Replication::Summed(_, keys) = &self.classes.get(name)?.class.replication else { return None };
        let same_value = |key: &Name| {
            let node = &self.nodes.get(self.nodes.within(node_selector).next()?)?.node;
            Some(Requirement::equals(key.clone(), node.labels.get(key)?.clone()))
        };
        keys.iter().map(same_value).collect::<Option<_>>().map(|term| NodeSelector::from_iter([term]))
    }

    /// Adjusts the class's reports afresh. It is needed after a change to the class, or to a node label that its sums
    /// go by.
    pub(super) fn refile_reports(&mut self, class: &Name) {
        let mut moved = Vec::new();
        for PoolEntry { key, reports, .. } in self.pools.of_class(&CAPACITY_OBJECTS, class) {
            for PoolReport { reporter: from, capacity } in reports {
                let filed = Report { pool: key.clone(), reported: capacity.clone() };
                let sent = self.as_sent.get(from).unwrap_or(&filed);
                if *self.adjusted(sent).as_ref().unwrap_or(sent) != filed {
                    moved.push((from.clone(), sent.clone()));
                }
            }
        }
        for (from, report) in moved {
            self.set_reports(kinds::CAPACITIES, &from, vec![report]);
        }
    }

    /// Sets or withdraws one object's report of a pool, and marks what depends on the pool's capacity as stale.
    fn set_capacity(&mut self, id: PoolId, from: &Key, capacity: Option<ReportedCapacity>) {
        let Some(pool) = self.pools.get(id) else { return };
        let before = pool.reported().cloned();
        let position = pool.reports.iter().position(|report| report.reporter == *from);
        if position.and_then(|at| pool.reports.get(at)).map(|report| &report.capacity) == capacity.as_ref() {
            return;
        }
        self.pools.edit(id, |PoolEntry { reports, .. }| {
            if reports.is_empty() {
                // Nearly every pool has one report, and a `Vec` would allocate for four.
                reports.reserve_exact(1);
            }
            let replaced = match position {
                Some(at) => at..at + 1,
                None => reports.len()..reports.len(),
            };
            reports.splice(replaced, capacity.map(|capacity| PoolReport { reporter: from.clone(), capacity }));
        });
        let Some(pool) = self.pools.get(id) else { return };
        if pool.reported() == before.as_ref() {
            return;
        }
        let key = pool.key.clone();
        let after = pool.reported().cloned();
        self.events.push(Event::Pool(id));
        self.touch_pool(&key, before.is_some() != after.is_some());
        self.touch_listed_only_in(before.as_ref(), after.as_ref());
        self.touch_listed_only_in(after.as_ref(), before.as_ref());
    }

    /// Marks as stale the volumes that `report` lists and `other` does not, and their claims.
    fn touch_listed_only_in(&mut self, report: Option<&ReportedCapacity>, other: Option<&ReportedCapacity>) {
        let Some(listing) = report.and_then(|report| report.listing.as_ref()) else { return };
        for (volume, name) in listing.iter() {
            if other.is_some_and(|other| other.lists(*volume)) {
                continue;
            }
            self.stale_volumes.extend(self.volumes.id(name));
            self.stale_volumes.extend(self.volumes.tagged(Tag::of(volume)).map(|(id, _)| id));
            self.touch_claims(Tag::of(volume));
        }
    }

    /// Sets or removes a part, and assembles again the reports of the nodes that it concerned before or concerns now.
    pub(super) fn set_part(&mut self, kind: Kind, key: &Key, part: Option<Part>) {
        let key = PartKey { kind, object: key.clone() };
        let old = self.parts.id(&key).and_then(|id| self.parts.remove(id)).map(|entry| entry.part);
        let mut concerned =
            Vec::from_iter(old.iter().chain(&part).map(|part| (part.source.clone(), part.node.clone())));
        concerned.dedup();
        let is_new_assembler = old.is_none() && part.as_ref().is_some_and(|part| part.assemble.is_some());
        if let Some(part) = part {
            self.parts.insert(PartEntry { key, part });
        }
        if is_new_assembler || concerned.iter().any(|(_, node)| node.is_none()) {
            self.renew_profiles();
        }
        let assemblers =
            Vec::from_iter(concerned.iter().flat_map(|(source, node)| self.parts.assemblers(source, node)));
        for assembler in assemblers {
            let reports = assembler.part.assemble.map(|assemble| assemble(&self.parts.inputs_of(&assembler)));
            self.set_reports(assembler.key.kind, &assembler.key.object, reports.unwrap_or_default());
        }
    }
}
