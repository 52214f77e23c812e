//! Which folders of this machine the emulated host sees. It is never given `/`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use offshoot_emulate_init::Source;

use crate::EmulateError;

/// Where programs, their libraries and their settings are. The last four are links on most systems.
const SYSTEM: [&str; 7] = ["/usr", "/etc", "/opt", "/bin", "/sbin", "/lib", "/lib64"];
const KERNELS_OWN: [&str; 4] = ["/proc", "/sys", "/dev", "/run"];

/// A folder that a virtiofsd serves.
pub struct Share {
    pub tag: String,
    pub dir: PathBuf,
    pub writable: bool,
    /// Whether a change outside must show inside at once.
    pub live: bool,
}

impl Share {
    /// Whether its files may be taken not to change while the emulated host runs.
    pub fn is_steady(&self) -> bool {
        !self.writable && SYSTEM.iter().any(|dir| self.dir == Path::new(dir))
    }
}

type Pairs<T> = Vec<(OsString, T)>;

#[derive(Default)]
pub struct Shares {
    /// Real paths, and whether each is writable. A folder sorts before those inside it.
    dirs: BTreeMap<PathBuf, bool>,
    covered: Option<(PathBuf, Source)>,
    links: Pairs<OsString>,
    live: Vec<PathBuf>,
}

impl Shares {
    pub fn system() -> Self {
        let mut shares = Self::default();
        SYSTEM.iter().for_each(|dir| shares.add_if_fit(Path::new(dir)));
        shares
    }

    /// Shares a folder read-only, if it exists and may be shared.
    pub fn add_if_fit(&mut self, dir: &Path) {
        let _ = self.add(dir, false);
    }

    pub fn add(&mut self, dir: &Path, writable: bool) -> Result<(), EmulateError> {
        let real = self.resolve(dir).and_then(|real| check(&real).map(|()| real));
        let real = real.map_err(|error| EmulateError::Share {
            role: "the allowed path",
            path: dir.into(),
            reason: error.to_string(),
        })?;
        *self.dirs.entry(real).or_default() |= writable;
        Ok(())
    }

    /// Nothing in these folders is cached inside.
    pub fn keep_live(&mut self, dirs: &[PathBuf]) {
        self.live = dirs.iter().filter_map(|dir| dir.canonicalize().ok()).collect();
    }

    /// Puts something of the emulated host's own at `dir`.
    pub fn cover(&mut self, dir: &Path, source: Source) -> io::Result<()> {
        // It may lie in a read-only share, where the emulated host could not make it.
        DirBuilder::new().recursive(true).mode(0o700).create(dir)?;
        self.covered = Some((self.resolve(dir)?, source));
        Ok(())
    }

    /// The real path. The given one is made to lead there inside too.
    fn resolve(&mut self, dir: &Path) -> io::Result<PathBuf> {
        let (given, real) = (std::path::absolute(dir)?, dir.canonicalize()?);
        if given != real {
            self.links.push((given.components().collect::<PathBuf>().into(), real.clone().into()));
        }
        Ok(real)
    }

    /// What to serve, what to mount, and the links to make.
    pub fn finish(self) -> (Vec<Share>, Pairs<Source>, Pairs<OsString>) {
        let mut shares: Vec<Share> = Vec::new();
        let mut mounts: Vec<_> = self.covered.into_iter().collect();
        let covered = mounts.first().map(|(dir, _)| dir.clone());
        for (dir, writable) in self.dirs {
            let outer = shares.iter().rev().find(|outer| dir.starts_with(&outer.dir));
            let hidden = covered.as_ref().is_some_and(|covered| dir.starts_with(covered));
            if hidden || outer.is_none_or(|outer| outer.writable != writable) {
                let tag = format!("share{}", shares.len());
                mounts.push((dir.clone(), Source::Share { tag: tag.clone(), writable }));
                shares.push(Share { tag, live: self.live.contains(&dir), dir, writable });
            }
        }
        // Where the two meet at one path, the emulated host's own goes on top.
        mounts.sort_by_key(|(dir, source)| (dir.clone(), !matches!(source, Source::Share { .. })));
        (shares, mounts.into_iter().map(|(dir, source)| (dir.into(), source)).collect(), self.links)
    }
}

fn check(real: &Path) -> io::Result<()> {
    let (folder, root) = (fs::metadata(real)?, fs::metadata("/")?);
    let refuse = |reason| Err(io::Error::other(reason));
    if !folder.is_dir() {
        refuse("it is not a folder")
    } else if (folder.dev(), folder.ino()) == (root.dev(), root.ino()) {
        refuse("the machine's whole root is never shared; use a folder inside it")
    } else if KERNELS_OWN.iter().any(|own| real.starts_with(own)) {
        refuse("nothing of /proc, /sys, /dev or /run is shared")
    } else {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_root_and_the_kernels_folders_are_refused_by_any_name() {
        let dir = tempfile::tempdir().unwrap();
        let link = dir.path().join("link");
        std::os::unix::fs::symlink("/", &link).unwrap();
        let refused = ["/", "/usr/..", "/proc/1", "/sys", "/dev/shm", "/run", "/etc/passwd"];

        for path in refused.map(PathBuf::from).into_iter().chain([link]) {
            assert!(Shares::default().add(&path, true).is_err(), "{path:?}");
        }
    }

    #[test]
    fn a_folder_inside_a_share_is_served_only_if_its_mode_differs() {
        let dir = tempfile::tempdir().unwrap();
        let mut shares = Shares::default();
        for (name, writable) in [("a/b/c", true), ("a/b", true), ("a/d", false), ("a", false)] {
            fs::create_dir_all(dir.path().join(name)).unwrap();
            shares.add(&dir.path().join(name), writable).unwrap();
        }

        let served: Vec<_> = shares.finish().0.into_iter().map(|s| (s.dir, s.writable)).collect();

        assert_eq!(served, [(dir.path().join("a"), false), (dir.path().join("a/b"), true)]);
    }
}
