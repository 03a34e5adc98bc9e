//! The handler that the command line names.

use std::path::PathBuf;
use std::time::Duration;

use tracing::warn;

use crate::config::{Calls, WatchedFiles, reveal};
use crate::error::{Result, refused};
use crate::handler::callee::Builtin;
use crate::handler::{Exec, Http, PassHeaders, Renewing};

/// The handler that the command line names.
#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Handler")]
pub(crate) struct HandlerChoice {
    /// An http:// or https:// URL to POST each event to, or forward, which copies the event
    #[arg(long, value_name = "URL|forward", conflicts_with = "exec")]
    handler: Option<String>,

    /// A header for each HTTP call, such as a token; may be repeated
    #[arg(long, value_name = "NAME: VALUE")]
    handler_header: Vec<String>,

    /// Certificates in PEM to trust for an https:// handler, beside the system's
    #[arg(long, value_name = "FILE")]
    handler_ca: Option<PathBuf>,

    /// Which of a record's headers an HTTP handler gets, as Siding-Header [default: all]
    #[arg(long, value_name = "all|none|NAME,...")]
    pass_headers: Option<PassHeaders>,

    /// A command line to run as a child process, which reads and writes lines of JSON
    #[arg(long, value_name = "COMMAND")]
    exec: Option<String>,
}

impl HandlerChoice {
    pub fn is_given(&self) -> bool {
        self.handler.is_some() || self.exec.is_some()
    }

    pub async fn start(&self, calls: &Calls, keeps_outputs: bool) -> Result<Builtin> {
        let url = self
            .handler
            .clone()
            .filter(|name| !name.eq_ignore_ascii_case("forward"));
        let has_http_settings = !self.handler_header.is_empty()
            || self.handler_ca.is_some()
            || self.pass_headers.is_some();
        if url.is_none() && has_http_settings {
            warn!(
                "--handler-header, --handler-ca and --pass-headers are ignored, since the handler is no URL"
            );
        }
        if let Some(url) = url {
            let (choice, timeout) = (self.clone(), calls.handler_timeout);
            let http =
                Renewing::new(move |files| choice.http(&url, timeout, keeps_outputs, files))?;
            return Ok(Builtin::Http(http));
        }
        match (&self.handler, &self.exec) {
            (Some(_), _) => Ok(Builtin::Forward),
            (None, Some(command)) => Exec::start(command).await.map(Builtin::Exec),
            (None, None) => Err(refused!(
                "name a handler: --handler URL, --handler forward or --exec COMMAND"
            )),
        }
    }

    fn http(
        &self,
        url: &str,
        timeout: Duration,
        keeps_outputs: bool,
        files: &mut WatchedFiles,
    ) -> Result<Http> {
        let headers: Vec<_> = self
            .handler_header
            .iter()
            .map(|header| reveal(header, files))
            .collect::<Result<_>>()?;
        let roots = self
            .handler_ca
            .as_deref()
            .map(|path| files.read_text(path))
            .transpose()?;
        let http = Http::new(&reveal(url, files)?, &headers, roots.as_deref(), timeout)?;
        let http = http.passing_headers(self.pass_headers.clone().unwrap_or_default());
        Ok(if keeps_outputs {
            http
        } else {
            http.discarding_outputs()
        })
    }
}
