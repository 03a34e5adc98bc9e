//! A line from a child process.
#![no_main]

#[allow(dead_code)]
#[path = "../../src/handler/line.rs"]
mod line;

use siding_patterns::outcome::{Failure, Outcome};
use siding_patterns::record::Record;

libfuzzer_sys::fuzz_target!(|reply: &[u8]| {
    line::reply_id(reply);
    match line::outcome(reply, &Record::default()) {
        Outcome::Ok(outputs) => assert!(outputs.len() <= reply.len()),
        Outcome::Retry(failure)
        | Outcome::Reject(failure)
        | Outcome::Failed(failure)
        | Outcome::Unavailable(failure) => {
            assert!(
                failure.reason().len() <= Failure::MAX_REASON
                    && failure.least_delay() <= Failure::MAX_DELAY
            );
        }
    }
});
