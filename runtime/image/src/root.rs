//! A recipe's root file system.

use std::fs::File;
use std::path::PathBuf;

use crate::{Cache, ImageError, Progress, Recipe, debian, make_ext4};

/// Raise this when the same recipe should give a different root.
const REVISION: u32 = 1;

pub fn build(recipe: &Recipe, cache: &Cache, progress: Progress) -> Result<PathBuf, ImageError> {
    let (suite, packages, mib) = (recipe.suite(), recipe.packages(), recipe.disk_mib());
    let entry = cache.entry("root", (REVISION, suite, &packages, mib), |entry, scratch| {
        progress(&format!("Installing Debian {suite} {}", packages.join(" ")));
        let tar = scratch.join("root.tar");
        debian::install(
            suite,
            &packages,
            File::create(&tar).map_err(ImageError::io("create", &tar))?,
        )?;
        make_ext4(cache, &entry.join("root.ext4"), mib.into(), Some(&tar), progress)
    })?;
    Ok(entry.join("root.ext4"))
}
