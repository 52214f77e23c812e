//! A command in a sandbox, joined to this program's own streams, signals and terminal.

use std::io::{self, Read, Write, stderr, stdin, stdout};
use std::process::ExitCode;

use anyhow::Result;
use offshoot_api::client::{Client, ExecInput, ExecOutput, Output};
use offshoot_api::types::{StartRequest, StreamCommand, WindowSize};
use rustix::termios::{OptionalActions, Termios, tcgetattr, tcgetwinsize, tcsetattr};
use signal_hook::consts::{SIGINT, SIGTERM};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::{mpsc, oneshot};

/// A shell's status for death by a signal is this and the signal's number.
const SIGNALLED: i32 = 128;
const CHUNK: usize = 128 << 10;
const USUAL_SIZE: WindowSize = WindowSize { cols: 80, rows: 24 };

pub fn status(exit_code: i32) -> ExitCode {
    (if exit_code < 0 { SIGNALLED.wrapping_sub(exit_code) } else { exit_code } as u8).into()
}

/// The first SIGINT or SIGTERM goes to the command. A second ends this program, and so kills it.
#[tokio::main(worker_threads = 1)]
pub async fn run(
    client: &Client,
    id: &str,
    mut request: StartRequest,
    with_stdin: bool,
    tty: bool,
) -> Result<ExitCode> {
    if tty {
        request.pty = Some(window_size());
        let term = std::env::var("TERM").ok().map(|term| ("TERM".to_owned(), term));
        request.env = Some(term.into_iter().chain(request.env.into_iter().flatten()).collect());
    }
    let (input, output) = client.start(id, &request).await?;
    let raw = (tty && with_stdin).then(RawMode::enter).flatten();
    tokio::spawn(pass_input(input, with_stdin, tty));
    let (started, pid) = oneshot::channel();
    let (client, id, cooked) =
        (client.clone(), id.to_owned(), raw.as_ref().map(|raw| raw.0.clone()));
    tokio::spawn(async move {
        if let Ok(signal) = pass_signal(client, id, pid).await {
            drop(cooked.map(RawMode));
            std::process::exit(SIGNALLED + signal);
        }
    });

    // On the main thread, where a write that blocks holds nothing else up.
    let (exit_code, timed_out) = pass_output(output, started).await?;
    drop(raw);
    if let Some(seconds) = request.timeout_secs.filter(|_| timed_out) {
        eprintln!("error: the command was killed at its timeout of {seconds} s");
    }
    Ok(status(exit_code))
}

async fn pass_output(mut output: ExecOutput, started: oneshot::Sender<u32>) -> Result<(i32, bool)> {
    let mut started = Some(started);
    loop {
        match output.next().await? {
            Output::Started(pid) => drop(started.take().map(|started| started.send(pid))),
            Output::Stdout(bytes) => stdout().write_all(&bytes).and_then(|()| stdout().flush())?,
            Output::Stderr(bytes) => stderr().write_all(&bytes)?,
            Output::Exited { exit_code, timed_out } => return Ok((exit_code, timed_out)),
        }
    }
}

async fn pass_input(mut input: ExecInput, with_stdin: bool, tty: bool) -> io::Result<()> {
    let (sender, mut chunks) = mpsc::channel(1);
    if with_stdin {
        std::thread::spawn(move || {
            let mut buffer = vec![0; CHUNK];
            while let Ok(len @ 1..) = stdin().read(&mut buffer)
                && sender.blocking_send(buffer[..len].to_vec()).is_ok()
            {}
        });
    } else {
        drop(sender);
    }
    let (mut resized, mut open) = (signal(SignalKind::window_change())?, with_stdin || !tty);
    loop {
        tokio::select! {
            chunk = chunks.recv(), if open => match chunk {
                Some(chunk) => input.write(chunk).await,
                None => {
                    input.send(&StreamCommand::Eof).await;
                    open = false;
                }
            },
            _ = resized.recv() => if tty {
                input.send(&StreamCommand::Resize(window_size())).await;
            },
        }
    }
}

/// Gives the second signal. The first goes by a request of its own, so as not to wait behind input.
async fn pass_signal(client: Client, id: String, pid: oneshot::Receiver<u32>) -> io::Result<i32> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut next = async || {
        tokio::select! {
            _ = interrupt.recv() => SIGINT,
            _ = terminate.recv() => SIGTERM,
        }
    };
    let first = next().await;
    std::thread::spawn(move || pid.blocking_recv().map(|pid| client.signal(&id, pid, first)));
    Ok(next().await)
}

fn window_size() -> WindowSize {
    let size = tcgetwinsize(stdout())
        .or_else(|_| tcgetwinsize(stdin()))
        .ok()
        .filter(|size| size.ws_col > 0);
    size.map_or(USUAL_SIZE, |size| WindowSize { cols: size.ws_col, rows: size.ws_row })
}

/// While this lives, every key goes to the sandbox as it is typed. It holds the settings from before.
struct RawMode(Termios);

impl RawMode {
    fn enter() -> Option<Self> {
        let cooked = tcgetattr(stdin()).ok()?;
        let mut raw = cooked.clone();
        raw.make_raw();
        tcsetattr(stdin(), OptionalActions::Now, &raw).ok().map(|()| Self(cooked))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = tcsetattr(stdin(), OptionalActions::Now, &self.0);
    }
}
