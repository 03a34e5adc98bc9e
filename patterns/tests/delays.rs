//! The arithmetic of backoff.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use siding_patterns::dispatch::backoff::{Backoff, Jitter};

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_range_doubles_up_to_its_end(first in 1..100_000u64, more in 0..1_000_000_000u64, attempts in prop_oneof![1..70u32, Just(u32::MAX)]) {
        let backoff: Backoff = format!("{first}ms..{}ms", first + more).parse().unwrap();
        let expected = (u128::from(first) << (attempts - 1).min(64)).min((first + more).into());
        prop_assert_eq!(backoff.delay(attempts).as_millis(), expected);
    }

    #[test]
    fn a_list_repeats_its_last_entry(list in prop::collection::vec(1..100_000u64, 1..6), attempts in 1..10usize) {
        let backoff: Backoff = list.iter().map(|seconds| format!("{seconds}s")).collect::<Vec<_>>().join(", ").parse().unwrap();
        prop_assert_eq!(backoff.delay(attempts as u32).as_secs(), list[attempts.min(list.len()) - 1]);
    }

    #[test]
    fn jitter_spans_its_share_on_both_sides(millis in 1..1_000_000_000u64, share in 0.0..=1.0f64, draw in 0.0..1.0f64) {
        let jitter: Jitter = share.to_string().parse().unwrap();
        let [least, drawn, most] = [0.0, draw, 1.0].map(|draw| jitter.apply(Duration::from_millis(millis), draw).as_secs_f64() * 1000.0 / millis as f64);
        prop_assert!((least - (1.0 - share)).abs() < 1e-5 && (most - (1.0 + share)).abs() < 1e-5);
        prop_assert!((least..=most).contains(&drawn));
    }
}
