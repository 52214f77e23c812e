//! The Linux rig: the `python-numpy` guest.

use std::fs::File;
use std::io;
use std::path::PathBuf;

use anyhow::Result;
use offshoot_agent::protocol::{Interpreter, Warm};
use offshoot_image::{Cache, Image, Recipe, Role};
use tempfile::TempDir;

use super::{Part, suspending};
use crate::Options;
use crate::cluster::copies;
use crate::contender::firecracker::{Firecracker, Guest};
use crate::contender::server::Server;
use crate::contender::{Child, Contender};
use crate::daemon::{Daemon, RECIPE, Setup};
use crate::host::Host;
use crate::report::Report;

pub struct Linux<'a> {
    pub options: &'a Options,
    pub daemon: Daemon,
    pub offshoot: Server,
    pub firecracker: Option<Firecracker>,
    other: Option<Server>,
    /// For Firecracker.
    pub guest: Guest,
    /// A folder that the daemon may mount.
    pub mounted: TempDir,
}

pub fn ask_numpy(child: &dyn Child) -> Result<()> {
    child.expect("numpy.zeros(5).tolist()", "[0.0, 0.0, 0.0, 0.0, 0.0]")
}

impl Linux<'_> {
    /// Those whose VMMs are this program's own.
    pub fn local(&self) -> Vec<&dyn Contender> {
        let firecracker = self.firecracker.iter().map(|one| one as &dyn Contender);
        [&self.offshoot as &dyn Contender].into_iter().chain(firecracker).collect()
    }

    pub fn all(&self) -> Vec<&dyn Contender> {
        self.local().into_iter().chain(self.other.iter().map(|one| one as _)).collect()
    }
}

pub fn measure(
    host: &Host,
    options: &Options,
    parts: impl Iterator<Item = Part>,
    report: &mut Report,
) -> Result<()> {
    let (dir, mounted) = (tempfile::tempdir()?, tempfile::tempdir()?);
    let daemon =
        Daemon::with_python(host, Setup::temporary()?.with("--allow-path", mounted.path()))?;
    let guest = same_guest(&daemon, &dir)?;
    let prepare =
        |program: &PathBuf| Firecracker::prepare(program, &guest, None, options.threads.into());
    let other = options.url.as_deref().zip(options.url_tag.as_deref());
    let rig = Linux {
        options,
        offshoot: Server::own(&daemon),
        firecracker: options.firecracker.as_ref().map(prepare).transpose()?,
        other: other.map(|(url, tag)| Server::other(url, options.url_token.clone(), tag)),
        daemon,
        guest,
        mounted,
    };
    // The first children of each fill the host's caches, and Offshoot's pool.
    for contender in rig.all().repeat(2) {
        ask_numpy(&*contender.spawn(1)?.0[0])?;
        contender.settle()?;
    }
    for part in parts {
        match part {
            Part::One => rig.one_child(report),
            Part::Wake => {
                let ask = |child: &dyn Child, _| ask_numpy(child);
                suspending::wake(&rig.offshoot, options.rounds(7), ask, report)
            }
            Part::FanOut => rig.fan_out(report),
            Part::Idle => rig.idle(report),
            Part::Memory => rig.freed_memory(report).and_then(|()| rig.huge_pages(report)),
            Part::Rollout => rig.rollout(report),
            Part::Transfers => rig.transfers(report),
            Part::Diff => rig.diff(report),
            Part::Copy => copies::measure(host, &rig.daemon, report),
            Part::Scale => rig.scale(report),
            Part::Pause => rig.pause(report),
            Part::LargeGuest => rig.large_guest(report),
            Part::Fork => rig.fork(report),
            Part::Chain => rig.chain(report),
            Part::Work => rig.work(report),
            Part::Calls => rig.calls(report),
            Part::Cycles | Part::Gateway | Part::LaterPause | Part::Suspended => {
                unreachable!("only the native rig has {part:?}")
            }
        }?;
    }
    Ok(())
}

/// What the daemon has built its snapshot from.
fn same_guest(daemon: &Daemon, dir: &TempDir) -> Result<Guest> {
    let cache = Cache::new(offshoot::Config::with_home(daemon.home())?.cache);
    let recipe = Recipe::find(RECIPE.as_ref())?;
    let Image { kernel, disk, env, workdir, user, .. } = Image::prepare(&recipe, &cache, &|_| ())?;
    let root = dir.path().join("image.ext4");
    disk.layers.write_to(&root)?;
    let (mut archive, initramfs) = (
        kernel.initramfs(Role::Guest, &[("init", offshoot_payload::AGENT)])?,
        dir.path().join("initramfs"),
    );
    io::Seek::rewind(&mut archive)?;
    io::copy(&mut archive, &mut File::create(&initramfs)?)?;
    let interpreter =
        recipe.interpreter().map(|(language, code)| Interpreter { language, warm_up: code.into() });
    let warm = move || Warm {
        env: env.clone(),
        interpreter: interpreter.clone(),
        cwd: workdir.clone(),
        user: user.clone(),
    };
    Ok(Guest { kernel: kernel.elf(), linux: Some((initramfs, root)), warm: Box::new(warm) })
}
