//! Applying a comparison's changes to a third guest, which runs.

use std::collections::{BTreeMap, BTreeSet};

use offshoot_agent::protocol::compare::{Edit, Facts};
use offshoot_diff::plan::{Contents, Nodes, Plan, plan};
use offshoot_diff::{Change, path, text};

use super::walk::look_at_both;
use super::{Agent, Comparison};
use crate::model::{Difference, Error, Result};
use crate::support::blocking;

/// They must fit one request.
const MAX_CHANGES: usize = 100_000;
/// A larger file that both sides have edited is a conflict.
const MAX_TEXT_BYTES: u64 = 8 << 20;
const MAX_COMBINED_BYTES: usize = 64 << 20;

impl Comparison {
    /// Returns what changes in `ours`.
    pub async fn merge_into(&mut self, mut ours: Agent, dry_run: bool) -> Result<Vec<Difference>> {
        if self.changes.len() > MAX_CHANGES {
            let why = format!("over {MAX_CHANGES} files have changed; name a narrower path");
            return Err(Error::InvalidInput(why));
        }
        let (their_folders, our_nodes) = self.look_around(&mut ours).await?;
        let mut plan = plan(&self.changes, &their_folders, &our_nodes);
        let combined = self.combine_texts(&mut ours, &our_nodes, &mut plan).await?;
        ensure_none(plan.conflicts.iter().map(|path| &path[..]))?;

        let (mut edits, mut texts, mut copies) = (Vec::new(), Vec::new(), Vec::new());
        for (index, (path, outcome)) in (0..).zip(&plan.outcomes) {
            match outcome {
                Some((_, Contents::Combined)) => texts.push((index, &combined[path])),
                Some((facts, Contents::Theirs)) if facts.is_file() => {
                    copies.push((index, (&path[..], facts.size)));
                }
                _ => {}
            }
            let old = our_nodes.get(path).map(|node| node.facts.clone());
            let new = outcome.as_ref().map(|(facts, _)| facts.clone());
            edits.push(Edit { path: path.clone().into(), old, new });
        }
        let describe = |it: &Edit| Difference::new(&it.path, it.old.as_ref(), it.new.as_ref());
        let applied = edits.iter().map(describe).collect();
        if dry_run || edits.is_empty() {
            return Ok(applied);
        }

        let lengths = texts.iter().map(|(index, text)| (*index, text.len() as u64));
        let lengths = lengths.chain(copies.iter().map(|(index, (_, size))| (*index, *size)));
        ours.start_applying(edits, lengths.collect()).await?;
        for (_, text) in texts {
            ours.write(text).await?;
        }
        let files = Vec::from_iter(copies.into_iter().map(|(_, file)| file));
        let mut left = self.after.agent.start_reading(&files).await?;
        while let Some(bytes) = self.after.agent.next_bytes(&mut left).await? {
            ours.write(&bytes).await?;
        }
        ensure_none(ours.finish_applying().await?.iter().map(|path| &path[..]))?;
        Ok(applied)
    }

    /// Gathers what [`plan`] needs.
    async fn look_around(&mut self, ours: &mut Agent) -> Result<(Nodes, Nodes)> {
        let is_their_folder = |change: &Change| change.after.as_ref().is_some_and(Facts::is_folder);
        let mut folders = BTreeSet::new();
        for (path, change) in &self.changes {
            folders.extend(path::parents(path).chain(is_their_folder(change).then_some(&path[..])));
        }
        let all = BTreeSet::from_iter(self.changes.keys().map(|it| &it[..]).chain(folders.clone()));
        let [folders, all] =
            [folders, all].map(|set| Vec::from_iter(set.into_iter().map(Vec::from)));
        let (their_folders, mut our_nodes) =
            tokio::try_join!(nodes(&mut self.after.agent, folders, false), nodes(ours, all, true))?;

        let has_leaf = |(path, change): (&Vec<u8>, &Change)| {
            (change.after.is_some() && !is_their_folder(change)).then(|| path.clone())
        };
        let mut level = Vec::from_iter(self.changes.iter().filter_map(has_leaf));
        while !level.is_empty() {
            let listed = level.iter().filter_map(|path| our_nodes.get_key_value(path));
            let children = listed.flat_map(|(folder, node)| {
                node.children.iter().map(|(name, _)| path::join(folder, name))
            });
            level = children.collect();
            level.iter().try_for_each(|path| ours.count(path))?;
            our_nodes.extend(nodes(ours, level.clone(), true).await?);
        }

        let is_our_file =
            |path: &&Vec<u8>| our_nodes.get(*path).is_some_and(|it| it.facts.is_file());
        let shared = self.changes.keys().filter(is_our_file).cloned().collect();
        for (path, old, new) in
            look_at_both(&mut self.before, &mut self.after, shared, true).await?
        {
            let (before, after) = (old.map(|node| node.facts), new.map(|node| node.facts));
            self.changes.insert(path, Change { before, after });
        }
        Ok((their_folders, our_nodes))
    }

    /// Returns the new text of each file that both sides have edited. The others become conflicts.
    async fn combine_texts(
        &mut self,
        ours: &mut Agent,
        our_nodes: &Nodes,
        plan: &mut Plan,
    ) -> Result<BTreeMap<Vec<u8>, Vec<u8>>> {
        let is_combined = |outcome: &Option<_>| matches!(outcome, Some((_, Contents::Combined)));
        let paths = plan.outcomes.iter().filter(|(_, it)| is_combined(it)).map(|it| it.0.clone());
        let (mut combined, mut total) = (BTreeMap::new(), 0);
        for path in Vec::from_iter(paths) {
            let (Change { before, after }, our) = (&self.changes[&path], &our_nodes[&path].facts);
            let files = [before.as_ref(), Some(our), after.as_ref()]
                .map(|facts| [(&path[..], facts.map_or(0, |facts| facts.size))]);
            if files.iter().any(|[(_, size)]| *size > MAX_TEXT_BYTES) {
                plan.conflicts.insert(path);
                continue;
            }
            let (base, own, theirs) = tokio::try_join!(
                self.before.agent.read(&files[0]),
                ours.read(&files[1]),
                self.after.agent.read(&files[2])
            )?;
            let merge = move || Ok(text::merge(&base, &own, &theirs).map(|it| (it == own, it)));
            match (blocking(merge).await?, &plan.outcomes[&path]) {
                (None, _) => drop(plan.conflicts.replace(path)),
                (Some((true, _)), Some((facts, _))) if facts == our => {
                    drop(plan.outcomes.remove(&path))
                }
                (Some((_, text)), _) => {
                    total += text.len();
                    combined.insert(path, text);
                }
            }
            if total > MAX_COMBINED_BYTES {
                return Err(Error::InvalidInput(format!(
                    "the files that both have edited have over {} MiB; name a narrower path",
                    MAX_COMBINED_BYTES >> 20
                )));
            }
        }
        Ok(combined)
    }
}

async fn nodes(agent: &mut Agent, paths: Vec<Vec<u8>>, with_digests: bool) -> Result<Nodes> {
    let found = agent.look(&paths, with_digests).await?;
    Ok(paths.into_iter().zip(found).filter_map(|(path, node)| Some((path, node?))).collect())
}

fn ensure_none<'a>(conflicts: impl Iterator<Item = &'a [u8]>) -> Result<()> {
    let conflicts = Vec::from_iter(conflicts.map(path::to_text));
    if conflicts.is_empty() { Ok(()) } else { Err(Error::MergeConflict { conflicts }) }
}
