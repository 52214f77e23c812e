//! The fields that a spawn, a fork and a workspace share, as the runtime's options.

use std::time::Duration;

use offshoot::{Egress, Mount, Restart, SpawnOptions, Tag};

use crate::http::ApiError;
use crate::types::{self, Network, SpawnRequest};

/// Returns the tag, which only a fork may leave out.
pub fn snapshot_tag(request: &SpawnRequest) -> Result<Tag, ApiError> {
    let missing = || ApiError::invalid_body("missing field `snapshot_tag`");
    Ok(request.snapshot_tag.as_ref().ok_or_else(missing)?.parse()?)
}

/// Returns `None` if the request names no policy.
pub fn egress(network: &Network) -> Result<Option<Egress>, ApiError> {
    let invalid = |why: String| Err(ApiError::invalid_input(format!("network: {why}")));
    let [allow, deny] = [&network.allow, &network.deny].map(|it| it.as_deref().unwrap_or_default());
    let implied = network.allow.as_ref().map(|_| "allow").or(network.deny.as_ref().map(|_| "deny"));
    Ok(Some(match (network.egress.as_deref().or(implied), allow, deny) {
        (None, ..) => return Ok(None),
        (Some("none"), [], []) => Egress::None,
        (Some("public"), [], []) => Egress::Public,
        (Some("allow"), _, []) => Egress::allow(allow),
        (Some("deny"), [], _) => Egress::deny(deny),
        (Some(other @ ("none" | "public" | "deny")), [_, ..], _) => {
            return invalid(format!(r#"an allow list needs egress "allow", not "{other}""#));
        }
        (Some(other @ ("none" | "public" | "allow")), ..) => {
            return invalid(format!(r#"a deny list needs egress "deny", not "{other}""#));
        }
        (Some(other), ..) => {
            return invalid(format!(
                r#"egress is "none", "public", "allow" or "deny", not {other:?}"#
            ));
        }
    }))
}

pub fn describe_egress(egress: Egress) -> Network {
    let (egress, allow, deny) = match egress {
        Egress::Allow(entries) => ("allow", Some(entries), None),
        Egress::Deny(entries) => ("deny", None, Some(entries)),
        Egress::Public => ("public", None, None),
        _ => ("none", None, None),
    };
    Network { egress: Some(egress.into()), allow, deny, ..Network::default() }
}

pub fn spawn_options(request: SpawnRequest) -> Result<SpawnOptions, ApiError> {
    let restart = match request.restart.as_deref() {
        None | Some("never") => Restart::Never,
        Some("on-failure") => Restart::OnFailure,
        Some(other) => {
            return Err(ApiError::invalid_input(format!(
                r#"restart is "never" or "on-failure", not {other:?}"#
            )));
        }
    };
    let mut options =
        SpawnOptions::default().reseed(request.reseed.unwrap_or(true)).restart(restart);
    options = options.huge_pages(request.hugepages);
    options = request.disk_limit_mib.into_iter().fold(options, SpawnOptions::disk_limit_mib);
    options = request.cpu_limit_percent.into_iter().fold(options, SpawnOptions::cpu_limit_percent);
    let network = request.network.unwrap_or_default();
    options = egress(&network)?.into_iter().fold(options, SpawnOptions::egress);
    options = network.bandwidth_mbps.into_iter().fold(options, SpawnOptions::bandwidth_mbps);
    options = request.secrets.into_iter().fold(options, SpawnOptions::secrets);
    if let Some(mounts) = request.mounts {
        options = options.mounts(mounts.into_iter().map(mount));
    }
    options =
        request.env.into_iter().flatten().fold(options, |o, (name, value)| o.env(name, value));
    options =
        request.labels.into_iter().flatten().fold(options, |o, (name, value)| o.label(name, value));
    options =
        request.ttl_secs.map(Duration::from_secs).into_iter().fold(options, SpawnOptions::ttl);
    let idle = request.idle_suspend_secs.map(Duration::from_secs);
    options = idle.into_iter().fold(options, SpawnOptions::idle_suspend);
    options = request.inherit.into_iter().fold(options, SpawnOptions::inherit);
    Ok(request.memory_limit_mib.into_iter().fold(options, SpawnOptions::memory_limit_mib))
}

pub fn mount(mount: types::Mount) -> Mount {
    Mount::new(mount.host, mount.guest).read_only(mount.read_only)
}
