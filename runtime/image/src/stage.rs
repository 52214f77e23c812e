//! The plan of a root: a base, and the steps that change it. Planning runs nothing.

use std::collections::HashMap;
use std::rc::Rc;

use offshoot_registry::Digest;
use tempfile::TempDir;

use crate::debian::Mirror;
use crate::local::Folder;
use crate::oci::{Container, Source};
use crate::settings::Settings;
use crate::startup::Startup;
use crate::steps::{self, Action, Step};
use crate::tree::Tree;
use crate::{Cache, ImageError, Progress, Recipe, dockerfile};

/// Raise this when the same recipe should give a different root.
const REVISION: u32 = 3;
pub const DEFAULT_SHELL: [&str; 2] = ["/bin/sh", "-c"];

/// The roots of the stages that others copy from, by their keys.
pub type Trees = HashMap<Digest, Tree>;

pub enum Base {
    Empty,
    Debian { suite: String, packages: Vec<String>, mirror: Option<Mirror> },
    Container(Box<Container>),
}

/// What it takes to look up a base.
pub struct Bases<'a> {
    pub cache: &'a Cache,
    pub progress: Progress<'a>,
    /// What the root has to fit.
    pub disk_mib: Option<u32>,
}

/// A recipe is one stage. A Dockerfile may have more, which its steps copy from.
#[derive(Clone)]
pub struct Stage {
    /// What an error calls it.
    pub name: String,
    pub base: Rc<Base>,
    base_key: Digest,
    pub steps: Vec<Rc<Step>>,
    pub settings: Settings,
    pub startup: Startup,
    /// What runs the line of a `RUN` or a `CMD`.
    pub shell: Vec<String>,
    /// Whether its base has `ONBUILD` instructions.
    pub has_triggers: bool,
    /// The files of built-in recipes, which its steps read.
    folders: Vec<Rc<TempDir>>,
}

impl Stage {
    /// Reads all that the recipe takes from its folder.
    pub fn of(recipe: &Recipe, bases: &Bases) -> Result<Self, ImageError> {
        let (recipe, folder) =
            recipe.unpacked().map_err(ImageError::io("write in", &std::env::temp_dir()))?;
        let keys = recipe.keys.base.get_ref();
        let mut stage = match (dockerfile::plan(&recipe, bases)?, &keys.image, &keys.debian) {
            (Some(stage), ..) => Self { name: "the Dockerfile's image".into(), ..stage },
            (None, Some(source), _) => Self::container(source, &recipe.folder, bases)?,
            (None, None, suite) => {
                let suite = suite.clone().expect("a recipe has a base").0;
                Self::debian(suite, recipe.packages(), bases)?
            }
        };
        stage.folders.extend(folder.map(Rc::new));
        stage.settings = stage.settings.overridden_by(&recipe);
        for action in steps::plan(&recipe, &stage.settings)? {
            stage.push(action, stage.settings.workdir.clone());
        }
        Ok(stage)
    }

    pub fn empty(bases: &Bases) -> Self {
        Self::on(Base::Empty, "scratch", "scratch", bases)
    }

    pub fn debian(suite: String, packages: Vec<String>, bases: &Bases) -> Result<Self, ImageError> {
        let mirror = Mirror::chosen()?;
        let from = mirror.as_ref().map(|mirror| format!(" {mirror:?}")).unwrap_or_default();
        let key = format!("{suite} {packages:?}{from}");
        Ok(Self::on(Base::Debian { suite, packages, mirror }, "the recipe's image", &key, bases))
    }

    pub fn container(source: &Source, folder: &Folder, bases: &Bases) -> Result<Self, ImageError> {
        let image = Container::open(source, folder, bases.disk_mib, bases.cache, bases.progress)?;
        let key = image.id.to_string();
        Ok(Self {
            settings: image.settings.clone(),
            startup: image.startup.clone(),
            shell: image.shell.clone(),
            has_triggers: image.has_triggers,
            ..Self::on(Base::Container(image.into()), &source.to_string(), &key, bases)
        })
    }

    fn on(base: Base, name: &str, key: &str, bases: &Bases) -> Self {
        Self {
            name: name.into(),
            base: Rc::new(base),
            base_key: Digest::of(format!("{}{REVISION} {key}", bases.cache.scope).as_bytes()),
            steps: Vec::new(),
            settings: Settings::default(),
            startup: Startup::default(),
            shell: DEFAULT_SHELL.map(String::from).into(),
            has_triggers: false,
            folders: Vec::new(),
        }
    }

    /// Of the base and of every step. Stages with the same key have the same files.
    pub fn key(&self) -> &Digest {
        self.steps.last().map_or(&self.base_key, |step| &step.key)
    }

    /// Adds a step. `workdir` is made before it.
    pub fn push(&mut self, action: Action, workdir: Option<String>) {
        let key = Digest::of(format!("{} {workdir:?} {}", self.key(), action.inputs()).as_bytes());
        self.steps.push(Rc::new(Step { key, workdir, action }));
    }
}

impl Base {
    pub fn description(&self) -> String {
        match self {
            Self::Empty => "scratch".into(),
            Self::Debian { suite, packages, .. } => {
                format!("Debian {suite} {}", packages.join(" ")).trim_end().into()
            }
            Self::Container(image) => image.name.clone(),
        }
    }

    /// The key of a Debian base's entry. A mirror counts, since it is left in `sources.list`.
    pub fn debian_key(&self) -> Option<String> {
        match self {
            Self::Debian { suite, packages, mirror: None } => Some(Cache::key((suite, packages))),
            Self::Debian { suite, packages, mirror: Some(mirror) } => {
                Some(Cache::key((suite, packages, mirror)))
            }
            _ => None,
        }
    }
}
