//! A runtime on a home whose sandboxes are all suspended. None is woken, so no guest runs.

use std::fs;
use std::path::Path;
use std::time::Duration;

use offshoot::{
    Config, Dependents, EndReason, Error, Event, Runtime, SandboxFilter, SandboxStatus,
    SandboxUpdate, Tag, WorkspaceStatus,
};
use offshoot_store::{Change, Contents, Record, Stack, Store, write_changes};
use tempfile::TempDir;

const PAUSED: &str = "sb-6b332621-0005";

fn tag(text: &str) -> Tag {
    text.parse().unwrap()
}

/// Leaves the suspended workspace `a` and a paused E2B sandbox as the first release kept them.
fn write_released_state(home: &Path) {
    let (mut store, _) = Store::open_unswept(&home.join("store")).unwrap();
    store.keep_found_layers();
    let store = store.sweep().unwrap();
    for name in ["ws-a-state".into(), format!("e2b-paused-{PAUSED}")] {
        let (mut memory, (draft, file)) = (Stack::zeros(1), store.draft().unwrap());
        let (page, zeros) = (vec![Change::Written(0, &[7; 4096])], memory.view().unwrap());
        memory.push(draft.finish(write_changes(&file, page, &zeros).unwrap()));
        let contents = Contents { memory, disk: Stack::zeros(1), machine: b"cpu"[..].into() };
        let description = Some("State of workspace ws-sb-6b332621-0002".into());
        let settings = serde_json::json!({ "egress": "none" });
        let record = Record { description, settings, agent_protocol: 1, ..Record::default() };
        store.publish(&tag(&name), record, &contents).unwrap();
    }
    for (path, bytes) in [
        ("store/workspaces/a", &include_bytes!("fixtures/workspace-v1")[..]),
        ("e2b/paused.json", include_bytes!("fixtures/e2b-v1.json")),
    ] {
        fs::create_dir_all(home.join(path).parent().unwrap()).unwrap();
        fs::write(home.join(path), bytes).unwrap();
    }
}

fn released_home() -> TempDir {
    let home = tempfile::tempdir().unwrap();
    write_released_state(home.path());
    home
}

async fn start(home: &TempDir) -> Runtime {
    Runtime::start(Config::with_home(home.path()).unwrap()).await.unwrap()
}

fn count(home: &TempDir, dir: &str) -> usize {
    fs::read_dir(home.path().join(dir)).unwrap().count()
}

#[tokio::test]
async fn a_released_home_is_imported_once_even_if_the_first_import_was_cut_off() {
    let home = released_home();
    let mut seen = Vec::new();
    for _ in 0..2 {
        let runtime = start(&home).await;
        let suspended = SandboxFilter::default().status(SandboxStatus::Suspended);
        let all = runtime.sandboxes_with(suspended).await.unwrap();
        assert!(all.iter().all(|sandbox| sandbox.info().egress == offshoot::Egress::None));
        seen.push(all.iter().map(|sandbox| sandbox.id().clone()).collect::<Vec<_>>());
        let workspace = runtime.workspace(&tag("a")).await.unwrap().info();
        assert_eq!(workspace.status, WorkspaceStatus::Suspended);
        assert_eq!(workspace.state_tag, Some(tag("ws-a-state")));
        assert!(runtime.sandboxes().await.unwrap().is_empty());
        runtime.shutdown().await;
        assert_eq!((count(&home, "store/snapshots"), count(&home, "store/workspaces")), (0, 0));

        write_released_state(home.path());
    }
    assert!(seen[0].len() == 2 && seen[0] == seen[1]);
}

#[tokio::test]
async fn no_verb_on_a_tag_and_no_kill_harms_a_suspended_workspace() {
    let home = released_home();
    let runtime = start(&home).await;
    let state = runtime.snapshot(&tag("ws-a-state")).await.unwrap();
    let paused = runtime.snapshot(&tag(&format!("e2b-paused-{PAUSED}"))).await.unwrap();

    assert!(matches!(paused.compact(state.tag()).await, Err(Error::HoldsWorkspace { .. })));
    assert!(matches!(state.delete().await, Err(Error::HoldsWorkspace { .. })));
    assert!(matches!(paused.delete().await, Err(Error::HoldsSandbox { .. })));
    state.delete_with(Dependents::Keep).await.unwrap();
    for sandbox in runtime.all_sandboxes().await.unwrap() {
        sandbox.kill().await.unwrap();
    }
    runtime.shutdown().await;

    let runtime = start(&home).await;
    let [sandbox] = &runtime.all_sandboxes().await.unwrap()[..] else { panic!("one is left") };
    assert!(runtime.snapshots().await.unwrap().is_empty());
    sandbox.branch(tag("copy")).await.unwrap().delete().await.unwrap();
    runtime.workspace(&tag("a")).await.unwrap().delete().await.unwrap();
    runtime.shutdown().await;
    assert_eq!((count(&home, "store/layers"), count(&home, "sandboxes")), (0, 0));
}

#[tokio::test]
async fn a_suspended_sandbox_outlives_its_actors_crash_and_ends_at_its_deadline() {
    let home = released_home();
    let runtime = start(&home).await;
    let paused = runtime.sandbox(&PAUSED.into()).await.unwrap();
    let mut events = runtime.subscribe();
    // There are two snapshots, and each sandbox counts for itself and for its link.
    (0..6).for_each(|pick| runtime.crash_an_actor(pick));
    while runtime.crashes() < 4 {
        tokio::task::yield_now().await;
    }
    assert!(!paused.suspend().await.unwrap());

    paused.update(SandboxUpdate::default().retention(Some(Duration::ZERO))).await.unwrap();

    while let Some(record) = events.next_record().await {
        if record.event == Event::SandboxEnded(PAUSED.into()) {
            return assert_eq!(record.end_reason, Some(EndReason::Expired));
        }
    }
    panic!("the runtime ended first");
}

#[tokio::test]
async fn a_record_that_cannot_be_read_fails_the_start_and_costs_nothing() {
    let home = released_home();
    let (folder, aside) = (home.path().join("e2b"), home.path().join("aside"));
    fs::rename(&folder, &aside).unwrap();
    fs::write(&folder, "").unwrap();

    let error = Runtime::start(Config::with_home(home.path()).unwrap()).await.unwrap_err();

    assert!(error.to_string().contains("cannot list"), "{error}");
    fs::remove_file(&folder).unwrap();
    fs::rename(&aside, &folder).unwrap();
    assert_eq!(start(&home).await.all_sandboxes().await.unwrap().len(), 2);
}
