//! Runs one of the scripts in `tests/browser` on consoles that a test has started.

use std::process::Command;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use crate::handler::{Server, status};
use crate::process::Process;
use crate::wait_for;

/// The link that a console has printed.
pub fn link(console: &Process) -> String {
    wait_for("the link", || {
        console.stdout().strip_suffix('\n').map(str::to_owned)
    })
}

/// The script gets `links` as variables. When it calls `cue(word)`, it waits until `on_cue` has run.
pub fn run(script: &str, links: &[(&str, String)], mut on_cue: impl FnMut(&str)) {
    let (send, cues) = mpsc::channel();
    let server = Server::start(move |call| {
        let (done, wait) = mpsc::channel::<()>();
        send.send((call.value().to_owned(), done)).unwrap();
        tokio::task::block_in_place(|| wait.recv().ok());
        status(204)
    });
    let mut node = Command::new("node");
    node.args(["--test", &format!("tests/browser/{script}.test.js")])
        .envs(links.iter().cloned())
        .env("CUES", &server.url);

    let (mut node, began) = (Process::start(&node), Instant::now());
    while node.is_running() && began.elapsed() < Duration::from_secs(420) {
        if let Ok((cue, _done)) = cues.recv_timeout(Duration::from_millis(100)) {
            on_cue(&cue);
        }
    }
    node.wait_long(1).expect(0, &[]);
}
