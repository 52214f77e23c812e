//! The guest's part in a diff or a merge.

mod apply;
mod ext4;
mod look;
mod names;

use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};
use std::sync::Mutex;

use offshoot_agent::early::doing;
use offshoot_agent::protocol;
use offshoot_agent::protocol::compare::{Bytes, Reply, Request};
use rustix::fs::CWD;
use rustix::mount::{OpenTreeFlags, open_tree};
use rustix::thread::{UnshareFlags, unshare_unsafe};

use self::ext4::FileSystem;
use crate::caller::Caller;
use crate::{environment, folder, system};

/// Is held during a merge, so that neither another merge nor a diff sees half of it.
static MERGING: Mutex<()> = Mutex::new(());

pub fn run(request: Request, caller: &mut Caller) -> io::Result<protocol::Reply> {
    let reply = match request {
        Request::Freeze { hostname } => freeze(&hostname).map_err(doing("sync the files"))?,
        Request::Resolve(path) => Reply::Path(to_bytes(resolve(&path)?)),
        Request::Inodes(blocks) => {
            let found = FileSystem::of_root()?.ok_or(io::ErrorKind::Unsupported)?.inodes_of(blocks);
            Reply::Inodes(found.map_err(doing("read the disk"))?)
        }
        Request::Paths { inodes, searches } => {
            let descriptors = File::open("/proc/self/fd")?;
            Reply::Paths(on_root_alone(|| names::find(&inodes, searches, &descriptors))?)
        }
        Request::Look { paths, with_digests } => {
            Reply::Nodes(on_root_alone(|| look::nodes(&paths, with_digests))?)
        }
        Request::Read(files) => {
            return on_root_alone(|| look::read(&files, caller)).map(|()| protocol::Reply::Done);
        }
        Request::Apply { edits, contents } => {
            let _alone = MERGING.lock();
            Reply::Stale(on_root_alone(|| apply::run(&edits, &contents, caller))?)
        }
    };
    Ok(protocol::Reply::Compared(reply))
}

fn freeze(hostname: &str) -> io::Result<Reply> {
    // SAFETY: the call takes only numbers. It reaches every process but this one.
    unsafe { libc::kill(-1, libc::SIGSTOP) };
    folder::keep_only(&[]);
    drop(MERGING.lock());
    system::names::refresh(hostname);
    rustix::fs::syncfs(File::open("/")?)?;
    Ok(Reply::Frozen { layout: FileSystem::of_root()?.map(|root| root.layout()) })
}

/// A link at the end is followed only to a folder.
fn resolve(text: &str) -> io::Result<PathBuf> {
    let path = environment::absolute(text);
    let folder = path.ancestors().find(|path| path.is_dir()).unwrap_or(Path::new("/"));
    let rest = path.strip_prefix(folder).unwrap_or(Path::new(""));
    if fs::metadata(folder)?.dev() != fs::metadata("/")?.dev() {
        return Err(io::Error::other(format!("{text} is not on the sandbox's root file system")));
    }
    if rest.components().any(|name| name == Component::ParentDir) {
        return Err(io::Error::other(format!("{text} has `..` after a folder that is missing")));
    }
    Ok(folder.canonicalize()?.components().chain(rest.components()).collect())
}

/// Runs `work` on a thread for which nothing is mounted on the root file system.
fn on_root_alone<T: Send>(work: impl FnOnce() -> io::Result<T> + Send) -> io::Result<T> {
    let enter = || -> io::Result<_> {
        let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
        let root = open_tree(CWD, "/", flags)?;
        // SAFETY: the table of descriptors stays shared.
        unsafe { unshare_unsafe(UnshareFlags::FS) }?;
        rustix::process::fchdir(&root)?;
        rustix::process::chroot(".")?;
        Ok(root)
    };
    std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().spawn_scoped(scope, || {
            let _root = enter().map_err(doing("open the root file system"))?;
            work()
        })?;
        thread.join().unwrap_or_else(|_| Err(io::Error::other("the agent has crashed")))
    })
}

fn to_path(bytes: &[u8]) -> &Path {
    Path::new(std::ffi::OsStr::from_bytes(bytes))
}

fn to_bytes(path: impl Into<std::ffi::OsString>) -> Bytes {
    path.into().into_vec().into()
}
