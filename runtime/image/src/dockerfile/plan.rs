//! Which stages a target needs, and what each of them starts from.

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use super::context::Context;
use super::instructions::Draft;
use super::syntax::{Dockerfile, Line, Section, Verb};
use super::{support, words};
use crate::oci::Source;
use crate::recipe::keys::pairs;
use crate::recipe::values::DebianName;
use crate::settings::DEFAULT_PATH;
use crate::stage::{Bases, Stage};
use crate::{ImageError, Recipe};

const DEBIAN: &str = "debian-release:";
const RECIPE: &str = "recipe:";
const PLATFORMS: [&str; 5] = ["linux/amd64", "linux/amd64/v1", "linux/x86_64", "linux", "amd64"];
/// A `RUN` gets these build arguments with no `ARG`. So it does in upper case.
const PROXIES: [&str; 5] = ["http_proxy", "https_proxy", "ftp_proxy", "all_proxy", "no_proxy"];

pub type Variables = BTreeMap<String, String>;

/// A stage, with the values of its `ARG`s, which a stage that starts from it inherits.
#[derive(Clone)]
struct Planned {
    stage: Rc<Stage>,
    args: Variables,
}

pub struct Planner<'a> {
    pub recipe: &'a Recipe,
    pub file: &'a Dockerfile,
    /// A recipe that came as text has none.
    pub context: Option<Rc<Context>>,
    /// The build's arguments.
    pub given: Variables,
    /// The `ARG`s before the first stage.
    pub globals: Variables,
    pub bases: &'a Bases<'a>,
    /// By their numbers. One that is being planned has no value yet.
    stages: HashMap<usize, Option<Planned>>,
    images: HashMap<String, Rc<Stage>>,
}

impl<'a> Planner<'a> {
    pub fn new(
        recipe: &'a Recipe,
        file: &'a Dockerfile,
        context: Option<Context>,
        bases: &'a Bases<'a>,
    ) -> Result<Self, ImageError> {
        let (given, globals) = (given(recipe), globals(recipe, file)?);
        let (context, stages, images) = (context.map(Rc::new), HashMap::new(), HashMap::new());
        Ok(Self { recipe, file, context, given, globals, bases, stages, images })
    }

    pub fn target(&mut self) -> Result<Stage, ImageError> {
        let index = match &self.recipe.keys.base.get_ref().target {
            None => self.file.stages.len() - 1,
            Some(name) => self.file.stage_called(name).ok_or_else(|| {
                let names: Vec<_> =
                    self.file.stages.iter().filter_map(|it| it.name.clone()).collect();
                let names = names.join(", ");
                ImageError::Dockerfile(format!(
                    "the target {name:?} is not among the stages [{names}]"
                ))
            })?,
        };
        let target = self.stage(index, &self.file.stages[index].line)?.stage;
        for name in self.given.keys().filter(|name| !is_proxy(name) && !self.declares(name)) {
            (self.bases.progress)(&format!(
                "Ignoring the build argument {name:?}, which has no ARG"
            ));
        }
        Ok(Stage::clone(&target))
    }

    /// What `--from` names: a stage, by its name or its number, or else an image.
    pub fn source(&mut self, name: &str, line: &Line) -> Result<Rc<Stage>, ImageError> {
        match self.file.stage_called(name).or(name.parse().ok()) {
            Some(index) if index < self.file.stages.len() => Ok(self.stage(index, line)?.stage),
            Some(index) => Err(line.refuse(format!("there is no stage {index}"))),
            None => self.image(name, line),
        }
    }

    /// The build's arguments that need no `ARG`.
    pub fn proxies(&self) -> impl Iterator<Item = (&String, &String)> {
        self.given.iter().filter(|(name, _)| is_proxy(name))
    }

    /// `wanted_by` is the line that names it.
    fn stage(&mut self, index: usize, wanted_by: &Line) -> Result<Planned, ImageError> {
        if let Some(known) = self.stages.get(&index) {
            return known.clone().ok_or_else(|| wanted_by.refuse("this stage depends on itself"));
        }
        self.stages.insert(index, None);
        let section = &self.file.stages[index];
        support::check(section)?;
        let Planned { stage, args } = self.base(index, section)?;
        let mut stage = Stage::clone(&stage);
        stage.name = format!("the stage {}", section.name.clone().unwrap_or(index.to_string()));
        stage.settings.env.entry("PATH".into()).or_insert(DEFAULT_PATH.into());

        let mut draft = Draft { planner: self, stage, args, has_own_cmd: false };
        section.instructions.iter().try_for_each(|instruction| draft.follow(instruction))?;
        let planned = Planned { stage: Rc::new(draft.stage), args: draft.args };
        self.stages.insert(index, Some(planned.clone()));
        Ok(planned)
    }

    fn base(&mut self, index: usize, section: &Section) -> Result<Planned, ImageError> {
        let Section { line, flags, image, .. } = section;
        let expand = |text| expand(text, self.file, &self.globals).map_err(|why| line.refuse(why));
        for (_, platform) in flags {
            let platform = expand(platform)?;
            if !PLATFORMS.contains(&platform.as_str()) {
                return Err(line.refuse(format!("guests are linux/amd64, and not {platform:?}")));
            }
        }
        let name = expand(image)?;
        if let Some(earlier) = self.file.stage_called(&name).filter(|other| *other < index) {
            return self.stage(earlier, line);
        }
        let stage = self.image(&name, line)?;
        if stage.has_triggers {
            return Err(line.refuse("this image has ONBUILD instructions, which are not supported"));
        }
        Ok(Planned { stage, args: Variables::new() })
    }

    fn image(&mut self, name: &str, line: &Line) -> Result<Rc<Stage>, ImageError> {
        if let Some(known) = self.images.get(name) {
            return Ok(known.clone());
        }
        let stage = if name.is_empty() {
            return Err(line.refuse("the image's name is empty; give its ARG a value"));
        } else if name == "scratch" {
            Ok(Stage::empty(self.bases))
        } else if let Some(suite) = name.strip_prefix(DEBIAN) {
            let suite = DebianName::try_from(suite.to_owned()).map_err(|why| line.refuse(why))?;
            Stage::debian(suite.0, Vec::new(), self.bases)
        } else if let Some(name) = name.strip_prefix(RECIPE) {
            Stage::of(&Recipe::built_in(name).map_err(|why| line.refuse(why))?, self.bases)
        } else {
            let source = Source::try_from(name.to_owned()).map_err(|why| line.refuse(why))?;
            Stage::container(&source, &self.recipe.folder, self.bases)
        };
        let stage = stage.map_err(|error| match error {
            ImageError::Local { .. } | ImageError::Io { .. } => line.refuse(error),
            error => error,
        })?;
        Ok(self.images.entry(name.into()).or_insert(Rc::new(stage)).clone())
    }

    fn declares(&self, name: &str) -> bool {
        let staged = self.file.stages.iter().flat_map(|stage| &stage.instructions);
        let mut declared = self.file.preamble.iter().chain(staged).flat_map(|it| match &it.verb {
            Verb::Arg(text) => declarations(text, self.file),
            _ => Vec::new(),
        });
        self.globals.contains_key(name) || declared.any(|(other, _)| other == name)
    }
}

/// The names of an `ARG`, with their defaults, which are not expanded yet.
pub fn declarations(text: &str, file: &Dockerfile) -> Vec<(String, Option<String>)> {
    let declaration = |word: String| match word.split_once('=') {
        Some((name, default)) => (name.into(), Some(default.into())),
        None => (word, None),
    };
    words::split(text, file.escape).into_iter().map(declaration).collect()
}

/// The files that may hold the images which the stages start from or copy from.
pub fn archives(recipe: &Recipe, file: &Dockerfile) -> Result<Vec<String>, ImageError> {
    let globals = globals(recipe, file)?;
    let instructions = file.stages.iter().flat_map(|stage| &stage.instructions);
    let options = instructions.flat_map(|it| &it.flags).flat_map(|(_, value)| value.split(','));
    let names = file.stages.iter().map(|stage| stage.image.as_str());
    let names = names.chain(options.map(|option| option.trim_start_matches("from=")));
    let sources =
        names.filter_map(|name| Source::try_from(expand(name, file, &globals).ok()?).ok());
    let files = sources.flat_map(|source| match source {
        Source::Archive { place, .. } => {
            vec![place.split(':').next().unwrap_or_default().into(), place]
        }
        Source::Registry(_) => Vec::new(),
    });
    Ok(files.collect())
}

fn given(recipe: &Recipe) -> Variables {
    pairs(&recipe.keys.base.get_ref().args).into_iter().collect()
}

fn globals(recipe: &Recipe, file: &Dockerfile) -> Result<Variables, ImageError> {
    let (given, mut globals) = (given(recipe), Variables::new());
    let platform =
        [("PLATFORM", "linux/amd64"), ("OS", "linux"), ("ARCH", "amd64"), ("VARIANT", "")];
    for (name, value) in platform {
        for name in [format!("BUILD{name}"), format!("TARGET{name}")] {
            let value = given.get(&name).cloned().unwrap_or(value.into());
            globals.insert(name, value);
        }
    }
    for instruction in &file.preamble {
        let Verb::Arg(text) = &instruction.verb else { continue };
        for (name, default) in declarations(text, file) {
            let default = || default.map(|default| expand(&default, file, &globals));
            let value = given.get(&name).cloned().map(Ok).or_else(default).transpose();
            let value = value.map_err(|why| instruction.line.refuse(why))?;
            globals.extend(value.map(|value| (name, value)));
        }
    }
    Ok(globals)
}

fn expand(text: &str, file: &Dockerfile, variables: &Variables) -> Result<String, String> {
    words::expand(text, file.escape, &|name| variables.get(name).map(String::as_str))
}

fn is_proxy(name: &str) -> bool {
    PROXIES.iter().any(|proxy| proxy.eq_ignore_ascii_case(name))
}
