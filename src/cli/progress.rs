//! A spinner that names the current step, with a bar where its length is known. It is drawn only on a terminal.

use super::{metrics, stderr};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use std::sync::Mutex;
use std::time::{Duration, Instant};

/// Times each step, and disappears when dropped.
pub struct Spinner {
    bar: ProgressBar,
    step: Mutex<Option<(&'static str, Instant)>>,
}

impl Spinner {
    pub fn start() -> Self {
        let bar = stderr::show(ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear));
        if !bar.is_hidden() {
            bar.enable_steady_tick(Duration::from_millis(100));
        }
        Self { bar, step: Mutex::new(None) }
    }

    pub fn step(&self, name: &'static str) {
        self.replace_step(Some((name, Instant::now())));
        self.say(name);
    }

    /// Shows a message, and times nothing.
    pub fn say(&self, message: &str) {
        self.draw_as("{spinner} {elapsed:>3} {msg}");
        self.bar.set_message(message.to_owned());
    }

    /// Says that `done` of the step's parts are.
    pub fn advance(&self, done: usize, total: usize) {
        self.bar.set_length(total as u64);
        self.bar.set_position(done as u64);
        self.draw_as("{spinner} {elapsed:>3} {msg} {bar:40} {pos}/{len}");
    }

    fn draw_as(&self, template: &str) {
        if !self.bar.is_hidden() {
            self.bar.set_style(ProgressStyle::with_template(template).expect("a valid template"));
        }
    }

    fn replace_step(&self, next: Option<(&'static str, Instant)>) {
        let ended = std::mem::replace(&mut *self.step.lock().expect("a swap does not panic"), next);
        if let Some((name, start)) = ended {
            let time = start.elapsed();
            log::info!("{name}: {time:.2?}");
            metrics::record(name, time);
        }
    }
}

impl Drop for Spinner {
    fn drop(&mut self) {
        self.replace_step(None);
    }
}
