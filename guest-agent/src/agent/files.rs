//! Looking at, moving and changing the guest's files for the host.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, PermissionsExt, chown, fchown};
use std::path::Path;
use std::time::SystemTime;

use offshoot_agent::protocol::Reply;
use offshoot_agent::protocol::files::{Action, Entry, Request};
use offshoot_agent::tree::{self, Destination, Replacement};
use rustix::io::Errno;

use crate::caller::{Caller, Inflow};
use crate::user::Names;
use crate::{environment, tunnel};

const NEW_FILE_MODE: u32 = 0o644;
/// Their list must fit a frame.
const MAX_ENTRIES: usize = 100_000;

type Owner = Option<(u32, u32)>;

pub fn run(request: &Request, caller: &mut Caller) -> io::Result<Reply> {
    let path = environment::absolute(&request.path);
    let owner = environment::user(request.user.as_deref())?.map(|user| (user.uid, user.gid));
    let (verb, result) = match &request.action {
        Action::Stat => ("find", one_entry(&path)),
        Action::List => ("list", list(&path)),
        Action::MakeDir => ("create", make_dir(&path, owner).and_then(|()| one_entry(&path))),
        Action::Remove => ("remove", remove(&path).map(|()| Reply::Done)),
        Action::Rename(to) => ("move", rename(&path, &environment::absolute(to), owner)),
        Action::Read => ("read", read(&path, caller)),
        Action::Pack => ("copy", pack(&path, caller)),
        Action::Write(mode) => ("write", write(&path, *mode, owner, caller)),
        Action::Unpack => ("copy into", unpack(&path, owner, caller)),
    };
    Ok(result.unwrap_or_else(|error| {
        let kind =
            if error.kind() == ErrorKind::NotFound { Reply::Missing } else { Reply::Refused };
        kind(format!("cannot {verb} {} in the sandbox: {error}", path.display()))
    }))
}

fn entry(path: &Path, names: &Names) -> io::Result<Entry> {
    let metadata = fs::metadata(path).or_else(|_| fs::symlink_metadata(path))?;
    let (owner, group) = names.of(metadata.uid(), metadata.gid());
    Ok(Entry {
        path: path.display().to_string(),
        mode: metadata.mode(),
        size: metadata.len(),
        modified: metadata.modified()?.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default(),
        owner,
        group,
        link_target: fs::read_link(path).ok().map(|target| target.display().to_string()),
    })
}

fn one_entry(path: &Path) -> io::Result<Reply> {
    Ok(Reply::Entries(vec![entry(path, &Names::read())?]))
}

fn list(path: &Path) -> io::Result<Reply> {
    let (names, mut entries) = (Names::read(), Vec::new());
    for found in fs::read_dir(path)? {
        // One that has gone since is left out.
        entries.extend(entry(&found?.path(), &names));
        if entries.len() > MAX_ENTRIES {
            return Err(io::Error::other(format!("it has more than {MAX_ENTRIES} entries")));
        }
    }
    entries.sort_by(|a, b| a.path.cmp(&b.path));
    Ok(Reply::Entries(entries))
}

fn make_dir(path: &Path, owner: Owner) -> io::Result<()> {
    let missing: Vec<_> = path.ancestors().take_while(|dir| !dir.exists()).collect();
    if !path.ancestors().nth(missing.len()).is_some_and(Path::is_dir) {
        return Err(Errno::NOTDIR.into());
    }
    fs::create_dir_all(path)?;
    owner.map_or(Ok(()), |(uid, gid)| {
        missing.iter().try_for_each(|dir| chown(dir, Some(uid), Some(gid)))
    })
}

fn remove(path: &Path) -> io::Result<()> {
    if !fs::symlink_metadata(path)?.is_dir() {
        fs::remove_file(path)
    } else if path.canonicalize()?.parent().is_none() {
        Err(io::Error::other("it is the root"))
    } else {
        fs::remove_dir_all(path)
    }
}

fn rename(from: &Path, to: &Path, owner: Owner) -> io::Result<Reply> {
    fs::symlink_metadata(from)?;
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

fn pack(path: &Path, caller: &mut Caller) -> io::Result<Reply> {
    let metadata = fs::metadata(path)?;
    if !metadata.is_dir() {
        require_file(&metadata)?;
    }
    let name = path
        .file_name()
        .ok_or_else(|| io::Error::other("name a file or a folder below the root"))?;
    caller.send(&one_entry(path)?);
    tree::pack(path, name.as_ref(), caller).map(|()| Reply::Done)
}

fn write(path: &Path, mode: Option<u32>, owner: Owner, caller: &mut Caller) -> io::Result<Reply> {
    // A link is written through, and stays.
    let real = path.canonicalize().unwrap_or_else(|_| path.into());
    let old = fs::metadata(&real).ok();
    old.iter().try_for_each(require_file)?;
    let (dir, name) = real.parent().zip(real.file_name()).ok_or(Errno::ISDIR)?;
    make_dir(dir, owner)?;
    let dir = File::open(dir)?;
    let (replacement, mut file) = Replacement::file(&dir)?;

    caller.send(&Reply::Done);
    Inflow::new(caller.connection()).pour(|bytes| file.write_all(bytes))?;

    let owner = old.as_ref().map(|old| (old.uid(), old.gid())).or(owner);
    owner.map_or(Ok(()), |(uid, gid)| fchown(&file, Some(uid), Some(gid)))?;
    let mode = mode.or(old.map(|old| old.mode())).unwrap_or(NEW_FILE_MODE);
    file.set_permissions(Permissions::from_mode(mode & 0o7777))?;
    drop(file);
    replacement.put_at(name)?;
    one_entry(path)
}

fn unpack(dir: &Path, owner: Owner, caller: &mut Caller) -> io::Result<Reply> {
    make_dir(dir, owner)?;
    caller.send(&Reply::Done);
    Destination { dir, only: None, owner }.unpack(Inflow::new(caller.connection()))?;
    one_entry(dir)
}
