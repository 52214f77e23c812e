//! `gateway`.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use offshoot_api::Token;
use offshoot_api::cluster::{ClusterGateway, Nodes};
use offshoot_api::gateway::AuditLog;
use offshoot_api::tls::Identity;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};

use crate::args::Gateway;
use crate::{log, serve};

#[tokio::main]
pub async fn run(args: Gateway) -> Result<()> {
    log::start()?;
    // Each request has a connection on either side.
    let most = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
    let read = |path: &PathBuf| {
        fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
    };
    let token = Token::read(&args.token_file)?;
    let tls = args.tls_cert.as_ref().zip(args.tls_key.as_ref());
    let tls = tls.map(|(chain, key)| anyhow::Ok(Identity::from_pem(&read(chain)?, &read(key)?)?));
    let tls = tls.transpose()?;
    let audit = args.audit_log.map(|path| {
        AuditLog::open(&path).with_context(|| format!("cannot open {}", path.display()))
    });
    let listener = serve::listen(&args.bind, true)?;
    let url = serve::url_of(&listener, tls.is_some())?;
    listener.set_nonblocking(true)?;
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let stop = async {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    };
    let gateway = ClusterGateway {
        nodes: match args.kubernetes {
            true => {
                Nodes::Kubernetes { lease_duration: Duration::from_secs(args.lease_secs.into()) }
            }
            false => Nodes::Listed(args.node),
        },
        store: args.store,
        keep_copies: Duration::from_secs(args.keep_copies_secs.into()),
        token,
        tls,
        audit: audit.transpose()?,
        max_requests: args.max_requests,
        node_timeout: Duration::from_secs(args.node_timeout_secs.into()),
        console: crate::ui::FILES,
    };
    let ready = || serve::announce(&url);
    Ok(gateway.serve(tokio::net::TcpListener::from_std(listener)?, ready, stop).await?)
}
