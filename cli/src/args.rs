//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum, value_parser};
use offshoot::Tag;
use offshoot_api::DEFAULT_ADDRESS;
use offshoot_api::types::{Mount, default_timeout_secs};

/// fork() for microVMs
#[derive(Parser)]
#[command(name = "offshoot", version)]
pub struct Cli {
    #[command(subcommand)]
    pub verb: Verb,
    /// Print lists and results as JSON
    #[arg(long, global = true, help_heading = "Global options")]
    pub json: bool,
    /// The daemon's address [default: $OFFSHOOT_URL, $FORKD_URL, http://127.0.0.1:8889]
    #[arg(long, global = true, value_name = "URL", help_heading = "Global options")]
    pub daemon_url: Option<String>,
    /// Its token [default: $OFFSHOOT_TOKEN, $FORKD_TOKEN, the token in the home]
    #[arg(long, global = true, value_name = "TOKEN", help_heading = "Global options")]
    pub daemon_token: Option<String>,
}

#[derive(Subcommand)]
pub enum Verb {
    /// Build a Python guest if needed, fork it, BRANCH a child, and clean up
    Quickstart {
        /// How many children to fork
        #[arg(short, long, default_value_t = 10, value_parser = value_parser!(u16).range(1..=1000))]
        n: u16,
    },
    /// Build a recipe into a warm snapshot
    Build(Build),
    /// List snapshots
    Images,
    /// Start sandboxes from a snapshot
    Spawn {
        /// The snapshot
        #[arg(long)]
        tag: Tag,
        #[command(flatten)]
        children: Children,
    },
    /// Start children of a running sandbox, or of a snapshot
    Fork {
        /// The sandbox
        #[arg(required_unless_present = "tag", conflicts_with = "tag")]
        id: Option<String>,
        /// The snapshot
        #[arg(long)]
        tag: Option<Tag>,
        #[command(flatten)]
        children: Children,
    },
    /// List sandboxes
    Ls,
    /// Run a command in a sandbox
    Exec(Exec),
    /// Run code in a sandbox's warm interpreter
    Eval(Eval),
    /// Open a shell in a sandbox
    Shell(Shell),
    /// Copy a file or a tree into or out of a sandbox
    Cp(Cp),
    /// Make ports of a sandbox reachable on this machine
    PortForward(PortForward),
    /// Take a sandbox back to a snapshot
    Rollback {
        /// The sandbox
        id: String,
        /// The snapshot
        tag: Tag,
    },
    /// Save a running sandbox as a snapshot
    Branch(Branch),
    /// Show a sandbox's console
    Logs(Target),
    /// Check that a sandbox answers
    Ping(Target),
    /// End sandboxes
    Kill(Kill),
    /// Delete snapshots
    Rmi(Rmi),
    /// Run the daemon in the foreground
    Serve(Serve),
    /// End the daemon of this home, and its sandboxes
    Stop,
    /// Run a command in an emulated host that has KVM
    Emulate(Emulate),
    /// Show what this host can do, and the fix for what it cannot
    Doctor,
}

#[derive(Args)]
pub struct Build {
    /// A built-in recipe's name, such as python-numpy, or a folder with recipe.toml
    pub recipe: PathBuf,
    /// The snapshot's tag [default: the recipe's name]
    #[arg(long)]
    pub tag: Option<Tag>,
    /// Only fill the cache with the kernel and the root, for use under `offshoot emulate`
    #[arg(long, conflicts_with = "tag")]
    pub prepare: bool,
}

#[derive(Args)]
pub struct Children {
    /// How many
    #[arg(short, long, default_value_t = 1)]
    pub n: usize,
    /// Set a variable in each
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = pair)]
    pub env: Vec<(String, String)>,
    /// Put a label on each
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    pub label: Vec<(String, String)>,
    /// Kill each after this many seconds
    #[arg(long, value_name = "SECONDS")]
    pub ttl_secs: Option<u64>,
    /// Let the interpreter's random generators go on from the snapshot's state
    #[arg(long)]
    pub no_reseed: bool,
    /// Recorded, and not enforced
    #[arg(long, value_name = "MIB")]
    pub memory_limit_mib: Option<u64>,
    /// Where each may connect to [default: as its source, or public]
    #[arg(long, value_parser = ["none", "public", "allow"])]
    pub egress: Option<String>,
    /// Let each reach only this: a host name, an address or a CIDR range, with an optional :PORT
    #[arg(long, value_name = "ENTRY", value_delimiter = ',')]
    pub allow: Vec<String>,
    /// Mount a folder that the daemon has under --allow-path [default: as its source]
    #[arg(short = 'v', long, value_name = "HOST:GUEST[:ro]", value_parser = mount)]
    pub mount: Vec<Mount>,
    /// Leave out the mounts of the source
    #[arg(long, conflicts_with = "mount")]
    pub no_mounts: bool,
    #[command(flatten)]
    _forkd: ForkdTuning,
}

// Scripts written for forkd pass these. None is needed.
#[derive(Args)]
struct ForkdTuning {
    #[arg(long, hide = true)]
    per_child_netns: bool,
    #[arg(long, hide = true)]
    prewarm: bool,
    #[arg(long, hide = true)]
    live_fork: bool,
    #[arg(long, hide = true)]
    hugepages: bool,
    #[arg(long, hide = true)]
    keep_workdir: bool,
    #[arg(long, hide = true)]
    settle_secs: Option<u64>,
    #[arg(long, hide = true)]
    tap: Option<String>,
}

#[derive(Args)]
pub struct Target {
    /// The sandbox
    #[arg(required_unless_present = "child")]
    pub id: Option<String>,
    /// The sandbox, as an id or as forkd-child-N for the Nth in the list
    #[arg(long, conflicts_with = "id")]
    pub child: Option<String>,
}

#[derive(Args)]
#[command(override_usage = "offshoot exec [OPTIONS] <ID> [--] <COMMAND>...")]
pub struct Exec {
    /// The sandbox
    pub id: String,
    /// In place of ID: an id, or forkd-child-N for the Nth sandbox in the list
    #[arg(long)]
    pub child: Option<String>,
    /// Kill the command and its descendants after this many seconds [default: 30, and never with -t]
    #[arg(long, value_name = "SECONDS")]
    pub timeout_secs: Option<u64>,
    /// Set a variable
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = pair)]
    pub env: Vec<(String, String)>,
    /// The working directory
    #[arg(short = 'w', long, value_name = "DIR")]
    pub cwd: Option<String>,
    /// USER or USER:GROUP, by name or number
    #[arg(short, long)]
    pub user: Option<String>,
    /// Give the command this program's standard input
    #[arg(short = 'i', long)]
    pub stdin: bool,
    /// Give the command a terminal
    #[arg(short, long)]
    pub tty: bool,
    /// The program and its arguments
    #[arg(trailing_var_arg = true, required_unless_present = "child")]
    pub command: Vec<String>,
}

#[derive(Args)]
#[command(override_usage = "offshoot eval [OPTIONS] <ID> <CODE>...")]
pub struct Eval {
    /// The sandbox, then the code. The code's words are joined, and "-" reads it from standard input
    #[arg(required = true, value_name = "ID CODE", allow_negative_numbers = true)]
    pub words: Vec<String>,
    /// The sandbox, as an id or as forkd-child-N for the Nth in the list
    #[arg(long)]
    pub child: Option<String>,
    /// Interrupt the code after this many seconds
    #[arg(long, value_name = "SECONDS", default_value_t = default_timeout_secs())]
    pub timeout_secs: u64,
}

#[derive(Args)]
pub struct Shell {
    #[command(flatten)]
    pub target: Target,
    /// USER or USER:GROUP, by name or number
    #[arg(short, long)]
    pub user: Option<String>,
}

#[derive(Args)]
pub struct Cp {
    /// A path, or ID:PATH for one in a sandbox. With a closing "/.", what is in the folder
    pub source: String,
    /// The same. If it is a folder that exists, the copy goes inside it
    pub destination: String,
}

#[derive(Args)]
pub struct PortForward {
    /// The sandbox
    pub id: String,
    /// A port of the sandbox, and the one here if that differs. ":PORT" takes any that is free
    #[arg(required = true, value_name = "[LOCAL:]PORT", value_parser = ports)]
    pub ports: Vec<(u16, u16)>,
    /// The address to listen on. Whoever can reach it needs no token
    #[arg(long, default_value = "127.0.0.1")]
    pub address: std::net::IpAddr,
}

#[derive(Args)]
pub struct Branch {
    /// The sandbox
    pub id: String,
    /// The snapshot's tag [default: branch-ID-TIME-RANDOM]
    #[arg(long)]
    pub tag: Option<Tag>,
    /// Also start this many children of the snapshot
    #[arg(short, long, value_parser = value_parser!(u16).range(1..=1000))]
    pub n: Option<u16>,
    /// Return after the pause, while the snapshot is still being written
    #[arg(long, conflicts_with = "n")]
    pub no_wait: bool,
}

#[derive(Args)]
#[group(required = true, multiple = false)]
pub struct Kill {
    /// The sandboxes
    pub ids: Vec<String>,
    /// Every sandbox
    #[arg(long)]
    pub all: bool,
    /// Every sandbox of this snapshot
    #[arg(long)]
    pub tag: Option<Tag>,
}

#[derive(Args)]
pub struct Rmi {
    #[arg(required = true)]
    pub tags: Vec<Tag>,
    /// Also delete the snapshots that name one of these as their parent
    #[arg(long, conflicts_with = "force")]
    pub cascade: bool,
    /// Delete even so. Those snapshots go on working
    #[arg(long)]
    pub force: bool,
}

#[derive(Args)]
pub struct Serve {
    /// The address to listen on
    #[arg(long, value_name = "ADDR", env = "FORKD_BIND", default_value = DEFAULT_ADDRESS)]
    pub bind: String,
    /// The file that holds the bearer token [default: token in the home, made at the first start]
    #[arg(long, value_name = "FILE", env = "FORKD_TOKEN_FILE", conflicts_with = "no_auth")]
    pub token_file: Option<PathBuf>,
    /// Serve without a token. Only on loopback
    #[arg(long)]
    pub no_auth: bool,
    /// What guests run on
    #[arg(long, value_enum, default_value_t = AccelChoice::Auto)]
    pub accel: AccelChoice,
    /// A folder under which requests may name host paths, such as those of mounts
    #[arg(long, value_name = "DIR")]
    pub allow_path: Vec<PathBuf>,
    /// This is the daemon inside an emulated host: stdin is its listening socket.
    #[arg(long, hide = true)]
    pub inside: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum AccelChoice {
    /// KVM if guest code runs on it at full speed, and else the emulated host
    Auto,
    Kvm,
    Emulated,
}

#[derive(Args)]
pub struct Emulate {
    /// Another folder that the command may read and write
    #[arg(long, value_name = "DIR")]
    pub allow_path: Vec<PathBuf>,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(name, value)| (name.into(), value.into()))
        .ok_or("expected NAME=VALUE")
}

fn mount(text: &str) -> Result<Mount, String> {
    let (paths, read_only) = match text.rsplit_once(':') {
        Some((paths, mode @ ("ro" | "rw"))) => (paths, mode == "ro"),
        _ => (text, false),
    };
    let (host, guest) = paths.rsplit_once(':').ok_or("expected HOST:GUEST or HOST:GUEST:ro")?;
    let host = std::path::absolute(host).map_err(|error| error.to_string())?;
    Ok(Mount { host: host.display().to_string(), guest: guest.into(), read_only })
}

fn ports(text: &str) -> Result<(u16, u16), &'static str> {
    let (local, port) = text.split_once(':').unwrap_or((text, text));
    let local = if local.is_empty() { Some(0) } else { local.parse().ok() };
    local
        .zip(port.parse().ok().filter(|port| *port > 0))
        .ok_or("a port is a number from 1 to 65535")
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn forkds_command_lines_parse() {
        Cli::command().debug_assert();
        for line in [
            "fork --tag py -n 100 --settle-secs 5 --per-child-netns --memory-limit-mib 256 --live-fork",
            "spawn --tag py --prewarm --hugepages --daemon-url http://127.0.0.1:1 --daemon-token t",
            "exec --child forkd-child-1 --timeout-secs 5 -- ls -l",
            "eval --child forkd-child-1 -- 1 + 1",
            "exec --child forkd-child-1 -- true",
            "exec sb-1 --cwd /tmp ls -l",
            "kill --tag py",
            "rmi a b --cascade",
        ] {
            Cli::try_parse_from(["offshoot"].into_iter().chain(line.split(' '))).expect(line);
        }
    }
}
