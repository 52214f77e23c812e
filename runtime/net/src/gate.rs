//! A policy at work: looking names up, and connecting where that is allowed.

use std::collections::VecDeque;
use std::io;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::{Arc, Mutex};

use tokio::net::TcpStream;

use crate::address::{self, Address};
use crate::policy::{self, Policy};
use crate::uplink::Uplink;

const MAX_REMEMBERED: usize = 4096;

/// Clones share what their names resolved to, since a child inherits its source's DNS cache.
#[derive(Debug, Clone)]
pub struct Gate(Arc<Shared>);

#[derive(Debug)]
struct Shared {
    policy: Policy,
    uplink: Uplink,
    /// The newest is last.
    resolved: Mutex<VecDeque<(Ipv4Addr, String)>>,
}

impl Gate {
    pub fn new(policy: Policy) -> Self {
        Self(Arc::new(Shared {
            policy,
            uplink: Uplink::of_this_host(),
            resolved: Mutex::default(),
        }))
    }

    /// The addresses of a name that the guest may reach, as the guest knows them.
    pub(crate) async fn look_up(&self, name: &str) -> io::Result<Vec<Ipv4Addr>> {
        let Shared { policy, uplink, resolved } = &*self.0;
        if !policy::is_host_name(name) || !policy.may_look_up(name) {
            return Ok(Vec::new());
        }
        let mut found = match policy::fixed_address(name) {
            Some(ip) => vec![Address::new(ip, true)],
            None => uplink.resolve(name).await?,
        };
        found.retain(|address| policy.permits(*address, None, Some(name)));
        if *policy != Policy::Public {
            let mut resolved = resolved.lock().unwrap();
            resolved.retain(|(ip, known)| {
                known != name || !found.iter().any(|address| address.ip == *ip)
            });
            resolved.extend(found.iter().map(|address| (address.ip, name.to_owned())));
            let excess = resolved.len().saturating_sub(MAX_REMEMBERED);
            resolved.drain(..excess);
        }
        Ok(found.into_iter().map(|address| address::for_guest(address.ip)).collect())
    }

    pub(crate) async fn connect(&self, asked: SocketAddrV4) -> io::Result<TcpStream> {
        let (to, port) =
            (self.0.uplink.classify(address::from_guest(*asked.ip())).await?, asked.port());
        // A guest from a stored snapshot may use an address that it looked up long ago.
        let mut names = self.0.policy.names_for(port);
        while !self.permits(to, port) {
            let _ = self.look_up(names.next().ok_or(io::ErrorKind::PermissionDenied)?).await;
        }
        self.0.uplink.connect(SocketAddrV4::new(to.ip, port)).await
    }

    fn permits(&self, to: Address, port: u16) -> bool {
        let resolved = self.0.resolved.lock().unwrap();
        let names =
            resolved.iter().filter(|(ip, _)| *ip == to.ip).map(|(_, name)| Some(name.as_str()));
        [None].into_iter().chain(names).any(|name| self.0.policy.permits(to, Some(port), name))
    }
}
