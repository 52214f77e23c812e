//! An archive that a guest sends for a copy. Nothing beside its destination may change.
#![no_main]

use std::fs;
use std::os::unix::fs::symlink;

use offshoot_agent::tree::Destination;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let outside = tempfile::tempdir().unwrap();
    let [dir, secret] = ["t", "s"].map(|name| outside.path().join(name));
    fs::create_dir(&dir).and(fs::write(&secret, "secret")).unwrap();
    symlink("../s", dir.join("l")).and(symlink("..", dir.join("u"))).unwrap();

    let destination = Destination { dir: &dir, only: None, owner: None, takes_sparse_files: false };
    let _ = destination.unpack(&offshoot_fuzz::sealed(bytes)[..]);

    assert_eq!(fs::read(&secret).unwrap(), b"secret");
    assert_eq!(fs::read_dir(&outside).unwrap().count(), 2);
});
