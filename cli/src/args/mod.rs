//! The command line.

mod cache;
#[cfg(feature = "gateway")]
mod cluster;
mod compare;
mod jobs;
mod network;
mod sandboxes;
mod snapshots;
mod tenants;

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueEnum, value_parser};
use offshoot::Tag;
use offshoot_api::DEFAULT_ADDRESS;
use offshoot_pack::Remote;

pub use self::cache::*;
#[cfg(feature = "gateway")]
pub use self::cluster::*;
pub use self::compare::*;
pub use self::jobs::*;
pub use self::network::*;
pub use self::sandboxes::*;
pub use self::snapshots::*;
pub use self::tenants::*;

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
        // forkd asks before it starts, and this does not.
        #[arg(short, long, hide = true)]
        yes: bool,
    },
    /// Time spawn, fork and BRANCH on this host
    Bench(Bench),
    /// Build a recipe into a warm snapshot
    Build(Build),
    /// Make a snapshot of a container image, without Docker
    FromImage(FromImage),
    /// Make a snapshot of your own kernel and root
    Snapshot(Snapshot),
    /// Run one command in a new sandbox, and clean up
    Run(Run),
    /// List snapshots
    Images,
    /// Draw how the snapshots relate, with the space that only each holds
    Tree,
    /// Start sandboxes from a snapshot
    Spawn {
        /// The snapshot
        #[arg(long)]
        tag: Tag,
        #[command(flatten)]
        children: Children,
    },
    /// Start children of a sandbox, or of a snapshot
    Fork {
        /// The sandbox
        #[arg(required_unless_present = "tag", conflicts_with = "tag")]
        id: Option<String>,
        /// The snapshot
        #[arg(long)]
        tag: Option<Tag>,
        /// Keep the sandbox's labels, limits, idle time and deadline, unless other flags set them
        #[arg(long, conflicts_with = "tag")]
        inherit: bool,
        #[command(flatten)]
        children: Children,
    },
    /// List sandboxes
    Ls(Ls),
    /// Save sandboxes and free their memory. Any call wakes one
    Suspend(Sandboxes),
    /// Wake suspended sandboxes
    Resume(Sandboxes),
    /// Change a sandbox's deadline or labels
    Update(Update),
    /// Change where a sandbox may connect to, and how fast. Connections that are now forbidden are cut
    Network {
        /// The sandbox
        id: String,
        #[command(flatten)]
        network: NetworkFlags,
    },
    /// Show what a sandbox has reached, and what it was refused
    Connections {
        /// The sandbox
        id: String,
    },
    /// Keys that sandboxes can use, and never hold
    #[command(subcommand)]
    Secret(SecretVerb),
    /// Follow what happens to sandboxes and snapshots
    Events,
    /// Run a command in a sandbox
    Exec(Exec),
    /// The background commands that `exec -d` starts
    #[command(subcommand)]
    Job(JobVerb),
    /// The shell sessions that `exec --session` makes
    #[command(subcommand)]
    Session(SessionVerb),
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
    /// List the files that a sandbox has changed, or print them as a patch
    Diff(DiffFiles),
    /// Bring a relative's changes to files into a sandbox
    Merge(Merge),
    /// Print and open a link that signs in to the console, once and within five minutes
    Ui {
        /// Only print it
        #[arg(long)]
        no_open: bool,
    },
    /// Save a sandbox as a snapshot
    Branch(Branch),
    /// Show a sandbox's console
    Logs(Target),
    /// Check that a sandbox answers
    Ping(Target),
    /// End sandboxes
    Kill(Kill),
    /// Delete snapshots
    Rmi(Rmi),
    /// Run a script in a snapshot, and save the result as its child
    SnapshotDiff(Diff),
    /// Show a snapshot's relatives and sizes
    SnapshotInfo { tag: Tag },
    /// Copy a snapshot to a flat one that has no parent
    SnapshotCompact {
        /// The snapshot
        #[arg(long)]
        from: Tag,
        /// The copy's tag
        #[arg(long)]
        to: Tag,
    },
    /// Write a snapshot to one file
    Pack {
        #[command(flatten)]
        snapshot: Outgoing,
        /// The file [default: TAG.pack]
        #[arg(short, long, alias = "out", value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Make a snapshot of such a file
    Unpack {
        file: PathBuf,
        #[command(flatten)]
        snapshot: Incoming,
    },
    /// Send a snapshot to a URL or a registry
    Push(Push),
    /// Fetch a snapshot from a URL or a registry
    Pull {
        /// A file, a URL, or a reference in an OCI registry
        source: Remote,
        #[command(flatten)]
        snapshot: Incoming,
    },
    /// Named sandboxes that can be suspended, and outlive the daemon
    #[command(subcommand)]
    Workspace(Workspace),
    /// Those who share this daemon, with their keys and limits
    #[command(subcommand)]
    Tenant(TenantVerb),
    /// Let every tenant start sandboxes from a snapshot
    Share {
        tag: Tag,
        /// Stop sharing it. The tenants' sandboxes and BRANCHes stay
        #[arg(long)]
        off: bool,
    },
    /// List or prune the downloads and built images of this machine
    #[command(subcommand)]
    Cache(CacheVerb),
    /// Serve sandboxes to an MCP host, on standard input and output
    Mcp,
    /// Print the script that completes these verbs and flags in a shell
    Completions { shell: clap_complete::Shell },
    /// Print a profile that lets Offshoot use namespaces under AppArmor or in a container
    SecurityProfile { kind: crate::security_profile::Kind },
    /// Print the HTTP API's OpenAPI document
    #[command(hide = true)]
    Openapi,
    /// Run the daemon in the foreground
    Serve(Serve),
    /// Serve the API over many daemons, in the foreground
    #[cfg(feature = "gateway")]
    Gateway(Gateway),
    /// List the nodes behind a gateway, and their loads
    Nodes,
    /// Move a node's sandboxes to other nodes, and give it no new ones
    Drain {
        name: String,
        /// Let it have sandboxes again
        #[arg(long)]
        undo: bool,
    },
    /// Start a daemon in the background at the default address, unless one is there
    Start,
    /// End the daemon of this home, and its running sandboxes. Workspaces are suspended
    Stop,
    /// Run a command in an emulated host that has KVM
    Emulate(Emulate),
    /// Show what this host can do, and the fix for what it cannot
    Doctor {
        /// Also boot a guest, BRANCH it under load, restore it, and check what it has kept
        #[arg(long)]
        self_test: bool,
        /// The CPU of the self-test's guest: host, x86-64-v2 or x86-64-v3 [default: host]
        #[arg(long, requires = "self_test")]
        cpu: Option<offshoot::Cpu>,
    },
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
    /// Serve HTTPS with this certificate chain, in PEM form
    #[arg(long, value_name = "FILE", env = "FORKD_TLS_CERT", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// And this key
    #[arg(long, value_name = "FILE", env = "FORKD_TLS_KEY", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// The file that gets a JSON line for each request [default: audit.log in the home]
    #[arg(long, value_name = "FILE", env = "FORKD_AUDIT_LOG")]
    pub audit_log: Option<PathBuf>,
    /// The most sandboxes at a time
    #[arg(long, value_name = "N", default_value_t = 4096, value_parser = value_parser!(u32).range(1..))]
    pub max_sandboxes: u32,
    /// The most BRANCHes and forks in flight
    #[arg(long, alias = "branch-concurrency", value_name = "N", default_value_t = 256, value_parser = value_parser!(u32).range(1..))]
    pub max_branches: u32,
    /// The most requests in flight
    #[arg(long, value_name = "N", default_value_t = 2048, value_parser = value_parser!(u32).range(1..))]
    pub max_requests: u32,
    /// The most VMMs that are made ahead of the sandboxes that they will run
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = value_parser!(u16).range(..=1024))]
    pub pool_size: u16,
    /// Kill a sandbox after this many seconds if it is given no deadline. Workspaces are exempt
    #[arg(long, value_name = "SECONDS", value_parser = value_parser!(u64).range(1..))]
    pub default_ttl_secs: Option<u64>,
    /// Refuse to start unless VMMs get every wall that `offshoot doctor` checks
    #[arg(long)]
    pub require_walls: bool,
    /// Serve in a pod, under `gateway --kubernetes`. A signal suspends all sandboxes, and those with `restart` run only while the node's lease lasts
    #[arg(long)]
    pub kubernetes: bool,
    /// Let clients crash actors, for `offshoot-loadtest chaos`.
    #[arg(long, hide = true)]
    pub chaos: bool,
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
    /// Any KVM, even one on which Linux cannot boot. The benchmark's tiny guest can
    #[value(hide = true)]
    Unprobed,
}

#[derive(Args)]
pub struct Bench {
    /// The snapshot [default: python, which is built if it is missing]
    #[arg(long)]
    pub tag: Option<Tag>,
    /// The fan-out
    #[arg(short, long, default_value_t = 5, value_parser = value_parser!(u16).range(1..=1000))]
    pub n: u16,
    /// How often each figure is taken
    #[arg(long, default_value_t = 5, value_parser = value_parser!(u16).range(1..))]
    pub repeats: u16,
    /// The steps of the rollout, which needs a snapshot with Python. 0 leaves it out
    #[arg(long, default_value_t = 30, value_parser = value_parser!(u8).range(..=200))]
    pub steps: u8,
    /// What its source writes first, up to half of its RAM
    #[arg(long, value_name = "MIB", default_value_t = 256, value_parser = value_parser!(u64).range(1..))]
    pub written_mib: u64,
    // forkd's. Every sandbox has a network of its own.
    #[arg(long, hide = true, num_args = 0..=1, default_missing_value = "true")]
    per_child_netns: Option<bool>,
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
            "snapshot --tag a --kernel k --rootfs r --rw --tap forkd-tap0 --boot-wait-secs 5 --mem-size-mib 256 --volume /a:/b:ro",
            "snapshot --from-sandbox sb-1 --live --no-wait",
            "snapshot-diff --from a --tag b --exec true --exec-timeout-secs 5",
            "workspace create w --snapshot a --per-child-netns --memory-limit-mib 256",
            "workspace suspend w --diff",
            "from-image python:3 --tag a --extra git curl --size-mib 2048 --cache c --kernel k --tap t",
            "run --image python:3 --kernel k --tap t -- ls -l",
            "pack --tag a -o a.pack --description d --base-image b",
        ] {
            Cli::try_parse_from(["offshoot"].into_iter().chain(line.split(' '))).expect(line);
        }
    }
}
