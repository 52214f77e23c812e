//! Having a new guest trust the home's authority, before any of its programs reads its certificates.

use offshoot_agent::protocol::{Language, Warm};

use crate::guest::secrets::{BUNDLE, BUNDLE_VARIABLES, NODE_VARIABLE, authority, certificate_path};
use crate::handles::{FileKind, Sandbox};
use crate::model::Result;
use crate::support::blocking;

/// Where Debian, Red Hat, Alpine and SUSE keep the certificates that they trust.
const SYSTEM_BUNDLES: [&str; 4] = [
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "/etc/ssl/cert.pem",
    "/etc/ssl/ca-bundle.pem",
];
/// An image may name bundles of its own by these too.
const OTHER_VARIABLES: [&str; 3] = ["CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "PIP_CERT"];
const MAX_BUNDLE_LEN: u64 = 8 << 20;

impl Sandbox {
    /// Adds the authority to each bundle that the image has, and makes one bundle of them all.
    pub(super) async fn trust_authority(&self, warm: &mut Warm, has_services: bool) -> Result<()> {
        let (files, authority) = (self.files(), authority(&self.root.services()?).await?);
        let own = format!("\n{}", authority.certificate_pem());
        let names_a_bundle =
            |name: &str| BUNDLE_VARIABLES.contains(&name) || OTHER_VARIABLES.contains(&name);
        let named = warm.env.iter().filter(|(name, _)| names_a_bundle(name));
        let (mut all, mut has_roots) = (Vec::new(), false);
        for path in SYSTEM_BUNDLES.into_iter().chain(named.map(|(_, path)| path.as_str())) {
            let found = files.stat(path).await;
            if !found.is_ok_and(|it| it.kind == FileKind::File && it.size <= MAX_BUNDLE_LEN) {
                continue;
            }
            let mut bundle = files.read(path).await?;
            has_roots |= SYSTEM_BUNDLES.contains(&path);
            // Several paths may lead to one file.
            if !bundle.ends_with(own.as_bytes()) {
                bundle.extend(own.as_bytes());
                files.write(path, &bundle).await?;
                all.extend(bundle);
            }
        }
        if !has_roots {
            // This bundle takes the place of those that libraries bring, so it needs the usual roots.
            all.extend(blocking(|| Ok(offshoot_net::host_roots_pem() + "\n")).await?.bytes());
            all.extend(own.as_bytes());
        }
        files.write(BUNDLE, all).await?;
        files.write(&certificate_path(&authority), own.trim_start()).await?;

        // The variable slows the start of every Node, so only a guest that may keep one running gets it.
        let is_node = warm.interpreter.as_ref().is_some_and(|it| it.language == Language::Node);
        if (is_node || has_services) && !warm.env.iter().any(|(name, _)| name == NODE_VARIABLE) {
            warm.env.push((NODE_VARIABLE.into(), certificate_path(&authority)));
        }
        Ok(())
    }
}
