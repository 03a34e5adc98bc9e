//! Progress bars for long work, on a terminal's standard error.

use std::sync::OnceLock;

use indicatif::{MultiProgress, ProgressBar, ProgressFinish, ProgressStyle};

/// Less work than this is over before a bar could be read.
const LONG: u64 = 20_000;

static BARS: OnceLock<MultiProgress> = OnceLock::new();

/// Until this is called, no bar is shown.
pub fn enable() {
    BARS.get_or_init(MultiProgress::new);
}

/// A bar that goes away when it is dropped.
pub fn bar(what: String, length: u64) -> ProgressBar {
    let Some(bars) = BARS
        .get()
        .filter(|bars| length >= LONG && !bars.is_hidden())
    else {
        return ProgressBar::hidden();
    };
    let style = ProgressStyle::with_template("{msg} {wide_bar} {percent}% {eta}")
        .unwrap_or_else(|_| ProgressStyle::default_bar());
    bars.add(
        ProgressBar::new(length)
            .with_style(style)
            .with_message(what)
            .with_finish(ProgressFinish::AndClear),
    )
}

/// Keeps the bars out of the way of other output to the terminal.
pub fn aside<T>(print: impl FnOnce() -> T) -> T {
    static SHARES_TERMINAL: OnceLock<bool> = OnceLock::new();
    match BARS.get().filter(|_| {
        *SHARES_TERMINAL.get_or_init(|| std::io::IsTerminal::is_terminal(&std::io::stdout()))
    }) {
        Some(bars) => bars.suspend(print),
        None => print(),
    }
}
