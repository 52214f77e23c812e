//! One runtime with a warm snapshot for all tests, and short ways to talk to its sandboxes.

use std::collections::BTreeSet;
use std::env;
use std::fs;
use std::ops::Deref;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command as Process, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

use offshoot::{Code, Command, Config, Recipe, Runtime, Sandbox, Snapshot, SpawnOptions, Tag};
use offshoot_api::types::SpawnRequest;
use tempfile::TempDir;

use crate::support::*;

pub const RECIPES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/recipes");
const TEST_SNAPSHOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/test-snapshot");
/// The variables that tell the moved test program where the cached snapshots are.
const CACHED_PYTHON: &str = "OFFSHOOT_TESTS_PYTHON";
const CACHED_TINY: &str = "OFFSHOOT_TESTS_TINY";
/// The variable by which `scripts/test-upgrade` names the folder of the released programs.
pub const RELEASED: &str = "OFFSHOOT_TESTS_RELEASED";

pub struct Rig {
    /// The actors run here, so that they outlive each test's own tokio runtime.
    tokio: tokio::runtime::Runtime,
    pub runtime: Runtime,
    python: Snapshot,
}

pub static RIG: LazyLock<Rig> = LazyLock::new(|| {
    let config = Config::with_home(home().keep()).unwrap().allow_path(DIR.join("allowed"));
    let tokio = tokio::runtime::Runtime::new().unwrap();
    let start = async {
        let runtime = Runtime::start(config).await.unwrap();
        let python = runtime.snapshot(&tag("python")).await.unwrap();
        (runtime, python)
    };
    let (runtime, python) =
        std::thread::scope(|s| s.spawn(|| tokio.block_on(start)).join().unwrap());
    Rig { tokio, runtime, python }
});

/// This run's folder. Every test comes here first, and so gets to a host that is fit for it.
static DIR: LazyLock<PathBuf> = LazyLock::new(|| {
    move_to_a_fit_host();
    // A static is never dropped, so each run clears away the one before.
    let dir =
        env::temp_dir().join(format!("offshoot-tests-{}", rustix::process::getuid().as_raw()));
    for old in fs::read_dir(&dir).into_iter().flatten().flatten() {
        if !old.file_name().to_str().and_then(|pid| pid.parse().ok()).is_some_and(is_alive) {
            fs::remove_dir_all(old.path()).unwrap();
        }
    }
    let dir = dir.join(std::process::id().to_string());
    fs::create_dir_all(dir.join("allowed")).unwrap();
    dir
});

/// A new folder that stays until the next run.
pub fn scratch() -> PathBuf {
    tempfile::tempdir_in(&*DIR).unwrap().keep()
}

/// The tests need KVM, and a network and mounts of their own, with no route out.
fn move_to_a_fit_host() {
    const ISOLATED: &str = "OFFSHOOT_TESTS_ISOLATED";
    if env::var_os(ISOLATED).is_some() {
        stdout_of(Process::new("ip").args(["link", "set", "lo", "up"]));
        return;
    }
    let this = env::current_exe().unwrap();
    // Only long tests use these recipes, whose images take minutes to make.
    if env::args().any(|arg| arg.ends_with("ignored")) {
        let chosen = stdout_of(Process::new(&this).arg("--list").args(env::args_os().skip(1)));
        for (module, recipe) in [
            ("images::", "app"),
            ("linux::", "box"),
            ("network::", "app"),
            ("node::", "node"),
            ("secrets::", "clients"),
        ] {
            if chosen.contains(module) {
                let recipe = Path::new(RECIPES).join(recipe);
                stdout_of(Process::new(program()).args(["build", "--prepare"]).arg(recipe));
            }
        }
    }

    let released = env::var_os(RELEASED).map(PathBuf::from);
    if let Some(released) = &released {
        // The release has cache entries of its own.
        let prepare = ["from-image", &tiny_image(), TINY_RAM, "--prepare"];
        stdout_of(Process::new(released.join("offshoot")).args(prepare));
    }

    let has_kvm = offshoot::check_kvm().is_ok();
    let can_unshare =
        Process::new("unshare").args(["-Urmn", "true"]).status().is_ok_and(|s| s.success());
    let cached = |args: &[&str]| {
        let mut script = Process::new(TEST_SNAPSHOT);
        script.env("OFFSHOOT", program()).args(args).stderr(Stdio::inherit());
        script.env("ACCEL", if has_kvm && !can_unshare { "emulated" } else { "auto" });
        PathBuf::from(stdout_of(&mut script).trim_end())
    };
    let python = cached(&["python", "build", "recipes/python-numpy"]);
    let tiny = cached(&["tiny", "from-image", &tiny_image(), TINY_RAM]);

    let mut mover = Process::new("unshare");
    mover.arg("-Urmn");
    if !has_kvm || !can_unshare {
        mover = Process::new(program());
        mover.env("TMPDIR", "/tmp").arg("emulate");
        let files = [&this, Path::new(program()), Path::new(BUILT_PROGRAM), &python];
        let dirs = files.map(|file| file.parent().unwrap().to_owned());
        for dir in dirs.into_iter().chain(released).collect::<BTreeSet<_>>() {
            mover.arg("--allow-path").arg(dir);
        }
    }
    mover.env(ISOLATED, "1").env(CACHED_PYTHON, python).env(CACHED_TINY, tiny).stdin(Stdio::null());
    panic!("{}", mover.arg("--").arg(this).args(env::args_os().skip(1)).exec());
}

/// A new folder under the runtime's allowed path.
pub fn allowed_dir() -> TempDir {
    tempfile::tempdir_in(DIR.join("allowed")).unwrap()
}

/// A snapshot of one of the tests' own recipes.
pub async fn built(name: &str) -> Snapshot {
    let built =
        RIG.runtime.build(&Recipe::find(Path::new(RECIPES).join(name)).unwrap(), new_tag()).await;
    built.unwrap_or_else(|error| panic!("{error}"))
}

/// Stored files never change, so links to them make a second store.
fn link_store(from: &Path, to: &Path) {
    fs::create_dir_all(to.join("store")).unwrap();
    let parts = ["layers", "snapshots"].map(|part| from.join("store").join(part));
    stdout_of(Process::new("cp").arg("-al").args(parts).arg(to.join("store")));
}

/// A daemon of a user who has no privilege, in a home that is then theirs.
pub fn ordinary_daemon(home: &Path, flags: &[&str]) -> Daemon {
    let mut launcher = in_home("unshare", home);
    // Unless the tests are in a user namespace, which has only the user who started them.
    if outcome(Process::new("find").arg(home).args([
        "-type",
        "d",
        "-exec",
        "chown",
        "1234:1234",
        "{}",
        "+",
    ]))
    .0 == 0
    {
        launcher = in_home("setpriv", home);
        launcher.args(["--reuid=1234", "--regid=1234", "--clear-groups"]);
    } else {
        launcher.args(["--map-user=1234", "--map-group=1234"]);
    }
    launcher.arg(program());
    Daemon::start_by(home, launcher, flags)
}

/// A copy of a cached store, on the file system of the homes that will link to it.
fn template(variable: &str) -> PathBuf {
    let template = scratch();
    let store = Path::new(&env::var_os(variable).unwrap()).join("store");
    stdout_of(Process::new("cp").arg("-r").args([&store, &template]));
    template
}

fn home_from(template: &Path) -> TempDir {
    let home = tempfile::tempdir_in(&*DIR).unwrap();
    link_store(template, home.path());
    home
}

/// A home of its own that has the snapshot `python`.
pub fn home() -> TempDir {
    static TEMPLATE: LazyLock<PathBuf> = LazyLock::new(|| template(CACHED_PYTHON));
    home_from(&TEMPLATE)
}

/// A home of its own that has the snapshot `tiny`, which is quick to copy.
pub fn tiny_home() -> TempDir {
    static TEMPLATE: LazyLock<PathBuf> = LazyLock::new(|| template(CACHED_TINY));
    home_from(&TEMPLATE)
}

pub fn python() -> Snapshot {
    RIG.python.clone()
}

/// The Python recipe on another machine. Its root is the same, so the cache has it.
pub async fn python_on(vcpus: u8, memory_mib: u32) -> Snapshot {
    let text = include_str!("../../../recipes/python-numpy/recipe.toml")
        .replace("vcpus = 1", &format!("vcpus = {vcpus}"))
        .replace("memory_mib = 512", &format!("memory_mib = {memory_mib}"));
    let built = RIG.runtime.build(&Recipe::parse(&text).unwrap(), new_tag()).await;
    built.unwrap_or_else(|error| panic!("{error}"))
}

/// A figure of a process's `status` file.
pub fn status_kib(pid: u32, name: &str) -> u64 {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let (_, rest) = status.split_once(&format!("{name}:")).unwrap();
    rest.split_whitespace().next().unwrap().parse().unwrap()
}

pub fn tag(text: &str) -> Tag {
    text.parse().unwrap()
}

pub fn new_tag() -> Tag {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    tag(&format!("test-{}", NEXT.fetch_add(1, Ordering::Relaxed)))
}

pub trait Spawn {
    async fn spawn_many(&self, count: usize) -> Vec<Guest>;

    async fn spawn_as(&self, options: SpawnOptions) -> Guest;

    async fn spawn_one(&self) -> Guest {
        self.spawn_many(1).await.remove(0)
    }
}

impl Spawn for Snapshot {
    async fn spawn_many(&self, count: usize) -> Vec<Guest> {
        self.spawn(count).await.unwrap().into_iter().map(Guest).collect()
    }

    async fn spawn_as(&self, options: SpawnOptions) -> Guest {
        Guest(self.spawn_with(1, options).await.unwrap().remove(0))
    }
}

/// A sandbox that is killed at the end of its test.
pub struct Guest(pub Sandbox);

impl Guest {
    /// The output of a script, which must succeed.
    pub async fn sh(&self, script: &str) -> String {
        let output = self.exec(Command::shell(script).timeout(PATIENCE)).await.unwrap();
        assert_eq!(output.exit_code, 0, "{script}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// The result of code, which must not raise.
    pub async fn py(&self, code: &str) -> String {
        let done = self.eval(Code::new(code).timeout(PATIENCE)).await.unwrap();
        assert_eq!(done.error, None, "{code}: {}", String::from_utf8_lossy(&done.stderr));
        done.result.unwrap_or_default()
    }

    /// Waits until work in the guest has made a file.
    pub async fn await_file(&self, path: &str) {
        self.sh(&format!("until test -e {path}; do sleep 0.1; done")).await;
    }

    pub async fn fork_many(&self, count: usize) -> Vec<Guest> {
        self.fork(count).await.unwrap().into_iter().map(Guest).collect()
    }

    pub async fn fork_one(&self) -> Guest {
        self.fork_many(1).await.remove(0)
    }

    pub async fn fork_as(&self, options: SpawnOptions) -> Guest {
        Guest(self.fork_with(1, options).await.unwrap().remove(0))
    }

    pub async fn branch_new(&self) -> Snapshot {
        self.branch(new_tag()).await.unwrap()
    }
}

impl Deref for Guest {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.0
    }
}

impl Drop for Guest {
    fn drop(&mut self) {
        let sandbox = self.0.clone();
        RIG.tokio.spawn(async move { sandbox.kill().await });
    }
}

/// The same short ways, over HTTP.
impl Daemon {
    pub fn spawn(&self, tag: &str, count: usize) -> Vec<String> {
        let spawned = self.client.spawn(&SpawnRequest::new(Some(tag), count)).unwrap();
        spawned.into_iter().map(|sandbox| sandbox.id).collect()
    }

    pub fn spawn_one(&self, tag: &str) -> String {
        self.spawn(tag, 1).remove(0)
    }

    pub fn py(&self, id: &str, code: &str) -> String {
        let reply = self.client.eval(id, code, PATIENCE.as_secs()).unwrap();
        assert_eq!(reply.error, None, "{code}");
        reply.result.unwrap_or_default()
    }

    /// A request with a JSON body. Gives the status, and the reply as text.
    pub fn ask(&self, request: &str, body: &str) -> (u16, String) {
        let (method, path) = request.split_once(' ').unwrap();
        let (status, reply) =
            self.client.send(method, path, "application/json", body.as_bytes()).unwrap();
        (status, String::from_utf8(reply).unwrap())
    }

    /// Expects this status, and an error that names the cause.
    #[track_caller]
    pub fn refuses(&self, request: &str, body: &str, status: u16, cause: &str) {
        let reply = self.ask(request, body);
        assert!(
            reply.0 == status && reply.1.starts_with(r#"{"error":"#) && reply.1.contains(cause),
            "{request} {body}: {reply:?}"
        );
    }

    /// The most memory that it has had, in MiB.
    pub fn peak_mib(&self) -> u64 {
        status_kib(self.process.id(), "VmHWM") >> 10
    }

    pub fn tags(&self) -> Vec<String> {
        self.client.snapshots().unwrap().into_iter().map(|snapshot| snapshot.tag).collect()
    }

    pub fn stored_files(&self) -> Vec<String> {
        let dirs = ["store", "running", "sandboxes"].into_iter();
        let dirs = dirs.filter(|dir| self.home.join(dir).exists());
        let mut find = Process::new("find");
        let listed = stdout_of(find.args(dirs).args(["-mindepth", "1"]).current_dir(&self.home));
        let mut files: Vec<_> = listed.lines().map(String::from).collect();
        files.sort();
        files
    }
}
