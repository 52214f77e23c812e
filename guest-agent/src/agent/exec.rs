//! Running a command.

use std::io::{self, Write};
use std::path::Path;
use std::process::{ChildStdin, Command, Stdio};
use std::time::Instant;

use offshoot_agent::protocol::{Exec, Exit, Reply};
use rustix::event::{PollFd, PollFlags};

use crate::cgroup::Cgroup;
use crate::environment;
use crate::output::{Allowance, Caller, Pipes, poll_until};
use crate::reaper::Process;
use crate::sys::ChildSetup;
use crate::user::User;

/// The statuses that a shell and `timeout` give in these cases.
const TIMED_OUT: i32 = 124;
const CANNOT_RUN: i32 = 126;
const NOT_FOUND: i32 = 127;

pub fn run(request: &Exec, caller: &mut Caller) -> io::Result<Reply> {
    let cgroup = Cgroup::new()?;
    let mut command = match prepare(request, cgroup.procs()?) {
        Ok(command) => command,
        Err(reason) => return Ok(Reply::Refused(reason)),
    };
    let (process, mut child) = match Process::spawn(&mut command) {
        Ok(spawned) => spawned,
        Err(error) => {
            let message = format!("cannot run {}: {error}\n", request.args[0]);
            caller.send(&Reply::Stderr(message.into_bytes()));
            let code = if error.kind() == io::ErrorKind::NotFound { NOT_FOUND } else { CANNOT_RUN };
            return Ok(Reply::Exited(Exit { code, timed_out: false, truncated: false }));
        }
    };
    let deadline = Instant::now().checked_add(request.timeout);
    let mut input = Input::new(child.stdin.take(), &request.stdin)?;
    let mut pipes = Pipes::new(child.stdout.map(Into::into), child.stderr.map(Into::into))?;
    let mut allowance = Allowance::new(request.output_limit);
    let mut forward = |stream, bytes| {
        if let Some(reply) = allowance.admit(stream, bytes) {
            caller.send(&reply);
        }
    };

    // The command ends when its process does. Descendants may hold the pipes for much longer.
    let timed_out = loop {
        let mut fds = vec![PollFd::new(&process, PollFlags::IN)];
        fds.extend(pipes.open().map(|pipe| PollFd::from_borrowed_fd(pipe, PollFlags::IN)));
        fds.extend(input.pipe.iter().map(|pipe| PollFd::new(pipe, PollFlags::OUT)));
        if !poll_until(&mut fds, deadline) {
            break true;
        }
        if !fds[0].revents().is_empty() {
            break false;
        }
        pipes.drain(&mut forward);
        input.feed();
    };
    let code = if timed_out {
        process.signal(libc::SIGKILL);
        cgroup.kill()?;
        TIMED_OUT
    } else {
        process.wait()
    };
    pipes.drain(&mut forward);
    pipes.discard_the_rest();
    Ok(Reply::Exited(Exit { code, timed_out, truncated: allowance.truncated }))
}

fn prepare(request: &Exec, cgroup: std::fs::File) -> Result<Command, String> {
    let (program, args) = request.args.split_first().ok_or("args is empty")?;
    let cwd = request.cwd.as_deref().unwrap_or("/");
    if !Path::new(cwd).is_dir() {
        return Err(format!("cwd {cwd} is not a directory in the sandbox"));
    }
    let user = request.user.as_deref().map(User::find).transpose()?;

    let mut command = environment::command(program);
    if let Some((name, home)) = user.as_ref().and_then(|user| user.account.as_ref()) {
        command.env("USER", name).env("HOME", home);
    }
    command.args(args).envs(request.env.iter().cloned()).current_dir(cwd);
    command.stdin(if request.stdin.is_empty() { Stdio::null() } else { Stdio::piped() });
    command.stdout(Stdio::piped()).stderr(Stdio::piped());
    ChildSetup { cgroup: Some(cgroup), user, ..Default::default() }.apply_to(&mut command);
    Ok(command)
}

/// The command's stdin. It is closed once all is written, or when the command stops listening.
struct Input<'a> {
    pipe: Option<ChildStdin>,
    left: &'a [u8],
}

impl<'a> Input<'a> {
    fn new(pipe: Option<ChildStdin>, left: &'a [u8]) -> io::Result<Self> {
        pipe.iter().try_for_each(|pipe| rustix::io::ioctl_fionbio(pipe, true))?;
        Ok(Self { pipe, left })
    }

    fn feed(&mut self) {
        let Some(pipe) = &mut self.pipe else { return };
        match pipe.write(self.left) {
            Ok(len) if len < self.left.len() => self.left = &self.left[len..],
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            Ok(_) | Err(_) => self.pipe = None,
        }
    }
}
