//! envd's calls about files, but for their contents.

use std::time::{Duration, SystemTime};

use offshoot::{Change, ChangeKind, Command, Error, FileInfo, FileKind, Files, Sandbox};
use serde::Deserialize;
use serde_json::{Value, json};
use warp::http::StatusCode;

use super::{rpc, user};
use crate::e2b::{Fault, Outcome};
use crate::gateway::request::Request;

/// As many as one folder may list.
const MAX_ENTRIES: usize = 100_000;
/// Of the names in one reply, which a guest could make as long as it likes.
const MAX_TEXT: usize = 32 << 20;
const MAX_CHANGES: usize = 8192;
/// The end of the year 9999, after which RFC 3339 has no form.
const LAST_TIME: Duration = Duration::from_secs(253_402_300_799);

/// The fields of all the requests. Protobuf leaves out those that are empty.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Fields {
    #[serde(alias = "source")]
    path: String,
    destination: String,
    depth: u32,
    recursive: bool,
    include_entry: bool,
    watcher_id: String,
}

/// The files of a sandbox, with `user` to own new ones.
pub fn files(sandbox: &Sandbox, user: Option<&str>) -> Files {
    user.into_iter().fold(sandbox.files(), Files::owner)
}

/// Puts the user's home in the place of a leading `~`.
pub async fn expand(sandbox: &Sandbox, user: Option<&str>, path: &str) -> Result<String, Fault> {
    let Some(rest) = path.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/'))
    else {
        return Ok(path.into());
    };
    let command = user.into_iter().fold(Command::shell(r#"printf %s "$HOME""#), Command::user);
    let home = sandbox.exec(command).await?.stdout;
    if home.is_empty() {
        return Err(Fault::bad_request(format!("cannot find the home folder for {path}")));
    }
    Ok(format!("{}{rest}", String::from_utf8_lossy(&home)))
}

pub async fn route(sandbox: &Sandbox, name: &str, request: &mut Request) -> Outcome {
    let fields: Fields = match name {
        "WatchDir" => rpc::opening(request).await?,
        _ => rpc::unary(request).await?,
    };
    let user = user(request)?;
    let (files, user) = (files(sandbox, user.as_deref()), user.as_deref());
    let path = match expand(sandbox, user, &fields.path).await? {
        path if path.is_empty() && name != "Remove" => ".".into(),
        path => path,
    };
    let entry = |info: FileInfo| json!({ "entry": describe(&info) });
    rpc::reply(match name {
        "Stat" => entry(files.stat(&path).await?),
        "ListDir" => json!({ "entries": list(&files, path, fields.depth.max(1)).await? }),
        "MakeDir" => {
            if files.stat(&path).await.is_ok_and(|info| info.kind == FileKind::Dir) {
                return Err(Fault::Other(StatusCode::CONFLICT, format!("{path} already exists")));
            }
            entry(files.make_dir(&path).await?)
        }
        "Move" => {
            let to = expand(sandbox, user, &fields.destination).await?;
            entry(files.rename(&path, &to).await?)
        }
        "Remove" => match files.remove(&path).await {
            Ok(()) | Err(Error::NotFound(_)) => json!({}),
            Err(error) => return Err(error.into()),
        },
        "WatchDir" => return watch(files, path, &fields, rpc::timeout(request)?).await,
        "CreateWatcher" => {
            // The id has all that a later call needs, so the daemon keeps nothing.
            let number = files.open_watcher(&path, fields.recursive).await?;
            let dir = if fields.include_entry { path.as_str() } else { "" };
            json!({ "watcherId": format!("{number}:{dir}") })
        }
        "GetWatcherEvents" => {
            let (number, dir) = watcher(&fields.watcher_id)?;
            json!({ "events": events(&files, dir, files.take_changes(number).await?).await? })
        }
        "RemoveWatcher" => {
            files.close_watcher(watcher(&fields.watcher_id)?.0).await?;
            json!({})
        }
        _ => return Err(Fault::unsupported(format!("envd's method Filesystem.{name}"))),
    })
}

pub fn name_of(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or_default()
}

fn describe(info: &FileInfo) -> Value {
    // The SDK leaves out an entry of any other type.
    let (kind, letter) = match info.kind {
        FileKind::Dir => ("FILE_TYPE_DIRECTORY", 'd'),
        FileKind::Other if info.link_target.is_some() => ("FILE_TYPE_SYMLINK", 'L'),
        _ => ("FILE_TYPE_FILE", '-'),
    };
    let shown = |(at, bit): (usize, char)| if info.mode & (0o400 >> at) == 0 { '-' } else { bit };
    let permissions: String = "rwxrwxrwx".chars().enumerate().map(shown).collect();
    let modified = info.modified.min(SystemTime::UNIX_EPOCH + LAST_TIME);
    json!({
        "name": name_of(&info.path),
        "type": kind,
        "path": info.path,
        "size": info.size.to_string(),
        "mode": info.mode & 0o777,
        "permissions": format!("{letter}{permissions}"),
        "owner": info.owner,
        "group": info.group,
        "modifiedTime": humantime::format_rfc3339(modified).to_string(),
        "isSymlink": info.link_target.is_some(),
        "symlinkTarget": info.link_target,
    })
}

/// Each folder comes just before what it holds. Links are not followed.
async fn list(files: &Files, dir: String, depth: u32) -> Result<Vec<Value>, Fault> {
    let (mut entries, mut left, mut budget) = (Vec::new(), Vec::new(), Budget(MAX_TEXT));
    let mut below = |infos: Vec<FileInfo>, level: u32| {
        infos.iter().try_for_each(|info| budget.spend(info))?;
        Ok::<_, Fault>(infos.into_iter().rev().map(move |it| (it, level)))
    };
    left.extend(below(files.list(&dir).await?, 1)?);
    while let Some((info, level)) = left.pop() {
        entries.push(describe(&info));
        if level < depth && info.kind == FileKind::Dir && info.link_target.is_none() {
            match files.list(&info.path).await {
                Err(Error::NotFound(_)) => {}
                listed => left.extend(below(listed?, level + 1)?),
            }
        }
        if entries.len() + left.len() > MAX_ENTRIES {
            return Err(Fault::bad_request(format!("{dir} has more than {MAX_ENTRIES} entries")));
        }
    }
    Ok(entries)
}

/// What is left of [`MAX_TEXT`].
struct Budget(usize);

impl Budget {
    fn spend(&mut self, info: &FileInfo) -> Result<(), Fault> {
        let texts = [&info.path, &info.owner, &info.group].into_iter().chain(&info.link_target);
        let left = self.0.checked_sub(texts.map(String::len).sum());
        let why = || Fault::bad_request(format!("the names take over {} MiB", MAX_TEXT >> 20));
        left.map(|left| self.0 = left).ok_or_else(why)
    }
}

/// Its number in the guest, and its folder if its events are to have entries.
fn watcher(id: &str) -> Result<(u32, Option<&str>), Fault> {
    let parts = id.split_once(':').and_then(|(number, dir)| Some((number.parse().ok()?, dir)));
    let (number, dir) =
        parts.ok_or_else(|| Fault::not_found(format!("there is no watcher {id}")))?;
    Ok((number, Some(dir).filter(|dir| !dir.is_empty())))
}

async fn watch(files: Files, dir: String, fields: &Fields, timeout: Option<Duration>) -> Outcome {
    let mut changes = files.watch(&dir, fields.recursive).await?;
    let dir = fields.include_entry.then_some(dir);
    Ok(rpc::stream(timeout, |outgoing| async move {
        outgoing.send(json!({ "start": {} })).await;
        loop {
            let changes = outgoing.idle(json!({ "keepalive": {} }), changes.next()).await?;
            for event in events(&files, dir.as_deref(), changes).await? {
                outgoing.send(json!({ "filesystem": event })).await;
            }
        }
    }))
}

async fn events(
    files: &Files,
    entries_in: Option<&str>,
    changes: Vec<Change>,
) -> Result<Vec<Value>, Fault> {
    if changes.len() > MAX_CHANGES {
        let why = format!("the guest has sent more than {MAX_CHANGES} changes at once");
        return Err(Fault::Other(StatusCode::INTERNAL_SERVER_ERROR, why));
    }
    let (mut events, mut budget) = (Vec::new(), Budget(MAX_TEXT));
    for Change { path, kind, .. } in changes {
        let (kind, is_there) = match kind {
            ChangeKind::Created => ("EVENT_TYPE_CREATE", true),
            ChangeKind::Written => ("EVENT_TYPE_WRITE", true),
            ChangeKind::Removed => ("EVENT_TYPE_REMOVE", false),
            ChangeKind::MovedAway => ("EVENT_TYPE_RENAME", false),
            _ => ("EVENT_TYPE_CHMOD", true),
        };
        let entry = match entries_in.filter(|_| is_there) {
            Some(dir) => files.stat(&format!("{dir}/{path}")).await.ok(),
            None => None,
        };
        entry.iter().try_for_each(|info| budget.spend(info))?;
        events.push(json!({ "name": path, "type": kind, "entry": entry.as_ref().map(describe) }));
    }
    Ok(events)
}
