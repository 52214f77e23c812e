mod merging;
mod model;
mod reclaiming;
mod saved;
mod space;
mod workspaces;
mod writers;

use std::fs;
use std::path::{Path, PathBuf};

use offshoot_store::*;
use proptest::prelude::*;

const PAGES: u64 = 200;
const SIZE: usize = (PAGES * PAGE) as usize;

fn bytes_of(view: &View) -> Vec<u8> {
    let mut bytes = vec![0xEE; (view.map.pages() * PAGE) as usize];
    view.read_at(&mut bytes, 0).unwrap();
    bytes
}

fn with_changes(store: &Store, mut stack: Stack, memory: &[u8]) -> Stack {
    let (draft, file) = store.draft().unwrap();
    let all = vec![Change::Written(0, memory)];
    let extents = write_changes(&file, all, &stack.view().unwrap()).unwrap();
    drop(file);
    stack.push(draft.finish(extents));
    stack.bounded(store).unwrap()
}

fn publish(store: &Store, tag: &str, memory: &Stack) -> Published {
    let contents =
        Contents { memory: memory.clone(), disk: Stack::zeros(1), machine: b"cpu"[..].into() };
    store.publish(&tag.parse().unwrap(), Record::default(), &contents).unwrap()
}

fn files(dir: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let paths = paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] });
    paths.filter(|path| !path.ends_with("lock")).collect()
}

fn tag(text: &str) -> Tag {
    text.parse().unwrap()
}

/// RAM in which each page is filled with one of `bytes`.
fn pages_of(bytes: &[u8]) -> Vec<u8> {
    bytes.iter().flat_map(|&byte| [byte; PAGE as usize]).collect()
}

fn fixture(name: &str) -> tempfile::TempDir {
    let dir = tempfile::tempdir().unwrap();
    let fixture = format!("{}/tests/fixtures/{name}/.", env!("CARGO_MANIFEST_DIR"));
    let copied = std::process::Command::new("cp").args(["-r", &fixture]).arg(dir.path()).status();
    assert!(copied.unwrap().success());
    dir
}

fn open_only_tag(dir: &Path) -> Result<Vec<u8>, StoreError> {
    let (_store, mut listed) = Store::open(dir)?;
    Ok(bytes_of(&listed.remove(0).1?.contents()?.memory.view()?))
}

/// Rounds of writes: an offset, a length and the byte to write.
fn rounds() -> impl Strategy<Value = Vec<Vec<(usize, usize, u8)>>> {
    let write = (0..SIZE, prop_oneof![1..9000usize, 1..200_000usize], 0..3u8);
    prop::collection::vec(prop::collection::vec(write, 0..6), 1..45)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 24, failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_stack_reads_as_the_memory_that_it_was_made_from(rounds in rounds()) {
        let dir = tempfile::tempdir().unwrap();
        let (store, _) = Store::open(dir.path()).unwrap();
        let (mut model, mut stack) = (vec![0; SIZE], Stack::zeros(PAGES));
        for round in rounds {
            for (at, len, byte) in round {
                model[at..SIZE.min(at + len)].fill(byte);
            }
            stack = with_changes(&store, stack, &model);
            let coarse = stack.view().unwrap().coarsened(3, 5).unwrap();
            prop_assert!(coarse.map.runs().len() <= 5 && stack.depth() <= 32);
            prop_assert!(bytes_of(&coarse) == model);
        }
        drop((publish(&store, "last", &stack), store, stack));
        prop_assert!(open_only_tag(dir.path()).unwrap() == model);
    }

    #[test]
    fn frozen_layers_hold_the_disk_as_it_was(rounds in rounds()) {
        let dir = tempfile::tempdir().unwrap();
        let (store, _) = Store::open(dir.path()).unwrap();
        let (mut model, mut stack) = (vec![0; SIZE], Stack::zeros(PAGES));
        let (mut top, file) = store.draft().unwrap();
        let mut disk = PrivateDisk::new(View::zeros(PAGES), file);
        for round in rounds {
            let frozen_before = model.clone();
            for (at, len, byte) in round {
                let part = &mut model[at..SIZE.min(at + len)];
                part.fill(byte);
                disk.write_at(part, at as u64).unwrap();
                let mut rest = vec![0xEE; SIZE - at / 2];
                disk.read_at(&mut rest, at as u64 / 2).unwrap();
                prop_assert!(rest == model[at / 2..]);
            }
            prop_assert!(bytes_of(&stack.view().unwrap()) == frozen_before);
            let (next, file) = store.draft().unwrap();
            if let Frozen::Layer(extents) = disk.freeze(file) {
                stack.push(std::mem::replace(&mut top, next).finish(extents));
            }
        }
        prop_assert!(bytes_of(&stack.view().unwrap()) == model);
        prop_assert!(disk.write_at(&[1, 2], SIZE as u64 - 1).is_err());
        prop_assert!(disk.read_at(&mut [0], u64::MAX).is_err());
    }
}

#[test]
fn a_flipped_bit_in_any_stored_file_is_refused_and_nothing_is_swept() {
    let dir = tempfile::tempdir().unwrap();
    let (store, _) = Store::open(dir.path()).unwrap();
    publish(&store, "a", &with_changes(&store, Stack::zeros(2), &[7; 8192]));
    drop(store);
    let stored = files(dir.path());
    assert_eq!(stored.len(), 4);

    for path in stored {
        let good = fs::read(&path).unwrap();
        for at in (0..good.len()).filter(|at| *at < 64 || at % 61 == 0) {
            let mut bad = good.clone();
            bad[at] ^= 1;
            fs::write(&path, bad).unwrap();
            let error = open_only_tag(dir.path()).unwrap_err().to_string();
            assert!(error.contains(path.to_str().unwrap()), "{error}");
        }
        fs::write(&path, good).unwrap();
    }
    assert_eq!(open_only_tag(dir.path()).unwrap(), [7; 8192]);
}

#[test]
fn pages_that_lie_far_apart_cost_mappings_and_no_copy() {
    let dir = tempfile::tempdir().unwrap();
    let (store, _) = Store::open(dir.path()).unwrap();
    let mut memory = vec![1; SIZE];
    let base = with_changes(&store, Stack::zeros(PAGES), &memory);
    memory.iter_mut().step_by(20 * PAGE as usize).for_each(|byte| *byte = 2);
    let view = with_changes(&store, base, &memory).view().unwrap();

    assert_eq!(view.coarsened(2, 100).unwrap().map, view.map);
    assert_eq!(view.coarsened(2, 18).unwrap().map.runs().len(), 18);
}

#[test]
fn a_store_of_format_1_opens() {
    let dir = fixture("v1");
    assert!(open_only_tag(dir.path()).unwrap() == [[b'a'; 4096], [b'b'; 4096], [0; 4096]].concat());
}

#[test]
fn a_newer_format_asks_for_an_upgrade() {
    let dir = tempfile::tempdir().unwrap();
    fs::create_dir_all(dir.path().join("snapshots/a")).unwrap();
    fs::write(dir.path().join("snapshots/a/manifest"), "offshoot-snapshot 99 0\n").unwrap();
    assert!(matches!(open_only_tag(dir.path()), Err(StoreError::TooNew { found: 99, .. })));
}

#[test]
fn a_layer_lives_as_long_as_a_tag_or_a_stack_needs_it() {
    let dir = tempfile::tempdir().unwrap();
    let (store, _) = Store::open(dir.path()).unwrap();
    let base = with_changes(&store, Stack::zeros(2), &[1; 8192]);
    let tip = with_changes(&store, base.clone(), &[[1; 4096], [2; 4096]].concat());
    let published =
        [("base", publish(&store, "base", &base)), ("tip", publish(&store, "tip", &tip))];
    drop(base);

    for (tag, published) in published {
        store.remove(&tag.parse().unwrap(), Some(&published)).unwrap();
    }
    assert_eq!(files(dir.path()).len(), 4);
    assert_eq!(bytes_of(&tip.view().unwrap())[4095..4097], [1, 2]);
    drop(tip);
    assert_eq!(files(dir.path()), [] as [PathBuf; 0]);
}

#[test]
fn opening_sweeps_what_a_crash_left_and_shuts_out_a_second_user() {
    let dir = tempfile::tempdir().unwrap();
    let (store, _) = Store::open(dir.path()).unwrap();
    std::mem::forget(store.draft().unwrap());
    assert!(matches!(Store::open(dir.path()), Err(StoreError::Locked(_))));
    assert_eq!(files(dir.path()).len(), 1);

    drop(store);
    Store::open(dir.path()).unwrap();
    assert_eq!(files(dir.path()).len(), 0);
}

#[test]
fn an_imported_image_takes_no_space_for_zeros() {
    use std::os::unix::fs::FileExt;
    let dir = tempfile::tempdir().unwrap();
    let (store, _) = Store::open(dir.path()).unwrap();
    let image = tempfile::tempfile().unwrap();
    image.write_all_at(&[0; 1 << 20], 0).unwrap();
    image.write_all_at(b"tail", 16 << 20).unwrap();

    let (draft, file) = store.draft().unwrap();
    let (extents, pages) = import(&file, &image).unwrap();
    let mut stack = Stack::zeros(pages);
    stack.push(draft.finish(extents));

    assert_eq!(file.metadata().unwrap().len(), PAGE);
    assert_eq!(&bytes_of(&stack.view().unwrap())[16 << 20..][..5], b"tail\0");
}

#[test]
fn freed_pages_become_zeros_only_where_the_parent_has_something() {
    let (below, above) = (tempfile::tempfile().unwrap(), tempfile::tempfile().unwrap());
    let (mut view, ones) = (View::zeros(2000), vec![1; 100 * PAGE as usize]);
    let extents = write_changes(&below, vec![Change::Written(0, &ones)], &view).unwrap();
    view.push(below.into(), &extents);

    let changes = vec![Change::Freed(50..2000), Change::Written(0, &ones[..PAGE as usize])];
    let extents = write_changes(&above, changes, &view).unwrap();

    assert_eq!(extents, [Extent { first: 50, count: 50, at: None }]);
    assert_eq!(above.metadata().unwrap().len(), 0);
}
