//! Progress on stderr: a line for each slow step, and on a terminal a spinner under it.

use std::io::{IsTerminal, stderr};
use std::sync::Mutex;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};

const TICK: Duration = Duration::from_millis(120);

#[derive(Default)]
pub struct Progress(Mutex<Option<ProgressBar>>);

impl Progress {
    pub fn starting(step: &str) -> Self {
        let progress = Self::default();
        progress.step(&format!("{step}..."));
        progress
    }

    /// For the libraries, which name their steps without the dots.
    pub fn begin(&self, step: &str) {
        self.step(&format!("{step}..."));
    }

    pub fn step(&self, line: &str) {
        self.clear();
        eprintln!("{line}");
        if stderr().is_terminal() {
            let style =
                ProgressStyle::with_template("{spinner} {elapsed}").expect("the template is valid");
            let spinner = ProgressBar::new_spinner().with_style(style.tick_chars("|/-\\ "));
            spinner.enable_steady_tick(TICK);
            *self.0.lock().unwrap() = Some(spinner);
        }
    }

    pub fn clear(&self) {
        self.0.lock().unwrap().take().inspect(ProgressBar::finish_and_clear);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.clear();
    }
}
