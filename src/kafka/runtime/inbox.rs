//! How tasks and threads reach the driver.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use siding_patterns::engine::{Answer, Call, Completion, Question, Role, Tenure, Transaction};
use siding_patterns::outcome::Outcome;
use tokio::sync::Notify;

use crate::error::Error;

pub enum News {
    /// With how long the call took.
    Reply(Call, Outcome, Duration),
    Answer(Role, Tenure, Answer),
    NoAnswer(Role, Tenure, Question),
    Ended(Role, Transaction, Completion, Duration),
    /// The topics were still the same after this many of the reader's metadata refreshes, or that
    /// could not be found out.
    Verified(Role, Option<u64>),
    Broken(Error),
}

/// The sending end. The engine bounds how much can be on its way.
#[derive(Clone)]
pub struct Post {
    sender: Sender<News>,
    bell: Arc<Notify>,
}

impl Post {
    pub fn new() -> (Self, Receiver<News>) {
        let (sender, receiver) = channel();
        (Self { sender, bell: Arc::default() }, receiver)
    }

    /// News for a driver that has ended is dropped.
    pub fn send(&self, news: News) {
        self.sender.send(news).ok();
        self.bell.notify_one();
    }

    /// Rings for news, and for a client that has something to be polled.
    pub fn bell(&self) -> Arc<Notify> {
        self.bell.clone()
    }
}
