//! Making all of a merge's edits, or none.
//!
//! What is new is first made in a folder of the merge's own, where a full disk or a lost connection harms
//! nothing. It is then renamed into place, and what was there is kept until the last rename has worked.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use offshoot_agent::early::doing;
use offshoot_agent::protocol::Reply;
use offshoot_agent::protocol::compare::{Bytes, Edit, Facts, PERMISSION_BITS};
use rustix::fs::{CWD, FileType, Mode, RenameFlags, mknodat, renameat_with};

use super::{look, to_path};
use crate::caller::{Caller, Inflow};

const STAGING: &str = "/.offshoot-merge";

/// A step that has been taken, as what undoes it.
enum Undo<'a> {
    Rename { from: PathBuf, to: PathBuf, flags: RenameFlags },
    Describe(&'a Path, &'a Facts),
}

/// Dropping it undoes the steps that it holds, and removes the merge's folder.
struct Transaction<'a>(Vec<Undo<'a>>);

/// Returns the paths that are stale.
pub fn run(edits: &[Edit], contents: &[(u32, u64)], caller: &mut Caller) -> io::Result<Vec<Bytes>> {
    DirBuilder::new().mode(0o700).create(STAGING).map_err(doing(format_args!("make {STAGING}")))?;
    let mut transaction = Transaction(Vec::new());
    caller.send(&Reply::Done);
    stage(edits, contents, Inflow::new(caller.connection()))
        .map_err(doing("write the new files"))?;

    let mut stale = Vec::new();
    for Edit { path, old, .. } in edits {
        if look::facts(to_path(path), true)? != *old {
            stale.push(path.clone());
        }
    }
    if !stale.is_empty() {
        return Ok(stale);
    }
    for (index, edit) in edits.iter().enumerate().rev() {
        let path = to_path(&edit.path);
        if !transaction.clear(index, edit).map_err(doing(format_args!("remove {path:?}")))? {
            return Ok(vec![edit.path.clone()]);
        }
    }
    for (index, edit) in edits.iter().enumerate() {
        let path = to_path(&edit.path);
        transaction.place(index, edit).map_err(doing(format_args!("write {path:?}")))?;
    }
    transaction.0.clear();
    Ok(Vec::new())
}

fn staged(index: usize) -> PathBuf {
    Path::new(STAGING).join(index.to_string())
}

fn stage(edits: &[Edit], contents: &[(u32, u64)], mut inflow: Inflow<'_>) -> io::Result<()> {
    for (index, len) in contents {
        io::copy(&mut inflow.by_ref().take(*len), &mut File::create(staged(*index as usize))?)?;
    }
    // This fails unless the host has said that all has come.
    io::copy(&mut inflow, &mut io::sink())?;
    for (index, Edit { path: present, old, new }) in edits.iter().enumerate() {
        let (Some(new), path) = (new, staged(index)) else { continue };
        let keeps_contents = old.as_ref().is_some_and(|old| old.has_contents_of(new));
        match FileType::from_raw_mode(new.mode) {
            FileType::RegularFile if path.exists() => {}
            // A new mode or owner must not reach the file's other names.
            FileType::RegularFile if keeps_contents && has_other_names(to_path(present)) => {
                fs::copy(to_path(present), &path)?;
            }
            FileType::RegularFile | FileType::Directory if keeps_contents => continue,
            FileType::Directory => fs::create_dir(&path)?,
            FileType::Symlink => symlink(to_path(&new.target), &path)?,
            kind => mknodat(CWD, &path, kind, Mode::empty(), new.size)?,
        }
        describe(&path, new)?;
    }
    Ok(())
}

fn has_other_names(path: &Path) -> bool {
    path.symlink_metadata().is_ok_and(|found| found.is_file() && found.nlink() > 1)
}

/// The owner comes first, since a new one clears the setuid bit.
fn describe(path: &Path, facts: &Facts) -> io::Result<()> {
    lchown(path, Some(facts.owner.0), Some(facts.owner.1))?;
    if facts.is_link() {
        return Ok(());
    }
    fs::set_permissions(path, Permissions::from_mode(facts.mode & PERMISSION_BITS))
}

impl<'a> Transaction<'a> {
    fn rename(&mut self, from: &Path, to: &Path, flags: RenameFlags) -> io::Result<()> {
        renameat_with(CWD, from, CWD, to, flags)?;
        self.0.push(Undo::Rename { from: to.into(), to: from.into(), flags });
        Ok(())
    }

    /// Takes away what is not replaced in one step. Returns false for a folder that has gained a file.
    fn clear(&mut self, index: usize, Edit { path, old, new }: &Edit) -> io::Result<bool> {
        let path = to_path(path);
        let Some(old) = old.as_ref().filter(|old| !is_replaced(old, new.as_ref())) else {
            return Ok(true);
        };
        if old.is_folder() && fs::read_dir(path)?.next().is_some() {
            return Ok(false);
        }
        self.rename(path, &staged(index).with_extension("old"), RenameFlags::NOREPLACE)?;
        Ok(true)
    }

    fn place(&mut self, index: usize, Edit { path, old, new }: &'a Edit) -> io::Result<()> {
        let (Some(new), path, staged) = (new, to_path(path), staged(index)) else { return Ok(()) };
        match old.as_ref().filter(|old| is_replaced(old, Some(new))) {
            None => self.rename(&staged, path, RenameFlags::NOREPLACE),
            Some(_) if staged.symlink_metadata().is_ok() => {
                self.rename(&staged, path, RenameFlags::EXCHANGE)
            }
            Some(old) => {
                // If the first call fails, it has changed nothing, and could not be undone either.
                lchown(path, Some(new.owner.0), Some(new.owner.1))?;
                self.0.push(Undo::Describe(path, old));
                describe(path, new)
            }
        }
    }
}

fn is_replaced(old: &Facts, new: Option<&Facts>) -> bool {
    new.is_some_and(|new| new.is_folder() == old.is_folder())
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        let mut is_undone = true;
        for step in self.0.drain(..).rev() {
            is_undone &= match step {
                Undo::Rename { from, to, flags } => {
                    renameat_with(CWD, from, CWD, to, flags).is_ok()
                }
                Undo::Describe(path, facts) => describe(path, facts).is_ok(),
            };
        }
        // What could not be put back must not be lost.
        if is_undone {
            let _ = fs::remove_dir_all(STAGING);
        } else {
            eprintln!(
                "offshoot-agent: a merge could not be undone; the old files are in {STAGING}"
            );
        }
    }
}
