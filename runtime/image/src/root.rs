//! A recipe's root file system: its base, then its steps, then ext4.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::time::Duration;

use offshoot_registry::Digest;
use serde::{Deserialize, Serialize};

use crate::jail::{self, Jail};
use crate::oci::Container;
use crate::settings::Settings;
use crate::steps::{self, Action, Step};
use crate::tree::Tree;
use crate::{Cache, ImageError, Progress, Recipe, compression, debian, ext4};

/// Raise this when the same recipe should give a different root.
const REVISION: u32 = 2;
pub const KIND: &str = "root";
pub const DISK: &str = "root.ext4";
pub const FACTS: &str = "image.json";
const SAVED: &str = "root.tar.zst";

/// What is known of a root without reading its disk.
#[derive(Serialize, Deserialize)]
pub struct Facts {
    pub settings: Settings,
    pub has_python: bool,
}

enum Base {
    Debian { suite: String, packages: Vec<String> },
    Container(Box<Container>),
}

struct Build<'a> {
    recipe: &'a Recipe,
    cache: &'a Cache,
    progress: Progress<'a>,
    name: String,
    base: Base,
    settings: Settings,
    steps: Vec<Step>,
}

/// Makes the root unless the cache has it, and gives its id.
pub fn build(recipe: &Recipe, cache: &Cache, progress: Progress) -> Result<String, ImageError> {
    let keys = recipe.keys.base.get_ref();
    let (name, key, settings, base) = if let Some(source) = &keys.image {
        let image = Container::open(source, &recipe.folder, recipe.disk_mib(), cache, progress)?;
        (
            source.to_string(),
            image.id.to_string(),
            image.settings.clone(),
            Base::Container(image.into()),
        )
    } else {
        let suite = keys.debian.clone().expect("a recipe has a base").0;
        let packages = recipe.packages();
        let key = format!("{suite} {packages:?}");
        ("the recipe's image".into(), key, Settings::default(), Base::Debian { suite, packages })
    };
    let key = Digest::of(format!("{REVISION} {key}").as_bytes());
    let settings = settings.overridden_by(recipe);
    let steps = steps::plan(recipe, &key, &settings)?;

    let last = steps.last().map_or(&key, |step| &step.key);
    let id = Digest::of(format!("{last} {settings:?} {:?}", recipe.disk_mib()).as_bytes());
    let build = Build { recipe, cache, progress, name, base, settings, steps };
    cache.named(KIND, id.hex(), |entry, scratch| build.make(entry, scratch))?;
    Ok(id.hex().into())
}

impl Build<'_> {
    fn make(&self, entry: &Path, scratch: &Path) -> Result<(), ImageError> {
        self.run_steps(scratch)?;
        let mut tree = self.tree_after(&self.steps, scratch)?;
        self.finish(&mut tree).map_err(ImageError::image(&self.name))?;
        let has_python = self.settings.finds("python3", &mut tree);
        let disk = entry.join(DISK);
        ext4::write_root(&tree, &disk, self.recipe.disk_mib(), self.cache, scratch, self.progress)?;
        let facts = Facts { settings: self.settings.clone(), has_python };
        let json = serde_json::to_vec(&facts).expect("its keys are strings");
        fs::write(entry.join(FACTS), json).map_err(ImageError::io("write", entry))
    }

    /// Runs those after the last that the cache has.
    fn run_steps(&self, scratch: &Path) -> Result<(), ImageError> {
        let build = &self.recipe.keys.build;
        let cached = self.last_saved(&self.steps).map_or(0, |index| index + 1);
        let mut open: Option<Jail> = None;
        for (index, step) in self.steps.iter().enumerate() {
            let Action::Run(run) = &step.action else {
                open = None;
                continue;
            };
            let place = format!("Step {} of {}", index + 1, self.steps.len());
            if index < cached {
                (self.progress)(&format!("{place} is cached: {}", run.summary()));
                continue;
            }
            let jail = match open {
                Some(ref jail) => jail,
                None => {
                    let lack = jail::namespaces::lack().filter(|_| build.network);
                    lack.or_else(jail::ids::lack)
                        .map_or(Ok(()), |lack| Err(ImageError::Lacks(lack)))?;
                    let mut tree = self.tree_after(&self.steps[..index], scratch)?;
                    open.insert(Jail::new(self.cache, &mut tree)?)
                }
            };
            (self.progress)(&format!("{place}: {}", run.summary()));
            jail.run(run, build.network, Duration::from_secs(build.timeout_secs.0.into()))?;
            self.cache.named("step", step.key.hex(), |entry, _| jail.save(&entry.join(SAVED)))?;
        }
        Ok(())
    }

    fn last_saved(&self, steps: &[Step]) -> Option<usize> {
        steps.iter().rposition(|step| self.cache.path("step", step.key.hex()).exists())
    }

    /// The root after these steps. The last of them that runs a program must have been saved.
    fn tree_after(&self, steps: &[Step], scratch: &Path) -> Result<Tree, ImageError> {
        let tree = Tree::new(scratch, self.recipe.disk_mib());
        let mut tree = tree.map_err(ImageError::io("write in", scratch))?;
        let mut load = |path: &Path| {
            let tar = File::open(path).and_then(compression::decode);
            let loaded = tar.and_then(|mut tar| {
                tree.apply_root(&mut tar)?;
                io::copy(&mut tar, &mut io::sink()).map(drop)
            });
            loaded.map_err(ImageError::io("unpack", path))
        };
        let saved = steps.iter().rposition(|step| matches!(step.action, Action::Run(_)));
        match (saved, &self.base) {
            (Some(index), _) => load(&self.cache.path("step", steps[index].key.hex()).join(SAVED))?,
            (None, Base::Container(image)) => image.unpack(&mut tree, self.cache, self.progress)?,
            (None, Base::Debian { suite, packages }) => {
                let entry = self.cache.entry("debian", (suite, packages), |entry, _| {
                    (self.progress)(
                        format!("Installing Debian {suite} {}", packages.join(" ")).trim(),
                    );
                    let tar = entry.join("root.tar");
                    debian::install(
                        suite,
                        packages,
                        File::create(&tar).map_err(ImageError::io("create", &tar))?,
                    )
                })?;
                load(&entry.join("root.tar"))?;
            }
        }
        self.settings.make_workdir(&mut tree).map_err(ImageError::image(&self.name))?;
        for step in &steps[saved.map_or(0, |index| index + 1)..] {
            if let Action::Files(files) = &step.action {
                steps::add_files(files, &mut tree)?;
            }
        }
        Ok(tree)
    }

    fn finish(&self, tree: &mut Tree) -> io::Result<()> {
        if self.steps.iter().any(|step| matches!(step.action, Action::Run(_))) {
            jail::tidy(tree)?;
        }
        // mke2fs makes a folder of this name, and cannot put anything else in its place.
        tree.remove(b"/lost+found")?;
        self.settings.check_user(tree)
    }
}
