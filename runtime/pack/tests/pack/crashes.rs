//! Each write to a store, killed at each step, and with the disk full at each step.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs};

use offshoot_pack::{Incoming, Outgoing, PackError};
use offshoot_store::*;

use crate::rig::*;
use crate::tracer::{self, Fault};

/// With this set, a test's program is its own victim, and works on the store that it names.
const VICTIM: &str = "OFFSHOOT_TEST_STORE";
const FAILED: i32 = 28;

type Operation = fn(&Store, &Published) -> Result<(), PackError>;
type State = BTreeMap<Tag, [Vec<u8>; 3]>;

/// Two tags that share a layer.
fn prepared() -> tempfile::TempDir {
    let host = Host::new();
    let base = stack(&host.store, Stack::zeros(2), &[&pages_of(&[1, 1])]);
    host.publish("tip", stack(&host.store, base.clone(), &[&pages_of(&[1, 2])]), Stack::zeros(1));
    host.publish("base", base, Stack::zeros(1));
    host.dir
}

/// Opens the store, and checks that all in it is whole and that nothing else is left.
fn state(dir: &Path) -> State {
    let (store, listed) = Store::open(dir).unwrap();
    let tags = listed.into_iter().map(|(tag, snapshot)| (tag, bytes_of(&snapshot.unwrap())));
    let state = tags.collect();

    let named: HashSet<_> = store.layers().iter().map(|layer| layer.id().to_string()).collect();
    for path in files(&dir.join("layers")) {
        assert!(named.contains(path.file_stem().unwrap().to_str().unwrap()), "{path:?} is left");
    }
    assert_eq!(fs::read_dir(dir.join("staging")).unwrap().count(), 0);
    state
}

fn carry_out(dir: &Path, operation: Operation) -> Result<(), PackError> {
    let (store, mut listed) = Store::open(dir)?;
    let base = listed.remove(0).1?;
    drop(listed);
    operation(&store, &base)
}

/// `name` is the calling test's. `undone` says that a single failed call must change nothing.
fn survives_every_fault(name: &str, undone: bool, operation: Operation) {
    if let Some(dir) = env::var_os(VICTIM) {
        let error = carry_out(dir.as_ref(), operation).err().map(|error| error.to_string());
        assert!(error.as_ref().is_none_or(|error| error.contains("No space left")), "{error:?}");
        std::process::exit(error.map_or(0, |_| FAILED));
    }
    let dir = prepared();
    let before = state(dir.path());
    carry_out(dir.path(), operation).unwrap();
    let after = state(dir.path());

    for fault in [Fault::Kill, Fault::FullOnce, Fault::FullForGood] {
        for at in 0.. {
            let (dir, mut command) = (prepared(), Command::new(env::current_exe().unwrap()));
            command.args(["--exact", &format!("crashes::{name}")]);
            command.env(VICTIM, dir.path()).stdout(Stdio::null());

            let (struck, code) = tracer::run(command, fault, at);

            let now = state(dir.path());
            let sound = match code {
                Some(0) => now == after,
                Some(FAILED) if undone && fault == Fault::FullOnce => now == before,
                Some(FAILED) | None => now == before || now == after,
                Some(_) => false,
            };
            assert!(sound, "{fault:?} at call {at} ended with {code:?}");
            if !struck {
                // Opening the store takes six calls.
                assert!(at > 6 && code == Some(0), "{at} calls, then {code:?}");
                break;
            }
            if now == before {
                carry_out(dir.path(), operation).unwrap();
                assert!(state(dir.path()) == after, "no good retry after {fault:?} at call {at}");
            }
        }
    }
}

fn branch(store: &Store, base: &Published) -> Result<Contents, PackError> {
    let (mut contents, (draft, file), pages) =
        (base.contents()?, store.draft()?, pages_of(&[3, 0]));
    let extents = write_changes(&file, vec![Change::Written(0, &pages)], &contents.memory.view()?);
    let extents = extents.map_err(|error| PackError::Io { action: "write".into(), error })?;
    contents.memory.push(draft.finish(extents));
    Ok(contents)
}

#[test]
fn publishing() {
    survives_every_fault("publishing", true, |store, base| {
        Ok(store.publish(&tag("new"), record(), &branch(store, base)?).map(drop)?)
    });
}

#[test]
fn replacing_with_a_compaction() {
    survives_every_fault("replacing_with_a_compaction", true, |store, base| {
        let contents = branch(store, base)?;
        let contents = Contents { memory: contents.memory.compacted(store)?, ..contents };
        Ok(store.replace(&tag("tip"), record(), &contents).map(drop)?)
    });
}

#[test]
fn removing() {
    survives_every_fault("removing", false, |store, _| Ok(store.remove(&tag("tip"), None)?));
}

#[test]
fn unpacking_over_a_tag() {
    survives_every_fault("unpacking_over_a_tag", true, |store, _| {
        let pack = Incoming::open(&include_bytes!("../fixtures/v1.pack")[..])?.read(store)?;
        Ok(store.replace(&tag("tip"), pack.record, &pack.contents).map(drop)?)
    });
}

#[test]
fn packing() {
    survives_every_fault("packing", true, |store, base| {
        let (contents, mut pack) = (base.contents()?, Vec::new());
        let outgoing = Outgoing::prepare(store, &tag("base"), &base.record, &contents);
        outgoing.and_then(|outgoing| outgoing.write(&mut pack)).expect("a pack needs no room");
        Incoming::open(&pack[..])?.read(store).map(drop)
    });
}
