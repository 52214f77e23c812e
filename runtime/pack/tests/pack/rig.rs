//! Stores with small snapshots in them.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use offshoot_pack::{Incoming, Outgoing, PackError, Unpacked};
use offshoot_store::*;
use tempfile::TempDir;

pub struct Host {
    pub store: Store,
    pub dir: TempDir,
}

/// Syncing a real disk would take most of the time.
pub fn scratch() -> TempDir {
    tempfile::tempdir_in("/dev/shm").unwrap()
}

pub fn tag(text: &str) -> Tag {
    text.parse().unwrap()
}

pub fn record() -> Record {
    Record { vcpus: 1, created_at_unix: 7, ..Record::default() }
}

/// Pages that are each filled with one of `bytes`.
pub fn pages_of(bytes: &[u8]) -> Vec<u8> {
    bytes.iter().flat_map(|&byte| [byte; PAGE as usize]).collect()
}

/// Pages that do not compress.
pub fn noise(mut seed: u64, pages: usize) -> Vec<u8> {
    let next = |_| {
        seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        ((seed >> 32) as u32).to_le_bytes()
    };
    (0..pages * 1024).flat_map(next).collect()
}

/// Each of `versions` is a layer over the one before.
pub fn stack(store: &Store, mut stack: Stack, versions: &[&[u8]]) -> Stack {
    for bytes in versions {
        let ((draft, file), all) = (store.draft().unwrap(), vec![Change::Written(0, bytes)]);
        let extents = write_changes(&file, all, &stack.view().unwrap()).unwrap();
        stack.push(draft.finish(extents));
    }
    stack
}

/// The RAM, the disk and the machine.
pub fn bytes_of(snapshot: &Published) -> [Vec<u8>; 3] {
    let Contents { memory, disk, machine } = snapshot.contents().unwrap();
    let [memory, disk] = [memory, disk].map(|stack| {
        let mut bytes = vec![0xEE; (stack.pages() * PAGE) as usize];
        stack.view().unwrap().read_at(&mut bytes, 0).unwrap();
        bytes
    });
    [memory, disk, machine.to_vec()]
}

pub fn files(dir: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let paths = paths.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] });
    let mut paths: Vec<_> = paths.filter(|path| !path.ends_with("lock")).collect();
    paths.sort();
    paths
}

impl Host {
    pub fn new() -> Self {
        let dir = scratch();
        Self { store: Store::open(dir.path()).unwrap().0, dir }
    }

    pub fn reopened(self) -> (Self, Vec<Listed>) {
        let Self { store, dir } = self;
        drop(store);
        let (store, listed) = Store::open(dir.path()).unwrap();
        (Self { store, dir }, listed)
    }

    pub fn publish(&self, name: &str, memory: Stack, disk: Stack) -> Published {
        let contents = Contents { memory, disk, machine: name.as_bytes().into() };
        self.store.publish(&tag(name), record(), &contents).unwrap()
    }

    /// Three layers, with holes and a zero extent, in under a kilobyte and a half.
    pub fn small(&self) -> Published {
        let first = pages_of(&[&[1, 0, 2][..], &[3; 21]].concat());
        let second = pages_of(&[&[1, 4, 0][..], &[3; 2], &[0; 19]].concat());
        let memory = stack(&self.store, Stack::zeros(24), &[&first, &second]);
        self.publish("small", memory, stack(&self.store, Stack::zeros(2), &[&pages_of(&[0, 5])]))
    }

    /// `base` has two layers of 256 KiB. `tip` has those, and one of 16 KiB.
    pub fn family(&self) -> [Published; 2] {
        let [memory, disk] = [1, 2].map(|n| stack(&self.store, Stack::zeros(64), &[&noise(n, 64)]));
        let changed = [noise(1, 60), noise(3, 4)].concat();
        let tip = stack(&self.store, memory.clone(), &[&changed]);
        [self.publish("base", memory, disk.clone()), self.publish("tip", tip, disk)]
    }

    pub fn pack(&self, name: &str, snapshot: &Published) -> Vec<u8> {
        let contents = snapshot.contents().unwrap();
        let pack = Outgoing::prepare(&self.store, &tag(name), &snapshot.record, &contents).unwrap();
        let (size, mut bytes) = (pack.size(), Vec::new());
        pack.write(&mut bytes).unwrap();
        assert_eq!(bytes.len() as u64, size);
        bytes
    }

    pub fn unpack(&self, pack: impl Read) -> Result<Published, PackError> {
        let Unpacked { tag, record, contents } = Incoming::open(pack)?.read(&self.store)?;
        Ok(self.store.replace(&tag, record, &contents)?)
    }

    pub fn refusal(&self, pack: &[u8]) -> String {
        let before = files(self.dir.path());
        let error = self.unpack(pack).unwrap_err().to_string();
        assert_eq!(files(self.dir.path()), before);
        error
    }
}
