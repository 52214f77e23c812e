//! Telling the host of changes to files: as they come, or when it asks.

mod tree;

use std::collections::BTreeMap;
use std::io::{self, PipeReader, PipeWriter};
use std::os::fd::OwnedFd;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex};

use offshoot_agent::protocol::Reply;
use offshoot_agent::protocol::watch::{Request, Scope};
use rustix::event::{PollFd, PollFlags};

use self::tree::Tree;
use crate::caller::Caller;
use crate::environment;
use crate::output::poll_until;

static NEXT: AtomicU32 = AtomicU32::new(1);
/// Dropping the pipe ends the watcher's thread.
static WATCHERS: Mutex<BTreeMap<u32, (Shared, PipeWriter)>> = Mutex::new(BTreeMap::new());

type Shared = Arc<Mutex<Tree>>;

pub fn run(request: &Request, caller: &mut Caller) -> io::Result<Reply> {
    let missing = |id| Reply::Missing(format!("there is no watcher {id}"));
    match request {
        Request::Follow(scope) => with_tree(scope, |tree| follow(tree, caller)),
        Request::Open(scope) => with_tree(scope, open),
        Request::Take(id) => {
            let tree = WATCHERS.lock().unwrap().get(id).map(|(tree, _)| Arc::clone(tree));
            tree.map_or(Ok(missing(id)), |tree| tree.lock().unwrap().take().map(Reply::Changes))
        }
        Request::Close(id) => {
            Ok(WATCHERS.lock().unwrap().remove(id).map_or(missing(id), |_| Reply::Done))
        }
    }
}

fn with_tree(scope: &Scope, work: impl FnOnce(Tree) -> io::Result<Reply>) -> io::Result<Reply> {
    let dir = environment::absolute(&scope.dir);
    let why = |error| format!("cannot watch {} in the sandbox: {error}", dir.display());
    match Tree::watch(&dir, scope.recursive) {
        Ok(tree) => work(tree),
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Reply::Missing(why(error))),
        Err(error) => Ok(Reply::Refused(why(error))),
    }
}

/// Waits for changes. Gives false if `end` has become readable.
fn has_changes(inotify: &OwnedFd, end: &impl std::os::fd::AsFd) -> bool {
    let mut fds = [PollFd::new(inotify, PollFlags::IN), PollFd::new(end, PollFlags::IN)];
    poll_until(&mut fds, None);
    fds[1].revents().is_empty()
}

fn follow(mut tree: Tree, caller: &mut Caller) -> io::Result<Reply> {
    let inotify = tree.descriptor()?;
    caller.send(&Reply::Done);
    while has_changes(&inotify, caller.connection()) {
        caller.send(&Reply::Changes(tree.take()?));
    }
    Ok(Reply::Done)
}

fn open(tree: Tree) -> io::Result<Reply> {
    let (inotify, (closed, closer)): (_, (PipeReader, _)) = (tree.descriptor()?, io::pipe()?);
    let tree = Arc::new(Mutex::new(tree));
    let collecting = Arc::clone(&tree);
    // A new folder must be watched at once, and not when the host next asks.
    std::thread::Builder::new().spawn(move || {
        while has_changes(&inotify, &closed) {
            collecting.lock().unwrap().collect();
        }
    })?;
    let id = NEXT.fetch_add(1, Ordering::Relaxed);
    WATCHERS.lock().unwrap().insert(id, (tree, closer));
    Ok(Reply::Started(id))
}
