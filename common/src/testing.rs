//! What every crate's tests share.

use proptest::test_runner::{Config, RngSeed};

/// Property tests run from a fixed seed; `PROPTEST_RNG_SEED` picks another.
pub fn seeded() -> Config {
    let mut config = Config { failure_persistence: None, ..Config::default() };
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(1);
    }
    config
}
