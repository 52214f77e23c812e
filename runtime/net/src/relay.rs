//! Carrying a guest's TCP connections to where the policy lets them go.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddrV4;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use offshoot_agent::protocol::GATEWAY;
use rustix::net::sockopt;
use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, oneshot};
use tokio::task::JoinSet;

use crate::gate::{Connection, Target};
use crate::handshake::{Attempt, Handshakes, Syn, Verdict};
use crate::traffic::Flow;
use crate::{Gate, OnConnect, Traffic, dns, pump, secrets};

/// More than this many of one guest's are refused.
const MAX_CONNECTIONS: usize = 512;
/// How long a server's connection waits for a guest that may have given its `connect` up.
const HANDSHAKE_LIMIT: Duration = Duration::from_secs(30);
/// When descriptors have run out, trying to accept again at once would only spin.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(50);

/// A connection takes two descriptors. All guests together get half of those that the process may have.
static CONNECTIONS: LazyLock<Semaphore> = LazyLock::new(|| {
    Semaphore::new(getrlimit(Resource::Nofile).current.map_or(1 << 20, |most| most as usize / 4))
});

/// What the connections of one link share.
struct Relay {
    handshakes: Handshakes,
    traffic: Traffic,
    /// The attempts whose server has answered, oldest first, and where each awaits the guest's end.
    accepted: Mutex<Vec<(Attempt, oneshot::Sender<TcpStream>)>>,
}

pub async fn serve(
    listener: TcpListener,
    handshakes: Handshakes,
    traffic: Traffic,
    on_connect: OnConnect,
) -> io::Error {
    let relay = Arc::new(Relay { handshakes, traffic, accepted: Mutex::default() });
    let (mut tasks, mut attempts) = (JoinSet::new(), HashMap::new());
    loop {
        let syn = tokio::select! {
            biased;
            Some(ended) = tasks.join_next_with_id() => {
                attempts.remove(&ended.map_or_else(|error| error.id(), |(id, _)| id));
                continue;
            }
            accepted = listener.accept() => {
                match accepted {
                    Ok((guest, _)) => drop(relay.hand_over(guest)),
                    Err(error) if error.kind() == io::ErrorKind::InvalidInput => return error,
                    Err(_) => tokio::time::sleep(ACCEPT_BACKOFF).await,
                }
                continue;
            }
            syn = relay.handshakes.next() => match syn {
                Ok(syn) => syn,
                Err(error) => return error,
            },
        };
        let attempt = syn.attempt;
        if attempts.values().any(|known| *known == attempt) {
            continue;
        }
        if tasks.len() < MAX_CONNECTIONS
            && let Ok(turn) = CONNECTIONS.try_acquire()
        {
            let (relay, guards) = (Arc::clone(&relay), (turn, on_connect()));
            let task = tasks.spawn(async move {
                let _guards = guards;
                relay.carry(syn).await
            });
            attempts.insert(task.id(), attempt);
        } else {
            let _ = relay.handshakes.answer(&syn, Verdict::Refuse);
        }
    }
}

impl Relay {
    async fn carry(&self, syn: Syn) -> io::Result<()> {
        if syn.attempt.to == SocketAddrV4::new(GATEWAY, dns::PORT) {
            return dns::serve_tcp(self.accept(syn).await?, self.traffic.clone()).await;
        }
        let (flow, mut unanswered) = (self.traffic.begin(syn.attempt.to), Some(syn));
        let accept = async { self.accept(unanswered.take().expect("it is accepted once")).await };
        let carried = flow.while_allowed(|gate, target| carry(&flow, gate, target, accept)).await;
        unanswered.map_or(carried, |syn| self.handshakes.answer(&syn, Verdict::Refuse))
    }

    /// Lets the guest's `connect` succeed, and returns the relay's end of that connection.
    async fn accept(&self, syn: Syn) -> io::Result<TcpStream> {
        let (sender, guest) = oneshot::channel();
        {
            let mut accepted = self.accepted.lock().unwrap();
            accepted.retain(|(_, sender)| !sender.is_closed());
            accepted.push((syn.attempt, sender));
        }
        self.handshakes.answer(&syn, Verdict::Accept)?;
        tokio::time::timeout(HANDSHAKE_LIMIT, guest).await?.map_err(io::Error::other)
    }

    /// Gives a connection to the attempt that awaits it. If none does, it is reset.
    fn hand_over(&self, guest: TcpStream) -> io::Result<()> {
        // Unless both ends finish in order, each is reset. A cut stream must not pass for a whole one.
        reset_on_close(&guest, true)?;
        guest.set_nodelay(true)?;
        let (from, to) = (guest.peer_addr()?, sockopt::ip_original_dst(&guest)?);
        let mut accepted = self.accepted.lock().unwrap();
        // The redirect changes a source port that two connections share. The newest attempt on the
        // same server then does as well.
        let candidates = accepted.iter().enumerate().filter(|(_, (attempt, _))| attempt.to == to);
        let best = candidates.max_by_key(|(_, (attempt, _))| from == attempt.from.into());
        if let Some((index, _)) = best {
            let _ = accepted.remove(index).1.send(guest);
        }
        Ok(())
    }
}

/// Connects to the server, and only then awaits `accept` for the guest's end.
pub(crate) async fn carry(
    flow: &Flow<'_>,
    gate: Gate,
    target: Target,
    accept: impl Future<Output = io::Result<TcpStream>>,
) -> io::Result<()> {
    match gate.connect(&target).await? {
        Connection::Stream(mut far) => {
            far.set_nodelay(true)?;
            reset_on_close(&far, true)?;
            let mut guest = accept.await?;
            if flow.secrets().may_concern(&target) {
                // Boxed, so that other connections do not carry its size.
                Box::pin(secrets::carry(&mut guest, far, &gate, target, flow)).await?;
            } else {
                pump::both_ways(&mut guest, &mut far, flow.meters()).await?;
                reset_on_close(&far, false)?;
            }
            reset_on_close(&guest, false)
        }
        Connection::Http(request) => {
            let mut guest = accept.await?;
            request.carry(&mut guest, flow.meters()).await?;
            reset_on_close(&guest, false)
        }
    }
}

pub(crate) fn reset_on_close(stream: &TcpStream, reset: bool) -> io::Result<()> {
    Ok(sockopt::set_socket_linger(stream, reset.then_some(Duration::ZERO))?)
}
