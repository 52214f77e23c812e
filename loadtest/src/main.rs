//! The benchmark, in which Offshoot and its references take turns, and the chaos test.

mod chaos;
mod cluster;
mod contender;
mod daemon;
mod floor;
mod host;
mod report;
mod rig;
mod tiny;

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::{Args, Parser, Subcommand, value_parser};

use crate::host::Host;
use crate::report::{Report, Rig};
use crate::rig::Part;

/// Measures Offshoot beside its references, on daemons of its own. What this host's KVM cannot run,
/// the emulated host does
#[derive(Parser)]
#[command(name = "offshoot-loadtest", version)]
struct Cli {
    #[command(subcommand)]
    test: Option<Test>,
    #[command(flatten)]
    options: Options,
    /// The offshoot program [default: the one beside this program]
    #[arg(long, global = true, value_name = "PATH")]
    offshoot: Option<PathBuf>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    /// Also write the figures to this file, as JSON
    #[arg(long, value_name = "FILE")]
    json_file: Option<PathBuf>,
    /// Also draw the figures in this file, as SVG
    #[arg(long, value_name = "FILE")]
    svg: Option<PathBuf>,
    /// Measure this rig and print it as JSON, for the program outside the emulated host
    #[arg(long, hide = true)]
    inside: Option<Rig>,
}

#[derive(Args)]
pub struct Options {
    /// Only this rig
    #[arg(long)]
    rig: Option<Rig>,
    /// Only these parts
    #[arg(long, value_delimiter = ',', value_name = "PARTS")]
    only: Vec<Part>,
    /// Compare with this Firecracker, of version 1.16 or later
    #[arg(long, value_name = "PATH")]
    firecracker: Option<PathBuf>,
    /// Compare with this server of the /v1 API
    #[arg(long, requires = "url_tag")]
    url: Option<String>,
    /// Its snapshot that has numpy
    #[arg(long, requires = "url", value_name = "TAG")]
    url_tag: Option<String>,
    /// Its token
    #[arg(long, env = "LOADTEST_URL_TOKEN", hide_env_values = true, value_name = "TOKEN")]
    url_token: Option<String>,
    /// The fan-out. The test of scale has ten times as many children, or five with Linux. A hundred times as many are suspended
    #[arg(short, default_value_t = 100, value_parser = value_parser!(u16).range(2..=100))]
    n: u16,
    /// How many clients start or ask children at once
    #[arg(long, default_value_t = 4, value_parser = value_parser!(u16).range(1..))]
    threads: u16,
    /// How much RAM a Linux source has changed at the large BRANCH. The tiny guest changes twice that
    #[arg(long, default_value_t = 128, value_parser = value_parser!(u16).range(1..=192))]
    dirty_mib: u16,
    /// How much RAM a Linux source has written before a later fork or a rollout, and how much it frees. The tiny guest writes four times that
    #[arg(long, default_value_t = 256, value_parser = value_parser!(u16).range(1..=320))]
    written_mib: u16,
    /// The steps of the rollout
    #[arg(long, default_value_t = 30, value_parser = value_parser!(u16).range(1..=200))]
    steps: u16,
    /// How long children rest before their memory is measured. Their idle CPU is measured after twice that, and for twice that
    #[arg(long, default_value_t = 30, value_name = "SECONDS")]
    rest_secs: u16,
    /// How much goes through the disk, the network and a file, each way
    #[arg(long, default_value_t = 32, value_parser = value_parser!(u16).range(1..=1024))]
    transfer_mib: u16,
    /// The files in the larger image of a diff. The smaller has a tenth of them
    #[arg(long, default_value_t = 100_000)]
    diff_files: usize,
    /// How often a slow figure is taken. Quick ones are taken a multiple of that
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u16).range(1..))]
    repeats: u16,
    /// The spawn and kill cycles that age a daemon
    #[arg(long, default_value_t = 1000)]
    cycles: u32,
}

#[derive(Subcommand)]
enum Test {
    /// Run many clients on shared sandboxes while VMMs, actors and the daemon are killed and the disk fills, and check that nothing is lost, leaks or hangs
    Chaos(chaos::Options),
    /// Run clients through two gateways over three daemons while those are killed, drained and cut apart, and check that nothing is lost, runs twice or hangs
    ClusterChaos(cluster::chaos::Options),
    /// Take one figure of the floor, in a process that has one thread
    #[command(hide = true, subcommand)]
    Floor(floor::Job),
}

fn main() -> Result<()> {
    let cli = Cli::parse();
    let host = || Host::probe(cli.offshoot.clone());
    let report = match &cli.test {
        Some(Test::Floor(job)) => return job.run(),
        Some(Test::Chaos(options)) => chaos::run(&host()?, options)?,
        Some(Test::ClusterChaos(options)) => cluster::chaos::run(&host()?, options)?,
        None => benchmark(&cli, &host()?)?,
    };
    let json = serde_json::to_string_pretty(&report)? + "\n";
    if cli.inside.is_some() {
        print!("{json}");
        return Ok(());
    }
    print!("{}", if cli.json { json.clone() } else { report.table() });
    for (path, text) in [(&cli.json_file, json), (&cli.svg, report.chart())] {
        if let Some(path) = path {
            fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))?;
        }
    }
    Ok(())
}

fn benchmark(cli: &Cli, host: &Host) -> Result<Report> {
    let options = &cli.options;
    if let Some(path) = &options.firecracker {
        ensure!(path.is_file(), "--firecracker {} is not a program", path.display());
    }
    for path in cli.json_file.iter().chain(&cli.svg).filter(|_| cli.inside.is_none()) {
        let folder = std::path::absolute(path)?.with_file_name("");
        ensure!(folder.is_dir(), "cannot write {}: its folder is missing", path.display());
    }
    ensure!(
        options.url.is_none() || host.runs(Rig::Linux),
        "the emulated host cannot reach --url; run that server and this program under one `offshoot emulate`"
    );
    let mut report = Report::default();
    let wanted = |rig: &Rig| cli.inside.or(options.rig).is_none_or(|only| only == *rig);
    for rig in [Rig::Native, Rig::Linux].into_iter().filter(wanted) {
        if !options.only.is_empty() && !rig::parts(rig).iter().any(|p| options.only.contains(p)) {
            continue;
        }
        if host.runs(rig) {
            rig::measure(rig, host, options, &mut report)?;
        } else {
            report.append(host.measure_emulated(rig, options.firecracker.as_deref())?);
        }
    }
    Ok(report)
}
