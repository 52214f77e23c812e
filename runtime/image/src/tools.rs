//! Host programs that are unpacked into the cache, and run with the libraries that came with them.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rustix::process::{Signal, set_parent_process_death_signal};

use crate::{Cache, ImageError, Progress, debian};

/// The first release with QEMU 10, virtiofsd, and an mke2fs that reads a tar.
const SUITE: &str = "trixie";
const LIBRARIES: &str = "usr/lib/x86_64-linux-gnu";
/// How much of a failed tool's output is shown.
const SHOWN_LINES: usize = 15;

pub struct Tools {
    root: PathBuf,
}

impl Tools {
    /// `name` is what the user is told, and names the entry.
    pub fn fetch(
        cache: &Cache,
        name: &str,
        packages: &[&str],
        progress: Progress,
    ) -> Result<Self, ImageError> {
        let root = cache.entry(&name.to_lowercase(), (SUITE, packages), |entry, _| {
            progress(&format!("Fetching {name} from Debian"));
            debian::extract(SUITE, packages, entry)
        })?;
        Ok(Self { root })
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.root.join(relative)
    }

    pub fn command(&self, program: &str) -> Command {
        let libraries = self.path(LIBRARIES);
        let mut command = Command::new(libraries.join("ld-linux-x86-64.so.2"));
        command.arg("--library-path").arg(libraries).arg(self.path(program));
        command.env_clear();
        command
    }
}

/// Makes a sparse ext4 file of `mib`. With a tar it is a guest's root, and else an empty disk.
pub fn make_ext4(
    cache: &Cache,
    path: &Path,
    mib: u64,
    tar: Option<&Path>,
    progress: Progress,
) -> Result<(), ImageError> {
    let tools = Tools::fetch(cache, "e2fsprogs", &["e2fsprogs", "libarchive13t64"], progress)?;
    File::create(path)
        .and_then(|file| file.set_len(mib << 20))
        .map_err(ImageError::io("create", path))?;

    let mut mke2fs = tools.command("usr/sbin/mke2fs");
    mke2fs.env("MKE2FS_CONFIG", tools.path("etc/mke2fs.conf")).env("LC_ALL", "C.UTF-8");
    // A new sparse file is all zeros, so nothing has to be cleared now or after it is mounted.
    mke2fs.args(["-qF", "-t", "ext4", "-b", "4096", "-m", "0", "-E", "assume_storage_prezeroed=1"]);
    if let Some(tar) = tar {
        // A guest's disk is only ever saved together with its RAM, so a journal would protect nothing.
        mke2fs.args(["-O", "^has_journal", "-d"]).arg(tar);
    }
    run("mke2fs", mke2fs.arg(path)).inspect_err(|_| drop(fs::remove_file(path)))
}

/// Runs a program to its end. If it fails, the error has the last of its output.
pub(crate) fn run(program: &'static str, command: &mut Command) -> Result<(), ImageError> {
    // SAFETY: the closure makes one system call. It keeps the program from outliving this one.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::TERM))?)) };
    let output =
        command.stdin(Stdio::null()).output().map_err(ImageError::io("run", Path::new(program)))?;
    if output.status.success() {
        return Ok(());
    }
    let text = String::from_utf8_lossy(&output.stderr);
    let lines: Vec<_> = text.lines().collect();
    let shown = lines[lines.len().saturating_sub(SHOWN_LINES)..].join("\n");
    Err(ImageError::Tool { program, output: format!("{shown}\n({})", output.status) })
}
