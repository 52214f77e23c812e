use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;

use tar::{EntryType, Header};

use super::*;

/// Names go in as they are, which the tar crate's own setters would refuse.
fn archive(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for &(kind, name, text) in entries {
        let (mut header, is_file) = (Header::new_gnu(), kind == EntryType::Regular);
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        if !is_file {
            header.set_link_name_literal(text).unwrap();
        }
        let data = if is_file { text.as_bytes() } else { &[] };
        header.set_entry_type(kind);
        header.set_mode(0o4755);
        header.set_size(data.len() as u64);
        header.set_cksum();
        builder.append(&header, data).unwrap();
    }
    builder.into_inner().unwrap()
}

fn unpack_out(dir: &Path, archive: &[u8]) -> io::Result<()> {
    let only = Some(("out".as_ref(), "copy".as_ref()));
    Destination { dir, only, owner: None, takes_sparse_files: false }.unpack(archive)
}

#[test]
fn a_sparse_entry_is_expanded_only_where_it_is_wanted() {
    let (dir, mut header) = (tempfile::tempdir().unwrap(), Header::new_gnu());
    let (dir, len) = (dir.path(), 1 << 20);
    header.set_path("out").unwrap();
    header.set_entry_type(EntryType::GNUSparse);
    header.set_mode(0o644);
    header.set_size(0);
    let gnu = header.as_gnu_mut().unwrap();
    gnu.set_real_size(len);
    gnu.sparse[0].set_offset(len);
    gnu.sparse[0].set_length(0);
    header.set_cksum();

    let error = unpack_out(dir, header.as_bytes()).unwrap_err().to_string();
    assert!(error.contains("sparse entry"), "{error}");
    assert_eq!(fs::read_dir(dir).unwrap().count(), 0);

    let in_a_guest = Destination { dir, only: None, owner: None, takes_sparse_files: true };
    in_a_guest.unpack(&header.as_bytes()[..]).unwrap();
    assert_eq!(dir.join("out").metadata().unwrap().len(), len);
}

#[test]
fn a_tree_comes_back_with_its_modes_and_links() {
    let dir = tempfile::tempdir().unwrap();
    let (tree, long) = (dir.path().join("tree"), "n".repeat(200));
    fs::create_dir_all(tree.join("closed")).unwrap();
    fs::write(tree.join("closed").join(&long), "text").unwrap();
    symlink("../nowhere", tree.join("link")).unwrap();
    fs::set_permissions(tree.join("closed").join(&long), Permissions::from_mode(0o4751)).unwrap();
    fs::set_permissions(tree.join("closed"), Permissions::from_mode(0o500)).unwrap();

    let mut bytes = Vec::new();
    pack(&tree, "out".as_ref(), &mut bytes).unwrap();
    unpack_out(dir.path(), &bytes).unwrap();

    let closed = dir.path().join("copy/closed");
    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o7777;
    assert_eq!(fs::read_to_string(closed.join(&long)).unwrap(), "text");
    assert_eq!((mode(&closed), mode(&closed.join(&long))), (0o500, 0o751));
    assert_eq!(fs::read_link(dir.path().join("copy/link")).unwrap(), Path::new("../nowhere"));
    for folder in [closed, tree.join("closed")] {
        fs::set_permissions(folder, Permissions::from_mode(0o700)).unwrap();
    }
}

#[test]
fn no_entry_writes_outside_the_destination() {
    use EntryType::{Directory, Link, Regular, Symlink};
    let dir = tempfile::tempdir().unwrap();
    let victim = dir.path().join("victim");
    fs::write(&victim, "safe").unwrap();
    let (absolute, parent) = (victim.to_str().unwrap(), dir.path().to_str().unwrap());

    for (entries, refused) in [
        (&[(Regular, "victim", "x")][..], true),
        (&[(Regular, "out/../victim", "x")], true),
        (&[(Regular, absolute, "x")], true),
        (&[(Symlink, "out/up", parent), (Regular, "out/up/victim", "x")], true),
        (&[(Symlink, "out", parent), (Regular, "out/victim", "x")], true),
        (&[(Symlink, "out/up", parent), (Directory, "out/up", "-")], true),
        (&[(Link, "out/hard", "victim")], true),
        (&[(Symlink, "out/up", parent), (Link, "out/hard", "out/up/victim")], true),
        (&[(Symlink, "out/link", absolute), (Regular, "out/link", "x")], false),
    ] {
        assert_eq!(unpack_out(dir.path(), &archive(entries)).is_err(), refused, "{entries:?}");
        let _ = fs::remove_dir_all(dir.path().join("copy"));
        assert_eq!(fs::read_to_string(&victim).unwrap(), "safe");
        assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
    }
}

#[test]
fn an_archive_that_is_cut_leaves_the_old_file() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("copy"), "old").unwrap();

    let whole = archive(&[(EntryType::Regular, "out", "all new")]);

    assert!(unpack_out(dir.path(), &whole[..515]).is_err());
    assert_eq!(fs::read_to_string(dir.path().join("copy")).unwrap(), "old");
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), 1);
}
