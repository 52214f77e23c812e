//! A stranger's pack. A stranger can compute digests, so the head's is made right here.
#![no_main]

use std::sync::LazyLock;

use offshoot_pack::{Digest, Incoming};
use offshoot_store::Store;
use tempfile::TempDir;

const LENGTHS_AT: usize = "offshoot-pack 1\n".len();

static STORE: LazyLock<(Store, TempDir)> = LazyLock::new(|| {
    let dir = tempfile::tempdir().unwrap();
    (Store::open(dir.path()).unwrap().0, dir)
});

fn seal(pack: &mut [u8]) -> Option<()> {
    let len = |at| Some(u32::from_le_bytes(*pack.get(at..)?.first_chunk()?) as usize);
    let head = LENGTHS_AT + 8 + len(LENGTHS_AT)? + len(LENGTHS_AT + 4)?;
    let (head, rest) = pack.split_at_mut_checked(head)?;
    rest.get_mut(..64)?.copy_from_slice(Digest::of(head).hex().as_bytes());
    Some(())
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut pack = bytes.to_vec();
    seal(&mut pack);
    if let Ok(unpacked) = Incoming::open(&pack[..]).and_then(|incoming| incoming.read(&STORE.0)) {
        unpacked.contents.memory.view().and(unpacked.contents.disk.view()).unwrap();
    }
});
