//! What a guest has of its secrets: their placeholders, and trust in the home's authority.

use std::sync::Arc;

use offshoot_agent::protocol::files::{self, Action};
use offshoot_agent::protocol::{Reply, Request};
use offshoot_net::{Authority, placeholder};

use super::{Channel, RESTORE_LIMIT, Services};
use crate::model::{Error, Result, Tag, lift};
use crate::support::blocking;

/// All that the image trusted when it was built, and the authority.
pub const BUNDLE: &str = "/etc/offshoot/ca-bundle.crt";
/// Node reads this variable only when it starts.
pub const NODE_VARIABLE: &str = "NODE_EXTRA_CA_CERTS";
/// Node, and Python's libraries, bring certificates of their own, and do not read the system's.
pub const BUNDLE_VARIABLES: [&str; 3] = [NODE_VARIABLE, "REQUESTS_CA_BUNDLE", "SSL_CERT_FILE"];

pub async fn authority(services: &Arc<Services>) -> Result<Arc<Authority>> {
    let services = Arc::clone(services);
    blocking(move || services.vault.authority().map_err(lift)).await
}

/// A guest that has this file trusts the authority. `update-ca-certificates` finds it there.
pub fn certificate_path(authority: &Authority) -> String {
    format!("/usr/local/share/ca-certificates/offshoot-{}.crt", authority.id)
}

/// The variables of a sandbox that is given these secrets.
pub fn variables(secrets: &[String]) -> impl Iterator<Item = (String, String)> {
    let bundles = BUNDLE_VARIABLES.iter().filter(|_| !secrets.is_empty());
    let bundles = bundles.map(|name| (name.to_string(), BUNDLE.into()));
    bundles.chain(secrets.iter().map(|name| (name.clone(), placeholder(name))))
}

/// Checks that a new guest can use these secrets.
pub async fn check(
    services: &Arc<Services>,
    secrets: &[String],
    channel: &mut Channel,
    tag: &Tag,
) -> Result<()> {
    if secrets.is_empty() {
        return Ok(());
    }
    let path = certificate_path(&*authority(services).await?);
    let stat = Request::Files(files::Request { path, user: None, action: Action::Stat });
    let answer = channel.call(&stat, RESTORE_LIMIT).await;
    match answer.map_err(|error| Error::Guest(format!("a child of {tag}: {error}")))?.reply {
        Reply::Entries(_) => Ok(()),
        _ => Err(Error::AuthorityNotTrusted(tag.clone())),
    }
}
