//! The `offshoot` command.

mod args;
mod bench;
mod boot;
mod build;
mod cache;
mod cluster;
mod compare;
mod connect;
mod copy;
mod doctor;
mod ending;
mod events;
mod forward;
#[cfg(feature = "gateway")]
mod gateway;
mod home;
mod interrupt;
mod jobs;
mod lineage;
mod log;
mod mcp;
mod moving;
mod network;
mod print;
mod produced;
mod progress;
mod quickstart;
mod run;
mod sandboxes;
mod security_profile;
mod serve;
mod snapshots;
mod stop;
mod stream;
mod tenants;
mod ui;
mod work;
mod workspaces;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use offshoot::Config;
use offshoot_pack::Remote;

use crate::args::{Cli, Verb};
use crate::connect::Daemon;
use crate::print::Printer;

fn main() -> ExitCode {
    match run(Cli::parse()) {
        Ok(status) => status,
        // The reader of a pipe, such as `head`, has seen enough.
        Err(error)
            if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(cli: Cli) -> anyhow::Result<ExitCode> {
    let config = Config::from_env()?;
    let daemon = Daemon::new(&config, cli.daemon_url, cli.daemon_token);
    let out = Printer { json: cli.json };
    match cli.verb {
        Verb::Serve(args) => return serve::run(&config, args),
        Verb::Emulate(args) => return serve::emulate(&config, args),
        Verb::Doctor { self_test, cpu } => {
            return doctor::run(
                &config,
                &daemon,
                self_test.then_some(cpu.unwrap_or_default()),
                out,
            );
        }
        Verb::Exec(args) => return work::exec(&daemon, args, out),
        Verb::Job(verb) => return jobs::run(&daemon, verb, out),
        Verb::Session(verb) => jobs::sessions(&daemon, verb, out),
        Verb::Eval(args) => return work::eval(&daemon, args, out),
        Verb::Shell(args) => return work::shell(&daemon, args),
        Verb::Run(args) => return run::run(&config, &daemon, args),
        Verb::Cp(args) => copy::run(&daemon, &args, out),
        Verb::PortForward(args) => forward::run(&daemon, &args, out),
        Verb::Rollback { id, tag } => sandboxes::rollback(&daemon, &id, &tag, out),
        Verb::Diff(args) => compare::diff(&daemon, args, out),
        Verb::Merge(args) => compare::merge(&daemon, args, out),
        Verb::Ui { no_open } => ui::run(&daemon, !no_open, out),
        Verb::Mcp => mcp::run(daemon),
        Verb::Completions { shell } => {
            // The generator panics if it cannot write, as into a closed pipe.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "offshoot", &mut script);
            Ok(io::stdout().write_all(&script)?)
        }
        Verb::Openapi => Printer { json: true }.result(offshoot_api::openapi(), String::new),
        #[cfg(feature = "gateway")]
        Verb::Gateway(args) => gateway::run(args),
        Verb::Nodes => cluster::nodes(&daemon, out),
        Verb::Drain { name, undo } => cluster::drain(&daemon, &name, undo, out),
        Verb::Start => connect::start(&daemon),
        Verb::SecurityProfile { kind } => security_profile::print(kind),
        Verb::Stop => stop::run(&config, &daemon),
        Verb::Quickstart { n, .. } => quickstart::run(&config, &daemon, n.into(), out),
        Verb::Bench(args) => bench::run(&config, &daemon, args, out),
        Verb::Build(args) => build::run(&config, &daemon, args, out),
        Verb::FromImage(args) => build::from_image(&config, &daemon, args, out),
        Verb::Snapshot(args) => boot::run(&config, &daemon, args, out),
        Verb::SnapshotDiff(args) => run::diff(&daemon, args, out),
        Verb::SnapshotInfo { tag } => lineage::info(&daemon, &tag, out),
        Verb::SnapshotCompact { from, to } => lineage::compact(&daemon, &from, &to, out),
        Verb::Tree => lineage::tree(&daemon, out),
        Verb::Pack { snapshot, output } => {
            let file = output.unwrap_or_else(|| format!("{}.pack", snapshot.tag).into());
            moving::push(&daemon, snapshot, &Remote::file(file), out)
        }
        Verb::Push(args) => moving::push(&daemon, args.snapshot, &args.destination, out),
        Verb::Unpack { file, snapshot } => {
            moving::pull(&daemon, &Remote::file(file), snapshot, out)
        }
        Verb::Pull { source, snapshot } => moving::pull(&daemon, &source, snapshot, out),
        Verb::Workspace(verb) => workspaces::run(&daemon, verb, out),
        Verb::Tenant(verb) => tenants::run(&daemon, verb, out),
        Verb::Share { tag, off } => tenants::share(&daemon, &tag, !off, out),
        Verb::Cache(verb) => cache::run(&config, verb, out),
        Verb::Images => snapshots::list(&daemon, out),
        Verb::Branch(args) => snapshots::branch(&daemon, args, out),
        Verb::Rmi(args) => snapshots::delete(&daemon, args, out),
        Verb::Spawn { tag, children } => {
            sandboxes::start(&daemon, None, Some(tag), false, children, out)
        }
        Verb::Fork { id, tag, inherit, children } => {
            sandboxes::start(&daemon, id, tag, inherit, children, out)
        }
        Verb::Ls(args) => sandboxes::list(&daemon, args, out),
        Verb::Suspend(args) => sandboxes::suspend(&daemon, &args.ids, out),
        Verb::Resume(args) => sandboxes::resume(&daemon, &args.ids, out),
        Verb::Update(args) => sandboxes::update(&daemon, args, out),
        Verb::Network { id, network } => network::set(&daemon, &id, network, out),
        Verb::Connections { id } => network::connections(&daemon, &id, out),
        Verb::Secret(verb) => network::secret(&daemon, verb, out),
        Verb::Events => events::run(&daemon, out),
        Verb::Kill(args) => sandboxes::kill(&daemon, args, out),
        Verb::Logs(target) => work::logs(&daemon, &target, out),
        Verb::Ping(target) => work::ping(&daemon, &target, out),
    }?;
    Ok(ExitCode::SUCCESS)
}
