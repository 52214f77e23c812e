//! Texts and patches, held against git itself.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;
use std::process::{Command, Output};

use offshoot_agent::protocol::compare::Facts;
use offshoot_diff::patch::{self, Blob};
use offshoot_diff::text;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn git(dir: &Path, args: &[&str]) -> Output {
    let mut git = Command::new("git");
    git.env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1");
    git.args(["-c", "user.name=test", "-c", "user.email=test@example.test"]);
    git.args(args).current_dir(dir).output().unwrap()
}

/// Most lines repeat, which gives a diff many right answers.
fn line() -> impl Strategy<Value = String> {
    prop_oneof![3 => "[ }]\n", 1 => "[a-z]{2}\n"]
}

/// A text, and two that each have a few edits.
fn versions() -> impl Strategy<Value = [String; 3]> {
    let lines = |most| prop::collection::vec(line(), 0..most);
    let edits = || prop::collection::vec((0..30usize, 0..3usize, lines(3)), 1..3);
    (lines(30), edits(), edits()).prop_map(|(base, ours, theirs)| {
        [Vec::new(), ours, theirs].map(|edits| {
            let mut lines = base.clone();
            for (at, removed, added) in edits {
                let at = at % (lines.len() + 1);
                lines.splice(at..lines.len().min(at + removed), added);
            }
            lines.concat()
        })
    })
}

/// A mode and contents.
fn file() -> impl Strategy<Value = Option<(u32, Vec<u8>)>> {
    let text = "([ab]\r?\n){0,20}c?".prop_map(String::into_bytes);
    let contents = prop_oneof![3 => text, 1 => prop::collection::vec(0..4u8, 0..400)];
    let regular = (prop::sample::select(&[0o100_644, 0o100_755]), contents);
    let link = "[a-z./]{1,9}".prop_map(|target| (0o120_777, target.into_bytes()));
    prop::option::weighted(0.8, prop_oneof![4 => regular, 1 => link])
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 8, max_shrink_iters: 0, ..Default::default() })]

    #[test]
    fn texts_that_git_merges_cleanly_get_the_same_result(files in prop::collection::vec(versions(), 300)) {
        let dir = tempfile::tempdir().unwrap();
        let dir = dir.path();
        git(dir, &["init"]);
        for (side, start) in [(0, &[][..]), (2, &["0"]), (1, &["0"])] {
            git(dir, &[&["checkout", "-b", &side.to_string()], start].concat());
            for (index, texts) in files.iter().enumerate() {
                fs::write(dir.join(format!("f{index}")), &texts[side]).unwrap();
            }
            git(dir, &["add", "."]);
            assert!(git(dir, &["commit", "-m", "edit"]).status.success());
        }
        git(dir, &["merge", "-X", "no-renames", "2"]);

        let mut clean = 0;
        for (index, [base, ours, theirs]) in files.iter().enumerate() {
            let expected = fs::read_to_string(dir.join(format!("f{index}"))).unwrap();
            if !expected.contains("<<<<<<<") {
                clean += 1;
                let merged = text::merge(base.as_bytes(), ours.as_bytes(), theirs.as_bytes());
                let merged = merged.map(|merged| String::from_utf8(merged).unwrap());
                assert_eq!(merged, Some(expected), "{base:?} {ours:?} {theirs:?}");
            }
        }
        assert!((100..300).contains(&clean), "{clean}");
    }

    #[test]
    fn git_applies_a_patch_and_gets_the_new_files(files in prop::collection::vec((file(), file()), 100)) {
        let (dir, mut all) = (tempfile::tempdir().unwrap(), Vec::new());
        let endings: [&[u8]; 5] = [b"", b" b/ c ", b"\"\t\\\n", b"caf\xC3\xA9", b"\xFF"];
        let name = |index: usize| [index.to_string().as_bytes(), endings[index % 5]].concat();
        let path = |index| dir.path().join(OsStr::from_bytes(&name(index)));
        for (index, (old, new)) in files.iter().enumerate() {
            fs::create_dir_all(path(index).parent().unwrap()).unwrap();
            match old {
                Some((0o120_777, target)) => symlink(OsStr::from_bytes(target), path(index)).unwrap(),
                Some((mode, bytes)) => {
                    fs::write(path(index), bytes).unwrap();
                    fs::set_permissions(path(index), fs::Permissions::from_mode(*mode)).unwrap();
                }
                None => {}
            }
            let facts = [old, new].map(|file| {
                file.as_ref().map(|(mode, it)| Facts { mode: *mode, target: it.clone().into(), ..Facts::default() })
            });
            let [old, new] = [0, 1].map(|side| facts[side].as_ref().and_then(|it| Blob::new(it, &it.target)));
            patch::append(&mut all, &name(index), old, new);
        }
        fs::write(dir.path().join("patch"), all).unwrap();

        let applied = git(dir.path(), &["apply", "--whitespace=nowarn", "patch"]);

        assert!(applied.status.success() && applied.stderr.is_empty(), "{applied:?}");
        for (index, (_, new)) in files.iter().enumerate() {
            let found = path(index).symlink_metadata().ok().map(|found| {
                let target = fs::read_link(path(index)).map(|it| it.as_os_str().as_bytes().to_vec());
                (found.mode() & 0o170_100, target.or_else(|_| fs::read(path(index))).unwrap())
            });
            assert_eq!(found, new.clone().map(|(mode, bytes)| (mode & 0o170_100, bytes)));
        }
    }
}
