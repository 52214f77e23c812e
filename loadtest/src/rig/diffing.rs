//! A diff of a few changes, in a small image and in a large one.

use anyhow::{Context, Result, ensure};
use offshoot_api::types::ChangesQuery;
use serde_json::Value;

use super::linux::Linux;
use super::timed;
use crate::contender::Child;
use crate::report::{Report, in_turns};

const CHANGED: usize = 10;
const PROGRAM: &str = r#"
import os

def count(folder):
    entries = [entry for entry in os.scandir(folder) if entry.stat(follow_symlinks=False).st_dev == os.stat("/").st_dev]
    return sum(count(entry) if entry.is_dir(follow_symlinks=False) else 1 for entry in entries)

def fill(numbers):
    for number in numbers:
        if number % 100 == 0:
            os.makedirs(f"/many/{number // 100}")
        os.mknod(f"/many/{number // 100}/{number % 100}")
    return 0

def forget():
    os.sync()
    with open("/proc/sys/vm/drop_caches", "w") as file:
        return file.write("3")

def change(files, changed):
    for number in range(0, files, files // changed)[:changed]:
        with open(f"/many/{number // 100}/{number % 100}", "a") as file:
            file.write("a line\n")
    return 0

count("/")
"#;
/// The fewest files that are added to the image's own, and how many one call makes.
const LEAST_ADDED: usize = 100;
const STEP: usize = 10_000;

impl Linux<'_> {
    pub fn diff(&self, report: &mut Report) -> Result<()> {
        let (mut sources, mut images) = (Vec::new(), Vec::new());
        for wanted in [self.options.diff_files, self.options.diff_files / 10] {
            let source = self.offshoot.spawn_one(Value::Null)?;
            let own: usize = source.eval(PROGRAM)?.parse()?;
            let added = wanted.saturating_sub(own).max(LEAST_ADDED);
            for first in (0..added).step_by(STEP) {
                source
                    .expect(&format!("fill(range({first}, {}))", added.min(first + STEP)), "0")?;
            }
            // As in a new image, no file is in the guest's cache.
            source.expect("forget()", "1")?;
            source.branch()?;
            let tag = source.last_tag().context("there is no BRANCH")?;
            images.push((self.offshoot.of(&tag), own + added, added));
            sources.push(source);
        }
        let takes = images.iter().map(|(image, files, added)| {
            image.take(format!("{files} files"), move || {
                let child = image.spawn_one(Value::Null)?;
                child.expect(&format!("change({added}, {CHANGED})"), "0")?;
                let diff = || Ok(image.client.changes(&child.id, &ChangesQuery::default())?);
                let (took, changes) = timed(diff)?;
                ensure!(changes.len() == CHANGED, "the diff gave {changes:?}");
                Ok([took])
            })
        });
        let [times] = in_turns(self.options.rounds(3), takes)?;
        let figure = report.compare(format!("A diff of {CHANGED} changed files"), "ms", times);
        figure.at_most(2.0, &format!("{} files", images[1].1));
        Ok(())
    }
}
