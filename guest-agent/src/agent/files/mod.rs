//! Looking at, moving and changing the guest's files for the host.

mod write;

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, lchown};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use offshoot_agent::early::doing;
use offshoot_agent::protocol::Reply;
use offshoot_agent::protocol::files::{Action, Entry, Request};
use offshoot_agent::tree::{self, Destination};
use rustix::fs::{Access, AtFlags, CWD, accessat};
use rustix::io::Errno;

use crate::caller::{Caller, Inflow};
use crate::user::{Names, User};
use crate::{environment, paths, tunnel};

/// Their list must fit a frame.
const MAX_ENTRIES: usize = 100_000;

/// The user and group to whom new files are given. With `None` they stay their maker's.
type Owner = Option<(u32, u32)>;

/// Carries a request out as root.
pub fn run(request: &Request, caller: &mut Caller) -> io::Result<Reply> {
    let owner = environment::user(request.user.as_deref())?.map(|user| (user.uid, user.gid));
    Ok(carry_out(request, owner, None, caller))
}

/// Carries a request out with only the rights of `user`.
pub fn run_as(user: &str, request: &Request, caller: &mut Caller) -> io::Result<Reply> {
    let find = |name| User::find(name).map_err(io::Error::other);
    let acting = find(user)?;
    let owner = request.user.as_deref().map(find).transpose()?.map(|user| (user.uid, user.gid));
    if owner.is_some_and(|(uid, gid)| !acting.may_give_to(uid, gid)) {
        let owner = request.user.as_deref().unwrap_or_default();
        return Ok(Reply::Denied(format!("{user} may not make files that belong to {owner}")));
    }
    acting.act(|| carry_out(request, owner, Some(&acting), caller))
}

/// `acting` is the user whose rights this thread has taken, if any.
fn carry_out(request: &Request, owner: Owner, acting: Option<&User>, caller: &mut Caller) -> Reply {
    let path = environment::absolute(&request.path);
    let (verb, result) = match &request.action {
        Action::Stat => ("find", one_entry(&path)),
        Action::Resolve => ("find", path.canonicalize().and_then(|real| one_entry(&real))),
        Action::List => ("list", list(&path)),
        Action::MakeDir => ("create", make_dir(&path, owner).and_then(|()| one_entry(&path))),
        Action::Remove => ("remove", remove(&path).map(|()| Reply::Done)),
        Action::Rename(to) => ("move", rename(&path, &environment::absolute(to), owner)),
        Action::Read => ("read", read(&path, caller)),
        Action::Pack => ("copy", pack(&path, acting, caller)),
        Action::Write(mode) => {
            let written = write::write(&path, *mode, owner, acting, caller);
            ("write", written.and_then(|()| one_entry(&path)))
        }
        Action::Unpack => ("copy into", unpack(&path, owner, caller)),
    };
    result.unwrap_or_else(|error| {
        let reply = match error.kind() {
            ErrorKind::NotFound => Reply::Missing,
            ErrorKind::PermissionDenied if acting.is_some() => Reply::Denied,
            _ => Reply::Refused,
        };
        reply(format!("cannot {verb} {} in the sandbox: {error}", path.display()))
    })
}

fn entry(path: &Path, names: &Names) -> io::Result<Entry> {
    let metadata = fs::metadata(path).or_else(|_| fs::symlink_metadata(path))?;
    let (owner, group) = names.of(metadata.uid(), metadata.gid());
    Ok(Entry {
        path: paths::to_text(&paths::tidy(path)),
        mode: metadata.mode(),
        size: metadata.len(),
        modified: metadata.modified()?.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default(),
        owner,
        group,
        link_target: fs::read_link(path).ok().map(|target| paths::to_text(&target)),
    })
}

fn one_entry(path: &Path) -> io::Result<Reply> {
    Ok(Reply::Entries(vec![entry(path, &Names::read())?]))
}

fn list(path: &Path) -> io::Result<Reply> {
    let (names, mut entries) = (Names::read(), Vec::new());
    // Going through `.` takes the right to enter the folder, without which it would look empty.
    for found in fs::read_dir(path.join("."))? {
        // One that has gone since is left out.
        entries.extend(entry(&found?.path(), &names));
        if entries.len() > MAX_ENTRIES {
            return Err(io::Error::other(format!("it has more than {MAX_ENTRIES} entries")));
        }
    }
    entries.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(Reply::Entries(entries))
}

/// Works as `mkdir -p` does. Only the folders that it makes are given to the owner.
fn make_dir(path: &Path, owner: Owner) -> io::Result<()> {
    let mut dir = PathBuf::new();
    for name in path.components() {
        dir.push(name);
        if dir.is_dir() {
            continue;
        }
        match fs::create_dir(&dir) {
            Ok(()) => owner.map_or(Ok(()), |(uid, gid)| lchown(&dir, Some(uid), Some(gid)))?,
            Err(error) if error.kind() != ErrorKind::AlreadyExists => return Err(error),
            // Another call has made the folder meanwhile, or something else has its name.
            Err(_) => match fs::metadata(&dir) {
                Ok(found) if found.is_dir() => {}
                Err(error) if error.kind() == ErrorKind::PermissionDenied => return Err(error),
                _ => return Err(Errno::NOTDIR.into()),
            },
        }
    }
    Ok(())
}

fn remove(path: &Path) -> io::Result<()> {
    if !fs::symlink_metadata(path)?.is_dir() {
        fs::remove_file(path)
    } else if path.canonicalize()?.parent().is_none() {
        Err(io::Error::other("it is the root"))
    } else if paths::ends_in_dots(path) {
        Err(io::Error::other("it ends in `.` or `..`; name the folder itself"))
    } else if paths::tidy(path).is_symlink() {
        Err(io::Error::other("it is a link; leave out the last `/`, or name the folder itself"))
    } else {
        fs::remove_dir_all(path)
    }
}

fn rename(from: &Path, to: &Path, owner: Owner) -> io::Result<Reply> {
    if !fs::symlink_metadata(from)?.is_dir() && paths::means_a_folder(to) {
        return Err(io::Error::other("the new path is a folder's; give the file's whole new path"));
    }
    to.parent().map_or(Ok(()), |dir| make_dir(dir, owner))?;
    fs::rename(from, to)?;
    one_entry(to)
}

fn require_file(metadata: &fs::Metadata) -> io::Result<()> {
    match (metadata.is_file(), metadata.is_dir()) {
        (true, _) => Ok(()),
        (_, true) => Err(Errno::ISDIR.into()),
        _ => Err(io::Error::other("it is not a regular file")),
    }
}

fn read(path: &Path, caller: &mut Caller) -> io::Result<Reply> {
    // Opening a pipe must not wait for a writer.
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    require_file(&file.metadata()?)?;
    caller.send(&one_entry(path)?);
    tunnel::copy(file, caller).map(|()| Reply::Done)
}

fn pack(path: &Path, acting: Option<&User>, caller: &mut Caller) -> io::Result<Reply> {
    let metadata = fs::metadata(path)?;
    if !metadata.is_dir() {
        require_file(&metadata)?;
    }
    let name = path
        .file_name()
        .ok_or_else(|| io::Error::other("name a file or a folder below the root"))?;
    // Once the tar has begun, the host can only tell its client that it was cut off.
    if acting.is_some() {
        require_readable(path, metadata.file_type())?;
    }
    caller.send(&one_entry(path)?);
    tree::pack(path, name.as_ref(), caller).map(|()| Reply::Done)
}

/// Fails if this thread may not read a file, or anything in a tree.
fn require_readable(top: &Path, kind: fs::FileType) -> io::Result<()> {
    let mut waiting = vec![(top.to_owned(), kind)];
    while let Some((path, kind)) = waiting.pop() {
        if kind.is_file() || kind.is_dir() {
            accessat(CWD, &path, Access::READ_OK, AtFlags::EACCESS)
                .map_err(doing(format_args!("read {}", path.display())))?;
        }
        for entry in kind.is_dir().then(|| fs::read_dir(&path)).transpose()?.into_iter().flatten() {
            let entry = entry?;
            waiting.push((entry.path(), entry.metadata()?.file_type()));
        }
    }
    Ok(())
}

fn unpack(dir: &Path, owner: Owner, caller: &mut Caller) -> io::Result<Reply> {
    make_dir(dir, owner)?;
    caller.send(&Reply::Done);
    Destination { dir, only: None, owner, takes_sparse_files: true }
        .unpack(Inflow::new(caller.connection()))?;
    one_entry(dir)
}

#[cfg(test)]
mod tests;
