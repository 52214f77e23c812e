//! `doctor --self-test`: boots a guest, branches it under load, restores it, and checks what survived.
//!
//! The guest's root is empty. Its agent is also the load, and checks its own work.

use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::net::TcpListener;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use offshoot::{Config, Cpu};
use offshoot_api::client::Client;
use offshoot_api::types::{BootRequest, BranchRequest, ExecRequest, Network, SpawnRequest};
use offshoot_image::{Cache, Kernel, make_ext4};

use super::own_daemon::OwnDaemon;
use super::{Check, Status};
use crate::interrupt::OnInterrupt;
use crate::print::time;
use crate::progress::Progress;
use crate::{home, stop};

const KINDS: [&str; 5] = ["memory", "disk", "timers", "floating point", "link"];
const VCPUS: u8 = 2;
const MEMORY_MIB: u32 = 128;
const DISK_MIB: u64 = 64;
const GENERATIONS: usize = 3;
/// Only a hang takes this long.
const CALL_LIMIT_SECS: u64 = 120;
const SHOWN_LOG_LINES: usize = 15;
/// How a guest knows the host's loopback.
const HOST_ADDRESS: &str = "10.42.0.1";
const GREETING: &str = "hello from the host";
const REPORT_IT: &str = "report this as a bug, with all of this output";

pub fn run(config: &Config, cpu: Cpu) -> Vec<Check> {
    let mut checks = Vec::new();
    if let Err(error) = in_own_home(config, cpu, &mut checks) {
        checks.push(Check::lacking("self-test", Status::Fail, format!("{error:#}"), REPORT_IT));
    }
    checks
}

fn in_own_home(config: &Config, cpu: Cpu, checks: &mut Vec<Check>) -> Result<()> {
    // Inside the real home, so that the test meets the same file system.
    home::create(&config.home)?;
    let dir = tempfile::tempdir_in(&config.home).context("cannot write in the home")?;
    let (files, home) = (dir.path().join("files"), dir.path().join("home"));
    let undone = (dir.path().to_owned(), home.clone());
    let _undo = OnInterrupt::new(move || {
        let _ = stop::interrupt(&undone.1);
        let _ = fs::remove_dir_all(undone.0);
    });

    let progress = Progress::default();
    let request = prepare(&Cache::new(config.cache.clone()), &files, cpu, &progress)?;
    progress.begin("Starting a daemon for the self-test");
    let mut daemon = OwnDaemon::start(&home, &files)?;
    let tested = daemon.connect().and_then(|client| {
        let port = greet_callers()?;
        let mut test = Test { client, port, checks, faults: BTreeMap::new(), guests_checked: 0 };
        let finished = test.branch_and_restore(&request, &progress);
        test.report(finished.is_ok());
        finished
    });
    tested.map_err(|error| anyhow!("{error:#}\nThe daemon's log ends:\n{}", end_of(&daemon.log())))
}

fn prepare(cache: &Cache, files: &Path, cpu: Cpu, progress: &Progress) -> Result<BootRequest> {
    let (kernel, root) = (files.join("kernel"), files.join("root"));
    fs::create_dir(files)?;
    let fetched = Kernel::fetch(cache, &|step| progress.begin(step))?;
    fs::copy(fetched.elf(), &kernel).context("cannot copy the guest's kernel")?;
    make_ext4(cache, &root, DISK_MIB, None, &|step| progress.begin(step))?;
    Ok(BootRequest {
        tag: "booted".into(),
        kernel: kernel.display().to_string(),
        rootfs: root.display().to_string(),
        vcpus: Some(VCPUS),
        memory_mib: Some(MEMORY_MIB),
        cpu: Some(cpu.to_string()),
        ..BootRequest::default()
    })
}

/// Starts the only server that the guests may reach, and returns its port on the loopback.
fn greet_callers() -> Result<u16> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let port = listener.local_addr()?.port();
    std::thread::spawn(move || {
        for mut caller in listener.incoming().flatten() {
            let _ = caller.write_all(GREETING.as_bytes());
        }
    });
    Ok(port)
}

struct Test<'a> {
    client: Client,
    port: u16,
    checks: &'a mut Vec<Check>,
    /// The first fault of each kind.
    faults: BTreeMap<&'static str, String>,
    guests_checked: usize,
}

impl Test<'_> {
    fn branch_and_restore(&mut self, boot: &BootRequest, progress: &Progress) -> Result<()> {
        progress.begin("Booting a guest");
        let asked = Instant::now();
        self.client.boot(boot).context("cannot boot a guest")?;
        let detail =
            format!("a guest with {VCPUS} vCPUs was booted and saved in {}", time(asked.elapsed()));
        self.checks.push(Check::ok("boot", detail));

        progress.begin("Branching and restoring it under load");
        let mut source = self.spawn(&boot.tag)?;
        self.call(&source, &["start"])?;
        self.check(&source, "the first guest")?;
        let (mut pauses, mut restores) = (Vec::new(), Vec::new());
        for generation in 1..=GENERATIONS {
            // A guest's later BRANCHes find its changes in another way than its first.
            if generation > 1 {
                let earlier = BranchRequest::new(Some(&format!("earlier-{generation}")), true);
                self.client.branch(&source, &earlier).context("cannot BRANCH")?;
            }
            let request = BranchRequest::new(Some(&format!("branch-{generation}")), true);
            let branch = self.client.branch(&source, &request).context("cannot BRANCH")?;
            pauses.extend(branch.pause_us.map(|us| time(Duration::from_micros(us))));
            let asked = Instant::now();
            let child = self.spawn(&branch.tag)?;
            restores.push(time(asked.elapsed()));
            self.check(&child, &format!("the child of BRANCH {generation}"))?;
            self.check(&source, &format!("the source of BRANCH {generation}"))?;
            self.client.kill(&std::mem::replace(&mut source, child))?;
        }
        self.checks.push(Check::ok("branch", format!("the pauses took {}", pauses.join(", "))));

        self.client.suspend(&source).context("cannot suspend")?;
        self.client.resume(&source).context("cannot resume")?;
        self.check(&source, "a guest that was suspended and resumed")?;
        self.checks
            .push(Check::ok("restore", format!("the children ran after {}", restores.join(", "))));
        Ok(())
    }

    fn spawn(&self, tag: &str) -> Result<String> {
        let allow = Some(vec![format!("127.0.0.1:{}", self.port)]);
        let network = Some(Network { allow, ..Network::default() });
        let spawned =
            self.client.spawn(&SpawnRequest { network, ..SpawnRequest::new(Some(tag), 1) });
        Ok(spawned.context("cannot restore a guest")?.remove(0).id)
    }

    fn check(&mut self, id: &str, role: &str) -> Result<()> {
        let report = self.call(id, &["check"]).with_context(|| format!("{role} gave no report"))?;
        let link = match self.call(id, &["fetch", &format!("{HOST_ADDRESS}:{}", self.port)]) {
            Ok(heard) if heard == GREETING => String::new(),
            Ok(heard) => format!("it heard {heard:?} from the host"),
            Err(error) => error.to_string(),
        };
        let lines = report.lines().filter_map(|line| line.split_once('\t'));
        let found: BTreeMap<_, _> = lines.chain([("link", link.as_str())]).collect();
        for kind in KINDS {
            let fault = found.get(kind).unwrap_or(&"its report is incomplete");
            if !fault.is_empty() {
                self.faults.entry(kind).or_insert_with(|| format!("in {role}: {fault}"));
            }
        }
        self.guests_checked += 1;
        Ok(())
    }

    fn call(&self, id: &str, args: &[&str]) -> Result<String> {
        let args =
            ["/proc/1/exe", "self-test"].iter().chain(args).map(ToString::to_string).collect();
        let request = ExecRequest { timeout_secs: Some(CALL_LIMIT_SECS), ..ExecRequest::new(args) };
        let output = self.client.exec(id, &request).map_err(Into::into).and_then(|reply| {
            ensure!(reply.exit_code == 0, "status {}, {}", reply.exit_code, reply.stderr.trim());
            Ok(reply.stdout)
        });
        output.map_err(|error| {
            let console = self.client.logs(id).unwrap_or_default();
            anyhow!(
                "{error}\nThe guest's console ends:\n{}",
                end_of(&String::from_utf8_lossy(&console))
            )
        })
    }

    /// A test that was cut short has shown nothing to be right.
    fn report(mut self, is_finished: bool) {
        for kind in KINDS {
            self.checks.extend(match self.faults.remove(kind) {
                Some(fault) => Some(Check::lacking(kind, Status::Fail, fault, REPORT_IT)),
                None => is_finished.then(|| {
                    Check::ok(kind, format!("right in all {} checks", self.guests_checked))
                }),
            });
        }
    }
}

/// Indented, and with no control character of a guest's left to act on the terminal.
fn end_of(log: &str) -> String {
    let lines: Vec<_> = log.lines().collect();
    let shown = lines[lines.len().saturating_sub(SHOWN_LOG_LINES)..].iter();
    shown
        .map(|line| format!("    {}", line.replace(char::is_control, " ")))
        .collect::<Vec<_>>()
        .join("\n")
}
