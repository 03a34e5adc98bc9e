//! The arithmetic of backoff, and the order of the retry schedule.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use siding_patterns::backoff::{Backoff, Jitter};
use siding_patterns::key::KeyHasher;
use siding_patterns::schedule::{Entry, Schedule};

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

    #[test]
    fn only_due_heads_are_called_and_the_offset_is_the_oldest_unfinished(steps in prop::collection::vec((0..3u8, 0..4u8, 0..20i64), 0..200)) {
        let (hasher, mut schedule, mut model) = (KeyHasher::new(1), Schedule::default(), BTreeMap::<_, VecDeque<Entry>>::new());
        for (now, (step, key, delay)) in (0..).zip(steps) {
            if step == 0 {
                let (key, entry) = (hasher.key("t", 0, &[key]), Entry { offset: now, place: 0, attempts: 0, due: now + delay });
                schedule.push(key, entry);
                model.entry(key).or_default().push_back(entry);
            } else if let Some((key, entry)) = schedule.take_due(now) {
                let queue = model.get_mut(&key).unwrap();
                prop_assert!(queue[0].offset == entry.offset && queue[0].attempts == entry.attempts && queue[0].due <= now);
                if step == 1 {
                    schedule.finish(key, now);
                    queue.pop_front();
                } else {
                    schedule.postpone(key, entry.attempts + 1, now + delay);
                    (queue[0].attempts, queue[0].due) = (entry.attempts + 1, now + delay);
                }
            } else {
                prop_assert!(model.values().filter_map(VecDeque::front).all(|head| head.due > now));
            }
            prop_assert_eq!(schedule.oldest().map(|(offset, _)| offset), model.values().flatten().map(|entry| entry.offset).min());
        }
    }
}
