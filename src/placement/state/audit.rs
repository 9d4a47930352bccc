use super::State;
use crate::placement::Time;
use crate::placement::ledger::Payer;

impl State {
    /// Derives the next `count` slots of every table afresh, and returns how many needed repair.
    pub fn audit(&mut self, count: u32, now: Time) -> u64 {
        if !self.started {
            return 0;
        }
        self.advance(now);
        let limits = [self.nodes.id_limit(), self.pods.id_limit(), self.claims.id_limit(), self.volumes.id_limit()];
        let limit =
            limits.into_iter().chain([self.pools.id_limit(), self.stand_ins.id_limit()]).max().unwrap_or(0) as u32;
        let start = if self.audit_cursor < limit { self.audit_cursor } else { 0 };
        self.audit_cursor = start.saturating_add(count).min(limit);
        let mut repairs = 0;
        for id in start..self.audit_cursor {
            let repaired = [
                self.link_pools(id),
                self.index_pod(id),
                self.index_volume(id),
                self.refresh_volume(id, now),
                self.refresh_claim(id, now),
                self.drop_orphaned_charges(id),
                self.drop_orphaned_stand_in(id),
            ];
            repairs += repaired.into_iter().map(u64::from).sum::<u64>();
        }
        self.settle(now);
        repairs
    }

    fn drop_orphaned_charges(&mut self, id: u32) -> bool {
        let Some(pool) = self.pools.get_mut(id) else { return false };
        let before = pool.charges.len();
        pool.charges.retain(|charge| match charge.payer {
            Payer::Claim(claim) => self.claims.get(claim).is_some_and(|entry| entry.pools.contains(&id)),
            Payer::Volume(volume) => self.volumes.get(volume).is_some_and(|entry| entry.pools.contains(&id)),
        });
        let repaired = pool.charges.len() != before;
        self.dirty_pools.extend(repaired.then_some(id));
        repaired
    }

    fn drop_orphaned_stand_in(&mut self, id: u32) -> bool {
        let owns = |key| self.claims.find(key).is_some_and(|entry| entry.stand_ins.contains(&id));
        let orphaned = self.stand_ins.owner(id).is_some_and(|key| !owns(key));
        if orphaned {
            self.stand_ins.remove(id);
        }
        orphaned
    }
}
