//! A line from a child process, or the reply to a batch.
#![no_main]

#[allow(dead_code)]
#[path = "../../src/handler/line.rs"]
mod line;

use siding_patterns::event::Event;
use siding_patterns::outcome::Failure;

libfuzzer_sys::fuzz_target!(|json: &[u8]| {
    line::reply_id(json);
    let events = [Event::new("topic", "a", ""), Event::new("topic", "b", "")];
    for is_batch in [false, true] {
        let reply = line::Wire {
            is_batch,
            ..Default::default()
        }
        .reply(json, 1, &events);
        assert!(reply.outcomes().len() <= events.len());
        for failure in reply
            .outcomes()
            .iter()
            .filter_map(|outcome| outcome.failure())
        {
            assert!(
                failure.reason().len() <= Failure::MAX_REASON
                    && failure.least_delay() <= Failure::MAX_DELAY
            );
        }
    }
});
