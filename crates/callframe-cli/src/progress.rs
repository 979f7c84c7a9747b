//! A progress bar on standard error, which shows only at a terminal and only once work has taken a while.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use callframe_core::analysis::Progress;
use indicatif::{ProgressBar, ProgressStyle};

const PATIENCE: Duration = Duration::from_millis(400);
/// The bar is looked at once in this many bytes of code, so that threads seldom wait for it.
const STRIDE: u64 = 1 << 16;

pub struct Bar {
    bar: ProgressBar,
    started: Instant,
    expected: AtomicU64,
    done: AtomicU64,
}

impl Bar {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("analysing {wide_bar} {bytes}/{total_bytes} of code, {eta} left");
        let bar = ProgressBar::no_length().with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()));
        Self { bar, started: Instant::now(), expected: AtomicU64::new(0), done: AtomicU64::new(0) }
    }
}

impl Progress for Bar {
    fn expect(&self, bytes: u64) {
        self.expected.fetch_add(bytes, Ordering::Relaxed);
    }

    fn advance(&self, bytes: u64) {
        let before = self.done.fetch_add(bytes, Ordering::Relaxed);
        let done = before.wrapping_add(bytes);
        if before / STRIDE != done / STRIDE && self.started.elapsed() > PATIENCE {
            self.bar.set_length(self.expected.load(Ordering::Relaxed));
            self.bar.set_position(done);
        }
    }
}

impl Drop for Bar {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
