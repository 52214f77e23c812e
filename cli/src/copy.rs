//! `cp`, with the rules of `docker cp`.

use std::ffi::OsStr;
use std::fs;

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use offshoot_agent::tree::{self, Destination};
use offshoot_api::client::{Client, ClientError};
use offshoot_api::types::FileKind;

use crate::args::{Cp, Target};
use crate::connect::{Daemon, refuse_first_release};
use crate::print::Printer;
use crate::produced::Produced;
use crate::work::find;

pub fn run(daemon: &Daemon, args: &Cp, out: Printer) -> Result<()> {
    let sandbox = |id: &str| {
        let (client, id) = find(daemon, &Target { id: Some(id.into()), child: None })?;
        let Some(user) = &args.as_user else { return Ok((client, id)) };
        refuse_first_release(&client, "--as-user").map(|()| (client.as_user(user), id))
    };
    let copy = match (in_sandbox(&args.source), in_sandbox(&args.destination)) {
        (Some((id, from)), None) => {
            sandbox(id).and_then(|(client, id)| copy_out(&client, &id, from, &args.destination))?
        }
        (None, Some((id, to))) => {
            sandbox(id).and_then(|(client, id)| copy_in(&client, &id, &args.source, to))?
        }
        _ => bail!("exactly one of the two paths must be in a sandbox, written as ID:PATH"),
    };
    out.result(&serde_json::json!({ "path": copy }), String::new)
}

/// A path of this machine that has a colon can be written with `./` in front.
fn in_sandbox(text: &str) -> Option<(&str, &str)> {
    let (id, path) = text.split_once(':').filter(|(id, _)| !id.is_empty() && !id.contains('/'))?;
    Some((id, if path.is_empty() { "." } else { path }))
}

/// The folder that gets the copy, and the copy's name there, which is `.` for a folder's contents.
fn place<'a>(
    source: &str,
    name: &'a OsStr,
    is_tree: bool,
    to: &'a str,
    to_is_dir: bool,
) -> Result<(&'a Path, &'a OsStr)> {
    let path = Path::new(to);
    if is_tree && (source.ends_with("/.") || source == ".") {
        return Ok((path, ".".as_ref()));
    }
    if to_is_dir || to.ends_with('/') && !is_tree {
        return Ok((path, name));
    }
    let (dir, name) =
        path.parent().zip(path.file_name()).with_context(|| format!("cannot copy to {to}"))?;
    Ok((if dir.as_os_str().is_empty() { ".".as_ref() } else { dir }, name))
}

fn copy_out(client: &Client, id: &str, from: &str, to: &str) -> Result<String> {
    let found = client.stat(id, from)?;
    // The name on this machine is the user's. The guest only says what it calls the top of its tar.
    let top =
        Path::new(&found.path).file_name().context("name a file or a folder below the root")?;
    let name = Path::new(from).file_name().unwrap_or(".".as_ref());
    let (dir, name) = place(from, name, found.kind == FileKind::Dir, to, Path::new(to).is_dir())?;
    let archive = client.read_tar(id, from)?;
    fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
    Destination { dir, only: Some((top, name)), owner: None, takes_sparse_files: false }
        .unpack(archive)?;
    Ok(dir.join(name).display().to_string())
}

fn copy_in(client: &Client, id: &str, from: &str, to: &str) -> Result<String> {
    let real = Path::new(from).canonicalize().with_context(|| format!("cannot read {from}"))?;
    ensure!(real.is_dir() || real.is_file(), "{from} is neither a file nor a folder");
    let to_is_dir = match client.stat(id, to) {
        Ok(found) => found.kind == FileKind::Dir,
        Err(ClientError::Refused { status: 404, .. }) => false,
        Err(error) => return Err(error.into()),
    };
    let name = Path::new(from).file_name().or(real.file_name()).unwrap_or(".".as_ref());
    let (dir, name) = place(from, name, real.is_dir(), to, to_is_dir)?;

    let (path, top) = (real.clone(), name.to_owned());
    let mut archive = Produced::by(move |pipe| tree::pack(&path, top.as_ref(), pipe))?;
    let sent = client.write_tar(id, &dir.to_string_lossy(), &mut archive);
    archive.check()?;
    Ok(Path::new(&sent?.path).join(name).display().to_string())
}
