//! The arguments of `tenant`.

use std::num::ParseIntError;
use std::path::PathBuf;

use clap::{Args, Subcommand};
use offshoot::Tag;

#[derive(Subcommand)]
pub enum TenantVerb {
    /// Make a tenant
    Create(TenantFlags),
    /// Change a tenant's limits. Those that are not named stay
    Update(TenantFlags),
    /// List tenants, with what they use of their quotas
    #[command(alias = "list")]
    Ls,
    /// Show a tenant's limits and keys
    Show { name: Tag },
    /// Make a key for a tenant, and print its token. That cannot be shown again
    Key { name: Tag },
    /// Revoke a key
    Revoke {
        name: Tag,
        /// The key's id, as `show` lists it
        key: String,
    },
    /// Delete tenants
    #[command(alias = "delete")]
    Rm {
        #[arg(required = true)]
        names: Vec<String>,
        /// Also delete their sandboxes, workspaces and snapshots
        #[arg(long)]
        force: bool,
    },
}

#[derive(Args)]
pub struct TenantFlags {
    pub name: Tag,
    /// The most sandboxes that run at a time, or none
    #[arg(long, value_name = "N", value_parser = limit)]
    pub sandboxes: Option<Limit>,
    /// The most RAM that their guests have together, or none
    #[arg(long, value_name = "MIB", value_parser = limit)]
    pub memory_mib: Option<Limit>,
    /// The most space that its snapshots and suspended sandboxes take, or none
    #[arg(long, value_name = "MIB", value_parser = limit)]
    pub store_mib: Option<Limit>,
    /// The time to live of a sandbox that is given no deadline, or none
    #[arg(long, value_name = "SECONDS", value_parser = limit)]
    pub default_ttl_secs: Option<Limit>,
    /// How far off the deadline of a running sandbox may be, or none
    #[arg(long, value_name = "SECONDS", value_parser = limit)]
    pub max_ttl_secs: Option<Limit>,
    /// The most that its sandboxes can reach [default: public]
    #[arg(long, value_parser = ["none", "public", "allow", "deny"])]
    pub egress: Option<String>,
    /// Let them reach at most this: a host name, an address or a CIDR range, with an optional :PORT
    #[arg(long, value_name = "ENTRY", value_delimiter = ',')]
    pub allow: Vec<String>,
    /// Let them reach at most what is public but this: an address or a CIDR range, with an optional :PORT
    #[arg(long, value_name = "ENTRY", value_delimiter = ',', conflicts_with = "allow")]
    pub deny: Vec<String>,
    /// A host folder under which its mounts may lie. These replace the ones that it has
    #[arg(long, value_name = "DIR")]
    pub folder: Vec<PathBuf>,
    /// Take its folders away
    #[arg(long, conflicts_with = "folder")]
    pub no_folders: bool,
    /// Whether it may build images, whose steps run on the host's kernel [default: false]
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub may_build: Option<bool>,
}

#[derive(Clone, Copy)]
pub struct Limit(pub Option<u64>);

fn limit(text: &str) -> Result<Limit, ParseIntError> {
    (text != "none").then(|| text.parse()).transpose().map(Limit)
}
