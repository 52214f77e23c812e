//! Random edits in two forks, held against a full comparison of their trees and against git.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::ops::Range;
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use offshoot::{Code, DiffOptions, Difference, DifferenceKind, Error, MergeOptions};

use crate::rig::*;
use crate::support::*;

const FOLDER: u32 = libc::S_IFDIR;
const LINK: u32 = libc::S_IFLNK;

/// Each path's mode and contents.
type Tree = BTreeMap<String, (u32, String)>;

async fn tree_of(guest: &Guest) -> Tree {
    let done = guest.eval(Code::new("describe()").timeout(PATIENCE)).await.unwrap();
    serde_json::from_slice(&done.stdout).unwrap()
}

fn compared(before: &Tree, after: &Tree) -> Vec<(String, DifferenceKind)> {
    let paths = BTreeSet::from_iter(before.keys().chain(after.keys()));
    let change = |path: &String| match (before.get(path), after.get(path)) {
        (None, _) => Some((path.clone(), DifferenceKind::Added)),
        (_, None) => Some((path.clone(), DifferenceKind::Deleted)),
        (old, new) => (old != new).then(|| (path.clone(), DifferenceKind::Modified)),
    };
    paths.into_iter().filter_map(change).collect()
}

fn listed(differences: Vec<Difference>) -> Vec<(String, DifferenceKind)> {
    differences.into_iter().map(|it| (it.path, it.change)).collect()
}

/// Git knows no folders, and of the permissions only one bit.
fn for_git(tree: &Tree) -> Tree {
    let known = tree.iter().filter(|(_, (mode, _))| mode & libc::S_IFMT != FOLDER);
    known.map(|(path, (mode, text))| (path.clone(), (mode & 0o170_100, text.clone()))).collect()
}

struct Repository(tempfile::TempDir);

impl Repository {
    fn git(&self, args: &str) -> bool {
        let mut git = Command::new("git");
        git.env("GIT_CONFIG_GLOBAL", "/dev/null").current_dir(&self.0);
        git.args(["-c", "user.name=test", "-c", "user.email=test@example.test"]);
        outcome(git.args(args.split(' '))).0 == 0
    }

    fn commit(&self, checkout: &str, tree: &Tree) {
        assert!(self.git(checkout) && self.git("rm -rq --ignore-unmatch ."));
        for (path, (mode, text)) in for_git(tree) {
            let path = self.0.path().join(&path[1..]);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            if mode & libc::S_IFMT == LINK {
                symlink(text, path).unwrap();
            } else {
                fs::write(&path, text).unwrap();
                fs::set_permissions(path, fs::Permissions::from_mode(mode | 0o644)).unwrap();
            }
        }
        assert!(self.git("add .") && self.git("commit --allow-empty -m edit"));
    }

    fn tree(&self) -> Tree {
        let found =
            stdout_of(Command::new("find").args(["w", "!", "-type", "d"]).current_dir(&self.0));
        let read = |path: &Path| {
            let target = fs::read_link(path).map(|target| target.to_str().unwrap().to_owned());
            let text = target.or_else(|_| fs::read_to_string(path)).unwrap();
            (path.symlink_metadata().unwrap().mode() & 0o170_100, text)
        };
        found.lines().map(|path| (format!("/{path}"), read(&self.0.path().join(path)))).collect()
    }
}

/// Returns how many of git's merges were clean.
async fn check(seeds: Range<u32>) -> usize {
    let (source, mut clean) = (python().spawn_one().await, 0);
    source.py(include_str!("random_edits.py")).await;
    for seed in seeds {
        source.py(&format!("plant({seed})")).await;
        let (base, forks) = (tree_of(&source).await, source.fork_many(2).await);
        let [one, other] = &forks[..] else { unreachable!() };
        one.py(&format!("edit('{seed} one', 3)")).await;
        other.py(&format!("edit('{seed} other', 6)")).await;
        let (ours, theirs) = (tree_of(one).await, tree_of(other).await);

        assert_eq!(listed(other.diff().await.unwrap()), compared(&base, &theirs), "seed {seed}");
        let between = other.diff_with(DiffOptions::default().against(&one.0)).await.unwrap();
        assert_eq!(listed(between), compared(&ours, &theirs), "seed {seed}");

        let repository = Repository(tempfile::tempdir().unwrap());
        assert!(repository.git("init"));
        repository.commit("checkout -b base", &base);
        let patch = other.patch(DiffOptions::default()).await.unwrap();
        fs::write(repository.0.path().join(".git/patch"), patch).unwrap();
        assert!(repository.git("apply --allow-empty .git/patch"), "seed {seed}");
        assert_eq!(repository.tree(), for_git(&theirs), "seed {seed}");
        assert!(repository.git("checkout -b theirs") && repository.git("add ."));
        assert!(repository.git("commit --allow-empty -m edit"));
        repository.commit("checkout -b ours base", &ours);
        // The default strategy of git 2.47 looks for renames whatever it is told.
        let is_clean = repository.git("merge -s recursive -X no-renames -X histogram theirs");

        let applied = one.merge_with(&other.0, MergeOptions::default().path("/w")).await;
        let merged = tree_of(one).await;
        match applied {
            Ok(applied) => assert_eq!(listed(applied), compared(&ours, &merged), "seed {seed}"),
            Err(Error::MergeConflict { .. }) if !is_clean => {
                assert_eq!(merged, ours, "seed {seed}")
            }
            Err(error) => panic!("seed {seed}: {error}"),
        }
        if is_clean {
            assert_eq!(for_git(&merged), repository.tree(), "seed {seed}");
            clean += 1;
        }
    }
    clean
}

#[tokio::test]
async fn random_edits_compare_and_merge_as_they_should() {
    // With seed 10, one side changes the mode of a file to which the other has given a second name.
    assert!(check(9..12).await > 0);
}

#[tokio::test]
#[ignore = "long"]
async fn many_random_edits_compare_and_merge_as_they_should() {
    assert!((10..60).contains(&check(0..60).await));
}
