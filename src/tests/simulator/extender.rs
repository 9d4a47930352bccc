//! Berth's process: the real core, and the little that the server and the housekeeping do around it.

use std::time::Duration;

use super::api::WATCHED;
use super::excuses::Outages;
use super::oracle::Broken;
use super::other_scheduler::OTHER_SCHEDULER;
use super::world::{ABSENT_POD_HOLD, Ablation, ROOM_HOLD, World, note};
use crate::placement::State;
use crate::placement::effects::{Effect, Outcome, RecordWrite, Wake};
use crate::placement::index::{ClaimRead, Found, View};
use crate::placement::model::{
    Claim, Key, Kind, Name, Object, Pod, Policies, Policy, Ratio, ReservationPods, Shared, SmallestSample, Time, Uid,
    kinds,
};

#[derive(Default)]
pub struct Extender {
    pub state: Option<State>,
    pub started: Time,
    pub outages: Outages,
    life: u64,
}

impl World {
    pub fn policies(&self) -> Policies {
        let default = Policy {
            absent_pod_hold: ABSENT_POD_HOLD,
            room_hold: if self.ablation == Some(Ablation::Holds) { Duration::ZERO } else { ROOM_HOLD },
            thin_overcommit: Ratio::new(2.0),
            ..Policy::default()
        };
        let pools =
            [("a", "shared"), ("b", "shared"), ("c", "own")].into_iter().filter(|_| self.storage.sharing_configured);
        let classes =
            pools.map(|(class, pool)| (class.into(), Policy { pool: Some(pool.into()), ..default.clone() })).collect();
        let reservation_pods = match self.ablation {
            Some(Ablation::ReservationPods) => ReservationPods::Ignored,
            _ => ReservationPods::Kept {
                namespace: "berth".into(),
                schedulers: vec![OTHER_SCHEDULER.into()],
                owner: None,
            },
        };
        let smallest_sample = SmallestSample(self.sample);
        Policies { default, classes, reservation_pods, smallest_sample, choosing: self.choosing, ..Policies::default() }
    }

    pub fn start_extender(&mut self) {
        let mut state = State::new(self.policies());
        self.extender.outages.begin(self.now);
        WATCHED.into_iter().for_each(|kind| state.set_view(kind, View::Unlisted, self.now));
        (self.extender.state, self.extender.started) = (Some(state), self.now);
        self.excuse_restart();
        note!(self, "berth starts");
        for kind in WATCHED {
            self.while_connection_lasts(kind, 1..100, move |world| world.list(kind));
        }
        self.tick();
    }

    pub fn kill_extender(&mut self) {
        if self.extender.state.take().is_some() {
            note!(self, "berth is killed");
            self.extender.life += 1;
            self.extender.outages.begin(self.now);
            self.api.close_watches();
            self.after(50..3000, Self::start_extender);
        }
    }

    fn in_this_life(&mut self, delay: std::ops::Range<u64>, action: impl FnOnce(&mut Self) + 'static) {
        let life = self.extender.life;
        self.after(delay, move |world| {
            if world.extender.life == life {
                action(world);
            }
        });
    }

    fn tick(&mut self) {
        let now = self.now;
        let Some(state) = &mut self.extender.state else { return };
        while state.review_next_waiter(now) {}
        if state.audit(1, now) > 0 || state.claims_need_relist(now) {
            self.fail(Broken::Drift, "the audit found a difference".into());
        }
        self.do_effects();
        self.repair();
        self.check_holds_have_causes();
        self.check_debts();
        // Nothing is timed finely once the cluster has gone quiet.
        let quiet = now.since(self.api.last_write).as_secs() >= 5;
        self.in_this_life(if quiet { 900..1000 } else { 100..300 }, Self::tick);
    }

    /// The pod as Berth gets to see it.
    pub fn shown(&self, pod: &Pod) -> Pod {
        let rules = if self.ablation == Some(Ablation::StandIns) { Shared::default() } else { pod.rules.clone() };
        Pod { rules, ..pod.clone() }
    }

    pub fn deliver(&mut self, kind: Kind, key: Key, object: Option<Object>) {
        let object = object.map(|it| if let Object::Pod(pod) = &it { Object::Pod(self.shown(pod)) } else { it });
        let Some(state) = &mut self.extender.state else { return };
        match object {
            Some(object) => state.put(kind, key, object, self.now),
            None => state.remove(kind, &key, self.now),
        }
        if kind == kinds::CLAIMS || state.has_urgent_effects(self.now) {
            self.do_effects();
        }
    }

    fn read_claim(&self, claim: Key) -> ClaimRead {
        ClaimRead { found: self.api.claim(&claim).map(Found::from), claim }
    }

    pub fn confirm_claims(&mut self, pod: &Pod) {
        for (claim, expected) in
            self.extender.state.iter().flat_map(|state| state.index().claims_to_confirm(pod)).collect::<Vec<_>>()
        {
            let read = self.read_claim(claim);
            self.extender.state.as_mut().unwrap().confirm(read, expected, self.now);
        }
    }

    pub fn do_effects(&mut self) {
        let began = self.now;
        for effect in self.extender.state.as_mut().map(|state| state.effects(began)).unwrap_or_default() {
            self.in_this_life(1..20, move |world| world.carry_out(effect, began));
        }
    }

    fn carry_out(&mut self, effect: Effect, began: Time) {
        let now = self.now;
        match effect {
            Effect::ReadOffer(offer, claims) => {
                let reads: Vec<_> = claims.into_iter().map(|claim| self.read_claim(claim)).collect();
                self.extender.state.as_mut().unwrap().offer_read(offer, began, Some(&reads), now);
            }
            Effect::Record(write) => self.write_record(write),
            Effect::WakeClaim(Wake { object: claim, uid, if_version }) => {
                note!(self, "berth wakes through {claim}");
                let written = self.patch_claim(&claim, uid, if_version, |_| {}).is_some();
                self.extender
                    .state
                    .as_mut()
                    .unwrap()
                    .claim_woken(&if written { Outcome::Written } else { Outcome::Failed }, now);
                self.retry_pods(|_, waiting| written && waiting.refused_by_filter);
            }
            Effect::WakePod(Wake { object: pod, .. }) => {
                note!(self, "berth wakes {pod} itself");
                self.retry_pods(|key, _| *key == pod);
            }
            Effect::Steer(wake, node) => self.nominate(wake, Some(node)),
            Effect::Unmark(wake) => self.nominate(wake, None),
            Effect::Reserve(pod) => {
                let (key, note) = (pod.key.clone(), pod.note.clone());
                self.create_reservation_pod(*pod);
                self.in_this_life(1..20, move |world| world.carry_out(Effect::Renew(key, Box::new(note)), began));
            }
            Effect::Renew(key, note) => {
                self.nominate_reservation_pod(&key, &note);
                self.extender.state.as_mut().unwrap().reservation_pod_written(&key, &note, Outcome::Written, now);
            }
            Effect::Release(key, _, note) => {
                self.delete_reservation_pod(&key);
                self.extender.state.as_mut().unwrap().reservation_pod_written(&key, &note, Outcome::Written, now);
            }
            Effect::Nudge(_) => self.stir_rival(),
        }
    }

    fn nominate(&mut self, Wake { object: key, uid, if_version }: Wake, node: Option<Name>) {
        if self
            .api
            .pod(&key)
            .is_some_and(|pod| pod.uid == uid && pod.awaits_node() && Some(pod.version()) == if_version)
        {
            note!(self, "berth steers {key} to {node:?}");
            self.tally.steered += u64::from(node.is_some());
            self.edit_pod(&key, |pod| pod.pending.iter_mut().for_each(|pending| pending.nominated = node.clone()));
            self.stir_scheduler();
            self.retry_pods(|waiting, _| *waiting == key);
        }
    }

    /// One of Berth's writes. The PV controller reports a failure to provision if it gets in the way of its own.
    fn patch_claim(
        &mut self,
        key: &Key,
        uid: Uid,
        if_version: Option<u64>,
        edit: impl FnOnce(&mut Claim),
    ) -> Option<u64> {
        let claim = self.api.claim(key).filter(|it| it.uid == uid && if_version.is_none_or(|own| own == it.version))?;
        if claim.selected.is_some() && !claim.handed_over {
            self.fail(Broken::Provisioning, format!("Berth wrote to {key} ahead of the PV controller"));
        }
        self.edit_claim(key, edit)
    }

    pub fn write_record(&mut self, write: RecordWrite) {
        let record = Some(Box::new(write.record.clone()));
        let version = match self.ablation {
            // The core is told that all is well, and the cluster keeps nothing.
            Some(Ablation::Records) => self.api.claim(&write.claim).map(|claim| claim.version),
            _ => {
                self.patch_claim(&write.claim, write.record.claim_uid, write.if_version, |claim| claim.record = record)
            }
        };
        note!(
            self,
            "berth records {}: {:?}, pool {:?}, {version:?}",
            write.claim,
            write.record.reason,
            write.record.pool_bytes.map(|it| it >> 30)
        );
        self.extender.state.as_mut().unwrap().record_written(write, version, self.now);
    }
}
