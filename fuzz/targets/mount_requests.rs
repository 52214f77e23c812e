//! A guest's calls on a host folder. Nothing beside the folder may change, nor a read-only one.
#![no_main]

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;
use std::sync::Arc;

use offshoot_agent::protocol::folder::Call;
use offshoot_folder::Folder;

const MOST_CALLS: usize = 16;

fn state(path: &Path) -> (u64, u32, u64, i64, i64) {
    let file = path.symlink_metadata().unwrap();
    (file.ino(), file.mode(), file.len(), file.ctime(), file.ctime_nsec())
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Some((flags, mut bytes)) = bytes.split_first() else { return };
    let (outside, read_only) = (tempfile::tempdir().unwrap(), flags % 2 == 1);
    let [top, secret, file] = ["t", "s", "t/f"].map(|name| outside.path().join(name));
    fs::create_dir_all(top.join("d")).unwrap();
    fs::write(&secret, "secret").and(fs::write(&file, "shared")).unwrap();
    symlink("../s", top.join("l")).and(symlink("..", top.join("u"))).unwrap();
    let watched = [outside.path(), &secret, &top, &file];
    let states = || {
        watched
            .iter()
            .take(if read_only { 4 } else { 2 })
            .map(|path| state(path))
            .collect::<Vec<_>>()
    };

    let before = states();
    let folder =
        Folder::new(Arc::new(File::open(&top).unwrap().into()), read_only, Default::default());
    for _ in 0..MOST_CALLS {
        let Ok((call, rest)) = postcard::take_from_bytes::<Call>(bytes) else { break };
        let _ = folder.answer(call);
        bytes = rest;
    }
    assert_eq!(states(), before);
});
