//! Describing sandboxes, one at a time or in pages.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use offshoot::{Egress, SandboxInfo, SandboxStatus};
use serde::Deserialize;
use serde_json::{Value, json};
use warp::Reply;
use warp::http::StatusCode;
use warp::reply::with_header;

use crate::e2b::registry::Registry;
use crate::e2b::sandbox::E2bSandbox;
use crate::e2b::{E2bError, ENVD_VERSION, Outcome};
use crate::http::reply::json;
use crate::http::text::percent_decode;
use crate::http::{ApiError, Request};

const PAGE: usize = 100;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Query {
    metadata: Option<String>,
    state: Option<String>,
    template: Option<String>,
    started_after: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Paging {
    order: Option<Order>,
    limit: Option<usize>,
    next_token: Option<String>,
    /// A gateway merges the pages of its nodes. For that it needs each item's position, and one item more.
    #[serde(default)]
    for_gateway: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Order {
    Asc,
    Desc,
}

pub fn info(found: &E2bSandbox) -> Value {
    let (info, policy, terms) = (found.sandbox.info(), found.policy(), &found.notes.terms);
    let time = |time: SystemTime| humantime::format_rfc3339_micros(time.min(latest())).to_string();
    let is_paused = info.last_status == SandboxStatus::Suspended;
    let end = if is_paused { info.suspended_at } else { info.expires_at };
    // The policy may have changed since the sandbox was made.
    let internet = match info.egress {
        Egress::None => Some(false),
        Egress::Allow(_) => terms.internet,
        _ => terms.internet.map(|_| true),
    };
    json!({
        "sandboxID": found.tokens.id,
        "clientID": info.id,
        "templateID": terms.template,
        "alias": terms.template,
        "envdVersion": ENVD_VERSION,
        "state": if is_paused { "paused" } else { "running" },
        "metadata": terms.metadata,
        "startedAt": time(started_at(&info)),
        "endAt": time(end.unwrap_or_else(latest)),
        "expiresAt": info.expires_at.filter(|_| is_paused).map(time),
        "pausedRetentionSeconds": policy.retention.map(|retention| retention.as_secs()),
        "cpuCount": terms.vcpus,
        "memoryMB": terms.memory_mib,
        // The SDKs need the field, and do not pass it on.
        "diskSizeMB": 0,
        "allowInternetAccess": internet,
        "lifecycle": {
            "autoResume": terms.auto_resume,
            "onTimeout": if policy.at_deadline { "pause" } else { "kill" },
        },
    })
}

fn started_at(info: &SandboxInfo) -> SystemTime {
    info.resumed_at.unwrap_or(info.created_at)
}

/// The start of the year 9999. It stands for a deadline that Offshoot's own API has taken away.
fn latest() -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(253_370_764_800)
}

pub fn with_tokens(found: &E2bSandbox) -> Value {
    let mut info = info(found);
    info["envdAccessToken"] = found.tokens.access_token.as_str().into();
    info["trafficAccessToken"] = found.tokens.traffic_token.as_str().into();
    info
}

pub async fn list(registry: &Registry, query: Query, paging: Paging) -> Outcome {
    let pairs = metadata_filter(query.metadata.as_deref().unwrap_or_default())?;
    let states = query.state.as_deref().unwrap_or("running,paused").split(',').map(state);
    let states = states.collect::<Result<Vec<_>, _>>()?;
    let after = query.started_after.as_deref().map(parse_time).transpose()?;

    let mut items = Vec::new();
    for found in registry.all().await? {
        let (now, terms) = (found.sandbox.info(), &found.notes.terms);
        if states.contains(&now.last_status)
            && pairs.iter().all(|(name, value)| terms.metadata.get(name) == Some(value))
            && query.template.as_ref().is_none_or(|name| *name == terms.template)
            && after.is_none_or(|after| started_at(&now) >= after)
        {
            items.push((position(started_at(&now), now.id.as_str()), info(&found)));
        }
    }
    page(items, paging)
}

/// The SDK escapes each name and value, and then the pairs as a form.
fn metadata_filter(form: &str) -> Result<Vec<(String, String)>, ApiError> {
    let decode = |text: &str| percent_decode("metadata", text).map(String::from);
    decode(form)?;
    let pairs = form_urlencoded::parse(form.as_bytes());
    pairs.map(|(name, value)| Ok((decode(&name)?, decode(&value)?))).collect()
}

/// It sorts by time, and serves as the token for the items after it, even when its own has gone.
pub fn position(time: SystemTime, name: &str) -> String {
    let nanos = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos();
    format!("{nanos:020}_{name}")
}

/// `pages` are the nodes' replies to `request`, with `forGateway` set. A snapshot may be on several.
pub fn merge_pages(pages: Vec<Vec<(String, Value)>>, request: &Request) -> Outcome {
    let items = BTreeMap::from_iter(pages.into_iter().flatten());
    page(items.into_iter().collect(), request.query()?)
}

pub fn page(mut items: Vec<(String, Value)>, paging: Paging) -> Outcome {
    let Paging { order, limit, next_token: token, for_gateway } = paging;
    let order = order.unwrap_or(Order::Desc);
    let compare = |a: &String, b: &String| if order == Order::Asc { a.cmp(b) } else { b.cmp(a) };
    let limit = limit.unwrap_or(PAGE);
    if limit == 0 {
        return Err(E2bError::bad_request("the limit must be more than zero"));
    }
    if let Some(token) = token {
        if token.split_once('_').is_none_or(|(nanos, _)| nanos.parse::<u128>().is_err()) {
            return Err(E2bError::bad_request("the next token is not one that a list has given"));
        }
        items.retain(|(position, _)| compare(position, &token).is_gt());
    }
    items.sort_by(|(a, _), (b, _)| compare(a, b));
    if for_gateway {
        items.truncate(limit.saturating_add(1));
        return Ok(json(StatusCode::OK, &items));
    }
    let next = (items.len() > limit).then(|| items[limit - 1].0.clone());
    let values: Vec<_> = items.into_iter().take(limit).map(|(_, value)| value).collect();
    let response = json(StatusCode::OK, &values);
    Ok(match next {
        Some(next) => with_header(response, "x-next-token", next).into_response(),
        None => response,
    })
}

fn state(name: &str) -> Result<SandboxStatus, E2bError> {
    match name {
        "running" => Ok(SandboxStatus::Running),
        "paused" => Ok(SandboxStatus::Suspended),
        _ => Err(E2bError::bad_request(format!("a state is running or paused, not {name:?}"))),
    }
}

/// RFC 3339. humantime reads only UTC, and the SDK sends its local time.
fn parse_time(text: &str) -> Result<SystemTime, E2bError> {
    let with_offset = || {
        let (local, offset) = text.split_at_checked(text.len().checked_sub("+00:00".len())?)?;
        let (sign, offset) = offset.split_at_checked(1)?;
        let offset = humantime::parse_duration(&format!("{}m", offset.replace(':', "h"))).ok()?;
        let local = humantime::parse_rfc3339(&format!("{local}Z")).ok()?;
        match sign {
            "+" => local.checked_sub(offset),
            "-" => local.checked_add(offset),
            _ => None,
        }
    };
    let time = humantime::parse_rfc3339(text).ok().or_else(with_offset);
    time.ok_or_else(|| E2bError::bad_request(format!("{text:?} is not a time as in RFC 3339")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn metadata_must_be_text_at_both_levels_of_its_escaping() {
        assert_eq!(metadata_filter("a=caf%25C3%25A9").unwrap(), [("a".into(), "café".into())]);
        assert!(metadata_filter("a=caf%E9").is_err());
        assert!(metadata_filter("a=caf%25E9").is_err());
    }

    #[test]
    fn a_time_may_have_any_offset() {
        let noon = parse_time("2026-01-02T12:00:00.5Z").ok();

        assert!(noon.is_some() && parse_time("yesterday").is_err());
        for same in ["12:00:00.5+00:00", "17:30:00.5+05:30", "04:00:00.500000-08:00"] {
            assert_eq!(parse_time(&format!("2026-01-02T{same}")).ok(), noon, "{same}");
        }
    }
}
