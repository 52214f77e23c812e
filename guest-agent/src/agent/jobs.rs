//! Commands that any number of connections can hear and feed, one after another or at once.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::sync::{Arc, Mutex};

use offshoot_agent::frame;
use offshoot_agent::protocol::jobs::Request;
use offshoot_agent::protocol::{Reply, Start};
use rustix::event::PollFlags;

use crate::caller::Caller;
use crate::output::is_ready;
use crate::stream::{self, Launched, Running};

static JOBS: Mutex<BTreeMap<u32, Arc<Job>>> = Mutex::new(BTreeMap::new());

struct Job {
    running: Arc<Running>,
    note: String,
    input: Mutex<Option<File>>,
    /// `None` once they have been told of its end.
    listeners: Mutex<Option<Vec<Arc<File>>>>,
}

/// Gives `None` if the connection has become a listener, which leaves nothing more to say on it.
pub fn run(request: Request, caller: &mut Caller) -> io::Result<Option<Reply>> {
    let pid = match request {
        Request::Start { start, note, takes_input } => {
            return attend(*start, note, takes_input, caller);
        }
        Request::List => return Ok(Some(list())),
        Request::Attach(pid) | Request::Write(pid, _) | Request::CloseInput(pid) => pid,
    };
    let ended = || Some(Reply::Missing(format!("process {pid} has ended")));
    let Some(job) = JOBS.lock().unwrap().get(&pid).cloned() else { return Ok(ended()) };
    match request {
        Request::Write(_, bytes) => match &*job.input.lock().unwrap() {
            Some(input) => job.running.write(input, &bytes),
            None => return Err(io::Error::other(format!("the stdin of process {pid} is closed"))),
        },
        Request::CloseInput(_) if job.running.has_terminal() => {
            return Err(io::Error::other(format!("process {pid} has a terminal; send Ctrl-D")));
        }
        Request::CloseInput(_) => *job.input.lock().unwrap() = None,
        _ => return Ok(if job.admit(caller)? { None } else { ended() }),
    }
    Ok(Some(Reply::Done))
}

fn list() -> Reply {
    let jobs = JOBS.lock().unwrap();
    let running = jobs.iter().filter(|(_, job)| !job.running.has_ended());
    Reply::Jobs(running.map(|(pid, job)| (*pid, job.note.clone())).collect())
}

fn attend(
    start: Start,
    note: String,
    takes_input: bool,
    caller: &mut Caller,
) -> io::Result<Option<Reply>> {
    let first = Arc::new(caller.connection().try_clone()?);
    let Launched { running, input, pipes } = match stream::launch(&start, caller)? {
        Ok(launched) => launched,
        Err(not_run) => return Ok(Some(not_run)),
    };
    let input = Mutex::new(input.filter(|_| takes_input || running.has_terminal()));
    let job = Arc::new(Job { running, note, input, listeners: Mutex::new(Some(vec![first])) });
    let pid = job.running.pid;
    JOBS.lock().unwrap().insert(pid, Arc::clone(&job));
    caller.send(&Reply::Started(pid));

    let ended = job.running.relay(pipes, &start.exec, |reply| job.tell(reply));
    JOBS.lock().unwrap().remove(&pid);
    let last = ended.map_or_else(|error| Reply::Refused(error.to_string()), Reply::Exited);
    let listeners = job.listeners.lock().unwrap().take();
    listeners.iter().flatten().for_each(|listener| drop(frame::write(&**listener, &last)));
    Ok(None)
}

impl Job {
    /// Gives false if it is too late.
    fn admit(&self, caller: &mut Caller) -> io::Result<bool> {
        let mut listeners = self.listeners.lock().unwrap();
        let Some(listeners) = &mut *listeners else { return Ok(false) };
        // A silent job would otherwise keep every connection that it has ever had.
        listeners.retain(|listener| !is_ready(listener, PollFlags::IN));
        listeners.push(Arc::new(caller.connection().try_clone()?));
        caller.send(&Reply::Started(self.running.pid));
        Ok(true)
    }

    /// The slowest listener sets the pace. With none, the output is dropped.
    fn tell(&self, reply: &Reply) {
        let listeners = self.listeners.lock().unwrap().clone();
        for listener in listeners.into_iter().flatten() {
            if frame::write(&*listener, reply).is_err()
                && let Some(all) = &mut *self.listeners.lock().unwrap()
            {
                all.retain(|other| !Arc::ptr_eq(other, &listener));
            }
        }
    }
}
