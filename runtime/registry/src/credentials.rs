//! Logins, from Docker's `config.json` and the helpers that it names.

use std::collections::BTreeMap;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;

use crate::reference::{DOCKER_HUB, canonical};

/// What Docker files its own registry's login under.
const DOCKER_HUB_KEY: &str = "https://index.docker.io/v1/";

#[derive(Clone)]
pub(crate) enum Login {
    /// The value of an `Authorization` header.
    Basic(String),
    /// An OAuth refresh token.
    Identity(String),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Config {
    auths: BTreeMap<String, Entry>,
    creds_store: String,
    cred_helpers: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Entry {
    auth: String,
    username: String,
    password: String,
    identitytoken: String,
}

pub(crate) fn default_config() -> PathBuf {
    let set = env::var_os("DOCKER_CONFIG").filter(|dir| !dir.is_empty()).map(PathBuf::from);
    set.unwrap_or_else(|| env::home_dir().unwrap_or_default().join(".docker")).join("config.json")
}

pub(crate) fn find(config: &Path, registry: &str) -> Result<Option<Login>, String> {
    let text = match fs::read_to_string(config) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        read => read.map_err(|error| error.to_string())?,
    };
    let text = text.trim_start_matches('\u{FEFF}').trim();
    if text.is_empty() {
        return Ok(None);
    }
    // Serde's own message may quote a secret.
    let config: Config = serde_json::from_str(text)
        .map_err(|error| format!("line {} is not what Docker writes there", error.line()))?;
    let is_ours = |key: &&String| {
        let host = key.rsplit("://").next().and_then(|rest| rest.split('/').next());
        canonical(host.unwrap_or_default()).eq_ignore_ascii_case(registry)
    };
    let helper = config.cred_helpers.iter().find(|(key, _)| is_ours(key));
    let helper = helper.map_or(&config.creds_store, |(_, helper)| helper);
    if !helper.is_empty()
        && let Some(login) = ask(helper, registry)?
    {
        return Ok(Some(login));
    }
    let mut entries = config.auths.iter().filter(|(key, _)| is_ours(key));
    Ok(entries.find_map(|(_, entry)| entry.login()))
}

impl Entry {
    fn login(&self) -> Option<Login> {
        if !self.identitytoken.is_empty() {
            Some(Login::Identity(self.identitytoken.clone()))
        } else if !self.auth.is_empty() {
            Some(Login::Basic(format!("Basic {}", self.auth.trim())))
        } else {
            (!self.username.is_empty()).then(|| basic(&self.username, &self.password))
        }
    }
}

fn basic(user: &str, password: &str) -> Login {
    Login::Basic(format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}"))))
}

fn ask(helper: &str, registry: &str) -> Result<Option<Login>, String> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Answer {
        username: String,
        secret: String,
    }

    let program = format!("docker-credential-{helper}");
    let failed = |error| format!("cannot run {program}: {error}");
    let mut command = Command::new(&program);
    command.arg("get").stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = match command.spawn() {
        // A config that was copied from a desktop should not stand in the way of public images.
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        child => child.map_err(failed)?,
    };
    let key = if registry == DOCKER_HUB { DOCKER_HUB_KEY } else { registry };
    // A helper that does not read this says why in its output.
    let _ = child.stdin.take().expect("stdin is piped").write_all(key.as_bytes());
    let output = child.wait_with_output().map_err(failed)?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        if said.contains("credentials not found") {
            return Ok(None);
        }
        return Err(format!("{program} failed: {}", said.trim()));
    }
    let Answer { username, secret } = serde_json::from_slice(&output.stdout)
        .map_err(|_| format!("{program} did not answer with a Username and a Secret"))?;
    Ok(match username.as_str() {
        _ if secret.is_empty() => None,
        "<token>" => Some(Login::Identity(secret)),
        _ => Some(basic(&username, &secret)),
    })
}
