//! The dispatcher against handlers that are overloaded, throttled, frozen or down, on a made-up clock.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use siding_patterns::Millis;
use siding_patterns::dispatch::batch::BatchLimits;
use siding_patterns::dispatch::policy::Policy;
use siding_patterns::dispatch::{Backlog, Dispatcher, Limits, Role};
use siding_patterns::event::Event;
use siding_patterns::key::{KeyId, OrderKeys};
use siding_patterns::outcome::{Failure, FailureKind, Outcome, Reply};
use siding_patterns::pattern::{Decision, Pattern};

/// Events numbered from 0.
#[derive(Default)]
struct Events {
    /// The keys of the first ones. The others have none.
    keys: Vec<KeyId>,
    /// No event is ready while this many have been taken and have not ended, as under a prefetch.
    buffer: Option<usize>,
    taken: usize,
    all: Vec<Event>,
    ready: [VecDeque<usize>; 2],
    ends: BTreeMap<usize, Decision>,
}

impl Backlog for Events {
    type Id = usize;

    fn take_ready(&mut self, role: Role) -> Option<(usize, Option<KeyId>)> {
        if self.buffer == Some(self.taken - self.ends.len()) {
            return None;
        }
        let id = self.ready[role as usize].pop_front()?;
        self.taken += 1;
        Some((id, self.keys.get(id).copied()))
    }

    fn begin_call(&mut self, _: usize) -> bool {
        true
    }

    fn end_call(&mut self, _: usize) {}

    fn event(&mut self, id: usize) -> Option<&mut Event> {
        self.all.get_mut(id)
    }

    fn settle(&mut self, id: usize, decision: Decision) {
        if !matches!(decision, Decision::Wait(..)) {
            self.ends.insert(id, decision);
        }
    }
}

/// What the handler knows at a call. `held` counts its calls in flight that will succeed.
#[derive(Clone, Copy)]
struct Seen {
    event: usize,
    now: Millis,
    held: usize,
}

struct Run {
    dispatcher: Dispatcher<usize>,
    events: Events,
    in_flight: Vec<(Millis, siding_patterns::dispatch::Call<usize>, Reply)>,
    calls: Vec<Seen>,
    now: Millis,
}

impl Run {
    fn new(pattern: Pattern, concurrency: usize) -> Self {
        Self::in_batches(pattern, concurrency, 1)
    }

    fn in_batches(pattern: Pattern, concurrency: usize, size: usize) -> Self {
        let (backoff, jitter) = ("1s".parse().unwrap(), "0".parse().unwrap());
        let policy = Policy {
            max_rejects: Some(100),
            ..Policy::new(pattern, backoff, jitter)
        };
        let limits = Limits {
            concurrency,
            rate: None,
            batch: BatchLimits { size, per_key: 1 },
            has_main_app: true,
        };
        let dispatcher = Dispatcher::new(policy, limits, 1, 10_000);
        Self {
            dispatcher,
            events: Events::default(),
            in_flight: Vec::new(),
            calls: Vec::new(),
            now: 10_000,
        }
    }

    fn add(&mut self, role: Role, count: usize) -> &mut Self {
        for _ in 0..count {
            self.events.ready[role as usize].push_back(self.events.all.len());
            self.events.all.push(Event::new("topic", "", ""));
        }
        self
    }

    /// The handler gives an outcome, and how long it takes. A batch takes as long as its slowest event.
    fn run(&mut self, span: Millis, handler: impl Fn(Seen) -> (Outcome, Millis)) -> &mut Self {
        for now in self.now..self.now + span {
            loop {
                while let Some(call) = self.dispatcher.next_call(&mut self.events, now) {
                    let held = self
                        .in_flight
                        .iter()
                        .filter(|(.., reply)| reply.outcomes()[0].failure().is_none())
                        .count();
                    let seen =
                        Vec::from_iter(call.events().map(|(event, _)| Seen { event, now, held }));
                    let (outcomes, times): (Vec<_>, Vec<_>) =
                        seen.iter().copied().map(&handler).unzip();
                    let takes = times.into_iter().max().unwrap();
                    self.calls.push(seen[0]);
                    self.in_flight
                        .push((now + takes, call, Reply::Each(outcomes)));
                }
                let Some(ended) = self.in_flight.iter().position(|(at, ..)| *at <= now) else {
                    break;
                };
                let (_, call, reply) = self.in_flight.remove(ended);
                self.dispatcher.reply(call, reply, &mut self.events, now);
            }
        }
        self.now += span;
        self
    }

    fn count(&self, is_counted: fn(&Decision) -> bool) -> usize {
        self.events
            .ends
            .values()
            .filter(|end| is_counted(end))
            .count()
    }

    fn delivered(&self) -> usize {
        self.count(|end| matches!(end, Decision::Deliver(_)))
    }

    fn dead_letters(&self) -> usize {
        self.count(|end| matches!(end, Decision::DeadLetter(_)))
    }
}

fn ok() -> (Outcome, Millis) {
    (Outcome::done(), 10)
}

fn shed() -> (Outcome, Millis) {
    (Outcome::unavailable("http-503", ""), 1)
}

fn throttled(seconds: u64) -> (Outcome, Millis) {
    let failure = Failure::new("http-429", "").of_kind(FailureKind::Throttled);
    (
        Outcome::Unavailable(failure.after(Duration::from_secs(seconds))),
        1,
    )
}

fn timed_out() -> (Outcome, Millis) {
    (
        Outcome::Failed(Failure::new("timeout", "").of_kind(FailureKind::TimedOut)),
        10_000,
    )
}

#[test]
fn a_handler_that_sheds_above_its_capacity_is_kept_busy_and_sheds_little() {
    for (capacity, takes) in [(1, 20), (4, 10), (4, 100), (30, 50)] {
        let mut run = Run::new(Pattern::DeadLetter, 64);
        run.add(Role::Main, 100_000);
        run.run(100_000, |call| {
            if call.held < capacity {
                (Outcome::done(), takes)
            } else {
                shed()
            }
        });
        let most = capacity * 100_000 / takes as usize;
        let sheds = run
            .calls
            .iter()
            .filter(|call| call.held >= capacity)
            .count();
        assert!(
            run.delivered() > most * 9 / 10,
            "{} of {most}",
            run.delivered()
        );
        assert!(
            sheds * 20 < run.calls.len(),
            "{sheds} of {} at {capacity}",
            run.calls.len()
        );
        assert_eq!(run.dead_letters(), 0);

        run.add(Role::Main, 200_000).run(20_000, |_| ok());
        assert_eq!(run.dispatcher.limit(), 64);
    }
}

#[test]
fn a_throttled_event_slows_no_other_and_is_never_a_dead_letter() {
    let mut run = Run::new(Pattern::DeadLetter, 16);
    run.add(Role::Main, 100_000).run(60_000, |call| {
        if call.event % 1000 == 0 {
            throttled(0)
        } else {
            ok()
        }
    });
    assert!(run.delivered() > 90_000, "{}", run.delivered());
    assert_eq!(run.dead_letters(), 0);
}

/// Throttles about one event in `odds`, for good.
fn one_tenant_is_throttled(odds: u64) -> impl Fn(Seen) -> (Outcome, Millis) {
    move |call| match fastrand::Rng::with_seed(call.event as u64).u64(..odds) {
        0 => throttled(0),
        _ => ok(),
    }
}

#[test]
fn a_throttled_tenant_does_not_lower_the_limit_for_the_others() {
    let mut run = Run::new(Pattern::OrderedRedirect, 16);
    run.add(Role::Main, 100_000)
        .run(60_000, one_tenant_is_throttled(20));
    assert!(run.delivered() > 80_000, "{}", run.delivered());
}

#[test]
fn a_throttled_tenant_that_fills_the_buffer_is_parked() {
    for odds in [4, 20] {
        let mut run = Run::new(Pattern::RetryTopic, 16);
        run.events.buffer = Some(128);
        run.add(Role::Main, 150_000)
            .run(60_000, one_tenant_is_throttled(odds));
        assert!(
            run.delivered() > 80_000,
            "{} at 1 in {odds}",
            run.delivered()
        );
    }
}

#[test]
fn neither_an_outage_that_fills_the_buffer_nor_its_end_parks_an_event() {
    let mut run = Run::new(Pattern::RetryTopic, 16);
    run.events.buffer = Some(128);
    run.add(Role::Main, 5000)
        .run(1000, |_| ok())
        .run(600_000, |_| shed());
    assert_eq!(run.run(10_000, |_| ok()).delivered(), 5000);
}

#[test]
fn overload_after_an_outage_makes_no_dead_letter() {
    for (count, outage) in [
        (200, 60_000),
        (200, 420_000),
        (1000, 420_000),
        (1000, 1_500_000),
    ] {
        for (capacity, takes) in [(1, 100), (4, 500), (4, 2000), (8, 1000)] {
            let mut run = Run::new(Pattern::DeadLetter, 16);
            run.add(Role::Main, count).run(outage, |_| shed());
            run.run(600_000, |call| {
                if call.held < capacity {
                    (Outcome::done(), takes)
                } else {
                    shed()
                }
            });
            assert_eq!(
                run.delivered(),
                count,
                "{capacity} calls of {takes} ms, after {outage} ms"
            );
        }
    }
}

#[test]
fn an_event_that_is_always_refused_is_blamed_in_overload_too() {
    let mut run = Run::new(Pattern::DeadLetter, 64);
    run.add(Role::Main, 10_000).run(60_000, |call| {
        if call.held < 4 && call.event != 100 {
            (Outcome::done(), 100)
        } else {
            shed()
        }
    });
    assert!(matches!(
        run.events.ends.get(&100),
        Some(Decision::DeadLetter(_))
    ));
    assert_eq!(run.dead_letters(), 1);
}

#[test]
fn events_of_a_batch_that_are_shed_once_are_not_parked() {
    let mut run = Run::in_batches(Pattern::RetryTopic, 1, 100);
    run.add(Role::Main, 100)
        .run(1, |call| if call.event < 4 { shed() } else { ok() });
    assert_eq!(run.run(1000, |_| ok()).delivered(), 100);
}

#[test]
fn a_few_refused_events_in_each_batch_are_blamed_while_the_rest_succeed() {
    let mut run = Run::in_batches(Pattern::RetryTopic, 2, 200);
    run.add(Role::Main, 100_000)
        .run(15_000, |call| match call.event % 100 {
            0 => shed(),
            _ => (Outcome::done(), 100),
        });
    assert!(matches!(run.events.ends.get(&0), Some(Decision::Park(..))));
    assert_eq!(run.events.all[0].attempt, 1);
}

#[test]
fn a_batch_of_retries_is_filled_past_a_key_that_comes_twice() {
    let mut run = Run::in_batches(Pattern::RetryTopic, 1, 100);
    let mut random = fastrand::Rng::with_seed(1);
    let keys = OrderKeys::new(Pattern::RetryTopic.rules().order, 1);
    let key = |_| keys.of(&Event::new("topic", random.u64(..1000).to_string(), ""));
    run.events.keys = (0..10_000).filter_map(key).collect();
    run.add(Role::Retry, 10_000).run(20_000, |_| ok());
    assert_eq!(run.delivered(), 10_000);
    assert!(run.calls.len() < 110, "{}", run.calls.len());
}

#[test]
fn calls_that_retries_may_not_take_count_as_free() {
    let mut run = Run::new(Pattern::OrderedRedirect, 16);
    run.add(Role::Main, 1)
        .add(Role::Retry, 40)
        .run(100, |_| (Outcome::done(), 8000));
    assert_eq!(run.dispatcher.in_flight(), 9);
    assert!(run.dispatcher.has_free_calls(run.now));
}

#[test]
fn a_long_retry_after_parks_its_event_with_no_attempt_once_another_succeeds() {
    let mut run = Run::new(Pattern::OrderedRedirect, 16);
    let handler = |call: Seen| {
        if call.event == 0 {
            throttled(600)
        } else {
            ok()
        }
    };
    assert!(
        run.add(Role::Main, 1)
            .run(5000, handler)
            .events
            .ends
            .is_empty()
    );
    run.add(Role::Main, 1).run(20, handler);
    assert!(matches!(run.events.ends[&0], Decision::Park(_, due) if due > 610_000));
    assert_eq!((run.events.all[0].attempt, run.calls.len()), (0, 2));
}

#[test]
fn retry_after_binds_all_calls_while_none_succeeds() {
    let mut run = Run::new(Pattern::OrderedRedirect, 16);
    run.add(Role::Main, 1000).run(4000, |_| throttled(4));
    assert!(
        run.calls.len() <= 18 && run.events.ends.is_empty(),
        "{} calls",
        run.calls.len()
    );
    assert_eq!(run.run(2000, |_| ok()).delivered(), 1000);
}

#[test]
fn an_outage_slows_calls_to_probes_even_beside_a_call_that_hangs() {
    let mut run = Run::new(Pattern::DeadLetter, 16);
    run.add(Role::Main, 1)
        .run(10, |_| (Outcome::done(), 1_000_000));
    run.add(Role::Main, 1000).run(60_000, |_| shed());
    assert!(
        (30..70).contains(&run.calls.len()),
        "{} calls",
        run.calls.len()
    );
    assert!(run.dispatcher.is_handler_down());
    assert_eq!(run.run(6000, |_| ok()).delivered(), 1000);
}

#[test]
fn a_timeout_makes_a_dead_letter_only_where_it_recurs_while_others_succeed() {
    let mut frozen = Run::new(Pattern::DeadLetter, 16);
    frozen
        .add(Role::Main, 5000)
        .run(1000, |_| ok())
        .run(60_000, |_| timed_out())
        .run(20_000, |_| ok());
    assert_eq!(frozen.delivered(), 5000);

    let mut hangs = Run::new(Pattern::DeadLetter, 16);
    hangs.add(Role::Main, 200).run(
        25_000,
        |call| if call.event == 0 { timed_out() } else { ok() },
    );
    assert_eq!(
        (hangs.delivered(), hangs.dead_letters(), hangs.calls.len()),
        (199, 1, 201)
    );
}

#[test]
fn a_bad_deploy_makes_few_more_dead_letters_than_max_rejects() {
    let mut run = Run::new(Pattern::DeadLetter, 16);
    let bare = Outcome::Reject(Failure::new("http-400", "").of_kind(FailureKind::BareStatus));
    run.add(Role::Main, 5000).run(30_000, |_| (bare.clone(), 1));
    assert!(
        (100..=110).contains(&run.dead_letters()),
        "{}",
        run.dead_letters()
    );
    assert_eq!(run.run(10_000, |_| ok()).events.ends.len(), 5000);

    let mut stated = Run::new(Pattern::DeadLetter, 16);
    assert_eq!(
        stated
            .add(Role::Main, 5000)
            .run(1000, |_| (Outcome::reject("bad", ""), 1))
            .dead_letters(),
        5000
    );
}

#[test]
fn retries_take_half_of_the_calls_and_leave_one_to_an_idle_main_app() {
    let mut run = Run::new(Pattern::OrderedRedirect, 16);
    let slow = |_| (Outcome::retry("later", ""), 8000);
    assert_eq!(run.add(Role::Retry, 40).run(500, slow).calls.len(), 8);
    assert_eq!(run.run(1000, slow).calls.len(), 15);
    assert_eq!(run.add(Role::Main, 1).run(11, |_| ok()).delivered(), 1);
}

#[test]
fn ten_failures_in_a_row_slow_calls_down_until_the_handler_answers() {
    let mut run = Run::new(Pattern::RetryTopic, 1);
    assert!(
        !run.add(Role::Main, 9)
            .run(100, |_| (Outcome::failed("500", ""), 1))
            .dispatcher
            .is_handler_down()
    );
    assert!(
        run.add(Role::Main, 1)
            .run(100, |_| (Outcome::failed("500", ""), 1))
            .dispatcher
            .is_handler_down()
    );
    assert!(
        !run.add(Role::Main, 1)
            .run(100, |_| (Outcome::retry("409", ""), 1))
            .dispatcher
            .is_handler_down()
    );
    assert!(run.calls.iter().all(|call| call.now < 10_300));
}
