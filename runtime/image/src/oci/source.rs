//! Where an image comes from, spelled as skopeo and podman spell it.

use std::fmt;

use offshoot_registry::Reference;
use serde::Deserialize;

const OCI: &str = "oci-archive:";
const DOCKER: &str = "docker-archive:";

#[derive(Debug, Clone, Deserialize)]
#[serde(try_from = "String")]
pub enum Source {
    Registry(Reference),
    /// `place` is `FILE` or `FILE:NAME`.
    Archive {
        docker: bool,
        place: String,
    },
}

impl TryFrom<String> for Source {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        for (prefix, docker) in [(OCI, false), (DOCKER, true)] {
            match text.strip_prefix(prefix) {
                Some("") => return Err(format!("{prefix} needs the name of a file after it")),
                Some(place) => return Ok(Self::Archive { docker, place: place.into() }),
                None => {}
            }
        }
        if text.starts_with(['/', '.'])
            || [".tar", ".tar.gz", ".tgz"].iter().any(|end| text.ends_with(end))
        {
            return Err(format!("{text:?} looks like a file; write {OCI} or {DOCKER} before it"));
        }
        text.parse::<Reference>().map(Self::Registry).map_err(|error| error.to_string())
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Registry(reference) => reference.fmt(f),
            Self::Archive { docker, place } => {
                write!(f, "{}{place}", if *docker { DOCKER } else { OCI })
            }
        }
    }
}
