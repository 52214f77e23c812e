//! What to undo if the user presses Ctrl-C or closes the terminal.

use std::collections::BTreeMap;
use std::sync::{Mutex, Once};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

type Action = Box<dyn FnOnce() + Send>;

static ACTIONS: Mutex<BTreeMap<usize, Action>> = Mutex::new(BTreeMap::new());

/// While this lives, a signal runs its action before it ends the process. The newest runs first.
#[must_use]
pub struct OnInterrupt(usize);

impl OnInterrupt {
    pub fn new(action: impl FnOnce() + Send + 'static) -> Self {
        static WATCH: Once = Once::new();
        WATCH.call_once(|| {
            Signals::new([SIGINT, SIGTERM, SIGHUP])
                .map(|signals| std::thread::spawn(|| watch(signals)))
                .ok();
        });
        let mut actions = ACTIONS.lock().unwrap();
        let key = actions.last_key_value().map_or(0, |(last, _)| last + 1);
        actions.insert(key, Box::new(action));
        Self(key)
    }
}

impl Drop for OnInterrupt {
    /// If the actions are running, this waits for them, and so for the end of the process.
    fn drop(&mut self) {
        ACTIONS.lock().unwrap().remove(&self.0);
    }
}

fn watch(mut signals: Signals) {
    let Some(signal) = signals.forever().next() else { return };
    // A second signal does not wait.
    std::thread::spawn(move || signals.forever().next().map(emulate_default_handler));
    let mut actions = ACTIONS.lock().unwrap();
    while let Some((_, action)) = actions.pop_last() {
        action();
    }
    let _ = emulate_default_handler(signal);
}
