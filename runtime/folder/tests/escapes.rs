//! A guest that sends whatever it likes reaches nothing outside its folder.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use offshoot_agent::protocol::folder::{self, Call, Change, Target};
use offshoot_folder::{Allowed, Folder, OpenFiles};
use rustix::fs::{CWD, FileType, Mode, OFlags, mknodat};
use rustix::io::Errno;
use tempfile::TempDir;

/// `shared`, with links that lead to `outside/secret`.
fn fixture(read_only: bool) -> (TempDir, Folder) {
    let dir = tempfile::tempdir().unwrap();
    let [shared, outside] = ["shared", "outside"].map(|name| dir.path().join(name));
    fs::create_dir_all(shared.join("inner")).unwrap();
    fs::create_dir(&outside).unwrap();
    fs::write(outside.join("secret"), "secret").unwrap();
    fs::write(shared.join("plain"), "plain").unwrap();
    symlink("../outside", shared.join("up")).unwrap();
    symlink(&outside, shared.join("absolute")).unwrap();
    symlink(outside.join("secret"), shared.join("link")).unwrap();
    let top = Allowed::new(std::slice::from_ref(&shared), &[]).unwrap().folder(&shared).unwrap();
    (dir, Folder::new(top.into(), read_only, OpenFiles::default()))
}

fn bytes(text: &str) -> folder::Path {
    text.as_bytes().to_vec().into()
}

fn open(path: &str, flags: OFlags) -> Call {
    Call::Open { handle: 1, path: bytes(path), flags: flags.bits(), mode: 0o6755, inode: None }
}

fn changes_to(path: &str) -> Vec<Call> {
    let (at, plain) = (|| bytes(path), || bytes("plain"));
    vec![
        open(path, OFlags::RDWR | OFlags::CREATE | OFlags::TRUNC),
        open(path, OFlags::TRUNC),
        Call::Change(Target::Path(at()), Change { mode: Some(0), ..Change::default() }),
        Call::Change(Target::Path(at()), Change { size: Some(0), ..Change::default() }),
        Call::MakeDir(at(), 0o755),
        Call::Symlink { path: at(), target: plain() },
        Call::Link { path: at(), existing: plain() },
        Call::Link { path: bytes("new"), existing: at() },
        Call::Rename { from: at(), to: bytes("new"), replace: true },
        Call::Rename { from: plain(), to: at(), replace: true },
        Call::Remove { path: at(), folder: false },
    ]
}

fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o7777
}

#[test]
fn no_link_or_dots_lead_out() {
    let (dir, folder) = fixture(false);
    let secret = dir.path().join("outside/secret");
    let (before, absolute) = (mode(&secret), secret.to_str().unwrap());

    for path in [
        "../outside/secret",
        "inner/../../outside/secret",
        "up/secret",
        "absolute/secret",
        "up/new",
        "..",
        absolute,
    ] {
        let looks = [
            open(path, OFlags::RDONLY),
            Call::Stat(Target::Path(bytes(path))),
            Call::List(bytes(path)),
        ];
        for call in looks.into_iter().chain(changes_to(path)) {
            assert!(folder.answer(call.clone()).is_err(), "{path}: {call:?}");
        }
    }
    for call in [open("link", OFlags::RDONLY), Call::List(bytes("up"))]
        .into_iter()
        .chain(changes_to("link").drain(..4))
    {
        assert!(folder.answer(call.clone()).is_err(), "{call:?}");
    }

    assert_eq!((fs::read_to_string(&secret).unwrap(), mode(&secret)), ("secret".into(), before));
    assert_eq!(fs::read_dir(dir.path().join("outside")).unwrap().count(), 1);
}

#[test]
fn a_folder_that_is_renamed_out_is_out_of_reach() {
    let (dir, folder) = fixture(false);
    folder.answer(Call::List(bytes("inner"))).unwrap();

    fs::rename(dir.path().join("shared/inner"), dir.path().join("outside/inner")).unwrap();
    symlink("../outside/inner", dir.path().join("shared/inner")).unwrap();

    assert!(folder.answer(open("inner/new", OFlags::WRONLY | OFlags::CREATE)).is_err());
}

#[test]
fn a_read_only_folder_refuses_every_change() {
    let (_dir, folder) = fixture(true);
    folder.answer(open("plain", OFlags::RDONLY)).unwrap();

    let write = Call::Write { handle: 1, offset: 0, data: bytes("x") };
    for call in changes_to("plain").into_iter().chain([write]) {
        assert_eq!(folder.answer(call).unwrap_err(), Errno::ROFS.raw_os_error());
    }
}

#[test]
fn a_guest_gets_no_setuid_file_and_no_pipe_of_the_host() {
    let (dir, folder) = fixture(false);
    let shared = dir.path().join("shared");
    fs::set_permissions(shared.join("plain"), fs::Permissions::from_mode(0o4755)).unwrap();
    mknodat(CWD, shared.join("pipe"), FileType::Fifo, Mode::RWXU, 0).unwrap();

    folder.answer(open("plain", OFlags::WRONLY)).unwrap();
    folder.answer(open("new", OFlags::WRONLY | OFlags::CREATE)).unwrap();
    folder
        .answer(Call::Change(Target::Handle(1), Change { mode: Some(0o6711), ..Change::default() }))
        .unwrap();

    assert_eq!([mode(&shared.join("plain")), mode(&shared.join("new"))], [0o755, 0o711]);
    assert!(folder.answer(open("pipe", OFlags::RDONLY)).is_err());
}

#[test]
fn only_paths_under_an_allowed_folder_are_opened() {
    let (dir, _) = fixture(false);
    let shared = dir.path().join("shared");
    let allowed = Allowed::new(std::slice::from_ref(&shared), &[&shared.join("inner")]).unwrap();
    let error = |path: &str| allowed.folder(&shared.join(path)).unwrap_err().to_string();

    for outside in ["up", "absolute", "..", "../outside/absent", "../shared-too"] {
        assert!(error(outside).contains("--allow-path"), "{outside}");
    }
    assert!(error("absent").contains("No such file") && error("plain").contains("Not a directory"));
    assert!(error("").contains("own folder") && error("inner").contains("own folder"));
    assert!(
        allowed.file(&shared.join("plain")).is_ok() && allowed.file(&shared.join("link")).is_err()
    );
}
