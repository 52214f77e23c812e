//! A policy at work: looking names up, and connecting where that is allowed.

mod route;
#[cfg(test)]
mod tests;

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::{Arc, Mutex};
use std::time::Duration;

pub use self::route::Connection;
use crate::address::{self, Address, Kind};
use crate::names::{self, Names};
use crate::policy::{self, Policy};
use crate::uplink::Uplink;
use crate::{InvalidSetting, Route, Settings, fake_ip};

/// Behind a proxy, the host's resolver may never answer for an outside name.
const RESOLVER_PATIENCE: Duration = Duration::from_secs(2);

/// Clones share what their names resolved to, since a child inherits its source's DNS cache.
#[derive(Debug, Clone)]
pub struct Gate(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    policy: Policy,
    settings: Arc<Settings>,
    uplink: Uplink,
    names: Arc<Mutex<Names>>,
}

/// Where a connection goes that the policy allows.
pub(crate) struct Target {
    pub to: Address,
    pub port: u16,
    /// Those that the host has resolved to this address.
    pub names: Vec<String>,
    is_stand_in: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("permission denied")]
struct Forbidden;

fn refusal() -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, Forbidden)
}

/// Whether the policy is the cause, and not the host's firewall or a proxy.
pub(crate) fn is_refusal(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|cause| cause.is::<Forbidden>())
}

impl Gate {
    pub fn new(policy: Policy) -> Result<Self, InvalidSetting> {
        Ok(Self::with(policy, Settings::of_this_host()?, Uplink::of_this_host()))
    }

    /// It knows the same names.
    pub fn with_policy(&self, policy: Policy) -> Self {
        let Shared { settings, uplink, names, .. } = &*self.0;
        let (settings, names) = (Arc::clone(settings), Arc::clone(names));
        Self(Arc::new(Shared { policy, settings, uplink: *uplink, names }))
    }

    /// It allows only what `widest` allows too.
    pub fn within(&self, widest: Policy) -> Self {
        self.with_policy(Policy::Both([self.0.policy.clone(), widest].into()))
    }

    pub(crate) fn with(policy: Policy, settings: Arc<Settings>, uplink: Uplink) -> Self {
        Self(Arc::new(Shared { policy, settings, uplink, names: Arc::default() }))
    }

    /// The addresses of a name that the guest may reach, as the guest knows them.
    pub(crate) async fn look_up(&self, name: &str) -> io::Result<Vec<Ipv4Addr>> {
        let found = self.look_up_or_refuse(name).await;
        found.or_else(|error| if is_refusal(&error) { Ok(Vec::new()) } else { Err(error) })
    }

    pub(crate) async fn look_up_or_refuse(&self, name: &str) -> io::Result<Vec<Ipv4Addr>> {
        let Shared { policy, settings, names, .. } = &*self.0;
        if !policy::is_host_name(name) || !policy.may_look_up(name) {
            return Err(refusal());
        }
        let proxy_may_resolve = matches!(settings.route, Route::Proxied(_))
            && names::may_be_public(name)
            && !settings.exemptions.has_name(name, None);
        let found = if proxy_may_resolve {
            let answer = tokio::time::timeout(RESOLVER_PATIENCE, self.resolve(name)).await;
            answer.ok().and_then(Result::ok).unwrap_or_default()
        } else {
            self.resolve(name).await?
        };
        let is_proxied = |address: &Address| {
            address.kind == Kind::Public && !settings.exemptions.has_address(address.ip, None)
        };
        let proxy_resolves = proxy_may_resolve && found.iter().all(is_proxied);

        let (permitted, withheld): (Vec<_>, Vec<_>) =
            found.into_iter().partition(|address| policy.permits(*address, None, Some(name)));
        withheld.iter().copied().for_each(fake_ip::note_withheld);
        let mut names = names.lock().unwrap();
        permitted.iter().for_each(|address| names.remember(address.ip, name));
        // The proxy might choose an address that is denied.
        if proxy_resolves && withheld.is_empty() {
            return Ok(vec![names.stand_in(name)]);
        }
        if permitted.is_empty() && !withheld.is_empty() {
            return Err(refusal());
        }
        Ok(permitted.into_iter().map(|address| address::for_guest(address.ip)).collect())
    }

    async fn resolve(&self, name: &str) -> io::Result<Vec<Address>> {
        let found = match policy::fixed_address(name) {
            Some(ip) => vec![Address::new(ip, true)],
            None => self.0.uplink.resolve(name).await?,
        };
        Ok(found.into_iter().map(|address| self.0.settings.reclassify(address)).collect())
    }

    /// The name that a guest was last given this address for.
    pub(crate) fn last_name_of(&self, asked: Ipv4Addr) -> Option<String> {
        self.0.names.lock().unwrap().of(address::from_guest(asked)).last().map(Into::into)
    }

    pub(crate) async fn admit(&self, asked: SocketAddrV4) -> io::Result<Target> {
        let Shared { policy, settings, uplink, .. } = &*self.0;
        let (ip, port) = (address::from_guest(*asked.ip()), asked.port());
        let is_stand_in = matches!(settings.route, Route::Proxied(_)) && names::is_stand_in(ip);
        let to = match is_stand_in {
            true => Address { ip, kind: Kind::Public },
            false => settings.reclassify(uplink.classify(ip).await?),
        };
        // A guest from a stored snapshot may use an address that it looked up long ago.
        let mut listed = policy.names_for(port).into_iter();
        loop {
            let names: Vec<_> = self.0.names.lock().unwrap().of(ip).map(String::from).collect();
            let by_name = names.iter().any(|name| policy.permits(to, Some(port), Some(name)));
            if by_name || !is_stand_in && policy.permits(to, Some(port), None) {
                return Ok(Target { to, port, names, is_stand_in });
            }
            let _ = self.look_up(listed.next().ok_or_else(refusal)?).await;
        }
    }

    pub(crate) async fn connect(&self, target: &Target) -> io::Result<Connection> {
        let Shared { settings, uplink, .. } = &*self.0;
        let &Target { to: to @ Address { ip, .. }, port, ref names, is_stand_in } = target;
        let is_exempt = to.kind != Kind::Public
            || settings.exemptions.has_address(ip, Some(port))
            || names.iter().any(|name| settings.exemptions.has_name(name, Some(port)));
        let to = SocketAddrV4::new(ip, port);
        match &settings.route {
            Route::Proxied(proxy) if is_stand_in => {
                route::through(proxy, uplink, &names[0], port).await
            }
            Route::Proxied(proxy) if !is_exempt => {
                route::through(proxy, uplink, &ip.to_string(), port).await
            }
            Route::Fallback { proxy, .. } if !is_exempt => {
                route::direct_or_through(proxy, uplink, to).await.map(Connection::Stream)
            }
            _ => uplink.connect(to).await.map(Connection::Stream),
        }
    }
}
