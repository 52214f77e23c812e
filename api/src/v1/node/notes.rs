//! Where the spawns of recent idempotency keys were placed, so that a retry goes there through any gateway.

use std::collections::{BTreeMap, HashMap};
use std::sync::Mutex;

use serde_json::Value;

/// As many as a daemon remembers replies for.
const MAX_NOTES: usize = 16_384;

#[derive(Default)]
pub struct Notes(Mutex<Table>);

#[derive(Default)]
struct Table {
    by_name: HashMap<String, (u64, Value)>,
    by_age: BTreeMap<u64, String>,
    count: u64,
}

impl Notes {
    /// Returns the first note of this name.
    pub fn keep(&self, name: &str, note: Value) -> Value {
        let Table { by_name, by_age, count } = &mut *self.0.lock().unwrap();
        if let Some((_, first)) = by_name.get(name) {
            return first.clone();
        }
        if by_name.len() >= MAX_NOTES {
            by_age.pop_first().map(|(_, oldest)| by_name.remove(&oldest));
        }
        *count += 1;
        by_age.insert(*count, name.into());
        by_name.insert(name.into(), (*count, note.clone()));
        note
    }

    /// A later note of the same name stays.
    pub fn remove(&self, name: &str, note: &Value) {
        let Table { by_name, by_age, .. } = &mut *self.0.lock().unwrap();
        if by_name.get(name).is_some_and(|(_, kept)| kept == note) {
            by_name.remove(name).map(|(age, _)| by_age.remove(&age));
        }
    }
}
