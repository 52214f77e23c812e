//! `[http://][REGISTRY/]NAME[:TAG][@DIGEST]`, with Docker's defaults.

use std::fmt;
use std::str::FromStr;

use crate::http::is_loopback;
use crate::{Digest, RegistryError};

pub(crate) const DOCKER_HUB: &str = "docker.io";
pub(crate) const DOCKER_HUB_API: &str = "registry-1.docker.io";

/// A manifest in a registry. Its parts are safe in a URL.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Reference {
    plain: bool,
    registry: String,
    name: String,
    tag: String,
    digest: Option<Digest>,
}

impl Reference {
    /// The host, with its port if one was given.
    pub fn registry(&self) -> &str {
        &self.registry
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// `latest` if none was given. With a digest, the tag is not looked up.
    pub fn tag(&self) -> &str {
        &self.tag
    }

    pub fn digest(&self) -> Option<&Digest> {
        self.digest.as_ref()
    }

    pub(crate) fn origin(&self) -> String {
        let host = if self.registry == DOCKER_HUB { DOCKER_HUB_API } else { &self.registry };
        format!("{}://{host}", if self.plain { "http" } else { "https" })
    }
}

const MAX_NAME_LEN: usize = 255;

/// Docker Hub goes by three names.
pub(crate) fn canonical(registry: &str) -> &str {
    if matches!(registry, "index.docker.io" | DOCKER_HUB_API) { DOCKER_HUB } else { registry }
}

fn is_host(text: &str) -> bool {
    let allowed = |c: char| c.is_ascii_alphanumeric() || ".-_:[]".contains(c);
    let port = text.rsplit(']').next().and_then(|end| end.split_once(':'));
    text.chars().all(allowed)
        && text.parse::<ureq::http::uri::Authority>().is_ok_and(|host| !host.host().is_empty())
        && port.is_none_or(|(_, port)| port.parse::<u16>().is_ok())
}

fn is_name(text: &str) -> bool {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_part = |part: &str| {
        part.starts_with(plain)
            && part.ends_with(plain)
            && part.chars().all(|c| plain(c) || "._-".contains(c))
    };
    text.split('/').all(is_part)
}

fn is_tag(text: &str) -> bool {
    let word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    text.len() <= 128 && text.starts_with(word) && text.chars().all(|c| word(c) || ".-".contains(c))
}

impl FromStr for Reference {
    type Err = RegistryError;

    fn from_str(text: &str) -> Result<Self, RegistryError> {
        let refuse = |why| Err(RegistryError::Reference { text: text.into(), why });
        let (plain, rest) = match text.split_once("://") {
            Some(("http", rest)) => (Some(true), rest),
            Some(("https", rest)) => (Some(false), rest),
            Some(("docker" | "oci", rest)) => (None, rest),
            Some(_) => return refuse("it may start only with http://, https:// or docker://"),
            None => (None, text),
        };
        let (rest, digest) = match rest.split_once('@') {
            Some((rest, digest)) => (rest, Some(digest.parse()?)),
            None => (rest, None),
        };
        let names_host =
            |first: &str| plain.is_some() || first.contains(['.', ':']) || first == "localhost";
        let (registry, rest) = match rest.split_once('/') {
            Some((first, rest)) if names_host(first) => (first, rest),
            None if plain.is_some() => return refuse("it has no name after the host"),
            _ => (DOCKER_HUB, rest),
        };
        let (name, tag) = rest.split_once(':').unwrap_or((rest, "latest"));
        if !is_host(registry) {
            return refuse("its registry is not a host, with or without a port");
        }
        // The checks are of what is kept, so that it reads back as itself.
        let registry = registry.to_ascii_lowercase();
        let registry = canonical(&registry);
        let is_official = registry == DOCKER_HUB && !name.contains('/');
        let name = if is_official { format!("library/{name}") } else { name.into() };
        if name.len() > MAX_NAME_LEN {
            return refuse("a name has at most 255 characters, with any `library/`");
        }
        if !is_name(&name) {
            return refuse("a name has lower-case letters and digits, joined by . _ - or /");
        }
        if !is_tag(tag) {
            return refuse("a tag has 1 to 128 letters, digits, _ . and -");
        }
        Ok(Self {
            plain: plain.unwrap_or_else(|| is_loopback(registry)),
            registry: registry.into(),
            name,
            tag: tag.into(),
            digest,
        })
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Self { plain, registry, name, tag, digest } = self;
        if *plain != is_loopback(registry) {
            f.write_str(if *plain { "http://" } else { "https://" })?;
        }
        match digest {
            Some(digest) => write!(f, "{registry}/{name}@{digest}"),
            None => write!(f, "{registry}/{name}:{tag}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_have_dockers_defaults() {
        for (text, full, origin) in [
            ("python", "docker.io/library/python:latest", "https://registry-1.docker.io"),
            ("index.docker.io/a/b:3.1", "docker.io/a/b:3.1", "https://registry-1.docker.io"),
            ("Index.Docker.io/a", "docker.io/library/a:latest", "https://registry-1.docker.io"),
            ("r.test:5000/a", "r.test:5000/a:latest", "https://r.test:5000"),
            ("http://box/a:b", "http://box/a:b", "http://box"),
            ("localhost/a", "localhost/a:latest", "http://localhost"),
            ("[::1]:5000/a", "[::1]:5000/a:latest", "http://[::1]:5000"),
            ("https://127.0.0.1/a", "https://127.0.0.1/a:latest", "https://127.0.0.1"),
            ("127.0.0.1.test/a", "127.0.0.1.test/a:latest", "https://127.0.0.1.test"),
        ] {
            let reference: Reference = text.parse().unwrap();
            assert_eq!((reference.to_string(), reference.origin()), (full.into(), origin.into()));
        }
        for bad in ["", "Python", "a/../b", "a:", "a:b?c", "a@sha256:1", "r.test:x/a", "ftp://a/b"]
        {
            assert!(bad.parse::<Reference>().is_err(), "{bad}");
        }
        assert!("a".repeat(250).parse::<Reference>().unwrap_err().to_string().contains("255"));
    }
}
