//! What a registry asks for in `WWW-Authenticate`, and what its token server gives.

use std::time::{Duration, Instant};

use serde::Deserialize;

/// The protocol's lifetime for a token that states none.
const DEFAULT_LIFETIME: u64 = 60;
const MAX_LIFETIME: u64 = 86_400;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Challenge {
    Basic,
    Bearer { realm: String, service: Option<String> },
}

impl Challenge {
    pub fn parse(header: &str) -> Option<Self> {
        let (scheme, mut rest) = header.trim().split_once(' ').unwrap_or((header, ""));
        if !scheme.eq_ignore_ascii_case("bearer") {
            return scheme.eq_ignore_ascii_case("basic").then_some(Self::Basic);
        }
        let (mut realm, mut service) = (None, None);
        while let Some((key, after)) = rest.split_once('=') {
            let value;
            (value, rest) = match after.strip_prefix('"') {
                Some(quoted) => quoted.split_once('"')?,
                None => after.split_once(',').unwrap_or((after, "")),
            };
            match key.trim_matches([',', ' ']).to_ascii_lowercase().as_str() {
                "realm" => realm = realm.or(Some(value.to_owned())),
                "service" => service = Some(value.to_owned()),
                _ => {}
            }
        }
        Some(Self::Bearer { realm: realm?, service })
    }
}

/// The value of an `Authorization` header, and what it is good for.
#[derive(Clone)]
pub(crate) struct Grant {
    pub header: String,
    pub may_push: bool,
    pub renew_at: Option<Instant>,
}

impl Grant {
    pub fn from_token(json: &[u8], may_push: bool) -> Option<Self> {
        #[derive(Deserialize)]
        struct Answer {
            token: Option<String>,
            access_token: Option<String>,
            expires_in: Option<u64>,
        }

        let answer: Answer = serde_json::from_slice(json).ok()?;
        let token = answer.token.filter(|token| !token.is_empty()).or(answer.access_token)?;
        let lifetime = answer.expires_in.unwrap_or(DEFAULT_LIFETIME).min(MAX_LIFETIME);
        // Renewed early, since an upload that is refused has to be sent again.
        let renew_at = Instant::now() + Duration::from_secs(lifetime) * 3 / 4;
        Some(Self { header: format!("Bearer {token}"), may_push, renew_at: Some(renew_at) })
    }

    pub fn serves(&self, push: bool) -> bool {
        (self.may_push || !push) && self.renew_at.is_none_or(|time| Instant::now() < time)
    }
}
