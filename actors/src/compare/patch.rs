//! A comparison as a patch.

use offshoot_agent::protocol::compare::Facts;
use offshoot_diff::patch::{self, Blob};
use offshoot_diff::{Change, path};

use super::Comparison;
use crate::model::{Error, Result};
use crate::support::blocking;

/// The most bytes of files, before and after, that a patch is made of.
const MAX_BYTES: u64 = 64 << 20;

impl Comparison {
    /// Its paths are relative to the folder that was compared, or to the folder of a single file.
    pub async fn patch(&mut self) -> Result<Vec<u8>> {
        let named = self.changes.iter().filter_map(|(path, change)| {
            let rest = path::below(&self.top, path).filter(|rest| !rest.is_empty());
            let name = rest.or(path.rsplit(|byte| *byte == b'/').next())?;
            patch::may_name(name).then(|| (&path[..], name.to_vec(), change.clone()))
        });
        let named = Vec::from_iter(named);
        let files = |side: fn(&Change) -> &Option<Facts>| {
            let sizes = named.iter().map(|(path, _, change)| (*path, size(side(change))));
            Vec::from_iter(sizes.filter(|(_, size)| *size > 0))
        };
        let (old, new) = (files(|change| &change.before), files(|change| &change.after));
        let all = old.iter().chain(&new);
        if all.clone().fold(0, |sum: u64, (_, size)| sum.saturating_add(*size)) > MAX_BYTES {
            let (largest, _) = all.max_by_key(|(_, size)| size).expect("there is a file");
            return Err(Error::InvalidInput(format!(
                "the files of this patch have over {} MiB, and the largest is {}; name a narrower path",
                MAX_BYTES >> 20,
                path::to_text(largest)
            )));
        }
        let (old, new) =
            tokio::try_join!(self.before.agent.read(&old), self.after.agent.read(&new))?;

        let named = Vec::from_iter(named.into_iter().map(|(_, name, change)| (name, change)));
        blocking(move || {
            let (mut all, mut old, mut new) = (Vec::new(), &old[..], &new[..]);
            for (name, Change { before, after }) in &named {
                patch::append(
                    &mut all,
                    name,
                    next_blob(before, &mut old),
                    next_blob(after, &mut new),
                );
            }
            Ok(all)
        })
        .await
    }
}

fn size(facts: &Option<Facts>) -> u64 {
    facts.as_ref().filter(|facts| facts.is_file()).map_or(0, |facts| facts.size)
}

fn next_blob<'a>(facts: &'a Option<Facts>, contents: &mut &'a [u8]) -> Option<Blob<'a>> {
    Blob::new(facts.as_ref()?, contents.split_off(..size(facts) as usize)?)
}
