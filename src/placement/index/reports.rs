//! Files reports under their pools.

use super::changes::Event;
use super::objects::Index;
use super::parts::PartEntry;
use super::pools::{PoolEntry, PoolId};
use crate::placement::model::{
    CAPACITY_OBJECTS, DECLARED, Key, Kind, Name, NodeSelector, Part, PoolKey, Replication, Report, ReportedCapacity,
    Requirement, kinds,
};
use crate::placement::store::Tag;

impl Index {
    /// Adds the configured sizes that a node's own annotations do not override.
    pub(super) fn with_declared(&self, node: &Name, mut reports: Vec<Report>) -> Vec<Report> {
        for (class, bytes) in self.policies.classes.iter().filter_map(|(class, it)| Some((class, it.pool_size?))) {
            if !reports.iter().any(|it| it.pool.source == *DECLARED && it.pool.name == *class) {
                reports.push(Report::declared(node.clone(), class.clone(), bytes));
            }
        }
        reports
    }

    pub(super) fn set_reports(&mut self, kind: Kind, from: &Key, reports: Vec<Report>) {
        let mut withdrawn = self.pools.reported_by(kind, from);
        if kind == kinds::CAPACITIES {
            self.summed.remove(from);
        }
        for Report { pool: mut key, figure } in reports {
            if let Some(segment) = self.segment_of_sum(&key).filter(|_| kind == kinds::CAPACITIES) {
                self.summed.insert(from.clone(), std::mem::replace(&mut key.site, segment));
            }
            let id =
                self.pools.id(&key).unwrap_or_else(|| self.pools.insert(PoolEntry { key, kind, reports: Vec::new() }));
            withdrawn.retain(|other| *other != id);
            self.set_figure(id, from, Some(figure));
        }
        withdrawn.into_iter().for_each(|id| self.set_figure(id, from, None));
    }

    /// The nodes that a capacity object really speaks of, if its class says that it is a sum.
    fn segment_of_sum(&self, PoolKey { site, name, .. }: &PoolKey) -> Option<NodeSelector> {
        let Replication::Summed(_, keys) = &self.classes.get(name)?.class.replication else { return None };
        let same = |key: &Name| {
            let node = &self.nodes.get(self.nodes.within(site).next()?)?.node;
            Some(Requirement::equals(key.clone(), node.labels.get(key)?.clone()))
        };
        keys.iter().map(same).collect::<Option<_>>().map(|term| NodeSelector::from_iter([term]))
    }

    /// After a change to the class, or to a label that its sums go by.
    pub(super) fn refile_reports(&mut self, class: &Name) {
        let mut moved = Vec::new();
        for PoolEntry { key, reports, .. } in self.pools.of_class(&CAPACITY_OBJECTS, class) {
            for (from, figure) in reports {
                let sent = PoolKey { site: self.summed.get(from).unwrap_or(&key.site).clone(), ..key.clone() };
                if *self.segment_of_sum(&sent).as_ref().unwrap_or(&sent.site) != key.site {
                    moved.push((from.clone(), Report { pool: sent, figure: figure.clone() }));
                }
            }
        }
        for (from, report) in moved {
            self.set_reports(kinds::CAPACITIES, &from, vec![report]);
        }
    }

    fn set_figure(&mut self, id: PoolId, from: &Key, figure: Option<ReportedCapacity>) {
        let Some(pool) = self.pools.get(id) else { return };
        let (before, position) = (pool.figure().cloned(), pool.reports.iter().position(|(source, _)| source == from));
        if position.and_then(|at| pool.reports.get(at)).map(|(_, own)| own) == figure.as_ref() {
            return;
        }
        self.pools.edit(id, |PoolEntry { reports, .. }| {
            reports.reserve_exact(usize::from(reports.is_empty()));
            let previous = position.map_or(reports.len()..reports.len(), |at| at..at + 1);
            reports.splice(previous, figure.map(|figure| (from.clone(), figure)));
        });
        let Some(pool) = self.pools.get(id).filter(|pool| pool.figure() != before.as_ref()) else { return };
        let (key, after) = (pool.key.clone(), pool.figure().cloned());
        self.events.push(Event::Pool(id));
        self.touch_site(&key, before.is_some() != after.is_some());
        for (one, other) in [(&before, &after), (&after, &before)] {
            let listed = one.iter().flat_map(|figure| &figure.listing).flat_map(|listing| listing.iter());
            for (volume, name) in listed.filter(|(volume, _)| !other.as_ref().is_some_and(|it| it.lists(**volume))) {
                self.stale_volumes.extend(self.volumes.id(name));
                self.stale_volumes.extend(self.volumes.tagged(Tag::of(volume)).map(|(id, _)| id));
                self.touch_claims(Tag::of(volume));
            }
        }
    }

    pub(super) fn set_part(&mut self, kind: Kind, key: &Key, part: Option<Part>) {
        let id = (kind, key.clone());
        let old = self.parts.id(&id).and_then(|id| self.parts.remove(id)).map(|entry| entry.part);
        let mut concerned = Vec::from_iter(old.iter().chain(&part).map(|it| (it.source.clone(), it.node.clone())));
        concerned.dedup();
        part.into_iter().for_each(|part| _ = self.parts.insert(PartEntry { id: id.clone(), part }));
        for speaker in Vec::from_iter(concerned.iter().flat_map(|(source, node)| self.parts.speakers(source, node))) {
            let reports = speaker.part.assemble.map(|assemble| assemble(&self.parts.concerning(&speaker)));
            self.set_reports(speaker.id.0, &speaker.id.1, reports.unwrap_or_default());
        }
    }
}
