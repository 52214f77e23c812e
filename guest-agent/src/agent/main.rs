//! PID 1 of a guest: it mounts the image, then serves the host over vsock.

mod boot;
mod caller;
mod cgroup;
mod compare;
mod environment;
mod exec;
mod files;
mod folder;
mod interpreter;
mod jobs;
mod network;
mod output;
mod paths;
mod reaper;
mod refresh;
mod self_test;
mod server;
mod stream;
mod sys;
mod system;
mod tunnel;
mod user;
mod watch;

use std::process::ExitCode;

fn main() -> ExitCode {
    if std::process::id() != 1 {
        let outcome = match std::env::args().collect::<Vec<_>>().as_slice() {
            [_, verb, args @ ..] if verb == "self-test" => self_test::run(args),
            // The kernel calls its `modprobe` in this way.
            [_, quiet, _, module] if quiet == "-q" => system::modules::load(module),
            _ => Err(std::io::Error::other("offshoot-agent runs only as PID 1 of a guest")),
        };
        return outcome
            .inspect_err(|error| eprintln!("{error}"))
            .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS);
    }
    // Threads inherit the mask, so this comes before the first of them.
    let child_signals = sys::ChildSignals::block();
    if let Err(error) = boot::enter_image().and_then(|()| server::start()) {
        // The kernel panics when PID 1 exits, and the host shows the console.
        eprintln!("offshoot-agent: {error}");
        return ExitCode::FAILURE;
    }
    reaper::run(&child_signals)
}
