//! What a user types to say where a snapshot is kept.

use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use offshoot_registry::Reference;
use offshoot_store::Tag;

use super::http::Url;
use crate::PackError;

/// A file, the URL of a pack or of a folder, or a reference in a registry.
///
/// It is shown without a URL's login and query, which may be secret.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Remote(pub(super) Place);

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Place {
    File(PathBuf),
    Url(Url),
    /// With the snapshot's name there, if it was given.
    Folder(Url, Option<Tag>),
    Registry(Reference),
}

impl Remote {
    /// A file, whatever its name looks like.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self(Place::File(path.into()))
    }

    pub fn is_file(&self) -> bool {
        matches!(self.0, Place::File(_))
    }
}

impl FromStr for Remote {
    type Err = PackError;

    fn from_str(text: &str) -> Result<Self, PackError> {
        let refuse = |why: &str| {
            let place = format!("{:?}", without_secrets(text));
            PackError::BadRemote { place, why: why.into() }
        };
        let place = match text.split_once("://") {
            _ if text.is_empty() || text == "file://" => {
                return Err(refuse("it is empty"));
            }
            Some(("file", path)) => Place::File(path.into()),
            Some(("oci" | "docker", _)) => Place::Registry(text.parse()?),
            Some(("oci+http", rest)) => Place::Registry(format!("http://{rest}").parse()?),
            Some(("http" | "https", _)) => {
                let (url, name) = text.split_once('#').map_or((text, None), |(u, n)| (u, Some(n)));
                let url = Url::parse(url).ok_or_else(|| refuse("it is not a valid URL"))?;
                let name = name.map(str::parse::<Tag>).transpose();
                match name.map_err(|error| refuse(&error.to_string()))? {
                    name if url.is_folder() => Place::Folder(url, name),
                    None => Place::Url(url),
                    Some(_) => return Err(refuse("a folder's URL ends with / before the #")),
                }
            }
            Some(_) => return Err(refuse("use a path, or file://, http://, https:// or oci://")),
            None if starts_with_host(text) => Place::Registry(text.parse()?),
            None => Place::File(text.into()),
        };
        Ok(Self(place))
    }
}

/// Leaves the login and the query out of a text that could not be parsed.
fn without_secrets(text: &str) -> String {
    let Some((scheme, rest)) = text.split_once("://") else { return text.into() };
    let rest = rest.split('?').next().unwrap_or_default();
    format!("{scheme}://{}", rest.rsplit('@').next().unwrap_or_default())
}

/// Docker's rule, unless there is a folder of that name here.
fn starts_with_host(text: &str) -> bool {
    text.split_once('/').is_some_and(|(first, _)| {
        let like_host = first == "localhost" || first.contains(['.', ':']);
        like_host && !first.starts_with('.') && !Path::new(first).exists()
    })
}

impl fmt::Display for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.0 {
            Place::File(path) => path.display().fmt(f),
            Place::Url(url) | Place::Folder(url, None) => url.fmt(f),
            Place::Folder(url, Some(name)) => write!(f, "{url}#{name}"),
            Place::Registry(reference) => reference.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_is_told_from_the_others() {
        let kind = |text: &str| match text.parse::<Remote>().map(|remote| remote.0) {
            Ok(Place::File(_)) => "file",
            Ok(Place::Url(_)) => "url",
            Ok(Place::Folder(..)) => "folder",
            Ok(Place::Registry(_)) => "registry",
            Err(_) => "refused",
        };
        let cases: [(_, &[_]); 5] = [
            ("file", &["a.pack", "out/a", "./r.test/a", "../a", "/r.test/a", "file:///a"]),
            ("url", &["http://h.test/a.pack", "https://h.test/a?key=b/"]),
            ("folder", &["http://h.test", "http://h.test/a/", "https://h.test/a/?k=1#py"]),
            ("registry", &["r.test/a:b", "localhost:5000/a", "oci://a/b", "oci+http://box/a"]),
            ("refused", &["", "s3://b/k", "http://", "http://h.test/a#b", "http://h.test/#../b"]),
        ];
        for (expected, texts) in cases {
            texts.iter().for_each(|text| assert_eq!(kind(text), expected, "{text}"));
        }
        let secret: Remote = "https://me:pw@h.test/a/?key=1#py".parse().unwrap();
        assert_eq!(secret.to_string(), "https://h.test/a/#py");
    }
}
