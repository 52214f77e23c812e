//! E2B's names for templates and snapshots, as the runtime's tags.
//!
//! `NAME` is short for `NAME:default`, and is the snapshot `NAME`. Any other `NAME:TAG` is the
//! snapshot `NAME..TAG`. The id of the build that made a snapshot is in its description.

use std::fmt;

use offshoot::{Error, Runtime, Snapshot, SnapshotInfo, SnapshotStatus, Tag};
use sha2::{Digest, Sha256};

use crate::e2b::E2bError;
use crate::e2b::access::random;
use crate::e2b::sandbox::PAUSED_PREFIX;

pub const DEFAULT_TAG: &str = "default";
/// E2B's own names have no dots.
const SEPARATOR: &str = "..";
const DESCRIPTION: &str = "E2B's build ";
/// The SDKs' default templates, and the snapshots that serve where none has that name.
const STAND_INS: [(&str, &[&str]); 2] =
    [("base", &["python"]), ("code-interpreter-v1", &["e2b-codeinterpreter", "python", "base"])];

pub struct Name {
    pub template: Tag,
    /// One of the template's tags, or the id of one of its builds.
    pub tag: Option<String>,
}

impl Name {
    pub fn parse(text: &str) -> Result<Self, E2bError> {
        if text.starts_with(PAUSED_PREFIX) {
            let why = format!("{text} is a name for a paused sandbox's state");
            return Err(E2bError::bad_request(why));
        }
        let (template, tag) = text.split_once(':').map_or((text, None), |(a, b)| (a, Some(b)));
        Ok(Self { template: template.parse()?, tag: tag.map(String::from) })
    }

    pub fn with_tag(&self, tag: &str) -> Self {
        Self { template: self.template.clone(), tag: Some(tag.into()) }
    }

    pub fn snapshot_tag(&self) -> Result<Tag, E2bError> {
        match self.tag.as_deref() {
            None | Some(DEFAULT_TAG) => Ok(self.template.clone()),
            Some("") => Err(E2bError::bad_request(format!("the tag of {self} is empty"))),
            Some(tag) => Ok(format!("{}{SEPARATOR}{tag}", self.template).parse()?),
        }
    }

    /// Returns the snapshot that sandboxes of this name start from.
    pub async fn find(&self, runtime: &Runtime) -> Result<Option<Snapshot>, E2bError> {
        if let Some(id) = self.tag.as_ref().filter(|tag| is_build_id(tag)) {
            let mut all = self.versions(runtime).await?.into_iter().map(|(_, snapshot)| snapshot);
            return Ok(all.find(|snapshot| build_id(&snapshot.info()) == *id));
        }
        for tag in self.candidates()? {
            match runtime.snapshot(&tag).await {
                Err(Error::SnapshotNotFound(_)) => {}
                found => return Ok(Some(found?)),
            }
        }
        Ok(None)
    }

    /// Returns the snapshots that may serve it, with the best first. A build's id names none by itself.
    pub fn candidates(&self) -> Result<Vec<Tag>, E2bError> {
        if self.tag.as_deref().is_some_and(is_build_id) {
            return Ok(Vec::new());
        }
        let tag = self.snapshot_tag()?;
        let others = STAND_INS.iter().filter(|(default, _)| *default == tag.as_str());
        let all = [tag.as_str()].into_iter().chain(others.flat_map(|(_, it)| it.iter().copied()));
        all.map(|tag| Ok(tag.parse()?)).collect()
    }

    /// Returns which of the template's tags a snapshot is, if it is one.
    pub fn version_of<'a>(&self, snapshot: &'a Tag) -> Option<&'a str> {
        match snapshot.as_str().strip_prefix(self.template.as_str())? {
            "" => Some(DEFAULT_TAG),
            rest => rest.strip_prefix(SEPARATOR),
        }
    }

    pub async fn get(&self, runtime: &Runtime) -> Result<Snapshot, E2bError> {
        self.find(runtime).await?.ok_or_else(|| self.not_found())
    }

    /// Clients look for the words "does not exist", and then wait for a build.
    pub fn not_found(&self) -> E2bError {
        let template = &self.template;
        E2bError::not_found(format!(
            "template {self} not found: it does not exist yet. Make it with Template.build, or \
             with `offshoot build RECIPE --tag {template}`"
        ))
    }

    /// Returns each of the template's tags with its snapshot, if that has been written.
    pub async fn versions(&self, runtime: &Runtime) -> Result<Vec<(String, Snapshot)>, E2bError> {
        let version = |snapshot: Snapshot| {
            let tag = self.version_of(&snapshot.tag())?.into();
            (snapshot.info().status != SnapshotStatus::Writing).then_some((tag, snapshot))
        };
        Ok(runtime.snapshots().await?.into_iter().filter_map(version).collect())
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.tag {
            Some(tag) => write!(f, "{}:{tag}", self.template),
            None => write!(f, "{}", self.template),
        }
    }
}

/// Returns E2B's name for a snapshot.
pub fn name_of(snapshot: &Tag) -> String {
    snapshot.as_str().replacen(SEPARATOR, ":", 1)
}

pub fn new_build_id() -> String {
    as_uuid(&random::<16>())
}

/// Returns `None` for a snapshot that was not made through E2B's templates.
pub fn recorded_build(info: &SnapshotInfo) -> Option<&str> {
    info.description.as_deref()?.strip_prefix(DESCRIPTION).filter(|id| is_build_id(id))
}

/// A snapshot that was made in another way gets an id from its tag and its time.
pub fn build_id(info: &SnapshotInfo) -> String {
    recorded_build(info).map(String::from).unwrap_or_else(|| {
        let time = humantime::format_rfc3339_seconds(info.created_at);
        as_uuid(&format!("{:x}", Sha256::digest(format!("{} {time}", info.tag))))
    })
}

/// Makes `tag` name the contents of `snapshot`, as the result of this build.
pub async fn point(tag: Tag, snapshot: &Snapshot, build_id: &str) -> Result<(), E2bError> {
    if tag != snapshot.tag() {
        snapshot.copy_to(tag, format!("{DESCRIPTION}{build_id}")).await?;
    }
    Ok(())
}

fn as_uuid(hex: &str) -> String {
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..32]].join("-")
}

fn is_build_id(text: &str) -> bool {
    text.split('-').map(str::len).eq([8, 4, 4, 4, 12])
        && text.bytes().all(|byte| byte == b'-' || byte.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_and_its_snapshots_tag_lead_to_each_other() {
        let tag = |name| Name::parse(name).and_then(|name| name.snapshot_tag()).ok();

        for (name, snapshot) in [("app", "app"), ("py-3.11", "py-3.11"), ("app:v1.2", "app..v1.2")]
        {
            assert_eq!(tag(name).unwrap().as_str(), snapshot);
            assert_eq!(name_of(&tag(name).unwrap()), name);
        }
        assert_eq!(tag("app:default"), tag("app"));
        for bad in ["", ":v1", "app:", "app:a:b", "team/app", "e2b-paused-1"] {
            assert_eq!(tag(bad), None, "{bad}");
        }
    }
}
