//! Handlers of typed JSON.

use std::marker::PhantomData;

use serde::Serialize;
use serde::de::DeserializeOwned;
use siding_patterns::event::Event;
use siding_patterns::outcome::Outcome;

use super::Handler;

/// A handler made from an async function of a typed value and its event.
///
/// A value that does not parse is rejected with the code `malformed`, and a null one parses as
/// JSON's `null`. The result goes to Target as the event's [output](Event::output), unless it is `()` or
/// `None`. Any other outcome is returned as the error.
pub struct Json<F, In> {
    function: F,
    input: PhantomData<fn(In)>,
}

impl<F, In, Out, Reply> Json<F, In>
where
    F: Fn(In, Event) -> Reply,
    Reply: Future<Output = Result<Out, Outcome>>,
{
    /// Wraps the function.
    pub fn new(function: F) -> Self {
        Self {
            function,
            input: PhantomData,
        }
    }
}

impl<F, In, Out, Reply> Handler for Json<F, In>
where
    F: Fn(In, Event) -> Reply + Send + Sync + 'static,
    In: DeserializeOwned + Send + 'static,
    Out: Serialize,
    Reply: Future<Output = Result<Out, Outcome>> + Send,
{
    async fn handle(&self, event: Event) -> Outcome {
        let input = match serde_json::from_slice(event.value().unwrap_or(b"null")) {
            Ok(input) => input,
            Err(error) => return Outcome::reject("malformed", error),
        };
        match (self.function)(input, event.clone())
            .await
            .map(|output| serde_json::to_vec(&output))
        {
            Ok(Ok(json)) if json == b"null" => Outcome::done(),
            Ok(Ok(json)) => Outcome::output(event.output(json)),
            Ok(Err(error)) => Outcome::failed("bad-output", error),
            Err(outcome) => outcome,
        }
    }
}
