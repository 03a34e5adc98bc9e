//! The command line.

pub(crate) mod logs;
pub(crate) mod output;

use std::process::ExitCode;

use clap::{Args, Parser};

use crate::config::{self, HandlerChoice, Pipeline};
use crate::demo::Demo;
use crate::error::{Result, failed};
use crate::run::termination;
use logs::Logs;

/// Hands each Kafka event to your handler, and keeps order, progress and exactly-once when the
/// handler fails
#[derive(Parser)]
#[command(name = "siding", version, max_term_width = 100)]
enum Command {
    /// Run a pipeline, as a member of a consumer group
    Run(Box<Run>),
    /// Show how the four patterns differ, with no broker
    Demo(Box<Demo>),
}

#[derive(Args)]
struct Run {
    #[command(flatten)]
    pipeline: Pipeline,
    #[command(flatten)]
    handler: HandlerChoice,
    #[command(flatten)]
    logs: Logs,
}

/// Runs the command in this process's arguments.
pub fn main() -> ExitCode {
    match config::parse(std::env::args_os().collect()).and_then(execute) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            error.exit_status().into()
        }
    }
}

/// The engine and its HTTP calls share one thread, so that no call has to wake another.
fn execute(command: Command) -> Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
    let runtime = runtime.map_err(|error| failed!("cannot start: {error}"))?;
    let result = runtime.block_on(async {
        match command {
            Command::Run(run) => run.execute().await,
            Command::Demo(demo) => demo.execute().await,
        }
    });
    runtime.shutdown_background();
    result
}

impl Run {
    async fn execute(self) -> Result<()> {
        self.logs.start()?;
        let stop = termination()?;
        self.pipeline.validate()?;
        let handler = self.handler.start(&self.pipeline.calls, self.pipeline.target.is_some()).await?;
        self.pipeline.run_until(handler, stop).await
    }
}
