//! The bodies that concern a sandbox's network, and secrets.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// In a request, a policy or a limit that is left out stays as the sandbox or its source has it.
#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
pub struct Network {
    /// `none`, `public`, `allow` or `deny`. It may be left out beside a list.
    #[schemars(extend("enum" = ["none", "public", "allow", "deny", null]))]
    pub egress: Option<String>,
    /// Each is a CIDR or a host name, with a port or without.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allow: Option<Vec<String>>,
    /// The public addresses that it may not reach. Each is a CIDR, with a port or without.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deny: Option<Vec<String>>,
    /// The limit in each direction, in megabits a second. 0 is none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bandwidth_mbps: Option<u32>,
    /// In a reply: why the host could not give the sandbox a link.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

/// A TCP connection of a sandbox, or its look-up of a name.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Connection {
    #[schemars(extend("enum" = ["connection", "lookup"]))]
    pub kind: String,
    pub at_unix: u64,
    /// The guest chooses this text. A connection has the name that its address was looked up by.
    pub host: Option<String>,
    pub address: Option<String>,
    pub port: Option<u16>,
    /// The policy has `refused` it, or has `cut` it since. `failed` has any other cause.
    #[schemars(extend("enum" = ["open", "closed", "cut", "refused", "failed", "resolved", "not_found"]))]
    pub status: String,
    pub error: Option<String>,
    /// The names of the secrets that its requests carried.
    pub secrets: Vec<String>,
    pub sent_bytes: u64,
    pub received_bytes: u64,
}

// It has no `Debug`, so that it cannot slip into a log.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct SecretRequest {
    #[schemars(length(min = 1, max = 16384))]
    pub value: String,
    /// Where the value may be sent. Each is an entry as in an allow list.
    #[schemars(length(min = 1, max = 256))]
    pub hosts: Vec<String>,
}

/// No reply has a secret's value.
#[derive(Debug, Serialize, Deserialize, JsonSchema)]
pub struct Secret {
    pub name: String,
    pub hosts: Vec<String>,
    /// What the variable of this name holds in a sandbox.
    pub placeholder: String,
    pub updated_at_unix: u64,
}
