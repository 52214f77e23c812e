//! Debian's packages. Programs and kernels are fetched and unpacked here, on any distribution, and
//! a Debian base is installed by mmdebstrap.
//!
//! Trust runs as in apt: the archive's key signs a release file, that has the hash of an index, and
//! the index has the hash of each package.

mod deb;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod index;
mod install;
mod mirror;
mod release;
mod signature;
mod version;

use std::fs::{self, File};
use std::path::Path;
use std::sync::Mutex;
use std::{io, thread};

use index::{Index, Package};
pub use install::install;
pub use mirror::Mirror;
use mirror::Source;
pub use signature::VERIFIERS;

use crate::needs::{self, Need};
use crate::{Cache, ImageError, compression};

const PARALLEL_DOWNLOADS: usize = 4;

/// Unpacks packages into `dir`, with those of their dependencies whose names are `wanted`. None of
/// their scripts runs.
pub fn extract(
    suite: &str,
    packages: &[&str],
    wanted: impl Fn(&str) -> bool,
    dir: &Path,
    cache: &Cache,
) -> Result<(), ImageError> {
    needs::require(&[Need::Fetch])?;
    let sources = Mirror::from_env()?.sources(suite);
    let lists = sources.iter().map(|source| package_list(source, cache));
    let lists = lists.collect::<Result<Vec<_>, _>>()?;
    let index = Index::new(sources.iter().zip(lists.iter().map(String::as_str)));
    let mut chosen = index.resolve(packages, wanted).map_err(ImageError::Debian)?;

    // The largest go first, so that no thread is left alone with one at the end.
    chosen.sort_by_key(|package| package.file.size);
    let queue = Mutex::new(chosen);
    let next = || queue.lock().unwrap().pop();
    let work = || {
        std::iter::from_fn(next)
            .try_for_each(|package| unpack(&package, dir, cache))
            .inspect_err(|_| queue.lock().unwrap().clear())
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..PARALLEL_DOWNLOADS).map(|_| scope.spawn(work)).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("it does not panic"))
    })
}

/// The source's current index, with only the fields that are needed.
fn package_list(source: &Source, cache: &Cache) -> Result<String, ImageError> {
    let listed = release::index_of(source)?;
    let entry = cache.named("index", listed.digest.hex(), |entry, scratch| {
        let (download, path) = (source.download(&listed, scratch)?, entry.join("Packages"));
        compression::decode(download)
            .and_then(|all| index::abridge(all, File::create(&path)?))
            .map_err(ImageError::io("write", &path))
    })?;
    entry.describe(&format!("The list of packages in {}", source.suite));
    let path = entry.join("Packages");
    fs::read_to_string(&path).map_err(ImageError::io("read", &path))
}

fn unpack(package: &Package, dir: &Path, cache: &Cache) -> Result<(), ImageError> {
    let download = package.source.download(&package.file, cache.dir())?;
    deb::unpack(io::BufReader::new(download), dir).map_err(|error| {
        ImageError::Debian(format!("cannot unpack {}: {error}", package.file.path))
    })
}
