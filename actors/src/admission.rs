//! Whether the host has room for more sandboxes.

use std::io::Read;

use rustix::process::{Resource, getrlimit};

use crate::Error;
use crate::error::Result;

/// A sandbox's own, its link's and a call's. Relayed connections get as many again.
const DESCRIPTORS_EACH: u64 = 8;
/// What a new child takes before it has done any work, with the kernel's share.
const MEMORY_MIB_EACH: u64 = 6;
const SPARE_MEMORY_MIB: u64 = 128;

pub fn admit(count: usize, running: usize, most: usize) -> Result<()> {
    let by_descriptors = getrlimit(Resource::Nofile)
        .current
        .map_or(usize::MAX, |limit| (limit / DESCRIPTORS_EACH) as usize);
    let (needed, available) = (count as u64 * MEMORY_MIB_EACH + SPARE_MEMORY_MIB, available_mib());
    let why = if running + count > most {
        format!("{running} are there, and the most is {most}")
    } else if running + count > by_descriptors {
        format!("{running} are there, and the limit on open files allows {by_descriptors}")
    } else if let Some(available) = available.filter(|available| *available < needed) {
        format!("they need {needed} MiB of memory, and the host has {available} MiB available")
    } else {
        return Ok(());
    };
    Err(Error::Busy(format!("there is no room for {count} more sandboxes: {why}")))
}

fn available_mib() -> Option<u64> {
    // It is the third line.
    let mut start = [0; 256];
    let len = std::fs::File::open("/proc/meminfo").ok()?.read(&mut start).ok()?;
    let text = std::str::from_utf8(&start[..len]).ok()?;
    let kib = text.split_once("MemAvailable:")?.1.split_whitespace().next()?;
    kib.parse::<u64>().ok().map(|kib| kib >> 10)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_that_does_not_fit_is_refused_with_the_reason() {
        assert!(admit(2, 1, 3).is_ok());
        assert!(admit(3, 1, 3).unwrap_err().to_string().contains("the most is 3"));
        assert!(matches!(admit(1 << 40, 0, usize::MAX), Err(Error::Busy(_))));
    }
}
