//! How the calls are shared between new events and retries. A call can't be taken back, so some are
//! kept free for new events before those come.

use super::Role;
use crate::Millis;

/// The main app is idle when it has had no call for this long.
const IDLE_AFTER: Millis = 1000;

#[derive(Debug)]
pub(super) struct Shares {
    /// This process reads new events too.
    has_main_app: bool,
    /// By [`Role`].
    in_flight: [usize; 2],
    main_active_at: Millis,
    last: Role,
}

impl Shares {
    pub fn new(has_main_app: bool, now: Millis) -> Self {
        Self {
            has_main_app,
            in_flight: [0; 2],
            main_active_at: now,
            last: Role::Retry,
        }
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight[0] + self.in_flight[1]
    }

    /// The apps that may begin a call, the one whose turn it is first.
    pub fn turns(&self, limit: usize, now: Millis) -> &'static [Role] {
        let for_retries = match self.idle_at() {
            _ if !self.has_main_app => usize::MAX,
            Some(time) if time <= now => (limit - 1).max(1),
            _ => limit.div_ceil(2),
        };
        match self.last {
            _ if self.in_flight[Role::Retry as usize] >= for_retries => &[Role::Main],
            Role::Main => &[Role::Retry, Role::Main],
            Role::Retry => &[Role::Main, Role::Retry],
        }
    }

    /// Whether the main app uses at most half of the calls that retries leave to it.
    pub fn is_main_half_idle(&self, limit: usize) -> bool {
        let [main, retry] = self.in_flight;
        main <= limit.saturating_sub(retry) / 2
    }

    /// When the main app will count as idle.
    pub fn idle_at(&self) -> Option<Millis> {
        (self.in_flight[Role::Main as usize] == 0).then_some(self.main_active_at + IDLE_AFTER)
    }

    pub fn begin(&mut self, role: Role) {
        self.in_flight[role as usize] += 1;
        self.last = role;
    }

    pub fn end(&mut self, role: Role, now: Millis) {
        self.in_flight[role as usize] -= 1;
        if role == Role::Main {
            self.main_active_at = now;
        }
    }
}
