//! The clock, the dice, and the queue of things that are about to happen.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use super::api::Api;
use super::excuses::Excuse;
use super::extender::Extender;
use super::oracle::{Broken, Fault};
use super::other_scheduler::OtherScheduler;
use super::repairs::Repairs;
use super::scheduler::Scheduler;
use super::storage::Storage;
use super::users::Users;
use crate::placement::model::{Choosing, Time};

pub const LAG: Duration = Duration::from_secs(10);
pub const ABSENT_POD_HOLD: Duration = Duration::from_secs(20);
pub const ROOM_HOLD: Duration = Duration::from_secs(15);
const BUSY: Duration = Duration::from_secs(40);
const CALMING: Duration = Duration::from_secs(35);
/// Longer than anything is held by the clock alone, such as a deleted claim's bytes.
const IDLE: Duration = Duration::from_secs(66);
/// Evictions and retries can go on after the users have stopped. If they never end, that is a fault too.
const MAX_CALMING_ROUNDS: usize = 12;

#[derive(Clone, Copy, PartialEq)]
pub enum Ablation {
    Offers,
    SizeEstimate,
    StandIns,
    Records,
    Holds,
    ReservationPods,
    Repair,
    Retain,
    LastCopyGuard,
}

/// What happened, to show that the histories are not trivial.
#[derive(Clone, Debug, Default)]
pub struct Tally {
    pub bound: u64,
    pub evictions: u64,
    pub left_waiting: u64,
    /// Nominations to a node outside the scheduler's sample.
    pub steered: u64,
    /// Filter calls that kept a pod off a node for a hold.
    pub room_refusals: u64,
    pub reservation_pods: u64,
    /// Pods that got into room that was owed, before a hold could stand.
    pub races_lost: u64,
    /// Binds that Berth refused, and pods that a kubelet rejected, for a node that had filled up.
    pub rejections: u64,
    /// Pods that Berth evicted.
    pub repairs: u64,
    /// Answers about dumps that rightly told how to get over a lost volume.
    pub losses_named: u64,
    pub claims_released: u64,
    pub excused: BTreeMap<Excuse, u64>,
}

impl Tally {
    pub fn add(&mut self, other: Self) {
        self.bound += other.bound;
        self.evictions += other.evictions;
        self.left_waiting += other.left_waiting;
        self.steered += other.steered;
        self.room_refusals += other.room_refusals;
        self.reservation_pods += other.reservation_pods;
        self.races_lost += other.races_lost;
        self.rejections += other.rejections;
        self.repairs += other.repairs;
        self.losses_named += other.losses_named;
        self.claims_released += other.claims_released;
        other.excused.into_iter().for_each(|(excuse, count)| *self.excused.entry(excuse).or_default() += count);
    }
}

type Action = Box<dyn FnOnce(&mut World)>;

pub struct World {
    pub now: Time,
    pub dice: fastrand::Rng,
    pub ablation: Option<Ablation>,
    /// The scheduler stops looking once this many machines pass its own checks.
    pub sample: usize,
    pub choosing: Choosing,
    pub api: Api,
    pub storage: Storage,
    pub scheduler: Scheduler,
    pub other_scheduler: OtherScheduler,
    pub repairs: Repairs,
    pub extender: Extender,
    pub users: Users,
    pub tally: Tally,
    pub log: Option<Vec<String>>,
    start: Time,
    fault: Option<Fault>,
    queue: BTreeMap<(Time, u64), Action>,
    queued: u64,
}

macro_rules! note {
    ($world:expr, $($text:tt)*) => {
        if $world.log.is_some() {
            let line = format!($($text)*);
            $world.write_log(&line);
        }
    };
}
pub(super) use note;

impl World {
    pub fn new(seed: u64, ablation: Option<Ablation>, logging: bool) -> Self {
        let (mut dice, start) = (fastrand::Rng::with_seed(seed), Time::LONG_AGO + Duration::from_secs(1 << 30));
        Self {
            now: start,
            choosing: if seed % 5 == 4 { Choosing::Always } else { Choosing::InBacklog },
            sample: if seed % 3 == 2 { 2 } else { 100 },
            api: Api::new(&mut dice),
            storage: Storage::new(&mut dice),
            other_scheduler: OtherScheduler::new(&mut dice),
            repairs: Repairs::default(),
            dice,
            ablation,
            scheduler: Scheduler::default(),
            extender: Extender::default(),
            users: Users::default(),
            tally: Tally::default(),
            log: logging.then(Vec::new),
            start,
            fault: None,
            queue: BTreeMap::new(),
            queued: 0,
        }
    }

    pub fn run(&mut self) -> Result<Tally, Fault> {
        self.install_storage();
        self.start_extender();
        self.keep_acting(self.now + BUSY, Self::act);
        self.keep_acting(self.now + BUSY, Self::compete);
        self.after(0..BUSY.as_millis() as u64, Self::check_dump);
        self.run_for(BUSY)?;
        let mut may_excuse = true;
        for _ in 0..MAX_CALMING_ROUNDS {
            self.run_for(CALMING)?;
            if self.now.since(self.api.last_write) > IDLE && self.check_quiet_cluster(std::mem::take(&mut may_excuse)) {
                self.check_dump();
                return self.fault.take().map_or(Ok(self.tally.clone()), Err);
            }
        }
        Err(Fault { broken: Broken::NeverIdle, detail: "the writes do not stop".into() })
    }

    fn run_for(&mut self, span: Duration) -> Result<(), Fault> {
        let end = self.now + span;
        while let Some(next) = self.queue.first_entry().filter(|next| next.key().0 <= end) {
            self.now = next.key().0;
            next.remove()(self);
            self.fault.take().map_or(Ok(()), Err)?;
        }
        self.now = end;
        Ok(())
    }

    pub fn at(&mut self, time: Time, action: impl FnOnce(&mut Self) + 'static) {
        self.queued += 1;
        self.queue.insert((time, self.queued), Box::new(action));
    }

    pub fn after(&mut self, milliseconds: Range<u64>, action: impl FnOnce(&mut Self) + 'static) {
        let time = self.soon(milliseconds);
        self.at(time, action);
    }

    pub fn soon(&mut self, milliseconds: Range<u64>) -> Time {
        self.now + Duration::from_millis(self.dice.u64(milliseconds))
    }

    pub fn chance(&mut self, percent: u8) -> bool {
        self.dice.u8(..100) < percent
    }

    pub fn fail(&mut self, broken: Broken, detail: String) {
        note!(self, "this is a fault: {detail}");
        self.fault.get_or_insert(Fault { broken, detail });
    }

    pub fn write_log(&mut self, line: &str) {
        let seconds = self.now.since(self.start).as_secs_f64();
        self.log.iter_mut().for_each(|log| log.push(format!("{seconds:8.3} {line}")));
    }
}
