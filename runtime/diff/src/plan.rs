//! What a three-way merge does to each path.
//!
//! Files and links are decided first, each by itself. Folders then follow from what they hold, as in
//! git: one stays while anything in it stays, and one comes back if something is added to it.

use std::collections::{BTreeMap, BTreeSet};

use offshoot_agent::protocol::compare::{Facts, Node, PERMISSION_BITS};

use crate::path::{join, parents};
use crate::{Change, Changes};

/// Some of the nodes of a tree, by their paths.
pub type Nodes = BTreeMap<Vec<u8>, Node>;

#[derive(Debug, Default)]
pub struct Plan {
    /// What is to be at each path that changes.
    pub outcomes: BTreeMap<Vec<u8>, Option<(Facts, Contents)>>,
    pub conflicts: BTreeSet<Vec<u8>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Contents {
    Ours,
    Theirs,
    /// Both sides have edited the file, which is still a conflict if the texts do not combine.
    Combined,
}

/// `changes` lead from the ancestor to their tree, and `their_folders` has the folders above those.
///
/// `ours` has what we have at all those paths, and all under a folder of ours where they have no folder.
/// Wherever we have a regular file, the regular files of all three have their digests.
pub fn plan(changes: &Changes, their_folders: &Nodes, ours: &Nodes) -> Plan {
    let mut planner = Planner { plan: Plan::default(), their_folders, ours };
    changes.iter().for_each(|(path, change)| planner.merge_leaf(path, change));
    changes.iter().rev().for_each(|(path, change)| planner.merge_old_folder(path, change));

    let is_placed = |(path, outcome): (&Vec<u8>, &Option<(Facts, _)>)| {
        outcome.as_ref().filter(|(facts, _)| !facts.is_folder()).map(|_| path.clone())
    };
    for path in Vec::from_iter(planner.plan.outcomes.iter().filter_map(is_placed)) {
        if !planner.clear_under(&path) || !planner.make_folders(parents(&path).collect()) {
            planner.plan.conflicts.insert(path);
        }
    }
    for (path, Change { before, after }) in changes {
        // An empty folder gives way to a file of ours.
        if folder(after.as_ref()).is_some() && folder(before.as_ref()).is_none() {
            planner.make_folders([&path[..]].into_iter().chain(parents(path)).collect());
        }
    }
    planner.plan
}

struct Planner<'a> {
    plan: Plan,
    their_folders: &'a Nodes,
    ours: &'a Nodes,
}

fn leaf(facts: Option<&Facts>) -> Option<&Facts> {
    facts.filter(|facts| !facts.is_folder())
}

fn folder(facts: Option<&Facts>) -> Option<&Facts> {
    facts.filter(|facts| facts.is_folder())
}

/// Whether git would see no difference. Other permissions and owners never conflict.
fn is_alike(one: &Facts, other: &Facts) -> bool {
    one.has_contents_of(other) && one.is_executable() == other.is_executable()
}

/// `contents` with each permission bit that either side has changed. Our new owner wins.
fn described(contents: &Facts, base: &Facts, ours: &Facts, theirs: &Facts) -> Facts {
    let permissions = base.mode ^ ((base.mode ^ ours.mode) | (base.mode ^ theirs.mode));
    let owner = if ours.owner == base.owner { theirs.owner } else { ours.owner };
    Facts { mode: contents.file_type() | permissions & PERMISSION_BITS, owner, ..contents.clone() }
}

impl<'a> Planner<'a> {
    fn our(&self, path: &[u8]) -> Option<&'a Facts> {
        self.ours.get(path).map(|node| &node.facts)
    }

    fn our_children(&self, path: &[u8]) -> Vec<Vec<u8>> {
        let children = self.ours.get(path).into_iter().flat_map(|node| &node.children);
        children.map(|(name, _)| join(path, name)).collect()
    }

    /// What will be there, as far as that is planned.
    fn result(&self, path: &[u8]) -> Option<&Facts> {
        let planned = self.plan.outcomes.get(path);
        planned.map_or(self.our(path), |outcome| outcome.as_ref().map(|(facts, _)| facts))
    }

    fn merge_leaf(&mut self, path: &[u8], change: &Change) {
        let (base, theirs) = (leaf(change.before.as_ref()), leaf(change.after.as_ref()));
        let ours = leaf(self.our(path));
        let take = |theirs: &Facts| Some((theirs.clone(), Contents::Theirs));
        let outcome = match (base, ours, theirs) {
            (None, _, None) | (_, None, None) => return,
            (None, None, Some(theirs)) => take(theirs),
            (None, Some(ours), Some(theirs)) if is_alike(ours, theirs) => return,
            (Some(base), Some(ours), None) if is_alike(base, ours) => None,
            (Some(base), None, Some(theirs)) if is_alike(base, theirs) => return,
            (Some(base), Some(ours), Some(theirs)) => match merge_versions(base, ours, theirs) {
                Some((facts, Contents::Ours)) if facts == *ours => return,
                Some(merged) => Some(merged),
                None => return drop(self.plan.conflicts.replace(path.into())),
            },
            _ => return drop(self.plan.conflicts.replace(path.into())),
        };
        self.plan.outcomes.insert(path.into(), outcome);
    }

    /// For a folder that the ancestor had too. Those in it must have had their turn.
    fn merge_old_folder(&mut self, path: &[u8], Change { before, after }: &Change) {
        let Some((base, ours)) = folder(before.as_ref()).zip(folder(self.our(path))) else {
            return;
        };
        if let Some(theirs) = folder(after.as_ref()) {
            let merged = described(ours, base, ours, theirs);
            if merged != *ours {
                self.plan.outcomes.insert(path.into(), Some((merged, Contents::Ours)));
            }
        } else if self.our_children(path).iter().all(|child| self.is_removed(child)) {
            self.plan.outcomes.entry(path.into()).or_insert(None);
        }
    }

    fn is_removed(&self, path: &[u8]) -> bool {
        matches!(self.plan.outcomes.get(path), Some(None))
    }

    /// Removes the folders that are left under a path. Returns false if anything else is.
    fn clear_under(&mut self, path: &[u8]) -> bool {
        let mut waiting = self.our_children(path);
        while let Some(path) = waiting.pop() {
            if !self.is_removed(&path) && folder(self.our(&path)).is_none() {
                return false;
            }
            waiting.extend(self.our_children(&path));
            self.plan.outcomes.insert(path, None);
        }
        true
    }

    /// Adds those of these folders that are missing, unless something else is in the way of one.
    fn make_folders(&mut self, paths: Vec<&[u8]>) -> bool {
        if paths.iter().any(|path| leaf(self.result(path)).is_some()) {
            return false;
        }
        for path in paths {
            if self.result(path).is_none() {
                let Some(theirs) = self.their_folders.get(path) else { return false };
                let made = (theirs.facts.clone(), Contents::Theirs);
                self.plan.outcomes.insert(path.into(), Some(made));
            }
        }
        true
    }
}

/// For a path at which all three have a file, a link or a device.
fn merge_versions(base: &Facts, ours: &Facts, theirs: &Facts) -> Option<(Facts, Contents)> {
    let with = |facts, contents| Some((described(facts, base, ours, theirs), contents));
    if [ours, theirs].iter().any(|side| side.file_type() != base.file_type()) {
        let is_done = is_alike(base, theirs) || is_alike(ours, theirs);
        let kept = is_done.then(|| (ours.clone(), Contents::Ours));
        kept.or_else(|| is_alike(base, ours).then(|| (theirs.clone(), Contents::Theirs)))
    } else if theirs.has_contents_of(base) || theirs.has_contents_of(ours) {
        with(ours, Contents::Ours)
    } else if ours.has_contents_of(base) {
        with(theirs, Contents::Theirs)
    } else {
        with(ours, Contents::Combined).filter(|_| base.is_file())
    }
}
