//! One life of the child process.

use std::io::{self, PipeReader};
use std::os::fd::OwnedFd;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use bytes::Bytes;
use siding_patterns::event::Event;
use siding_patterns::outcome::{Failure, Outcome, Reply};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;
use tokio::process::{ChildStdout, Command};
use tokio::sync::{mpsc, watch};
use tokio_util::sync::{CancellationToken, DropGuard};
use tracing::{error, warn};

use super::group::Group;
use super::pending::{Pending, Standing};
use crate::format::json;
use crate::handler::callee::{Terms, timed_out};
use crate::handler::line;

/// A child that writes a longer line is killed.
const MAX_LINE: u64 = 64 << 20;
/// What a pipe holds on Linux.
const PIPE_SIZE: usize = 64 << 10;

/// How a child ended.
#[derive(Clone, Debug)]
pub struct Death {
    pub status: Option<i32>,
    pub cause: String,
    /// It had read every line that was meant for it.
    pub read_all: bool,
}

impl Death {
    fn at_stop() -> Self {
        Self {
            status: None,
            cause: "siding is stopping".into(),
            read_all: false,
        }
    }
}

pub struct Child {
    requests: mpsc::UnboundedSender<Vec<u8>>,
    pending: Arc<Mutex<Pending>>,
    death: watch::Receiver<Option<Death>>,
    input: Arc<Input>,
    doom: CancellationToken,
    _stop_on_drop: DropGuard,
}

/// siding keeps the reading end of the child's input too, to see what the child has taken.
struct Input {
    reader: PipeReader,
    written: AtomicU64,
}

impl Input {
    fn unread(&self) -> u64 {
        rustix::io::ioctl_fionread(&self.reader).unwrap_or(0)
    }
}

impl Child {
    pub fn spawn(command: &str) -> io::Result<Arc<Self>> {
        let (unread, stdin) = io::pipe()?;
        let stdin = pipe::Sender::from_owned_fd(OwnedFd::from(stdin))?;
        // In a group of its own, the child does not get the terminal's Ctrl-C while calls drain.
        let mut shell = Command::new("sh");
        let mut process = shell
            .args(["-c", command])
            .stdin(unread.try_clone()?)
            .stdout(Stdio::piped())
            .process_group(0)
            .spawn()?;
        let stdout = process.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        let group = Group::led_by(process.id());

        let ((requests, queue), (died, death)) = (mpsc::unbounded_channel(), watch::channel(None));
        let (pending, doom) = (Arc::default(), CancellationToken::new());
        let input = Arc::new(Input {
            reader: unread,
            written: 0.into(),
        });
        let stop = CancellationToken::new();
        let life = Life {
            process,
            group,
            input: input.clone(),
            pending: Arc::clone(&pending),
            doom: doom.clone(),
            stop: stop.clone(),
        };
        tokio::spawn(async move { died.send(Some(life.run(stdin, stdout, queue).await)) });
        Ok(Arc::new(Self {
            requests,
            pending,
            death,
            input,
            _stop_on_drop: stop.drop_guard(),
            doom,
        }))
    }

    pub fn is_doomed(&self) -> bool {
        self.doom.is_cancelled()
    }

    pub async fn death(&self) -> Death {
        let death = self
            .death
            .clone()
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|death| death.clone());
        death.unwrap_or_else(Death::at_stop)
    }

    pub async fn ask(
        &self,
        events: &[Event],
        Terms { limit, wire }: Terms,
    ) -> Result<Reply, Death> {
        let (id, mut reply, sent) = {
            let mut pending = lock(&self.pending);
            let (id, reply) = pending.add(events.len());
            let mut line = wire.request(id, events);
            line.push(b'\n');
            (id, reply, self.requests.send(line).is_ok())
        };
        let _asking = Asking(&self.pending, id);
        let mut wait = limit;
        loop {
            tokio::select! {
                biased;
                Ok(line) = &mut reply => return Ok(wire.reply(&line, id, events)),
                death = self.death() => return Err(Death { read_all: death.read_all && sent, ..death }),
                () = tokio::time::sleep(wait) => {}
            }
            match lock(&self.pending).review(id, limit) {
                Standing::Waiting(left) => wait = left,
                Standing::Overtaken => return Ok(timed_out(limit)),
                Standing::Blocking
                    if self.input.unread() == self.input.written.load(Ordering::Relaxed) =>
                {
                    let cause = "the child has not read anything yet";
                    return Ok(Reply::Whole(Outcome::Unavailable(Failure::logged(
                        "child-starting",
                        cause,
                    ))));
                }
                Standing::Blocking => {
                    error!(
                        "the child has not answered {} in time, nor anything after it, and will be started again; does it flush its output?",
                        events[0]
                    );
                    self.doom.cancel();
                    return Ok(timed_out(limit));
                }
            }
        }
    }
}

/// A call is cancelled when its connection to RabbitMQ breaks. This forgets it however it ends.
struct Asking<'a>(&'a Mutex<Pending>, u64);

impl Drop for Asking<'_> {
    fn drop(&mut self) {
        lock(self.0).forget(self.1);
    }
}

struct Life {
    process: tokio::process::Child,
    group: Group,
    input: Arc<Input>,
    pending: Arc<Mutex<Pending>>,
    /// The child is stuck, and is killed.
    doom: CancellationToken,
    /// The child is no longer needed, and is told to stop.
    stop: CancellationToken,
}

impl Life {
    async fn run(
        mut self,
        mut stdin: pipe::Sender,
        stdout: ChildStdout,
        mut requests: mpsc::UnboundedReceiver<Vec<u8>>,
    ) -> Death {
        // Bound after the pipes, so that the child gets its signal before it sees them close.
        let group = self.group;
        let writing = AtomicBool::new(false);
        let write = async {
            while let Some(mut line) = requests.recv().await {
                writing.store(true, Ordering::Relaxed);
                // One write for all that wait wakes the child once.
                while line.len() < PIPE_SIZE
                    && let Ok(next) = requests.try_recv()
                {
                    line.extend(next);
                }
                let mut rest = &line[..];
                while !rest.is_empty() {
                    self.input
                        .written
                        .fetch_add(stdin.write_buf(&mut rest).await? as u64, Ordering::Relaxed);
                }
                writing.store(false, Ordering::Relaxed);
            }
            io::Result::Ok(())
        };
        let exit = async {
            self.process.wait().await.ok();
            // Its last replies may still be in the pipe, which a grandchild may keep open.
            tokio::time::sleep(Duration::from_millis(100)).await;
        };
        let fault = tokio::select! {
            fault = read(stdout, &self.pending) => fault,
            _ = write => None,
            () = exit => None,
            () = self.doom.cancelled() => None,
            () = self.stop.cancelled() => return Death::at_stop(),
        };
        self.doom.cancel();
        requests.close();
        let read_all = !writing.into_inner() && requests.is_empty() && self.input.unread() == 0;
        // A child that closed its output is about to exit, and its status says why.
        drop(stdin);
        tokio::time::timeout(Duration::from_millis(50), self.process.wait())
            .await
            .ok();
        group.kill();
        let status = self.process.wait().await.ok();
        let cause = fault.unwrap_or_else(|| {
            format!(
                "the child ended with {}",
                status.map_or("no status".into(), |status| status.to_string())
            )
        });
        Death {
            status: status.and_then(|status| status.code()),
            cause,
            read_all,
        }
    }
}

/// Hands out replies until the output ends, and says what was wrong with it.
async fn read(stdout: ChildStdout, pending: &Mutex<Pending>) -> Option<String> {
    let mut stdout = BufReader::with_capacity(PIPE_SIZE, stdout);
    let mut warned = false;
    loop {
        let (mut line, mut within_limit) = (Vec::new(), (&mut stdout).take(MAX_LINE + 1));
        if within_limit.read_until(b'\n', &mut line).await.ok()? == 0 {
            return None;
        }
        line.pop_if(|last| *last == b'\n');
        if line.len() as u64 > MAX_LINE {
            return Some(format!("the child wrote a line of over {MAX_LINE} bytes"));
        }
        let line = Bytes::from(line);
        let line = line.slice_ref(json::without_bom(&line));
        match line::reply_id(&line) {
            Some(id) => lock(pending).answer(id, line),
            None if line.trim_ascii().is_empty() || std::mem::replace(&mut warned, true) => {}
            None => warn!(
                "the child wrote a line that is not a JSON object with a numeric id, or an array of those; its logs belong on standard error"
            ),
        }
    }
}

fn lock(pending: &Mutex<Pending>) -> MutexGuard<'_, Pending> {
    pending.lock().unwrap_or_else(PoisonError::into_inner)
}
