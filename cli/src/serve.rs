//! `serve` and `emulate`.

use std::env;
use std::ffi::OsString;
use std::io::stdin;
use std::net::TcpListener;
use std::os::fd::AsFd;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use offshoot::{Config, Runtime};
use offshoot_api::Token;
use offshoot_api::gateway::Gateway;
use offshoot_api::types::Accel;
use offshoot_emulate::Emulation;
use offshoot_image::{Cache, EMULATED};
use tokio::signal::unix::{SignalKind, signal};

use crate::args::{AccelChoice, Emulate, Serve};
use crate::home::{self, Claim};
use crate::progress::Progress;

/// Carries the token to a daemon that another `offshoot` starts.
pub const HANDED_TOKEN: &str = "OFFSHOOT_HANDED_TOKEN";
/// A burst of clients may connect before the first is accepted.
const BACKLOG: i32 = 4096;

pub fn run(config: &Config, args: Serve) -> Result<ExitCode> {
    let config = &args.allow_path.iter().fold(config.clone(), Config::allow_path);
    if args.inside {
        let token =
            (!args.no_auth).then(|| Token::new(&env::var(HANDED_TOKEN).unwrap_or_default()));
        let listener = stdin().as_fd().try_clone_to_owned()?.into();
        return serve_here(config, listener, token.transpose()?, || ());
    }
    if let Some(dir) = args.allow_path.iter().find(|dir| !dir.is_dir()) {
        bail!("--allow-path {} is not a folder", dir.display());
    }
    let mut claim = Claim::take(&config.home)?;
    let token = match (&args.token_file, args.no_auth) {
        (_, true) => None,
        (Some(path), _) => Some(Token::read(path)?),
        (None, _) => Some(match env::var(HANDED_TOKEN) {
            Ok(handed) => Token::new(&handed).context("the token that is set cannot be used")?,
            Err(_) => Token::read_or_create(&config.home.join(home::TOKEN))?,
        }),
    };
    let listener = listen(&args.bind, token.is_some())?;
    let url = format!("http://{}", listener.local_addr()?);
    claim.announce(&url)?;
    let announce = || eprintln!("Offshoot is listening on {url}");

    match (args.accel, (args.accel != AccelChoice::Emulated).then(offshoot::check_kvm)) {
        (_, Some(Ok(()))) => return serve_here(config, listener, token, announce),
        (AccelChoice::Kvm, Some(Err(error))) => {
            bail!("{error}; use --accel auto, or see `offshoot doctor`")
        }
        (_, Some(Err(error))) => eprintln!("Falling back on slow emulation, because {error}."),
        (_, None) => {}
    }

    let mut inner: Vec<OsString> = vec!["serve".into(), "--inside".into()];
    inner.extend(token.is_none().then(|| "--no-auth".into()));
    for dir in &args.allow_path {
        inner.extend(["--allow-path".into(), dir.canonicalize()?.into()]);
    }
    let home = config.home.to_str().context("the home's path is not UTF-8")?;
    let env = [("OFFSHOOT_HOME", home), (HANDED_TOKEN, token.as_ref().map_or("", Token::reveal))];
    in_emulated_host(config, &args.allow_path, announce, |emulation| {
        emulation.serve(&inner, &env, listener)
    })
}

pub fn emulate(config: &Config, args: Emulate) -> Result<ExitCode> {
    in_emulated_host(config, &args.allow_path, || (), |emulation| emulation.run(args.command))
}

fn in_emulated_host(
    config: &Config,
    allowed: &[std::path::PathBuf],
    booted: impl Fn(),
    run: impl FnOnce(Emulation<'_>) -> Result<u8, offshoot_emulate::EmulateError>,
) -> Result<ExitCode> {
    ensure!(
        env::var_os(EMULATED).is_none(),
        "this is already the emulated host, and it cannot hold another"
    );
    let progress = Progress::default();
    let status = run(Emulation {
        cache: &Cache::new(config.cache.clone()),
        home: &config.home,
        allowed,
        progress: &|step| progress.begin(step),
        booted: &|| {
            progress.clear();
            booted();
        },
    });
    Ok(status?.into())
}

fn listen(address: &str, has_token: bool) -> Result<TcpListener> {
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
    listener: TcpListener,
    token: Option<Token>,
    announce: impl Fn(),
) -> Result<ExitCode> {
    tracing_subscriber::fmt().with_writer(std::io::stderr).with_target(false).init();
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    listener.set_nonblocking(true)?;
    let listener = tokio::net::TcpListener::from_std(listener)?;
    let runtime = Runtime::start(config.clone()).await?;
    let accel = if env::var_os(EMULATED).is_some() { Accel::Emulated } else { Accel::Kvm };
    announce();

    let stop = async {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
        runtime.shutdown().await;
    };
    Gateway { runtime: runtime.clone(), token, accel }.serve(listener, stop).await;
    // An image may still be building on a thread, which the runtime would wait for.
    std::process::exit(0)
}
