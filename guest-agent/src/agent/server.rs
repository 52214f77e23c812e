//! Accepting the host's connections and answering their requests.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use offshoot_agent::early::doing;
use offshoot_agent::frame::{self, FrameError};
use offshoot_agent::protocol::files::Action;
use offshoot_agent::protocol::{self, AGENT_PORT, READY_PORT, Reply, Request};
use rustix::net::{SocketFlags, accept_with};

use crate::caller::Caller;
use crate::output::Allowance;
use crate::{
    compare, environment, exec, files, folder, interpreter, jobs, refresh, stream, sys, tunnel,
    watch,
};

/// Threads that wait in `accept`. They are part of the snapshot, so a new child starts none.
const SPARE_THREADS: usize = 4;

struct Server {
    listener: OwnedFd,
    random: File,
    accepting: AtomicUsize,
}

pub fn start() -> io::Result<()> {
    let server = Arc::new(Server {
        listener: sys::vsock_listen(AGENT_PORT).map_err(doing("listen on vsock"))?,
        random: File::open("/dev/urandom")?,
        accepting: AtomicUsize::new(0),
    });
    (0..SPARE_THREADS).try_for_each(|_| server.add_thread())?;
    println!("offshoot-agent {} is listening", env!("CARGO_PKG_VERSION"));
    // The attempt is the message. The host refuses the connection.
    let _ = sys::vsock_dial_host(READY_PORT);
    Ok(())
}

impl Server {
    fn add_thread(self: &Arc<Self>) -> io::Result<()> {
        let server = Arc::clone(self);
        std::thread::Builder::new().spawn(move || server.accept()).map(drop)
    }

    /// The thread that accepts a connection serves it. The last one to leave calls a new one.
    fn accept(self: Arc<Self>) {
        let join = |count| (count < SPARE_THREADS).then_some(count + 1);
        while self.accepting.fetch_update(Ordering::SeqCst, Ordering::SeqCst, join).is_ok() {
            let accepted = accept_with(&self.listener, SocketFlags::CLOEXEC).map(File::from);
            if self.accepting.fetch_sub(1, Ordering::SeqCst) == 1 {
                // If the guest is out of threads, callers wait until this one is back.
                let _ = self.add_thread();
            }
            if let Some(connection) = accepted.ok().filter(sys::is_from_host) {
                self.serve(Caller::new(connection));
            }
        }
    }

    fn serve(&self, mut caller: Caller) {
        loop {
            let request = match frame::read(caller.connection()) {
                Ok(request) => request,
                Err(FrameError::Io(_)) => return,
                Err(error) => return caller.send(&Reply::Refused(error.to_string())),
            };
            let is_upload =
                matches!(
                    &request,
                    Request::Files(request) | Request::FilesAs(_, request)
                        if matches!(request.action, Action::Write(_) | Action::Unpack)
                ) || matches!(request, Request::Compare(protocol::compare::Request::Apply { .. }));
            if is_upload {
                sys::widen_window(caller.connection());
            }
            let done = |()| Reply::Done;
            let reply = match request {
                Request::Ping => Ok(Reply::Pong(interpreter::describe())),
                Request::Warm(warm) => environment::adopt(&warm)
                    .and_then(|()| warm.interpreter.map_or(Ok(()), interpreter::warm))
                    // Otherwise every child would wake up to write the same pages.
                    .map(|()| rustix::fs::sync())
                    .map(done),
                Request::Refresh(request) => refresh::run(&request, &self.random).map(done),
                Request::Exec(request) => {
                    exec::run(&request, Allowance::new(request.output_limit), &mut caller)
                }
                Request::ExecKeepingTail(request) => {
                    exec::run(&request, Allowance::with_tail(request.output_limit), &mut caller)
                }
                // The command has ended by itself meanwhile.
                Request::Cancel => return,
                Request::Eval(request) => {
                    interpreter::eval(&request, &mut caller).map(Reply::Evaluated)
                }
                Request::Control(pid, control) => stream::control(pid, control),
                Request::Files(request) => files::run(&request, &mut caller),
                Request::FilesAs(user, request) => files::run_as(&user, &request, &mut caller),
                Request::Start(request) => {
                    let reply = stream::run(request, &mut caller);
                    return caller.conclude(reply);
                }
                Request::Dial(port) => return tunnel::run(port, caller),
                Request::ServeFolder(mount) => return folder::serve(mount, caller),
                Request::Jobs(request) => match jobs::run(request, &mut caller).transpose() {
                    Some(reply) => reply,
                    None => return,
                },
                Request::Watch(request) => watch::run(&request, &mut caller),
                Request::Compare(request) => compare::run(request, &mut caller),
                Request::Interrupt { force } => {
                    interpreter::interrupt(force);
                    Ok(Reply::Done)
                }
            };
            caller.conclude(reply);
            // After a failure, the rest of its input may still be on the way.
            if is_upload {
                return;
            }
        }
    }
}
