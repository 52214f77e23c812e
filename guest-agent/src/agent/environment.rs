//! The variables that the guest's processes start with.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::Mutex;

const DEFAULTS: [(&str, &str); 3] = [
    ("PATH", "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"),
    ("HOME", "/root"),
    ("LANG", "C.UTF-8"),
];

/// From the image, then from each spawn on the way to this sandbox.
static ADDED: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());

pub fn extend(variables: &[(String, String)]) {
    ADDED.lock().unwrap().extend(variables.iter().cloned());
}

/// A command that has these variables and none of the agent's own.
pub fn command(program: &str) -> Command {
    let mut command = Command::new(program);
    command.env_clear().envs(DEFAULTS).envs(ADDED.lock().unwrap().iter());
    command
}
