//! The bodies of signing in to the console.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The longest that a sign-in lasts.
pub const MAX_SIGN_IN_SECS: u64 = 12 * 3600;

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct SignInRequest {
    /// Asks for a token that does nothing but sign in once, within five minutes.
    #[serde(default)]
    pub one_time: bool,
    /// How long the sign-in lasts. The default is the most.
    #[schemars(range(min = 1, max = MAX_SIGN_IN_SECS))]
    pub ttl_secs: Option<u64>,
}

// It has no `Debug`, so that it cannot slip into a log.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct SignIn {
    /// It stands for the key that asked for it, for as long as that key is valid.
    pub token: String,
    pub expires_at_unix: u64,
    /// Whose key that is, unless it is the administrator's.
    pub tenant: Option<String>,
}
