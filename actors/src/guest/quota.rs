//! What a tenant takes, against its quota. Each check and its count are one step, so races cannot pass it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use offshoot_store::{Layer, LayerId, Stack};

use crate::model::{Error, Result};

/// A count of something that guests hold while they run.
#[derive(Clone, Default)]
pub struct Count(Arc<Mutex<u64>>);

/// A part of a [`Count`], which is given back when this is dropped.
pub struct Share(Count, u64);

impl Count {
    pub fn used(&self) -> u64 {
        *self.0.lock().unwrap()
    }

    /// Takes `count` shares of `size`, all or none. `what` names the unit and the quota.
    pub fn take(
        &self,
        count: usize,
        size: u64,
        most: Option<u64>,
        elsewhere: u64,
        what: &str,
    ) -> Result<Vec<Share>> {
        let (mut used, asked) = (self.0.lock().unwrap(), size.saturating_mul(count as u64));
        let all = used.saturating_add(elsewhere);
        if let Some(most) = most.filter(|most| all.saturating_add(asked) > *most) {
            return Err(exceeded(what, most, all, asked));
        }
        *used += asked;
        Ok((0..count).map(|_| Share(self.clone(), size)).collect())
    }

    /// For a guest that runs already.
    pub fn take_anyway(&self, size: u64) -> Share {
        *self.0.lock().unwrap() += size;
        Share(self.clone(), size)
    }
}

impl Share {
    pub fn size(&self) -> u64 {
        self.1
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        *self.0.0.lock().unwrap() -= self.1;
    }
}

fn exceeded(what: &str, most: u64, used: u64, asked: u64) -> Error {
    let asked = if asked > 0 { format!(", and this needs {asked} more") } else { String::new() };
    Error::QuotaExceeded(format!(
        "the quota of {what} is {most}, of which {used} are in use{asked}"
    ))
}

/// The layers that tags and saved states have named. Each counts for as long as it is on the disk.
#[derive(Default)]
pub struct Stored(Mutex<HashMap<LayerId, (Weak<Layer>, u64)>>);

impl Stored {
    pub fn used_mib(&self) -> u64 {
        mib(bytes_of(&mut self.0.lock().unwrap()))
    }

    /// Counts the layers of these stacks, all or none. With no stack, it only checks.
    pub fn add(&self, stacks: &[&Stack], most_mib: Option<u64>, elsewhere_mib: u64) -> Result<()> {
        let mut counted = self.0.lock().unwrap();
        let layers = stacks.iter().flat_map(|stack| stack.layers());
        let new = layers.filter(|layer| !counted.contains_key(layer.id()));
        let new = new.map(|it| (it.id().clone(), (Arc::downgrade(it), it.unshared_bytes())));
        let mut new: HashMap<_, _> = new.collect();
        let (used, asked) = (bytes_of(&mut counted) + (elsewhere_mib << 20), bytes_of(&mut new));
        if let Some(most) = most_mib.filter(|most| mib(used + asked) > *most) {
            return Err(exceeded("stored MiB", most, mib(used), mib(asked)));
        }
        counted.extend(new);
        Ok(())
    }
}

fn bytes_of(layers: &mut HashMap<LayerId, (Weak<Layer>, u64)>) -> u64 {
    layers.retain(|_, (layer, _)| layer.strong_count() > 0);
    layers.values().map(|(_, bytes)| bytes).sum()
}

fn mib(bytes: u64) -> u64 {
    bytes.div_ceil(1 << 20)
}
