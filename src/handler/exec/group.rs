//! The child's process group, which has all that the child has started too.

use std::time::{Duration, Instant};

use rustix::process::{
    Pid, Signal, WaitOptions, kill_process_group, test_kill_process_group, waitpgid,
};

/// How long a child has between SIGTERM and SIGKILL.
pub const GRACE: Duration = Duration::from_secs(1);

/// However siding stops, dropping this tells the group, and then leaves nothing of it behind.
pub struct Group(Option<Pid>);

impl Group {
    pub fn led_by(leader: Option<u32>) -> Self {
        Self(leader.and_then(|id| Pid::from_raw(id as i32)))
    }

    pub fn kill(mut self) {
        if let Some(group) = self.0.take() {
            kill_process_group(group, Signal::KILL).ok();
        }
    }
}

impl Drop for Group {
    /// This blocks, since at an exit there is no runtime left to wait in.
    fn drop(&mut self) {
        let Some(group) = self.0 else { return };
        kill_process_group(group, Signal::TERM).ok();
        let began = Instant::now();
        while began.elapsed() < GRACE {
            waitpgid(group, WaitOptions::NOHANG).ok();
            if test_kill_process_group(group).is_err() {
                return;
            }
            std::thread::sleep(Duration::from_millis(5));
        }
        kill_process_group(group, Signal::KILL).ok();
    }
}
