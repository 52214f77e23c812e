//! Measures fan-out, BRANCH and memory through the HTTP API. Every answer is checked.

mod chaos;
mod daemon;
mod measure;
mod report;
mod transfer;

use std::path::PathBuf;

use anyhow::Result;
use clap::{Parser, Subcommand, value_parser};

use crate::daemon::Daemon;
use crate::measure::Bench;
use crate::report::Report;

/// Measures Offshoot on a daemon of its own. Without hardware KVM, it all runs in the emulated host
#[derive(Parser)]
#[command(name = "offshoot-loadtest", version)]
struct Args {
    #[command(subcommand)]
    test: Option<Test>,
    /// The fan-out
    #[arg(short, default_value_t = 100, value_parser = value_parser!(u16).range(1..=1000))]
    n: u16,
    /// How many clients ask the children at once
    #[arg(long, default_value_t = 4, value_parser = value_parser!(u16).range(1..))]
    threads: u16,
    /// How much RAM the source has changed at the large BRANCH
    #[arg(long, default_value_t = 128, value_parser = value_parser!(u16).range(1..=320))]
    dirty_mib: u16,
    /// How much goes through the network and through a file, each way
    #[arg(long, default_value_t = 64, value_parser = value_parser!(u16).range(1..=1024))]
    transfer_mib: u16,
    /// How often each single figure is taken. The median is reported
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u16).range(1..))]
    repeats: u16,
    /// Also compare a spawn before and after this many spawn and kill cycles
    #[arg(long, default_value_t = 0)]
    cycles: u32,
    /// The offshoot program [default: the one beside this program]
    #[arg(long, global = true, value_name = "PATH")]
    offshoot: Option<PathBuf>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Test {
    /// Run seeded operations while VMMs, actors and the daemon are killed, and check that nothing is lost or leaked
    Chaos {
        #[arg(long, default_value_t = 1000)]
        operations: u32,
        #[arg(long, default_value_t = 1)]
        seed: u64,
    },
}

fn main() -> Result<()> {
    let args = Args::parse();
    let beside = std::env::current_exe()?.with_file_name("offshoot");
    let offshoot = args.offshoot.clone().unwrap_or(beside);
    daemon::move_to_a_host_with_kvm(&offshoot)?;
    let mut daemon = Daemon::start(&offshoot)?;
    let mut report = Report::new(daemon.client.version()?.accel);
    match args.test {
        Some(Test::Chaos { operations, seed }) => {
            chaos::run(&mut daemon, operations, seed, &mut report)?
        }
        None => measure(&daemon, &args, &mut report)?,
    }
    print!(
        "{}",
        if args.json { serde_json::to_string_pretty(&report)? + "\n" } else { report.to_string() }
    );
    Ok(())
}

fn measure(daemon: &Daemon, args: &Args, report: &mut Report) -> Result<()> {
    let bench = Bench {
        client: &daemon.client,
        repeats: args.repeats.into(),
        threads: args.threads.into(),
    };
    bench.one_child(report)?;
    bench.fan_out(args.n.into(), report)?;
    for dirty_mib in [1, args.dirty_mib] {
        bench.branch(dirty_mib, report)?;
    }
    bench.links(report)?;
    bench.transfers(args.transfer_mib, report)?;
    if args.cycles > 0 {
        bench.cycles(args.cycles, report)?;
    }
    Ok(())
}
