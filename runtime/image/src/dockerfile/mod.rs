//! Dockerfiles. One is planned into the same stages and steps as a recipe's own keys.

mod chmod;
mod context;
mod copy;
mod files;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod heredoc;
mod instructions;
pub mod mount;
mod pattern;
mod plan;
mod support;
mod syntax;
#[cfg(test)]
mod tests;
mod words;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use context::Context;
pub use copy::Copy;
use plan::Planner;
pub use syntax::Line;
use syntax::{Dockerfile, Verb};

use crate::stage::{Bases, Stage};
use crate::{ImageError, Recipe};

/// The name that a Dockerfile has unless it is given another.
pub const NAME: &str = "Dockerfile";
const IGNORE: &str = ".dockerignore";

/// The stage that the recipe's Dockerfile ends in, if it has one. Every error that the text and the
/// context can show comes from here, before any step runs.
pub fn plan(recipe: &Recipe, bases: &Bases) -> Result<Option<Stage>, ImageError> {
    let Some(file) = read(recipe)? else { return Ok(None) };
    let context = open_context(recipe)?.map(|(context, _)| context);
    Planner::new(recipe, &file, context, bases)?.target().map(Some)
}

/// Whether the recipe has a Dockerfile with a `RUN`. That file's syntax is checked on the way.
pub fn runs_programs(recipe: &Recipe) -> Result<bool, ImageError> {
    let stages = read(recipe)?.map(|file| file.stages).unwrap_or_default();
    let mut instructions = stages.iter().flat_map(|stage| &stage.instructions);
    Ok(instructions.any(|it| matches!(it.verb, Verb::Run(_) | Verb::Script(_))))
}

/// All in the recipe's folder that a build may read, with each folder before what it holds.
pub fn files_to_send(recipe: &Recipe, folder: &Path) -> Result<Vec<PathBuf>, ImageError> {
    let (keys, file) = (&recipe.keys, read(recipe)?);
    let takes_own_files = keys.files.iter().any(|file| file.get_ref().from.is_some())
        || keys.build.pip.iter().chain(keys.build.npm.iter()).any(|item| item.is_local());
    let (context, mut named) = match (&file, open_context(recipe)?) {
        (Some(file), Some((context, ignore_file))) if !takes_own_files => {
            let mut named = plan::archives(recipe, file)?;
            named.push(ignore_file);
            (context, named)
        }
        _ => (Context::new(folder, IGNORE, "")?, Vec::new()),
    };
    named.extend(keys.base.get_ref().dockerfile.iter().map(|path| path.0.clone()));

    let failed = ImageError::io("list", folder);
    let all = files::take(&context, Path::new("")).map_err(&failed)?;
    let mut paths: BTreeSet<_> =
        all.into_iter().flat_map(|all| all.items).map(|it| it.path).collect();
    // These are needed even if they are ignored. One that is a symlink needs its target too.
    let top = folder.canonicalize().map_err(&failed)?;
    for path in named.iter().map(|name| top.join(name)).filter(|path| path.is_file()) {
        let parent = path.parent().unwrap_or(&top).canonicalize().map_err(&failed)?;
        let link = parent.join(path.file_name().unwrap_or_default());
        for path in [link, path.canonicalize().map_err(&failed)?] {
            let inside = path.strip_prefix(&top).into_iter();
            paths.extend(inside.flat_map(Path::ancestors).map(PathBuf::from));
        }
    }
    paths.remove(Path::new(""));
    Ok(paths.into_iter().collect())
}

fn read(recipe: &Recipe) -> Result<Option<Dockerfile>, ImageError> {
    let base = recipe.keys.base.get_ref();
    match (&base.dockerfile, &base.dockerfile_content) {
        (Some(path), _) => Dockerfile::parse(&path.0, &recipe.folder.read(&path.0)?).map(Some),
        (None, Some(text)) => Dockerfile::parse(NAME, text).map(Some),
        (None, None) => Ok(None),
    }
}

/// The context, and the name of its ignore file. One that is named after the Dockerfile wins.
fn open_context(recipe: &Recipe) -> Result<Option<(Context, String)>, ImageError> {
    let Some(folder) = recipe.folder.path() else { return Ok(None) };
    let own =
        recipe.keys.base.get_ref().dockerfile.iter().map(|path| format!("{}{IGNORE}", path.0));
    let found =
        own.chain([IGNORE.into()]).find(|name| folder.join(name).symlink_metadata().is_ok());
    let text = found.as_ref().map(|name| recipe.folder.read(name)).transpose()?;
    let name = found.unwrap_or(IGNORE.into());
    Ok(Some((Context::new(folder, &name, &text.unwrap_or_default())?, name)))
}
