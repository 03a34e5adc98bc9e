//! The allowance for dead letters that the handler gave no verdict on.
//!
//! A handler whose database is down answers like one that meets a poison event. Successes tell the
//! two apart: while there are none, only a trickle of `failed` events is given up on.

use crate::Millis;

/// Ten dead letters, refilled by any success and by one a minute.
#[derive(Debug, Default)]
pub struct Budget {
    /// When it will be full again by time alone.
    full_at: Millis,
}

impl Budget {
    const SIZE: i64 = 10;
    const REFILL: Millis = 60_000;

    /// Whether a dead letter is left.
    pub fn is_left(&self, now: Millis) -> bool {
        self.full_at - now <= (Self::SIZE - 1) * Self::REFILL
    }

    /// Notes a dead letter.
    pub fn spend(&mut self, now: Millis) {
        self.full_at = self.full_at.max(now) + Self::REFILL;
    }

    /// Notes a success.
    pub fn refill(&mut self) {
        self.full_at = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_allows_ten_then_one_a_minute_until_a_success() {
        let mut budget = Budget::default();
        let drain = |budget: &mut Budget, now| {
            (0..100)
                .map_while(|_| budget.is_left(now).then(|| budget.spend(now)))
                .count()
        };
        assert_eq!(drain(&mut budget, 1_000), 10);
        assert_eq!(drain(&mut budget, 60_999), 0);
        assert_eq!(drain(&mut budget, 61_000), 1);
        budget.refill();
        assert_eq!(drain(&mut budget, 61_000), 10);
    }
}
