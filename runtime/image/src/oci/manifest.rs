//! The JSON documents of an image, and the way through them to the one for this platform.

use std::collections::BTreeMap;

use offshoot_registry::Digest;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{ImageError, limits};

const MAX_NESTING: usize = 4;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Descriptor {
    pub digest: Digest,
    pub size: u64,
    #[serde(rename = "mediaType")]
    pub media_type: Option<String>,
    #[serde(skip_serializing)]
    pub platform: Option<Platform>,
    #[serde(skip_serializing)]
    pub annotations: Option<BTreeMap<String, String>>,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Platform {
    os: Option<String>,
    architecture: Option<String>,
    variant: Option<String>,
}

impl Platform {
    pub fn is_ours(&self) -> bool {
        matches!(self.os.as_deref(), None | Some("" | "linux"))
            && matches!(self.architecture.as_deref(), None | Some("" | "amd64" | "x86_64"))
    }

    pub fn name(&self) -> String {
        let parts = [&self.os, &self.architecture, &self.variant];
        parts.into_iter().flatten().cloned().collect::<Vec<_>>().join("/")
    }
}

/// An index or a manifest.
#[derive(Deserialize)]
pub struct Document {
    pub manifests: Option<Vec<Descriptor>>,
    config: Option<Descriptor>,
    layers: Option<Vec<Descriptor>>,
}

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub config: Descriptor,
    pub layers: Vec<Descriptor>,
}

#[derive(Deserialize)]
pub struct Config {
    #[serde(flatten)]
    pub platform: Platform,
    pub config: Option<Process>,
    pub rootfs: RootFs,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Process {
    pub env: Option<Vec<String>>,
    pub working_dir: Option<String>,
    pub user: Option<String>,
}

#[derive(Deserialize)]
pub struct RootFs {
    pub diff_ids: Option<Vec<Digest>>,
}

pub fn parse<T: DeserializeOwned>(image: &str, what: &str, bytes: &[u8]) -> Result<T, ImageError> {
    serde_json::from_slice(bytes)
        .map_err(|error| ImageError::image(image)(format!("its {what} is not valid: {error}")))
}

pub fn check_document_size(image: &str, size: u64) -> Result<(), ImageError> {
    if size > limits::DOCUMENT_BYTES {
        let problem = "a manifest or configuration in it is over the limit of 4 MiB";
        return Err(ImageError::image(image)(problem));
    }
    Ok(())
}

pub fn check_layer_count(image: &str, count: usize) -> Result<(), ImageError> {
    if count > limits::LAYERS {
        let problem =
            format!("it has {count} layers, and the limit is {}; squash it", limits::LAYERS);
        return Err(ImageError::image(image)(problem));
    }
    Ok(())
}

/// Goes from `document` through any indexes. `fetch` gives a document that one lists, checked.
pub fn resolve(
    image: &str,
    mut document: Document,
    fetch: impl Fn(&Descriptor) -> Result<Vec<u8>, ImageError>,
) -> Result<Manifest, ImageError> {
    let refuse = |problem: String| Err(ImageError::image(image)(problem));
    for _ in 0..=MAX_NESTING {
        let Some(listed) = &document.manifests else {
            let Some(config) = document.config else {
                return refuse("its manifest names no configuration".into());
            };
            let layers = document.layers.unwrap_or_default();
            check_layer_count(image, layers.len())?;
            check_document_size(image, config.size)?;
            let mut kinds = layers.iter().filter_map(|layer| layer.media_type.as_ref());
            let foreign = kinds.find(|kind| !kind.contains("tar") || kind.contains("encrypted"));
            let of_config = config.media_type.as_ref().filter(|kind| !is_image_config(kind));
            if let Some(kind) = of_config.or(foreign) {
                return refuse(format!("it is not a plain container image, but holds {kind:?}"));
            }
            return Ok(Manifest { config, layers });
        };
        let ours =
            listed.iter().filter(|item| item.platform.as_ref().is_none_or(Platform::is_ours));
        // The plainest variant runs on the most processors.
        let chosen = ours.min_by_key(|item| {
            (item.platform.is_none(), item.platform.as_ref().and_then(|it| it.variant.clone()))
        });
        let Some(chosen) = chosen else {
            let names = listed.iter().filter_map(|item| Some(item.platform.as_ref()?.name()));
            let names: Vec<_> = names.filter(|name| name != "unknown/unknown").take(30).collect();
            return refuse(format!(
                "it has no image for linux/amd64, only for [{}]",
                names.join(", ")
            ));
        };
        check_document_size(image, chosen.size)?;
        document = parse(image, "manifest", &fetch(chosen)?)?;
    }
    refuse("its indexes are nested too deeply".into())
}

fn is_image_config(kind: &str) -> bool {
    kind.contains(".image.") || kind == "application/octet-stream"
}
