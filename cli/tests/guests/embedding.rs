//! The library in a program of its user's.

use std::time::Duration;

use offshoot::ractor::{Actor, ActorProcessingErr, ActorRef};
use offshoot::{Command, Config, Event, Runtime, SandboxStatus, SpawnOptions};

use crate::rig::*;
use crate::support::*;

#[tokio::test(flavor = "multi_thread")]
async fn a_ttl_or_dropping_the_runtime_ends_a_sandbox() {
    let home = home();
    let runtime = Runtime::start(Config::with_home(home.path()).unwrap()).await.unwrap();
    let snapshot = runtime.snapshot(&tag("python")).await.unwrap();
    let brief =
        snapshot.spawn_with(1, SpawnOptions::default().ttl(Duration::from_secs(1))).await.unwrap();
    let lasting = snapshot.spawn(1).await.unwrap().remove(0);
    let pid = lasting.info().pid.unwrap();

    eventually("its ttl has passed", || brief[0].info().status == SandboxStatus::Killed);
    assert!(lasting.ping().await.unwrap().numpy_version.is_some());
    drop(runtime);

    eventually("its VMM has ended", || !is_alive(pid));
}

struct Harness;

impl Actor for Harness {
    type Msg = ();
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<()>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(())
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_second_runtime_reports_its_events_and_ends_with_its_own_supervisor() {
    let (home, bystander) = (tiny_home(), python().spawn_one().await);
    let (harness, _) = Actor::spawn(None, Harness, ()).await.unwrap();
    let runtime =
        Runtime::start_linked(Config::with_home(home.path()).unwrap(), harness.get_cell())
            .await
            .unwrap();
    let mut events = runtime.subscribe();
    let [first, second] =
        <[_; 2]>::try_from(runtime.snapshot(&tag("tiny")).await.unwrap().spawn(2).await.unwrap())
            .unwrap();
    assert_eq!(first.exec(Command::new(["echo", "a"])).await.unwrap().stdout, b"a\n");
    first.branch(tag("next")).await.unwrap().delete().await.unwrap();
    first.kill().await.unwrap();

    let seen: Vec<_> = std::iter::from_fn(|| events.try_next()).collect();
    assert!(
        matches!(
            seen[..3],
            [Event::SandboxStarted { .. }, Event::SandboxStarted { .. }, Event::Branched { .. }]
        ),
        "{seen:?}"
    );
    assert_eq!(
        seen[3..],
        [
            Event::SnapshotReady(tag("next")),
            Event::SnapshotDeleted(tag("next")),
            Event::SandboxEnded(first.id().clone())
        ]
    );

    let pid = second.info().pid.unwrap();
    harness.stop(None);
    eventually("its VMM has ended", || !is_alive(pid));
    assert_eq!(bystander.py("1 + 1").await, "2");
}

/// The test program runs itself again, as the program that is killed.
#[tokio::test]
async fn killing_the_program_ends_its_sandboxes() {
    const HOME: &str = "OFFSHOOT_TESTS_DOOMED_HOME";
    if let Some(home) = std::env::var_os(HOME) {
        let runtime = Runtime::start(Config::with_home(home).unwrap()).await.unwrap();
        let sandbox =
            runtime.snapshot(&tag("tiny")).await.unwrap().spawn(1).await.unwrap().remove(0);
        eprintln!("{}", sandbox.info().pid.unwrap());
        signal(std::process::id(), rustix::process::Signal::KILL);
    }
    let (home, mut program) =
        (tiny_home(), std::process::Command::new(std::env::current_exe().unwrap()));
    let output = program
        .args(["--nocapture", "killing_the_program_ends_its_sandboxes"])
        .env(HOME, home.path())
        .output()
        .unwrap();
    let pid = String::from_utf8(output.stderr).unwrap().trim().parse().unwrap();
    assert_eq!(output.status.code(), None);
    eventually("its VMM has ended", || !is_alive(pid));
}
