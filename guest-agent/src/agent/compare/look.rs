//! What is at a path.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::{DirEntryExt, MetadataExt, OpenOptionsExt};
use std::path::Path;

use offshoot_agent::early::doing;
use offshoot_agent::protocol::CHUNK;
use offshoot_agent::protocol::compare::{Bytes, Facts, Node};
use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;
use xxhash_rust::xxh3::Xxh3;

use super::{to_bytes, to_path};
use crate::caller::Caller;

/// No more nodes are added to a reply that has about this many bytes.
const FULL: usize = 4 << 20;

pub fn nodes(paths: &[Bytes], with_digests: bool) -> io::Result<Vec<Option<Node>>> {
    let (mut nodes, mut len) = (Vec::new(), 0);
    for path in paths.iter().map(|path| to_path(path)) {
        let node = node(path, with_digests).map_err(doing(format_args!("read {path:?}")))?;
        let names = node.iter().flat_map(|node| &node.children).map(|(name, _)| name);
        let targets = node.iter().map(|node| &node.facts.target);
        len += names.chain(targets).map(|name| name.len() + 8).sum::<usize>() + 48;
        nodes.push(node);
        if len > FULL {
            break;
        }
    }
    Ok(nodes)
}

fn node(path: &Path, with_digest: bool) -> io::Result<Option<Node>> {
    let Some(facts) = facts(path, with_digest)? else { return Ok(None) };
    let mut children = Vec::new();
    for entry in facts.is_folder().then(|| fs::read_dir(path)).transpose()?.into_iter().flatten() {
        let entry = entry?;
        children.push((to_bytes(entry.file_name()), entry.ino() as u32));
    }
    Ok(Some(Node { facts, children }))
}

/// `None` if nothing is there, or if the way there leads through a link.
pub fn facts(path: &Path, with_digest: bool) -> io::Result<Option<Facts>> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    let found = match openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS) {
        Err(Errno::NOENT | Errno::NOTDIR | Errno::LOOP) => return Ok(None),
        opened => File::from(opened?).metadata()?,
    };
    Ok(Some(Facts {
        mode: found.mode(),
        owner: (found.uid(), found.gid()),
        size: if found.is_file() { found.len() } else { found.rdev() },
        target: if found.is_symlink() { to_bytes(fs::read_link(path)?) } else { Bytes::new() },
        digest: (with_digest && found.is_file()).then(|| digest(path, found.len())).transpose()?,
    }))
}

fn open(path: &Path) -> io::Result<File> {
    // A running guest may have put a pipe in its place.
    File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path)
}

fn digest(path: &Path, len: u64) -> io::Result<u128> {
    let (mut file, mut hasher) = (open(path)?, Xxh3::new());
    let mut buffer = vec![0; (len as usize).clamp(1, CHUNK)];
    while let len @ 1.. = file.read(&mut buffer)? {
        hasher.update(&buffer[..len]);
    }
    Ok(hasher.digest128())
}

/// A file that has become shorter is filled up with zeros. A merge then finds it stale.
pub fn read(files: &[(Bytes, u64)], caller: &mut Caller) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(CHUNK, caller);
    for (path, len) in files {
        let path = to_path(path);
        let copied =
            open(path).and_then(|it| io::copy(&mut it.chain(io::repeat(0)).take(*len), &mut out));
        copied.map_err(doing(format_args!("read {path:?}")))?;
    }
    out.flush()
}
