//! The arguments of the verbs for a sandbox's network, and for secrets.

use clap::{Args, Subcommand};
use offshoot_api::types::Network;

#[derive(Args)]
pub struct NetworkFlags {
    /// Where it may connect to [default: as it or its source has it, or public]
    #[arg(long, value_parser = ["none", "public", "allow", "deny"])]
    egress: Option<String>,
    /// Let it reach only this: a host name, an address or a CIDR range, with an optional :PORT
    #[arg(long, value_name = "ENTRY", value_delimiter = ',')]
    allow: Vec<String>,
    /// Let it reach all that is public but this: an address or a CIDR range, with an optional :PORT
    #[arg(long, value_name = "ENTRY", value_delimiter = ',', conflicts_with = "allow")]
    deny: Vec<String>,
    /// Hold each direction of its traffic to this many megabits a second. 0 is no limit
    #[arg(long, value_name = "MBPS")]
    bandwidth_mbps: Option<u32>,
}

impl From<NetworkFlags> for Network {
    fn from(NetworkFlags { egress, allow, deny, bandwidth_mbps }: NetworkFlags) -> Self {
        Self { bandwidth_mbps, ..network(egress, allow, deny) }
    }
}

pub fn network(egress: Option<String>, allow: Vec<String>, deny: Vec<String>) -> Network {
    let [allow, deny] = [allow, deny].map(|list| Some(list).filter(|list| !list.is_empty()));
    // A daemon that has no deny lists refuses the word, where it would only ignore the list.
    let egress = egress.or(deny.as_ref().map(|_| "deny".into()));
    Network { egress, allow, deny, ..Network::default() }
}

#[derive(Subcommand)]
pub enum SecretVerb {
    /// Make or replace a secret. Its value is read from standard input
    Set {
        /// The variable that holds its placeholder in a sandbox
        name: String,
        /// Where the value may be sent: a host name, an address or a CIDR range, with an optional :PORT
        #[arg(long, value_name = "ENTRY", value_delimiter = ',', required = true)]
        host: Vec<String>,
        /// Take the value from this shell's variable of the same name
        #[arg(long)]
        from_env: bool,
    },
    /// List secrets, without their values
    #[command(alias = "list")]
    Ls,
    /// Delete secrets
    #[command(alias = "delete")]
    Rm {
        #[arg(required = true)]
        names: Vec<String>,
    },
}
