//! Progress bars. They are off unless asked for, so that tests which use this crate stay quiet.

use std::sync::atomic::{AtomicBool, Ordering};

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};

static SHOWN: AtomicBool = AtomicBool::new(false);

/// Draws progress from now on, if standard error is a terminal.
pub fn show() {
    SHOWN.store(true, Ordering::Relaxed);
}

/// A bar that counts events, towards `total` if that is known.
pub(crate) fn bar(label: &'static str, total: Option<u64>) -> ProgressBar {
    if !SHOWN.load(Ordering::Relaxed) {
        return ProgressBar::hidden();
    }
    let template = match total {
        Some(_) => "{prefix:9} {wide_bar} {human_pos}/{human_len} events, {per_sec:0}, {eta} left",
        None => "{prefix:9} {spinner} {human_pos} events, {per_sec:0}, {elapsed}",
    };
    ProgressBar::with_draw_target(total, ProgressDrawTarget::stderr())
        .with_style(ProgressStyle::with_template(template).expect("the templates are well formed"))
        .with_prefix(label)
        .with_finish(ProgressFinish::AndClear)
}
