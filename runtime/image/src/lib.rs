//! From a [`Recipe`] to an [`Image`]: a kernel, and a root file system that is made from Debian's
//! packages, from a container image or from a Dockerfile.
//!
//! Nothing is installed on the host. All that is fetched or built goes to the [`Cache`].

mod accounts;
mod builder;
mod cache;
mod debian;
mod disk;
mod dockerfile;
mod error;
mod ext4;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod host;
mod initramfs;
mod jail;
mod kernel;
mod limits;
mod local;
mod modules;
mod needs;
mod observer;
mod oci;
mod own_kernel;
mod recipe;
mod root;
mod saved;
mod settings;
mod slice;
mod stage;
mod startup;
mod steps;
mod tarball;
mod tools;
mod tree;
pub mod upload;

use std::{fs, io};

pub use cache::{Cache, CacheItem, EMULATED, Pruned};
pub use disk::Disk;
pub use error::ImageError;
pub use ext4::{make_ext4, open_ext4};
pub use kernel::{Kernel, Role, guest_cmdline};
pub use needs::{Lack, Need};
pub use observer::Observer;
use offshoot_compression as compression;
use offshoot_registry::Digest;
pub use own_kernel::OwnKernel;
pub use recipe::{Cpu, FromImage, Language, Overrides, Readiness, Recipe, RecipeError, Service};
pub use tools::Tools;

/// Is told of each slow step as it starts, and every few seconds of how far a download is.
pub type Progress<'a> = &'a (dyn Fn(&str) + Sync);

/// What a guest boots from.
pub struct Image {
    /// What [`Self::prepared`] finds it by. It changes with anything that changes the image.
    pub id: String,
    pub kernel: Kernel,
    pub disk: Disk,
    /// The base's `ENV`, overridden by the recipe's.
    pub env: Vec<(String, String)>,
    /// The recipe's, or else the base's `WORKDIR`. It exists.
    pub workdir: Option<String>,
    /// The recipe's, or else the base's `USER`: `user` or `user:group`, by name or number.
    pub user: Option<String>,
    /// Whether `python3` is on its `PATH`.
    pub has_python: bool,
    startup: startup::Startup,
}

impl Image {
    /// Fails at once if the host lacks anything that [`Self::prepare`] would need, and names it all.
    pub fn check_host(recipe: &Recipe, cache: &Cache) -> Result<(), ImageError> {
        if !cache.is_online() {
            return Ok(());
        }
        cache.bound()?;
        debian::Mirror::chosen()?;
        let mut needs = root::needs(recipe, cache)?;
        needs.extend((!Kernel::is_cached(cache)).then_some(Need::Fetch));
        needs::require(&needs)
    }

    /// Fetches and builds what the cache does not have yet, and then prunes that to its bound.
    pub fn prepare(recipe: &Recipe, cache: &Cache, progress: Progress) -> Result<Self, ImageError> {
        Self::prepare_observed(recipe, cache, &observer::Steps(progress))
    }

    /// Like [`Self::prepare`], for a caller that also wants the steps' output, or may cancel.
    pub fn prepare_observed(
        recipe: &Recipe,
        cache: &Cache,
        observer: &dyn Observer,
    ) -> Result<Self, ImageError> {
        let progress = |line: &str| observer.step(line);
        Self::check_host(recipe, cache)?;
        // One that fails leaves its layers and steps too.
        let built = Self::build(recipe, cache, observer);
        if cache.is_online() {
            let bound = cache.bound()?;
            match cache.prune(|_| false, bound, false) {
                Ok(Pruned { removed, .. }) if removed.is_empty() => {}
                Ok(_) => progress(&format!("Pruning the cache to {} MiB", bound >> 20)),
                Err(error) => progress(&format!("Leaving the cache as it is ({error})")),
            }
        }
        built
    }

    fn build(recipe: &Recipe, cache: &Cache, observer: &dyn Observer) -> Result<Self, ImageError> {
        // The root comes first, since it is what may be refused.
        let (id, _root) = root::build(recipe, cache, observer)?;
        let _kernel = Kernel::fetch(cache, &|line| observer.step(line))?;
        let image = Self::prepared(cache, &id)?;
        if matches!(recipe.interpreter(), Some((Language::Python, _))) && !image.has_python {
            let problem = "it has no python3 on its PATH; add python3 to base.packages";
            return Err(ImageError::image("the image with a Python interpreter")(problem));
        }
        Ok(image)
    }

    /// An image that was prepared in this cache. Nothing is fetched, and nothing else is read.
    pub fn prepared(cache: &Cache, id: &str) -> Result<Self, ImageError> {
        let missing = || ImageError::NotPrepared {
            id: id.chars().take(80).collect(),
            cache: cache.dir().into(),
        };
        let digest: Digest = format!("sha256:{id}").parse().map_err(|_| missing())?;
        let entry = cache.find(root::KIND, digest.hex())?.ok_or_else(missing)?;
        let path = entry.join(root::FACTS);
        let root::Facts { settings, has_python, startup } = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Err(missing()),
            read => read
                .and_then(|json| Ok(serde_json::from_slice(&json)?))
                .map_err(ImageError::io("read", &path))?,
        };
        Ok(Self {
            id: id.into(),
            kernel: Kernel::fetch(&cache.offline(), &|_| ())?,
            disk: Disk::open(entry)?,
            env: settings.env.into_iter().collect(),
            workdir: settings.workdir,
            user: settings.user,
            has_python,
            startup,
        })
    }

    /// What to start in the guest, in order: the image's command if `recipe` asks for that, and then
    /// the recipe's own services.
    pub fn services(&self, recipe: &Recipe) -> Result<Vec<Service>, ImageError> {
        recipe.services_with(&self.startup)
    }

    /// What the author of `recipe` may expect of this image, and will not get.
    pub fn warnings(&self, recipe: &Recipe) -> Vec<String> {
        let idle = self.startup.service().filter(|_| recipe.keys.base.get_ref().start.is_none());
        let warning = |Service { argv, .. }| {
            format!(
                "the image's ENTRYPOINT and CMD, {argv:?}, are not started; to start them, give \
                 --start, or set base.start in a recipe"
            )
        };
        idle.map(warning).into_iter().collect()
    }
}
