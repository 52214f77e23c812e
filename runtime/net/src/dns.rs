//! A guest's name server. It gives IPv4 addresses that the guest may reach, and nothing else. No query
//! is passed on as it came, so DNS is no tunnel.

use std::io;
use std::sync::Arc;

use simple_dns::rdata::RData;
use simple_dns::{CLASS, Packet, PacketFlag, QTYPE, RCODE, ResourceRecord, TYPE};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};
use tokio::task::JoinSet;

use crate::Traffic;

pub const PORT: u16 = 53;
const TTL_SECS: u32 = 30;
/// One guest's further queries wait in the socket.
const MAX_LOOKUPS: usize = 16;
/// With these, a reply fits the 512 bytes that every client takes.
const MAX_ANSWERS: usize = 12;
const MAX_QUERY_LEN: usize = 1232;

pub async fn serve_udp(socket: Arc<UdpSocket>, traffic: Traffic) -> io::Error {
    let (mut lookups, mut buffer) = (JoinSet::new(), vec![0; MAX_QUERY_LEN]);
    loop {
        let (len, client) = tokio::select! {
            Some(_) = lookups.join_next() => continue,
            received = socket.recv_from(&mut buffer), if lookups.len() < MAX_LOOKUPS => match received {
                Ok(received) => received,
                Err(error) => return error,
            },
        };
        let (query, socket, traffic) =
            (buffer[..len].to_vec(), Arc::clone(&socket), traffic.clone());
        lookups.spawn(async move {
            socket.send_to(&answer(&query, &traffic).await?, client).await.ok()
        });
    }
}

pub async fn serve_tcp(mut stream: TcpStream, traffic: Traffic) -> io::Result<()> {
    loop {
        let mut query = vec![0; MAX_QUERY_LEN.min(stream.read_u16().await?.into())];
        stream.read_exact(&mut query).await?;
        let reply = answer(&query, &traffic).await.ok_or(io::ErrorKind::InvalidData)?;
        stream.write_all(&[&(reply.len() as u16).to_be_bytes(), &reply[..]].concat()).await?;
    }
}

async fn answer(query: &[u8], traffic: &Traffic) -> Option<Vec<u8>> {
    let query = Packet::parse(query).ok().filter(|query| !query.has_flags(PacketFlag::RESPONSE))?;
    let [question] = &query.questions[..] else { return None };
    let mut reply = Packet::new_reply(query.id());
    reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
    reply.questions.push(question.clone());

    // Any other type gets "no such record", which says nothing about the name.
    if question.qtype == QTYPE::TYPE(TYPE::A) {
        match traffic.look_up(&question.qname.to_string().to_ascii_lowercase()).await {
            Ok(ips) if ips.is_empty() => *reply.rcode_mut() = RCODE::NameError,
            Ok(ips) => reply.answers.extend(ips.into_iter().take(MAX_ANSWERS).map(|ip| {
                ResourceRecord::new(
                    question.qname.clone(),
                    CLASS::IN,
                    TTL_SECS,
                    RData::A(ip.into()),
                )
            })),
            Err(_) => *reply.rcode_mut() = RCODE::ServerFailure,
        }
    }
    reply.build_bytes_vec_compressed().ok()
}
