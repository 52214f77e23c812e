//! Giving up the private copies of pages that a layer holds, so that a source shares them with its
//! children. It is done in short steps, with the guest stopped for each.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use offshoot_store::{PAGE, Place, Run, View};
use rustix::fs::fstat;

use super::Ram;
use super::changes::ChangedPages;
use crate::pages::{Pages, difference, push, union};

/// A shorter run is not worth a mapping of its own.
const SHORTEST_RUN: u64 = 64;
/// How many more mappings than at its start a RAM may come to have.
const MOST_ADDED_RUNS: usize = 4096;
/// These keep a step to a millisecond or two.
const MAPPED_PER_STEP: u64 = 4096;
const COPIED_PER_STEP: u64 = 512;
/// A mapping takes about as long to make as this many pages to drop.
const PAGES_PER_MAPPING: u64 = 256;

/// A file's device and inode. Each message brings new descriptors for the same files.
type FileId = (u64, u64);

fn ids_of(files: &[Arc<File>]) -> io::Result<Vec<FileId>> {
    files.iter().map(|file| Ok(fstat(file).map(|stat| (stat.st_dev, stat.st_ino))?)).collect()
}

/// What a RAM was mapped from before anything was shared.
pub struct FirstMapping {
    /// The owner keeps these layers for as long as the guest runs.
    files: Vec<Arc<File>>,
    runs: usize,
}

impl FirstMapping {
    pub fn of(ram: &Ram) -> Self {
        Self { files: ram.view().files.clone(), runs: ram.view().map.runs().len() }
    }
}

pub struct Sharing {
    /// The RAM as of the last capture.
    layers: View,
    /// The pages that are mapped from elsewhere, with the longest range last.
    to_map: Pages,
    /// Mapped layers that have been merged into others. Each takes room on the disk until it is let go.
    retired: Vec<Arc<File>>,
    most_runs: usize,
}

impl Sharing {
    pub fn plan(
        ram: &Ram,
        first: &FirstMapping,
        mut layers: View,
        usable: &[bool],
    ) -> io::Result<Self> {
        let mapped = ram.view();
        let (mapped_ids, ids) = (ids_of(&mapped.files)?, ids_of(&layers.files)?);
        let kept = [&ids[..], &ids_of(&first.files)?].concat();
        let is_retired = |file: usize| !kept.contains(&mapped_ids[file]);

        let is_usable = |run: &&Run| {
            run.count >= SHORTEST_RUN
                && run.place.is_none_or(|at| usable.get(at.file) == Some(&true))
        };
        let mut to_map = Pages::new();
        for new in layers.map.runs().iter().filter(is_usable) {
            for old in mapped.map.within(new.first..new.end()) {
                let skipped = old.first - new.first;
                let is_wanted = match (old.place, new.place) {
                    (Some(old), Some(new)) => {
                        (mapped_ids[old.file], old.at) != (ids[new.file], new.at + skipped)
                    }
                    (Some(old), None) => is_retired(old.file),
                    (None, new) => new.is_some(),
                };
                if is_wanted {
                    push(&mut to_map, old.first..old.end(), 0);
                }
            }
        }
        to_map.retain(|pages| pages.end - pages.start >= SHORTEST_RUN);
        to_map.sort_by_key(|pages| pages.end - pages.start);

        for (file, id) in layers.files.iter_mut().zip(&ids) {
            if let Some(known) = mapped_ids.iter().position(|known| known == id) {
                *file = Arc::clone(&mapped.files[known]);
            }
        }
        let retired = (0..mapped.files.len()).filter(|file| is_retired(*file));
        let retired = retired.map(|file| Arc::clone(&mapped.files[file])).collect();
        Ok(Self { layers, to_map, retired, most_runs: first.runs + MOST_ADDED_RUNS })
    }

    /// Does a step, and adds the pages that lose their private copies to `shared`. Returns whether
    /// there was any work left. `changed` is all that has changed since the capture.
    ///
    /// # Safety
    ///
    /// Nothing may use the RAM during the call.
    pub unsafe fn step(
        &mut self,
        ram: &mut Ram,
        changed: &ChangedPages,
        shared: &mut Pages,
    ) -> io::Result<bool> {
        if self.to_map.is_empty() {
            let Some(pages) = self.next_to_copy(ram, &changed.freed) else { return Ok(false) };
            let mut bytes = vec![0u8; ((pages.end - pages.start) * PAGE) as usize];
            ram.slice(&pages)?.copy_to(&mut bytes);
            // SAFETY: the caller keeps it still.
            unsafe { ram.replace(&pages, None) }?;
            ram.slice(&pages)?.copy_from(&bytes);
            return Ok(true);
        }
        for run in self.next_to_map(changed) {
            if ram.view().map.runs().len() < self.most_runs {
                let source = run.place.map(|Place { file, at }| (&self.layers.files[file], at));
                shared.push(run.first..run.end());
                // SAFETY: the caller keeps it still.
                unsafe { ram.replace(&(run.first..run.end()), source) }?;
            }
        }
        Ok(true)
    }

    fn next_to_map(&mut self, changed: &ChangedPages) -> Vec<Run> {
        let (mut next, mut room) = (Pages::new(), MAPPED_PER_STEP);
        while room >= SHORTEST_RUN
            && let Some(Range { start, end }) = self.to_map.pop()
        {
            let cut = if end - start >= room + SHORTEST_RUN { start + room } else { end };
            self.to_map.extend((cut < end).then_some(cut..end));
            next.push(start..cut);
            room = room.saturating_sub(cut - start + PAGES_PER_MAPPING);
        }
        let unchanged = difference(&next, &union(&changed.written, &changed.freed));
        let runs = unchanged.into_iter().flat_map(|pages| self.layers.map.within(pages));
        runs.filter(|run| run.count >= SHORTEST_RUN).collect()
    }

    /// What is still mapped from a retired layer becomes private. Freed pages wait until a capture has
    /// made them zeros.
    fn next_to_copy(&self, ram: &Ram, freed: &Pages) -> Option<Range<u64>> {
        let View { map, files } = ram.view();
        let is_retired =
            |place: Place| self.retired.iter().any(|file| Arc::ptr_eq(file, &files[place.file]));
        let left = map.runs().iter().filter(|run| run.place.is_some_and(is_retired));
        let left = difference(&Vec::from_iter(left.map(|run| run.first..run.end())), freed);
        left.first().map(|pages| pages.start..pages.end.min(pages.start + COPIED_PER_STEP))
    }
}

#[cfg(test)]
mod tests {
    use offshoot_store::{Change, write_changes};

    use super::*;

    const PAGES: u64 = 3 * MAPPED_PER_STEP;

    fn fill(ram: &Ram, pages: Range<u64>, byte: u8) {
        let slice = ram.slice(&pages).unwrap();
        slice.copy_from(&vec![byte; slice.len()]);
    }

    fn contents(ram: &Ram) -> Vec<u8> {
        // SAFETY: only this thread has the RAM.
        unsafe { ram.as_bytes() }.to_vec()
    }

    /// `parent`, with a layer that makes it the same as the RAM.
    fn capture(ram: &Ram, parent: &View) -> View {
        let (file, mut view) = (tempfile::tempfile().unwrap(), parent.clone());
        let extents = write_changes(&file, vec![Change::Written(0, &contents(ram))], parent);
        view.push(file.into(), &extents.unwrap());
        view
    }

    /// Returns the pages that lost their private copies. The contents must stay as they are.
    fn share(ram: &mut Ram, first: &FirstMapping, layers: &View, written: Pages) -> Pages {
        let files = layers.files.iter().map(|file| file.try_clone().unwrap().into()).collect();
        let mut sharing =
            Sharing::plan(ram, first, View { files, ..layers.clone() }, &[true; 2]).unwrap();
        let (before, mut shared) = (contents(ram), Pages::new());
        let changed = ChangedPages { written, freed: Pages::new() };
        // SAFETY: only this thread has the RAM.
        while unsafe { sharing.step(ram, &changed, &mut shared) }.unwrap() {}
        ram.close_unused_files();
        assert!(contents(ram) == before);
        union(&shared, &[])
    }

    #[test]
    fn long_runs_are_shared_once_but_for_the_pages_that_have_changed_since() {
        let mut ram = Ram::new(PAGES).unwrap();
        let first = FirstMapping::of(&ram);
        fill(&ram, 0..9000, 1);
        fill(&ram, 10_000..10_010, 2);
        let layers = capture(&ram, ram.view());
        fill(&ram, 500..501, 3);
        fill(&ram, 510..600, 4);

        assert_eq!(share(&mut ram, &first, &layers, vec![500..501, 510..600]), [0..500, 600..9000]);

        let layers = capture(&ram, &layers);
        assert_eq!(share(&mut ram, &first, &layers, Pages::new()), vec![510..600; 1]);
        assert_eq!(ram.view().files.len(), 2);
    }

    #[test]
    fn a_layer_that_is_not_usable_is_not_mapped() {
        let ram = Ram::new(PAGES).unwrap();
        fill(&ram, 0..100, 1);
        let synced = capture(&ram, ram.view());
        fill(&ram, 100..200, 2);
        let both = capture(&ram, &synced);

        let sharing = Sharing::plan(&ram, &FirstMapping::of(&ram), both, &[true, false]).unwrap();

        assert_eq!(sharing.to_map, vec![0..100; 1]);
    }

    #[test]
    fn a_layer_that_has_been_merged_away_is_let_go_even_under_changed_pages() {
        let mut ram = Ram::new(PAGES).unwrap();
        let first = FirstMapping::of(&ram);
        fill(&ram, 0..9000, 1);
        let old = capture(&ram, ram.view());
        share(&mut ram, &first, &old, Pages::new());
        fill(&ram, 8000..9000, 0);
        let merged = capture(&ram, &View::zeros(PAGES));
        fill(&ram, 10..2000, 5);

        share(&mut ram, &first, &merged, vec![10..2000; 1]);

        assert_eq!(ids_of(&ram.view().files).unwrap(), ids_of(&merged.files).unwrap());
    }
}
