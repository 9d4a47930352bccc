//! Tests of the decision core. Kubernetes JSON goes through the real decoders, and time is virtual.

mod harness;

mod agreement;
mod anti_affinity;
mod autoscaling;
mod backlog;
mod capacity_objects;
mod claims;
mod clones;
mod declared;
mod directpv;
mod doctor;
mod filling;
mod gangs;
mod hidden_use;
mod layers;
mod linstor;
mod locality;
mod longhorn;
mod node_marks;
mod offers;
mod openebs;
mod other_drivers;
mod owners;
mod populators;
mod preemption;
mod properties;
mod records;
mod repairs;
mod requests;
mod reservation_pods;
mod resizes;
mod room;
mod settings;
mod shared_stores;
mod simulation;
mod simulator;
mod space;
mod spread;
mod stand_ins;
mod static_volumes;
mod steering;
mod topolvm;
mod views;
mod waking;

use harness::*;
use kit::objects::*;
use serde_json::{Value, json};
use support::kit;

use crate::placement::model::kinds::*;

/// The same quick run every time.
pub fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases: 128, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
