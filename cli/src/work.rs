//! The verbs that work in one sandbox: `exec`, `shell`, `eval`, `logs` and `ping`.

use std::io::{IsTerminal, read_to_string, stdin};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use offshoot_api::client::Client;
use offshoot_api::types::{ExecRequest, StartRequest, default_timeout_secs};

use crate::args::{Eval, Exec, Shell, Target};
use crate::connect::Daemon;
use crate::print::{Printer, lines};
use crate::stream;

pub fn exec(daemon: &Daemon, mut args: Exec, out: Printer) -> Result<ExitCode> {
    // With --child, the first word is not the sandbox but the program.
    if let Some(child) = args.child {
        args.command.insert(0, std::mem::replace(&mut args.id, child));
    }
    let (client, id) = find(daemon, &Target { id: Some(args.id), child: None })?;
    let (env, cwd, user) = (Some(args.env.into_iter().collect()), args.cwd, args.user);
    let timeout_secs = args.timeout_secs.or((!args.tty).then(default_timeout_secs));
    if !out.json {
        let request = StartRequest { args: args.command, timeout_secs, env, cwd, user, pty: None };
        return stream::run(&client, &id, request, args.stdin, args.tty);
    }
    ensure!(!args.tty, "--json and --tty exclude each other");
    let (timeout_secs, stdin) =
        (timeout_secs.unwrap_or_default(), args.stdin.then(read_input).transpose()?);
    let reply = client
        .exec(&id, &ExecRequest { args: args.command, timeout_secs, env, cwd, user, stdin })?;
    out.result(&reply, String::new)?;
    Ok(stream::status(reply.exit_code))
}

pub fn shell(daemon: &Daemon, args: Shell) -> Result<ExitCode> {
    let (client, id) = find(daemon, &args.target)?;
    let script = "if command -v bash >/dev/null; then exec bash; else exec sh; fi";
    let request = StartRequest {
        args: ["sh", "-c", script].map(String::from).into(),
        user: args.user,
        ..StartRequest::default()
    };
    stream::run(&client, &id, request, true, stdin().is_terminal())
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

pub fn find(daemon: &Daemon, target: &Target) -> Result<(Client, String)> {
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
