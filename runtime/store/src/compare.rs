//! Where two stacks differ.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use crate::{PAGE, Run, Stack, StoreError, View};

impl Stack {
    /// The pages that may differ from the other stack's, in rising order. It reads only those that both
    /// have stored, and in different places.
    pub fn differing_pages(&self, other: &Self) -> Result<Vec<Range<u64>>, StoreError> {
        let top = self.layers.last().map(|layer| layer.files.pages.clone()).unwrap_or_default();
        differing(&self.view()?, &other.view()?).map_err(StoreError::io("compare", &top))
    }
}

fn differing(one: &View, other: &View) -> io::Result<Vec<Range<u64>>> {
    let identity = |file: &Arc<File>| file.metadata().map(|file| (file.dev(), file.ino()));
    let [own_files, other_files] =
        [one, other].map(|view| view.files.iter().map(identity).collect::<io::Result<Vec<_>>>());
    let (own_files, other_files) = (own_files?, other_files?);

    let (mut found, mut buffer) = (Vec::<Range<u64>>::new(), Vec::new());
    let mut note = |pages: Range<u64>| match found.last_mut() {
        Some(last) if last.end == pages.start => last.end = pages.end,
        _ => found.push(pages),
    };
    for own in one.map.runs() {
        for theirs @ Run { first, .. } in other.map.within(own.first..own.end()) {
            let own_place = own.place.map(|it| (own_files[it.file], it.at + first - own.first));
            match (own_place, theirs.place.map(|it| (other_files[it.file], it.at))) {
                (own, theirs) if own == theirs => {}
                (Some(_), Some(_)) => {
                    one.for_each_chunk(std::iter::once(first..theirs.end()), |first, bytes| {
                        buffer.resize(bytes.len(), 0);
                        other.read_at(&mut buffer, first * PAGE)?;
                        let pairs = bytes.chunks(PAGE as usize).zip(buffer.chunks(PAGE as usize));
                        let differing = (first..).zip(pairs).filter(|(_, (a, b))| a != b);
                        differing.for_each(|(page, _)| note(page..page + 1));
                        Ok(())
                    })?
                }
                _ => note(first..theirs.end()),
            }
        }
    }
    Ok(found)
}
