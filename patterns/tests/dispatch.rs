//! The dispatcher against handlers that are overloaded, throttled, frozen or down, on a made-up clock.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use siding_patterns::Millis;
use siding_patterns::dispatch::batch::BatchLimits;
use siding_patterns::dispatch::policy::Policy;
use siding_patterns::dispatch::{Backlog, Dispatcher, Limits, Role};
use siding_patterns::event::Event;
use siding_patterns::key::KeyId;
use siding_patterns::outcome::{Failure, FailureKind, Outcome, Reply};
use siding_patterns::pattern::{Decision, Pattern};

/// Events with no key, numbered from 0.
#[derive(Default)]
struct Events {
    all: Vec<Event>,
    ready: [VecDeque<usize>; 2],
    ends: BTreeMap<usize, Decision>,
}

impl Backlog for Events {
    type Id = usize;

    fn take_ready(&mut self, role: Role) -> Option<(usize, Option<KeyId>)> {
        Some((self.ready[role as usize].pop_front()?, None))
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
    in_flight: Vec<(Millis, siding_patterns::dispatch::Call<usize>, Outcome)>,
    calls: Vec<Seen>,
    now: Millis,
}

impl Run {
    fn new(pattern: Pattern, concurrency: usize) -> Self {
        let (backoff, jitter) = ("1s".parse().unwrap(), "0".parse().unwrap());
        let policy = Policy {
            max_rejects: Some(100),
            ..Policy::new(pattern, backoff, jitter)
        };
        let limits = Limits {
            concurrency,
            rate: None,
            batch: BatchLimits::SINGLE,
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

    /// The handler gives an outcome, and how long it takes.
    fn run(&mut self, span: Millis, handler: impl Fn(Seen) -> (Outcome, Millis)) -> &mut Self {
        for now in self.now..self.now + span {
            loop {
                while let Some(call) = self.dispatcher.next_call(&mut self.events, now) {
                    let held = self
                        .in_flight
                        .iter()
                        .filter(|(.., outcome)| outcome.failure().is_none())
                        .count();
                    let seen = Seen {
                        event: call.events().next().unwrap().0,
                        now,
                        held,
                    };
                    let (outcome, takes) = handler(seen);
                    self.calls.push(seen);
                    self.in_flight.push((now + takes, call, outcome));
                }
                let Some(ended) = self.in_flight.iter().position(|(at, ..)| *at <= now) else {
                    break;
                };
                let (_, call, outcome) = self.in_flight.remove(ended);
                self.dispatcher
                    .reply(call, Reply::Whole(outcome), &mut self.events, now);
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
