use std::io;
use std::path::{Path, PathBuf};

use crate::Lack;

/// Why an image could not be made.
#[derive(Debug, thiserror::Error)]
pub enum ImageError {
    #[error("{}; to fix that, run: {}", .0.problem, .0.fix)]
    Lacks(Lack),
    #[error("cannot {action} {}: {error}", path.display())]
    Io { action: &'static str, path: PathBuf, error: io::Error },
    #[error("{program} failed:\n{output}")]
    Tool { program: &'static str, output: String },
    #[error("cannot use Debian's kernel package: {0}")]
    Kernel(String),
    #[error(
        "{} is not in the cache, and the emulated host has no network to fetch it; first run \
         `offshoot build --prepare` for this recipe outside it, with the same XDG_CACHE_HOME",
        .0.display()
    )]
    Offline(PathBuf),
}

impl ImageError {
    pub(crate) fn io<E: Into<io::Error>>(action: &'static str, path: &Path) -> impl Fn(E) -> Self {
        move |error| Self::Io { action, path: path.into(), error: error.into() }
    }
}
