//! Finding the paths at which two frozen guests differ.
//!
//! On two disks of one layout, an inode that has the same bytes and the same blocks is the same file.
//! So the walk starts at the inodes that differ, and enters a folder's child only where that has
//! different inodes in the two. Disks of other layouts are walked whole.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use offshoot_agent::protocol::compare::{Inode, Node};
use offshoot_diff::{Change, Changes, path};

use super::Inspector;
use crate::model::{Error, Result, lift};
use crate::support::blocking;

pub async fn changes(
    before: &mut Inspector,
    after: &mut Inspector,
    top: &[u8],
    is_left_out: impl Fn(&[u8]) -> bool,
) -> Result<Changes> {
    let are_related = before.layout.is_some() && before.layout == after.layout;
    let mut next = vec![top.to_vec()];
    if are_related {
        let changed = paths_of_changed_inodes(before, after).await?;
        next.extend(changed.into_iter().filter(|path| path::below(top, path).is_some()));
    }
    let (mut changes, mut seen, mut alike) = (Changes::new(), HashSet::new(), Vec::new());
    loop {
        let is_new = |path: &Vec<u8>| !is_left_out(path) && seen.insert(path.clone());
        let paths = Vec::from_iter(std::mem::take(&mut next).into_iter().filter(is_new));
        if paths.is_empty() {
            break;
        }
        for (path, old, new) in look_at_both(before, after, paths, false).await? {
            if path == top && old.is_none() && new.is_none() {
                let top = path::to_text(top);
                return Err(Error::NotFound(format!("neither of the two has {top}")));
            }
            for name in children_to_enter(old.as_ref(), new.as_ref(), are_related) {
                let child = path::join(&path, name);
                after.agent.count(&child)?;
                next.push(child);
            }
            let (before, after) = (old.map(|node| node.facts), new.map(|node| node.facts));
            if before != after {
                changes.insert(path, Change { before, after });
            } else if before.is_some_and(|facts| facts.is_file() && facts.size > 0) {
                alike.push(path);
            }
        }
    }
    for (path, old, new) in look_at_both(before, after, alike, true).await? {
        let (before, after) = (old.map(|node| node.facts), new.map(|node| node.facts));
        if before != after {
            changes.insert(path, Change { before, after });
        }
    }
    Ok(changes)
}

pub type Looked = (Vec<u8>, Option<Node>, Option<Node>);

pub async fn look_at_both(
    before: &mut Inspector,
    after: &mut Inspector,
    paths: Vec<Vec<u8>>,
    with_digests: bool,
) -> Result<Vec<Looked>> {
    let (old, new) = tokio::try_join!(
        before.agent.look(&paths, with_digests),
        after.agent.look(&paths, with_digests)
    )?;
    Ok(paths.into_iter().zip(old).zip(new).map(|((path, old), new)| (path, old, new)).collect())
}

fn children_to_enter<'a>(
    old: Option<&'a Node>,
    new: Option<&'a Node>,
    are_related: bool,
) -> impl Iterator<Item = &'a [u8]> {
    let mut inodes = BTreeMap::<_, [Option<u32>; 2]>::new();
    for (side, node) in [old, new].into_iter().enumerate() {
        for (name, inode) in node.into_iter().flat_map(|node| &node.children) {
            inodes.entry(&name[..]).or_default()[side] = Some(*inode);
        }
    }
    inodes.into_iter().filter(move |(_, [old, new])| !are_related || old != new).map(|it| it.0)
}

/// An inode or a name that only one side has is found through its folder. So one side's paths will do,
/// and the side that changed a file is likely to remember where that is.
async fn paths_of_changed_inodes(
    before: &mut Inspector,
    after: &mut Inspector,
) -> Result<Vec<Vec<u8>>> {
    let disks = [before.disk.clone(), after.disk.clone()];
    let blocks = blocking(move || disks[0].differing_pages(&disks[1]).map_err(lift)).await?;
    let (old, new) =
        tokio::try_join!(before.agent.inodes(blocks.clone()), after.agent.inodes(blocks))?;
    let old: HashMap<_, _> = old.into_iter().map(|inode| (inode.number, inode)).collect();
    let differs = |new: &Inode| {
        old.get(&new.number).is_some_and(|old| {
            old.checksum != new.checksum || old.has_changed_blocks || new.has_changed_blocks
        })
    };
    let mut unnamed = BTreeSet::from_iter(new.into_iter().filter(differs).map(|it| it.number));

    let mut paths = Vec::new();
    for (asks_after, searches) in [(true, false), (false, false), (true, true)] {
        if unnamed.is_empty() {
            break;
        }
        let agent = if asks_after { &mut after.agent } else { &mut before.agent };
        for (inode, path) in agent.paths(unnamed.iter().copied().collect(), searches).await? {
            agent.count(&path)?;
            unnamed.remove(&inode);
            paths.push(path.into_vec());
        }
    }
    Ok(paths)
}
