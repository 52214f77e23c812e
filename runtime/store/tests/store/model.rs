//! Random lives of a store, against plain bytes.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::AtomicBool;

use proptest::test_runner::RngSeed;

use super::*;

const PAGES: u64 = 96;
const SIZE: usize = (PAGES * PAGE) as usize;

#[derive(Debug, Clone)]
enum Step {
    WriteRam(Span, u8),
    WriteDisk(Span, u8),
    Discard(Span),
    WriteZeroes(Span),
    /// Under this tag, in place of what is there.
    Branch(Tag),
    /// Many small BRANCHes without a tag, so that the stacks grow deep.
    Forks(Vec<(Span, u8)>),
    StartFrom(Tag),
    Delete(Tag),
    Compact(Tag, Tag),
    Merge,
    Adopt,
    /// With or without the running sandbox.
    Reopen(bool),
}

type Span = std::ops::Range<usize>;

fn step() -> impl Strategy<Value = Step> {
    let span = || {
        let len = prop_oneof![3 => 0..9000usize, 1 => 0..200_000usize];
        (0..SIZE, len).prop_map(|(at, len)| at..SIZE.min(at + len))
    };
    let name = || prop::sample::select(["a", "b", "c", "d"].map(tag).to_vec());
    prop_oneof![
        4 => (span(), 0..4u8).prop_map(|(span, byte)| Step::WriteRam(span, byte)),
        4 => (span(), 0..4u8).prop_map(|(span, byte)| Step::WriteDisk(span, byte)),
        2 => span().prop_map(Step::Discard),
        2 => span().prop_map(Step::WriteZeroes),
        4 => name().prop_map(Step::Branch),
        2 => prop::collection::vec((span(), 0..4u8), 5..20).prop_map(Step::Forks),
        1 => name().prop_map(Step::StartFrom),
        2 => name().prop_map(Step::Delete),
        2 => (name(), name()).prop_map(|(from, to)| Step::Compact(from, to)),
        2 => Just(Step::Merge),
        2 => Just(Step::Adopt),
        2 => prop::bool::weighted(0.8).prop_map(Step::Reopen),
    ]
}

#[derive(Clone, PartialEq)]
struct Bytes {
    ram: Vec<u8>,
    disk: Vec<u8>,
}

struct Sandbox {
    bytes: Bytes,
    memory: Stack,
    lower: Stack,
    top: Draft,
    disk: PrivateDisk,
}

impl Sandbox {
    fn new(store: &Store, memory: Stack, lower: Stack, bytes: Bytes) -> Self {
        let (top, file) = store.draft().unwrap();
        Self { disk: PrivateDisk::new(lower.view().unwrap(), file), bytes, memory, lower, top }
    }

    fn blank(store: &Store) -> Self {
        let bytes = Bytes { ram: vec![0; SIZE], disk: vec![0; SIZE] };
        Self::new(store, Stack::zeros(PAGES), Stack::zeros(PAGES), bytes)
    }

    fn write(&mut self, span: Span, byte: u8) {
        self.bytes.disk[span.clone()].fill(byte);
        self.disk.write_at(&self.bytes.disk[span.clone()], span.start as u64).unwrap();
    }

    fn branch(&mut self, store: &Store) -> Contents {
        self.memory = with_changes(store, self.memory.clone(), &self.bytes.ram);
        let (next, file) = store.draft().unwrap();
        if let Frozen::Layer(extents) = self.disk.freeze(file) {
            self.lower.push(std::mem::replace(&mut self.top, next).finish(extents));
        }
        self.lower = self.lower.clone().bounded(store).unwrap();
        self.disk.rebase(self.lower.view().unwrap());
        Contents { memory: self.memory.clone(), disk: self.lower.clone(), machine: [].into() }
    }
}

/// Gives how many merges were adopted.
fn live(dir: &Path, steps: Vec<Step>) -> usize {
    let (mut store, _) = Store::open(dir).unwrap();
    let mut sandbox = Sandbox::blank(&store);
    let mut tags: BTreeMap<Tag, (Published, Bytes)> = BTreeMap::new();
    let (mut merges, mut adopted) = (Vec::new(), 0);
    for step in steps {
        match step {
            Step::WriteRam(span, byte) => sandbox.bytes.ram[span].fill(byte),
            Step::WriteDisk(span, byte) => sandbox.write(span, byte),
            Step::Discard(span) => {
                sandbox.disk.discard(span.start as u64, span.len() as u64).unwrap();
                let whole = span.start.next_multiple_of(4096)..span.end / 4096 * 4096;
                sandbox.bytes.disk.get_mut(whole).unwrap_or_default().fill(0);
            }
            Step::WriteZeroes(span) => {
                sandbox.disk.write_zeroes(span.start as u64, span.len() as u64).unwrap();
                sandbox.bytes.disk[span].fill(0);
            }
            Step::Branch(tag) => {
                let published = store.replace(&tag, Record::default(), &sandbox.branch(&store));
                tags.insert(tag, (published.unwrap(), sandbox.bytes.clone()));
            }
            Step::Forks(writes) => writes.into_iter().for_each(|(span, byte)| {
                sandbox.bytes.ram[span.clone()].fill(3 - byte);
                sandbox.write(span, byte);
                sandbox.branch(&store);
            }),
            Step::StartFrom(tag) => {
                let Some((Published { memory, disk, .. }, bytes)) = tags.get(&tag) else {
                    continue;
                };
                sandbox = Sandbox::new(&store, memory.clone(), disk.clone(), bytes.clone());
            }
            Step::Delete(tag) => {
                store.remove(&tag, None).unwrap();
                tags.remove(&tag);
            }
            Step::Compact(from, to) => {
                let Some((from, bytes)) = tags.get(&from) else { continue };
                let [memory, disk] =
                    [&from.memory, &from.disk].map(|s| s.compacted(&store).unwrap());
                assert!(memory.depth() <= 1 && disk.depth() <= 1);
                let contents = Contents { memory, disk, machine: [].into() };
                let published = store.replace(&to, Record::default(), &contents).unwrap();
                tags.insert(to, (published, bytes.clone()));
            }
            Step::Merge => {
                let merge = |stack: &Stack| stack.merge(&store, &AtomicBool::new(false)).unwrap();
                merges.extend([&sandbox.memory, &sandbox.lower].into_iter().filter_map(merge));
            }
            Step::Adopt => {
                for merged in merges.drain(..) {
                    for stack in [&mut sandbox.memory, &mut sandbox.lower] {
                        let Some(shallow) = stack.with_merged(&merged) else { continue };
                        (*stack, adopted) = (shallow, adopted + 1);
                    }
                }
                sandbox.disk.rebase(sandbox.lower.view().unwrap());
            }
            Step::Reopen(survives) => {
                let Sandbox { bytes, memory, lower, top, disk } = sandbox;
                let left = serde_json::to_vec(&(memory.describe(), lower.describe(), top.id()));
                store.keep_all();
                drop((store, memory, lower, top, std::mem::take(&mut merges)));

                let (mut unswept, listed) = Store::open_unswept(dir).unwrap();
                assert!(listed.iter().map(|(tag, _)| tag).eq(tags.keys()));
                for (tag, published) in listed {
                    tags.get_mut(&tag).unwrap().0 = published.unwrap();
                }
                let (memory, lower, top) = serde_json::from_slice(&left.unwrap()).unwrap();
                let reclaimed = survives.then(|| Sandbox {
                    memory: unswept.reclaim_stack(&memory).unwrap(),
                    lower: unswept.reclaim_stack(&lower).unwrap(),
                    top: unswept.reclaim_draft(&top).unwrap(),
                    bytes,
                    disk,
                });
                store = unswept.sweep().unwrap();
                sandbox = reclaimed.unwrap_or_else(|| Sandbox::blank(&store));

                let stacks = tags.values().flat_map(|(tag, _)| [&tag.memory, &tag.disk]);
                let layers =
                    stacks.chain([&sandbox.memory, &sandbox.lower]).flat_map(Stack::layers);
                let used = layers.map(|layer| layer.id()).chain([sandbox.top.id()]);
                let stem = |path: PathBuf| path.file_stem().unwrap().to_str().unwrap().to_owned();
                let found: HashSet<_> = files(&dir.join("layers")).into_iter().map(stem).collect();
                assert_eq!(found, used.map(LayerId::to_string).collect());
            }
        }
        let mut disk = vec![0xEE; SIZE];
        sandbox.disk.read_at(&mut disk, 0).unwrap();
        assert!(disk == sandbox.bytes.disk);
        for (tag, (published, bytes)) in &tags {
            let Contents { memory, disk, .. } = published.contents().unwrap();
            let [ram, disk] = [memory, disk].map(|stack| bytes_of(&stack.view().unwrap()));
            assert!(Bytes { ram, disk } == *bytes, "{tag}");
        }
    }

    tags.keys().for_each(|tag| store.remove(tag, None).unwrap());
    drop((tags, sandbox, merges));
    assert_eq!(files(dir), [] as [PathBuf; 0]);
    adopted
}

#[test]
fn a_store_agrees_with_plain_bytes_and_ends_empty() {
    let (rng_seed, adopted) = (RngSeed::Fixed(4), std::cell::Cell::new(0));
    let config =
        ProptestConfig { cases: 32, rng_seed, failure_persistence: None, ..Default::default() };
    proptest!(config, |(steps in prop::collection::vec(step(), 20..80))| {
        // Syncing a real disk would take most of the time.
        let dir = tempfile::tempdir_in("/dev/shm").unwrap();
        adopted.set(adopted.get() + live(dir.path(), steps));
    });
    assert!(adopted.get() >= 10, "only {} merges were adopted", adopted.get());
}
