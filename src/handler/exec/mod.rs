//! The handler in a child process.
//!
//! When the child dies, any of the calls in flight may have killed it. They are made again one at a
//! time, so that only the guilty one has `failed`.

mod child;
pub(super) mod group;
mod pending;

use std::sync::Arc;
use std::time::Duration;

use child::{Child, Death};
use siding_patterns::event::Event;
use siding_patterns::outcome::{Failure, Outcome, Reply};
use tokio::sync::{Mutex, RwLock};

use super::Handler;
use super::callee::Terms;
use super::line::Wire;
use crate::error::{Result, refused};

/// On a busy machine the shell may take this long to find that it can't run a command.
const SHELL_START: Duration = Duration::from_millis(500);

/// Calls a long-lived child process, with one line of JSON each way.
pub struct Exec {
    command: String,
    child: Mutex<Arc<Child>>,
    /// Calls share this, but one that is made again after a death has it alone.
    company: RwLock<()>,
}

impl Exec {
    /// Starts a command line with `sh -c`.
    pub async fn start(command: &str) -> Result<Self> {
        let child = Child::spawn(command)
            .map_err(|error| refused!("cannot start the --exec command: {error}"))?;
        // These are the shell's statuses for a command that it can't run.
        if let Ok(Death {
            status: Some(126 | 127),
            ..
        }) = tokio::time::timeout(SHELL_START, child.death()).await
        {
            return Err(refused!(
                "the --exec command was not found, or is not executable; check its path"
            ));
        }
        Ok(Self {
            command: command.to_owned(),
            child: Mutex::new(child),
            company: RwLock::new(()),
        })
    }

    /// Fails if the child ends within a second.
    pub(crate) async fn reach(&self) -> Result<()> {
        let death =
            tokio::time::timeout(Duration::from_secs(1), self.child.lock().await.death()).await;
        death.map_or(Ok(()), |death| {
            Err(refused!(
                "the --exec command must keep running and read lines, but {}",
                death.cause
            ))
        })
    }

    async fn ask(&self, events: &[Event], terms: Terms) -> Result<Reply, Death> {
        let child = {
            let mut child = self.child.lock().await;
            if child.is_doomed() {
                child.death().await;
                let unborn = |error| Death {
                    status: None,
                    cause: format!("the child cannot be started: {error}"),
                    read_all: false,
                };
                *child = Child::spawn(&self.command).map_err(unborn)?;
            }
            child.clone()
        };
        child.ask(events, terms).await
    }
}

impl Handler for Exec {
    async fn handle(&self, event: Event) -> Outcome {
        self.ask_until_blamed(
            &[event],
            Terms {
                limit: Duration::MAX,
                wire: Wire::default(),
            },
        )
        .await
        .into_single()
    }
}

impl Exec {
    /// The time in which a call waits behind others does not count against its limit.
    pub(super) async fn ask_until_blamed(&self, events: &[Event], terms: Terms) -> Reply {
        let shared = self.company.read().await;
        if let Ok(reply) = self.ask(events, terms).await {
            return reply;
        }
        drop(shared);
        let _alone = self.company.write().await;
        self.ask(events, terms).await.unwrap_or_else(
            |Death {
                 cause, read_all, ..
             }| {
                let failure = Failure::logged("child-died", cause);
                // A child that dies before it reads the event has nothing against that event.
                Reply::Whole(if read_all {
                    Outcome::Failed(failure)
                } else {
                    Outcome::Unavailable(failure)
                })
            },
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_call_times_out_although_the_one_before_it_was_cancelled() {
        let exec = Exec::start("cat >/dev/null").await.unwrap();
        let events = [Event::new("orders", "A", "A1")];
        let ask = |limit| {
            exec.ask_until_blamed(
                &events,
                Terms {
                    limit,
                    wire: Wire::default(),
                },
            )
        };
        let soon = Duration::from_millis(50);
        assert!(
            tokio::time::timeout(soon, ask(Duration::MAX))
                .await
                .is_err()
        );

        let reply = tokio::time::timeout(Duration::from_secs(60), ask(soon)).await;
        assert!(reply.unwrap().into_single().failure().is_some());
    }
}
