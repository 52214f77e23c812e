//! The arguments of the verbs that work on sandboxes.

use clap::{ArgGroup, Args, Subcommand, value_parser};
use offshoot::Tag;
use offshoot_api::types::{Mount, default_timeout_secs};

use super::NetworkFlags;

#[derive(Args)]
pub struct Children {
    /// How many
    #[arg(short, long, default_value_t = 1)]
    pub n: usize,
    #[command(flatten)]
    pub settings: Settings,
}

#[derive(Args)]
pub struct Settings {
    /// Set a variable in each
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = pair)]
    pub env: Vec<(String, String)>,
    /// Put a label on each
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    pub label: Vec<(String, String)>,
    /// Kill each after this many seconds
    #[arg(long, value_name = "SECONDS")]
    pub ttl_secs: Option<u64>,
    /// Suspend each after this many seconds with no call, stream or connection
    #[arg(long, value_name = "SECONDS")]
    pub idle_suspend_secs: Option<u64>,
    /// Let the interpreter's random generators go on from the snapshot's state
    #[arg(long)]
    pub no_reseed: bool,
    /// Fail each when the host memory that it does not share passes this
    #[arg(long, value_name = "MIB")]
    pub memory_limit_mib: Option<u64>,
    /// Fail each when its writes take more of the host's disk than this
    #[arg(long, value_name = "MIB")]
    pub disk_limit_mib: Option<u64>,
    /// Slow each to this share of one CPU
    #[arg(long, value_name = "PERCENT")]
    pub cpu_limit_percent: Option<u32>,
    /// Give huge pages to memory that the snapshot never used. They are faster, and take more of the host
    #[arg(long)]
    pub hugepages: bool,
    /// Whether each comes back from its latest snapshot when it fails
    #[arg(long, value_parser = ["never", "on-failure"])]
    pub restart: Option<String>,
    #[command(flatten)]
    pub network: NetworkFlags,
    /// Give each a variable that holds this secret's placeholder [default: as its source]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    pub secret: Vec<String>,
    /// Leave out the secrets of the source
    #[arg(long, conflicts_with = "secret")]
    pub no_secrets: bool,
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
    keep_workdir: bool,
    #[arg(long, hide = true)]
    settle_secs: Option<u64>,
    #[arg(long, hide = true)]
    tap: Option<String>,
}

#[derive(Args)]
pub struct Ls {
    /// Only those that have this label. Given several times, they must have all
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    pub label: Vec<(String, String)>,
    /// Only those with this status. "suspended" also lists suspended workspaces and paused E2B sandboxes
    #[arg(long, value_parser = ["running", "suspended", "restarting", "failed"])]
    pub status: Option<String>,
}

#[derive(Args)]
pub struct Sandboxes {
    /// The sandboxes
    #[arg(required = true)]
    pub ids: Vec<String>,
}

#[derive(Args)]
#[command(group = ArgGroup::new("change").required(true).multiple(true))]
pub struct Update {
    /// The sandbox
    pub id: String,
    /// Kill it this many seconds from now
    #[arg(long, value_name = "SECONDS", group = "change")]
    pub ttl_secs: Option<u64>,
    /// Remove its deadline
    #[arg(long, group = "change", conflicts_with = "ttl_secs")]
    pub no_ttl: bool,
    /// A label. Those that are given replace all that it has
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair, group = "change")]
    pub label: Vec<(String, String)>,
    /// Remove all its labels
    #[arg(long, group = "change", conflicts_with = "label")]
    pub no_labels: bool,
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
    /// Kill the command and its descendants after this many seconds [default: 30, and never with -t or -d]
    #[arg(long, value_name = "SECONDS")]
    pub timeout_secs: Option<u64>,
    /// Let the command run for as long as it takes
    #[arg(long, conflicts_with = "timeout_secs")]
    pub no_timeout: bool,
    /// Start the command as a background job, and print the job's id
    #[arg(short, long, conflicts_with_all = ["tty", "keep_tail"])]
    pub detach: bool,
    /// Run the words as a script in this shell session, which keeps its folder and variables
    #[arg(short, long, value_name = "NAME")]
    pub session: Option<String>,
    /// With --json, keep this much of each stream. With -d, of the newest output [default: 16 MiB]
    #[arg(long, value_name = "BYTES")]
    pub output_limit: Option<u64>,
    /// With --json, keep the start and the end of a stream that passes the limit
    #[arg(long)]
    pub keep_tail: bool,
    /// Set a variable
    #[arg(short, long, value_name = "NAME=VALUE", value_parser = pair)]
    pub env: Vec<(String, String)>,
    /// The working directory
    #[arg(short = 'w', long, value_name = "DIR")]
    pub cwd: Option<String>,
    /// USER or USER:GROUP, by name or number
    #[arg(short, long)]
    pub user: Option<String>,
    /// Give the command this program's standard input. With -d, keep its input open for `job attach -i`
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
    /// Read and write in the sandbox with only the rights of USER or USER:GROUP [default: root's]
    #[arg(long, value_name = "USER")]
    pub as_user: Option<String>,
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
#[group(required = true, multiple = true)]
pub struct Kill {
    /// The sandboxes
    #[arg(conflicts_with_all = ["all", "tag", "label"])]
    pub ids: Vec<String>,
    /// Every sandbox
    #[arg(long, conflicts_with_all = ["tag", "label"])]
    pub all: bool,
    /// Every sandbox of this snapshot
    #[arg(long)]
    pub tag: Option<Tag>,
    /// Every sandbox that has this label. Given several times, or with --tag, they must match all
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    pub label: Vec<(String, String)>,
}

#[derive(Subcommand)]
pub enum Workspace {
    /// Start a named sandbox that can be suspended
    Create {
        name: Tag,
        /// The snapshot that it starts from
        #[arg(long, alias = "tag")]
        snapshot: Tag,
        #[command(flatten)]
        settings: Box<Settings>,
    },
    /// Save its memory and files, and stop its guest
    Suspend {
        name: Tag,
        #[arg(long, hide = true)]
        diff: bool,
    },
    /// Go on from where it was suspended
    Resume { name: Tag },
    /// List workspaces
    #[command(alias = "ls")]
    List,
    /// End its sandbox, and delete what it saved
    #[command(alias = "rm")]
    Delete { name: Tag },
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(name, value)| (name.into(), value.into()))
        .ok_or("expected NAME=VALUE")
}

pub(super) fn mount(text: &str) -> Result<Mount, String> {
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
