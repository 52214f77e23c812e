//! `serve` and `emulate`.

use std::cell::Cell;
use std::ffi::OsString;
use std::io::{stdin, stdout};
use std::net::TcpListener;
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use offshoot::{Config, Runtime, SandboxFilter, SandboxStatus};
use offshoot_api::Token;
use offshoot_api::gateway::{AuditLog, Gateway};
use offshoot_api::tls::Identity;
use offshoot_api::types::Accel;
use offshoot_emulate::{Emulation, Settings};
use offshoot_image::{Cache, EMULATED};
use offshoot_vmm::memory::Memory;

use crate::args::{AccelChoice, Emulate, Serve};
use crate::ending::Signals;
use crate::home::{self, Claim};
use crate::log;
use crate::progress::Progress;

/// Carries the token to a daemon that another `offshoot` starts.
pub const HANDED_TOKEN: &str = "OFFSHOOT_HANDED_TOKEN";
const HANDED_TLS: [&str; 2] = ["OFFSHOOT_HANDED_CHAIN", "OFFSHOOT_HANDED_KEY"];
/// A burst of clients may connect before the first is accepted.
const BACKLOG: i32 = 4096;

/// What a daemon in an emulated host cannot read for itself, and is handed in its environment.
struct Secrets {
    token: Option<Token>,
    tls: Option<[String; 2]>,
}

impl Secrets {
    fn read(config: &Config, args: &Serve) -> Result<Self> {
        let handed =
            || Token::new(&env::var(HANDED_TOKEN)?).context("the token that is set cannot be used");
        if args.inside {
            let [chain, key] =
                HANDED_TLS.map(|name| env::var(name).ok().filter(|pem| !pem.is_empty()));
            return Ok(Self {
                token: (!args.no_auth).then(handed).transpose()?,
                tls: chain.zip(key).map(Into::into),
            });
        }
        let own = config.home.join(home::TOKEN);
        let token = match (&args.token_file, args.no_auth) {
            (_, true) => None,
            (Some(path), _) => Some(Token::read(path)?),
            (None, _) if env::var_os(HANDED_TOKEN).is_some() => Some(handed()?),
            (None, _) => Some(Token::read_or_create(&own)?),
        };
        for path in [args.token_file.as_ref().unwrap_or(&own)].into_iter().chain(&args.tls_key) {
            if path.metadata().is_ok_and(|file| file.mode() & 0o007 != 0) {
                eprintln!("warning: any user may read {0}; run: chmod 600 {0}", path.display());
            }
        }
        let read = |path: &PathBuf| {
            fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))
        };
        let tls = args
            .tls_cert
            .as_ref()
            .zip(args.tls_key.as_ref())
            .map(|(chain, key)| anyhow::Ok([read(chain)?, read(key)?]));
        Ok(Self { token, tls: tls.transpose()? })
    }

    fn identity(&self) -> Result<Option<Identity>> {
        Ok(self.tls.as_ref().map(|[chain, key]| Identity::from_pem(chain, key)).transpose()?)
    }
}

pub fn run(config: &Config, args: Serve) -> Result<ExitCode> {
    if args.inside {
        let (listener, audit) =
            (stdin().as_fd().try_clone_to_owned()?, stdout().as_fd().try_clone_to_owned()?);
        return serve_here(
            config,
            &args,
            listener.into(),
            Secrets::read(config, &args)?,
            AuditLog::to(audit.into()),
            || (),
        );
    }
    if let Some(dir) = args.allow_path.iter().find(|dir| !dir.is_dir()) {
        bail!("--allow-path {} is not a folder", dir.display());
    }
    if let Some(ignored) = &offshoot_net::Settings::of_this_host()?.ignored {
        eprintln!("warning: guests will connect directly, since the daemon {ignored}");
    }
    let mut claim = Claim::take(&config.home)?;
    let secrets = Secrets::read(config, &args)?;
    let serves_tls = secrets.identity()?.is_some();
    let audit = args.audit_log.clone().unwrap_or_else(|| config.home.join(home::AUDIT_LOG));
    let audit =
        AuditLog::open(&audit).with_context(|| format!("cannot open {}", audit.display()))?;
    let listener = listen(&args.bind, secrets.token.is_some())?;
    let url = url_of(&listener, serves_tls)?;
    claim.announce(&url)?;
    let announce = || announce(&url);

    let probed = match args.accel {
        AccelChoice::Emulated => None,
        AccelChoice::Unprobed => Some(Ok(())),
        AccelChoice::Auto | AccelChoice::Kvm => Some(offshoot::check_kvm()),
    };
    match (args.accel, probed) {
        (_, Some(Ok(()))) => return serve_here(config, &args, listener, secrets, audit, announce),
        (AccelChoice::Kvm, Some(Err(error))) => {
            bail!("{error}; use --accel auto, or see `offshoot doctor`")
        }
        (_, Some(Err(error))) => eprintln!("Falling back on slow emulation, because {error}."),
        (_, None) => {}
    }
    ensure!(
        !args.require_walls,
        "--require-walls needs KVM, since the emulated host is no barrier"
    );
    let home = config.home.to_str().context("the home's path is not UTF-8")?;
    let [chain, key] = secrets.tls.unwrap_or_default();
    let token = secrets.token.as_ref().map_or("", Token::reveal);
    let env = [
        ("OFFSHOOT_HOME", home),
        (HANDED_TOKEN, token),
        (HANDED_TLS[0], &chain),
        (HANDED_TLS[1], &key),
    ];
    let inner = inner_args(&args)?;
    rustix::stdio::dup2_stdout(audit.into_file())?;
    let stop_failed = |why: &str| {
        if let Err(error) = claim.note_failed_stop(why) {
            eprintln!("warning: cannot note that the stop has failed: {error}");
        }
    };
    in_emulated_host(config, &args.allow_path, announce, stop_failed, |emulation| {
        emulation.serve(&inner, &env, listener)
    })
}

/// The daemon inside writes its audit log to its stdout.
fn inner_args(args: &Serve) -> Result<Vec<OsString>> {
    let caps = [
        ("sandboxes", args.max_sandboxes),
        ("branches", args.max_branches),
        ("requests", args.max_requests),
    ];
    let mut inner: Vec<OsString> = vec!["serve".into(), "--inside".into()];
    inner.extend(caps.map(|(name, most)| format!("--max-{name}={most}").into()));
    inner.push(format!("--pool-size={}", args.pool_size).into());
    inner.extend(args.default_ttl_secs.map(|secs| format!("--default-ttl-secs={secs}").into()));
    inner.extend(args.no_auth.then(|| "--no-auth".into()));
    inner.extend(args.kubernetes.then(|| "--kubernetes".into()));
    for dir in &args.allow_path {
        inner.extend(["--allow-path".into(), dir.canonicalize()?.into()]);
    }
    Ok(inner)
}

pub fn emulate(config: &Config, args: Emulate) -> Result<ExitCode> {
    in_emulated_host(
        config,
        &args.allow_path,
        || (),
        |_| (),
        |emulation| emulation.run(args.command),
    )
}

fn in_emulated_host(
    config: &Config,
    allowed: &[PathBuf],
    booted: impl Fn(),
    stop_failed: impl Fn(&str),
    run: impl FnOnce(Emulation<'_>) -> Result<u8, offshoot_emulate::EmulateError>,
) -> Result<ExitCode> {
    ensure!(
        env::var_os(EMULATED).is_none(),
        "this is already the emulated host, and it cannot hold another"
    );
    let memory = Memory::read().context("cannot read the size of memory from /proc/meminfo")?;
    let progress = Progress::default();
    let status = run(Emulation {
        cache: &Cache::new(config.cache.clone()),
        settings: Settings::from_env(memory.total_mib)?,
        home: &config.home,
        allowed,
        progress: &|step| progress.begin(step),
        booted: &|| {
            progress.clear();
            booted();
        },
        stop_failed: &stop_failed,
    });
    Ok(status?.into())
}

pub fn url_of(listener: &TcpListener, serves_tls: bool) -> Result<String> {
    let address = listener.local_addr()?;
    if !address.ip().is_loopback() && !serves_tls {
        eprintln!("warning: without --tls-cert, the token crosses the network in the clear");
    }
    Ok(format!("{}://{address}", if serves_tls { "https" } else { "http" }))
}

pub fn announce(url: &str) {
    eprintln!("Offshoot is listening on {url}");
    if let Err(error) = tell_systemd() {
        eprintln!("warning: cannot tell systemd that the daemon is ready: {error}");
    }
}

/// Ends the wait of `systemctl start`, so that the next command finds the token and the port.
fn tell_systemd() -> std::io::Result<()> {
    let Ok(name) = env::var("NOTIFY_SOCKET") else { return Ok(()) };
    let socket = match name.strip_prefix('@') {
        Some(name) => SocketAddr::from_abstract_name(name),
        None => SocketAddr::from_pathname(&name),
    };
    UnixDatagram::unbound()?.send_to_addr(b"READY=1", &socket?).map(drop)
}

pub fn listen(address: &str, has_token: bool) -> Result<TcpListener> {
    let addresses = std::net::ToSocketAddrs::to_socket_addrs(address);
    let addresses: Vec<_> =
        addresses.with_context(|| format!("--bind {address} is not HOST:PORT"))?.collect();
    let local = addresses.iter().all(|address| address.ip().is_loopback());
    ensure!(
        has_token || local,
        "--no-auth is only for loopback, and {address} is reachable from outside"
    );
    let listener =
        TcpListener::bind(&addresses[..]).with_context(|| format!("cannot listen on {address}"))?;
    rustix::net::listen(&listener, BACKLOG)?;
    Ok(listener)
}

#[tokio::main]
async fn serve_here(
    config: &Config,
    args: &Serve,
    listener: TcpListener,
    secrets: Secrets,
    audit: AuditLog,
    announce: impl Fn(),
) -> Result<ExitCode> {
    log::start()?;
    // An emulated host ends with its daemon.
    let is_lasting = !args.inside;
    let signals = Signals::catch(is_lasting, args.kubernetes)?;
    listener.set_nonblocking(true)?;
    let (listener, tls) = (tokio::net::TcpListener::from_std(listener)?, secrets.identity()?);
    let mut config = args.allow_path.iter().fold(config.clone(), Config::allow_path);
    (config.max_sandboxes, config.max_branches) =
        (args.max_sandboxes as usize, args.max_branches as usize);
    config.pool_size = args.pool_size.into();
    config.default_ttl = args.default_ttl_secs.map(Duration::from_secs);
    config.require_walls = args.require_walls;
    config.lasting = is_lasting;
    config.is_fenced = args.kubernetes;
    config.probe_kvm = args.accel != AccelChoice::Unprobed;
    let runtime = Runtime::start(config).await?;
    let accel = if env::var_os(EMULATED).is_some() { Accel::Emulated } else { Accel::Kvm };
    announce();
    let running = SandboxFilter::default().status(SandboxStatus::Running);
    if let count @ 1.. = runtime.sandboxes_with(running).await?.len() {
        tracing::info!("adopted {count} sandboxes");
    }
    tokio::spawn(log::follow(runtime.subscribe()));
    let status = Cell::new(0);
    let stop = signals.end(&runtime, &status);
    let (token, audit, max_requests, chaos) =
        (secrets.token, Some(audit), args.max_requests, args.chaos);
    Gateway {
        runtime: runtime.clone(),
        token,
        accel,
        tls,
        audit,
        max_requests,
        chaos,
        console: crate::ui::FILES,
    }
    .serve(listener, stop)
    .await;
    // An image may still be building on a thread, which the runtime would wait for.
    std::process::exit(status.get())
}
