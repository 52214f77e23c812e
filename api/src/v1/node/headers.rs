//! What a gateway adds to a request, and what a node adds to its reply.

use offshoot::Tag;
use offshoot::node::{TenantUse, clock_ms};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use warp::http::{HeaderMap, HeaderValue};

use super::Expectation;
use crate::Token;

/// A guest's visitors send no key, and their `Authorization` is the guest's own.
pub const GATEWAY_TOKEN: &str = "offshoot-gateway";
pub const EXPECTATION: &str = "offshoot-expect";
/// Whose request it is, unless it is the administrator's.
pub const TENANT: &str = "offshoot-tenant";
/// In a request, what that tenant takes on all other nodes. In the reply, what it takes on this one.
pub const USE: &str = "offshoot-use";
pub const GATEWAY_HEADERS: [&str; 4] = [GATEWAY_TOKEN, EXPECTATION, TENANT, USE];

#[derive(Default)]
pub struct FromGateway {
    pub expectation: Option<Expectation>,
    pub tenant: Option<Tag>,
    pub use_elsewhere: Option<TenantUse>,
}

/// What a tenant takes on one node. Replies can overtake each other, so it has that node's time.
#[derive(Debug, Clone, Copy, Default, Serialize, Deserialize)]
pub struct TimedUse {
    pub clock_ms: u64,
    pub used: TenantUse,
}

impl FromGateway {
    /// Removes a gateway's headers, so that no guest sees them. Without the token, they count for nothing.
    pub fn take(headers: &mut HeaderMap, token: Option<&Token>) -> Self {
        let [offered, expectation, tenant, used] = GATEWAY_HEADERS.map(|name| headers.remove(name));
        if !token.zip(offered).is_some_and(|(token, offered)| token.matches(offered.as_bytes())) {
            return Self::default();
        }
        Self {
            expectation: expectation.and_then(|it| Expectation::parse(it.to_str().ok()?)),
            tenant: tenant.and_then(|it| it.to_str().ok()?.parse().ok()),
            use_elsewhere: used.as_ref().and_then(from_header),
        }
    }
}

impl TimedUse {
    pub fn now(used: TenantUse) -> Self {
        Self { clock_ms: clock_ms(), used }
    }
}

pub fn to_header(numbers: &impl Serialize) -> HeaderValue {
    let text = serde_json::to_string(numbers).ok().and_then(|text| text.try_into().ok());
    text.expect("it has only numbers")
}

pub fn from_header<T: DeserializeOwned>(value: &HeaderValue) -> Option<T> {
    serde_json::from_slice(value.as_bytes()).ok()
}
