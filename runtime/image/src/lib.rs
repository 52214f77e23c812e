//! From a [`Recipe`] to an [`Image`]: a kernel and a root file system, made from Debian's packages.
//!
//! Nothing is installed on the host. All that is fetched or built goes to the [`Cache`].

mod cache;
mod debian;
mod error;
mod initramfs;
mod kernel;
mod recipe;
mod root;
mod tools;

use std::path::PathBuf;

pub use cache::{Cache, EMULATED};
pub use debian::{Lack, lacks};
pub use error::ImageError;
pub use kernel::{Kernel, Role};
pub use recipe::{Language, Recipe, RecipeError};
pub use tools::{Tools, make_ext4};

/// Is told of each slow step as it starts.
pub type Progress<'a> = &'a (dyn Fn(&str) + Sync);

/// What a guest boots from.
pub struct Image {
    pub kernel: Kernel,
    /// An ext4 file, which is only ever read.
    pub root: PathBuf,
}

impl Image {
    /// Fetches and builds what the cache does not have yet.
    pub fn prepare(recipe: &Recipe, cache: &Cache, progress: Progress) -> Result<Self, ImageError> {
        Ok(Self {
            kernel: Kernel::fetch(cache, progress)?,
            root: root::build(recipe, cache, progress)?,
        })
    }
}
