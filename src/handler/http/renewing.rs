//! An HTTP handler that follows the files with its token and its certificates.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use tracing::{info, warn};

use super::Http;
use crate::config::WatchedFiles;
use crate::error::Result;

const CHECK_EVERY: Duration = Duration::from_secs(1);

type Build = dyn Fn(&mut WatchedFiles) -> Result<Http> + Send + Sync;

pub struct Renewing {
    build: Box<Build>,
    state: Mutex<State>,
}

struct State {
    http: Arc<Http>,
    files: WatchedFiles,
    checked_at: Instant,
}

impl Renewing {
    /// `build` is called again whenever a file that it has read changes.
    pub fn new(
        build: impl Fn(&mut WatchedFiles) -> Result<Http> + Send + Sync + 'static,
    ) -> Result<Self> {
        let mut files = WatchedFiles::default();
        let http = Arc::new(build(&mut files)?);
        let state = Mutex::new(State {
            http,
            files,
            checked_at: Instant::now(),
        });
        Ok(Self {
            build: Box::new(build),
            state,
        })
    }

    pub fn current(&self) -> Arc<Http> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        if !state.files.is_empty() && state.checked_at.elapsed() >= CHECK_EVERY {
            state.checked_at = Instant::now();
            self.renew(&mut state);
        }
        state.http.clone()
    }

    fn renew(&self, state: &mut State) {
        let Some(path) = state.files.changed() else {
            return;
        };
        let mut files = WatchedFiles::default();
        match (self.build)(&mut files) {
            Ok(http) => {
                info!(
                    "{} has changed, and calls use it from now on",
                    path.display()
                );
                state.http = Arc::new(http);
                state.files = files;
            }
            Err(error) => warn!(
                "{} has changed, but the old one stays in use: {error}",
                path.display()
            ),
        }
    }
}
