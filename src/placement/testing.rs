//! Support for tests of the core.

use proptest::test_runner::{Config, RngSeed};

use super::State;
pub use super::decide::offers::{OFFER_LIFE, REMEMBERED};

/// The same quick run every time.
pub fn seeded() -> Config {
    Config { cases: 128, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

impl State {
    /// Replaces the size estimate with "free minus unbound claims", to show that the estimate is needed.
    pub fn forget_estimates(&mut self) {
        self.glances.clear();
        for id in self.pools.iter().map(|(id, _)| id).collect::<Vec<_>>() {
            let pool = self.pools.get_mut(id).unwrap();
            pool.balance.spare = i128::from(pool.free().unwrap_or(0)) - pool.totals.pins;
        }
    }
}
