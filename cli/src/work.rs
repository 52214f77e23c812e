//! The verbs that work in one sandbox: `exec`, `eval`, `logs` and `ping`.

use std::io::{read_to_string, stdin};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use offshoot_api::client::Client;
use offshoot_api::types::ExecRequest;

use crate::args::{Eval, Exec, Target};
use crate::connect::Daemon;
use crate::print::{Printer, lines};

/// A shell's status for death by a signal is this and the signal's number.
const SIGNALLED: i32 = 128;

pub fn exec(daemon: &Daemon, mut args: Exec, out: Printer) -> Result<ExitCode> {
    // With --child, the first word is not the sandbox but the program.
    if let Some(child) = args.child {
        args.command.insert(0, std::mem::replace(&mut args.id, child));
    }
    let (client, id) = find(daemon, &Target { id: Some(args.id), child: None })?;
    let request = ExecRequest {
        args: args.command,
        timeout_secs: args.timeout_secs,
        env: Some(args.env.into_iter().collect()),
        cwd: args.cwd,
        user: args.user,
        stdin: args.stdin.then(read_input).transpose()?,
    };
    let reply = client.exec(&id, &request)?;
    out.result(&reply, || reply.stdout.clone())?;
    if !out.json {
        eprint!("{}", reply.stderr);
        warn_if_cut(reply.truncated);
        if reply.timed_out {
            eprintln!(
                "error: the command was killed after {} s; --timeout-secs gives it longer",
                args.timeout_secs
            );
        }
    }
    Ok((if reply.exit_code < 0 { SIGNALLED.wrapping_sub(reply.exit_code) } else { reply.exit_code }
        as u8)
        .into())
}

pub fn eval(daemon: &Daemon, mut args: Eval, out: Printer) -> Result<ExitCode> {
    let id = args.child.is_none().then(|| args.words.remove(0));
    ensure!(!args.words.is_empty(), "give the code after the sandbox: offshoot eval ID CODE");
    let code = if args.words == ["-"] { read_input()? } else { args.words.join(" ") };
    let (client, id) = find(daemon, &Target { id, child: args.child })?;

    let reply = client.eval(&id, &code, args.timeout_secs)?;
    out.result(&reply, || reply.stdout.clone() + &lines(&reply.result))?;
    if !out.json {
        eprint!("{}", reply.stderr);
        warn_if_cut(reply.truncated);
        // A traceback ends with the error already.
        if let Some(error) = reply.error.as_ref().filter(|error| !reply.stderr.contains(*error)) {
            eprintln!("{error}");
        }
    }
    Ok(u8::from(reply.error.is_some()).into())
}

pub fn logs(daemon: &Daemon, target: &Target, out: Printer) -> Result<()> {
    let (client, id) = find(daemon, target)?;
    let text = String::from_utf8_lossy(&client.logs(&id)?).replace("\r\n", "\n");
    out.result(&serde_json::json!({ "logs": text }), || text.clone())
}

pub fn ping(daemon: &Daemon, target: &Target, out: Printer) -> Result<()> {
    let (client, id) = find(daemon, target)?;
    let pong = client.ping(&id)?;
    out.result(&pong, || {
        format!("{id} answers: {}, numpy {}\n", pong.agent_lang, pong.numpy_version)
    })
}

fn find(daemon: &Daemon, target: &Target) -> Result<(Client, String)> {
    let client = daemon.connect()?;
    let name = target.id.clone().or(target.child.clone()).context("name a sandbox")?;
    let Some(position) = name.strip_prefix("forkd-child-").and_then(|n| n.parse::<usize>().ok())
    else {
        return Ok((client, name));
    };
    let sandbox = client.sandboxes()?.into_iter().nth(position.wrapping_sub(1));
    Ok((client, sandbox.with_context(|| format!("sandbox {name} not found"))?.id))
}

fn read_input() -> Result<String> {
    read_to_string(stdin()).context("cannot read standard input as text")
}

fn warn_if_cut(truncated: bool) {
    if truncated {
        eprintln!("warning: the output was cut at 16 MiB");
    }
}
