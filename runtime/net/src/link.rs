//! One TAP and its namespace, set up and then served.

use std::io;
use std::os::fd::{FromRawFd, IntoRawFd, OwnedFd};
use std::sync::Arc;

use futures_util::TryStreamExt;
use offshoot_agent::protocol::GATEWAY;
use rtnetlink::LinkUnspec;
use rtnetlink::sys::TokioSocket;
use tokio::net::{TcpListener, UdpSocket};

use crate::handshake::Handshakes;
use crate::namespace::{Namespace, TAP_NAME};
use crate::{Traffic, dns, redirect, relay};

/// A child's guest remembers its gateway's hardware address, so every link has this one.
const GATEWAY_MAC: [u8; 6] = [0x02, 0, 10, 42, 0, 1];
const PREFIX_LEN: u8 = 24;

/// Called for each TCP connection of the guest. What it returns is held until that connection ends.
pub type OnConnect = Arc<dyn Fn() -> Box<dyn Send + Sync> + Send + Sync>;

/// Why a link could not be made.
#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    #[error("cannot make a network namespace: {0}")]
    Namespace(io::Error),
    #[error("cannot make a TAP with /dev/net/tun: {0}")]
    Tap(io::Error),
    #[error("cannot add an nftables redirect: {0}")]
    Redirect(io::Error),
    #[error("cannot open a packet socket: {0}")]
    PacketSocket(io::Error),
    #[error("cannot set a link up: {0}")]
    SetUp(io::Error),
}

impl LinkError {
    /// What to do about it. A refusal's cause is found first, by a short-lived process.
    pub fn fix(&self) -> String {
        let (Self::Namespace(error)
        | Self::Tap(error)
        | Self::Redirect(error)
        | Self::PacketSocket(error)
        | Self::SetUp(error)) = self;
        let is_refusal = error.kind() == io::ErrorKind::PermissionDenied;
        match self {
            Self::Tap(_) if !is_refusal || !Self::may_open_tun() => {
                "sudo modprobe tun && sudo chmod 666 /dev/net/tun; a container also needs \
                 --device /dev/net/tun"
                    .into()
            }
            Self::Redirect(_) if !is_refusal => "sudo modprobe -a nft_chain_nat nft_redir".into(),
            Self::PacketSocket(_) => {
                "allow AF_PACKET in the daemon's seccomp profile or its unit's \
                                      RestrictAddressFamilies, or sudo modprobe af_packet"
                    .into()
            }
            _ => match offshoot_userns::obstacle() {
                Some(obstacle) => format!("{}, so: {}", obstacle.cause(), obstacle.fix()),
                None => "user namespaces work, so check the limits on processes and open files, \
                         and the audit log"
                    .into(),
            },
        }
    }

    fn may_open_tun() -> bool {
        rustix::fs::access("/dev/net/tun", rustix::fs::Access::WRITE_OK).is_ok()
    }
}

/// The namespace goes when this is dropped and the TAP is closed.
pub struct Link {
    tcp: TcpListener,
    udp: UdpSocket,
    handshakes: Handshakes,
}

impl Link {
    /// Also gives the TAP, for a VMM.
    pub async fn create() -> Result<(Self, OwnedFd), LinkError> {
        let made = tokio::task::spawn_blocking(|| {
            let Namespace { tap, routing, netfilter, tcp, udp, syns } = Namespace::create()?;
            redirect::install(&netfilter).map_err(LinkError::Redirect)?;
            Ok((tap, routing, tcp, udp, syns))
        });
        let (tap, routing, tcp, udp, syns) =
            made.await.map_err(|error| LinkError::SetUp(error.into()))??;
        let set_up = async {
            configure(routing).await.map_err(io::Error::other)?;
            Ok(Self {
                tcp: TcpListener::from_std(tcp.into())?,
                udp: UdpSocket::from_std(udp.into())?,
                handshakes: Handshakes::new(syns, tap.try_clone()?)?,
            })
        };
        Ok((set_up.await.map_err(LinkError::SetUp)?, tap))
    }

    /// Serves the guest until the link breaks. Dropping the future resets its connections.
    pub async fn serve(self, traffic: Traffic, on_connect: OnConnect) -> io::Error {
        tokio::select! {
            error = relay::serve(self.tcp, self.handshakes, traffic.clone(), on_connect) => error,
            error = dns::serve_udp(Arc::new(self.udp), traffic) => error,
        }
    }
}

async fn configure(routing: OwnedFd) -> Result<(), rtnetlink::Error> {
    // SAFETY: the descriptor is a netlink socket, and is given up here.
    let socket = unsafe { TokioSocket::from_raw_fd(routing.into_raw_fd()) };
    let (connection, handle, _) = rtnetlink::from_socket(socket);
    let requests = async {
        let found = handle
            .link()
            .get()
            .match_name(TAP_NAME.to_string_lossy().into_owned())
            .execute()
            .try_next()
            .await?;
        let index = found.ok_or(rtnetlink::Error::RequestFailed)?.header.index;
        handle.address().add(index, GATEWAY.into(), PREFIX_LEN).execute().await?;
        let up = LinkUnspec::new_with_index(index).address(GATEWAY_MAC.into()).up();
        handle.link().set(up.build()).execute().await
    };
    tokio::select! {
        result = requests => result,
        () = connection => Err(rtnetlink::Error::RequestFailed),
    }
}
