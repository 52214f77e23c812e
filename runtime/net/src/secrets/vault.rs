//! The secrets of a home, and its authority's key. Each is a file, encrypted with the key beside it.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, RwLock};
use std::time::SystemTime;

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use serde::{Deserialize, Serialize};

use super::{Authority, Secret};
use crate::{InvalidRule, Rule};

const KEY: &str = "key";
const AUTHORITY: &str = "authority";
const EXTENSION: &str = ".secret";
const HEADER: &[u8] = b"offshoot-encrypted 1\n";
const MAX_NAME_LEN: usize = 128;
const MAX_VALUE_LEN: usize = 16 << 10;
const MAX_HOSTS: usize = 256;
const MAX_SECRETS: usize = 4096;

/// No error quotes a value.
#[derive(Debug, thiserror::Error)]
pub enum VaultError {
    #[error("{0}")]
    Invalid(String),
    #[error("cannot use {}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
}

type Result<T> = std::result::Result<T, VaultError>;

/// Its calls wait for the disk, but for those that only look a secret up.
pub struct Vault {
    dir: PathBuf,
    secrets: RwLock<BTreeMap<String, Arc<Secret>>>,
    /// It is read when it is first needed. Its lock also keeps all writes in order.
    authority: Mutex<Option<Arc<Authority>>>,
    /// The vault whose authority this one uses, if it has none of its own.
    issuer: Option<Arc<Vault>>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    hosts: Vec<String>,
    updated_at: SystemTime,
    value: String,
}

impl Vault {
    /// Nothing is written until there is something to keep. A secret that cannot be read is left out.
    pub fn open(dir: PathBuf) -> Result<Self> {
        let mut vault =
            Self { dir, secrets: RwLock::default(), authority: Mutex::default(), issuer: None };
        let entries = match fs::read_dir(&vault.dir) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(vault),
            entries => entries.map_err(failed(&vault.dir))?,
        };
        let mut secrets = BTreeMap::new();
        for entry in entries {
            let file = entry.map_err(failed(&vault.dir))?.file_name();
            let Some(name) = file.to_str().and_then(|it| it.strip_suffix(EXTENSION)) else {
                continue;
            };
            match vault.read_secret(name) {
                Ok(secret) => drop(secrets.insert(name.into(), Arc::new(secret))),
                Err(error) => tracing::error!("secret {name} has to be set again: {error}"),
            }
        }
        vault.secrets = RwLock::new(secrets);
        Ok(vault)
    }

    /// Guests that trust the authority of `issuer` can then use this vault's secrets.
    pub fn with_authority_of(self, issuer: Arc<Vault>) -> Self {
        Self { issuer: Some(issuer), ..self }
    }

    pub fn get(&self, name: &str) -> Option<Arc<Secret>> {
        self.secrets.read().unwrap().get(name).cloned()
    }

    /// In the order of their names.
    pub fn list(&self) -> Vec<Arc<Secret>> {
        self.secrets.read().unwrap().values().cloned().collect()
    }

    /// Returns when the secret is durable and in use.
    pub fn set(&self, name: &str, value: String, hosts: Vec<String>) -> Result<Arc<Secret>> {
        self.set_at(name, value, hosts, SystemTime::now())
    }

    /// Like [`Self::set`], for a secret that was set elsewhere. If it is here already, nothing is written.
    pub fn set_at(
        &self,
        name: &str,
        value: String,
        hosts: Vec<String>,
        updated_at: SystemTime,
    ) -> Result<Arc<Secret>> {
        let stored = Stored { hosts, updated_at, value };
        let bytes = serde_json::to_vec(&stored).expect("it has only texts and numbers");
        let secret = Arc::new(checked(name, stored)?);
        let _alone = self.authority.lock().unwrap();
        if self.get(name).is_some_and(|old| old == secret) {
            return Ok(secret);
        }
        if self.get(name).is_none() && self.secrets.read().unwrap().len() >= MAX_SECRETS {
            return Err(VaultError::Invalid(format!("a home has at most {MAX_SECRETS} secrets")));
        }
        self.write_encrypted(&format!("{name}{EXTENSION}"), bytes)?;
        self.secrets.write().unwrap().insert(name.into(), Arc::clone(&secret));
        Ok(secret)
    }

    /// Returns the error that [`Self::set`] would give for these.
    pub fn check(name: &str, value: String, hosts: Vec<String>) -> Result<()> {
        checked(name, Stored { hosts, updated_at: SystemTime::now(), value }).map(drop)
    }

    /// Takes the place of its own authority, so that all nodes of a cluster have the same.
    pub fn set_authority(&self, key: Vec<u8>) -> Result<()> {
        let mut known = self.authority.lock().unwrap();
        if !self.read_encrypted(AUTHORITY).is_ok_and(|old| old == key) {
            let authority = Authority::with_key(&key).map_err(failed(&self.dir.join(AUTHORITY)))?;
            self.write_encrypted(AUTHORITY, key)?;
            *known = Some(Arc::new(authority));
        }
        Ok(())
    }

    /// Returns whether there was such a secret.
    pub fn remove(&self, name: &str) -> Result<bool> {
        let _alone = self.authority.lock().unwrap();
        if self.get(name).is_none() {
            return Ok(false);
        }
        let path = self.dir.join(format!("{name}{EXTENSION}"));
        fs::remove_file(&path).map_err(failed(&path))?;
        self.secrets.write().unwrap().remove(name);
        sync(&self.dir).map(|()| true).map_err(failed(&self.dir))
    }

    /// The first call in a home makes it.
    pub fn authority(&self) -> Result<Arc<Authority>> {
        if let Some(issuer) = &self.issuer {
            return issuer.authority();
        }
        let (mut known, path) = (self.authority.lock().unwrap(), self.dir.join(AUTHORITY));
        if let Some(authority) = &*known {
            return Ok(Arc::clone(authority));
        }
        if !fs::exists(&path).map_err(failed(&path))? {
            self.write_encrypted(AUTHORITY, Authority::new_key().map_err(failed(&path))?)?;
        }
        let authority = Authority::with_key(&self.read_encrypted(AUTHORITY)?);
        Ok(Arc::clone(known.insert(Arc::new(authority.map_err(failed(&path))?))))
    }

    fn read_secret(&self, name: &str) -> Result<Secret> {
        let bytes = self.read_encrypted(&format!("{name}{EXTENSION}"))?;
        let unknown = |_| VaultError::Invalid("its format is not known".into());
        checked(name, serde_json::from_slice(&bytes).map_err(unknown)?)
    }

    fn key(&self) -> Result<RandomizedNonceKey> {
        let path = self.dir.join(KEY);
        let bytes = fs::read(&path).map_err(failed(&path))?;
        let key = RandomizedNonceKey::new(&AES_256_GCM, &bytes);
        key.map_err(|_| failed(&path)(io::Error::other("a key has 32 bytes")))
    }

    /// The file's name is authenticated too, so no file can stand in for another.
    fn read_encrypted(&self, file: &str) -> Result<Vec<u8>> {
        let (key, path) = (self.key()?, self.dir.join(file));
        let mut bytes = fs::read(&path).map_err(failed(&path))?;
        let mut decrypt = || {
            let body = bytes.starts_with(HEADER).then(|| &mut bytes[HEADER.len()..])?;
            let (nonce, text) = body.split_first_chunk_mut::<NONCE_LEN>()?;
            let nonce = Nonce::assume_unique_for_key(*nonce);
            key.open_in_place(nonce, Aad::from(file), text).ok().map(|plain| plain.to_vec())
        };
        let why =
            "it is damaged, or was written with another key; restore the key, or delete the file";
        decrypt().ok_or_else(|| failed(&path)(io::Error::other(why)))
    }

    fn write_encrypted(&self, file: &str, mut bytes: Vec<u8>) -> Result<()> {
        let path = self.dir.join(file);
        let broken = |error| failed(&path)(io::Error::other(error));
        if fs::symlink_metadata(self.dir.join(KEY))
            .is_err_and(|it| it.kind() == ErrorKind::NotFound)
        {
            let mut key = [0; 32];
            aws_lc_rs::rand::fill(&mut key).map_err(broken)?;
            self.write(KEY, &key)?;
        }
        let nonce = self.key()?.seal_in_place_append_tag(Aad::from(file), &mut bytes);
        self.write(file, &[HEADER, nonce.map_err(broken)?.as_ref(), &bytes].concat())
    }

    /// Only the owner can read the file, which is replaced whole.
    fn write(&self, file: &str, bytes: &[u8]) -> Result<()> {
        let path = self.dir.join(file);
        let write = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.dir)?;
            let mut new = tempfile::NamedTempFile::new_in(&self.dir)?;
            new.write_all(bytes)?;
            new.as_file().sync_all()?;
            new.persist(&path)?;
            self.dir.ancestors().take(2).try_for_each(sync)
        };
        write().map_err(failed(&path))
    }
}

fn checked(name: &str, Stored { hosts, updated_at, value }: Stored) -> Result<Secret> {
    let is_variable = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
        && name.starts_with(|first: char| !first.is_ascii_digit());
    let why = if !is_variable || name.len() > MAX_NAME_LEN {
        format!(
            "a secret's name is that of a variable: up to {MAX_NAME_LEN} letters, digits and \
             underscores, with no digit first"
        )
    } else if !(1..=MAX_VALUE_LEN).contains(&value.len()) {
        format!("a secret's value has from 1 to {MAX_VALUE_LEN} bytes")
    } else if value.contains(char::is_control) || value.trim() != value {
        "a secret's value goes into a header, so it cannot have a line break or another control \
         character, nor a space at either end"
            .into()
    } else if !(1..=MAX_HOSTS).contains(&hosts.len()) {
        format!("a secret needs from 1 to {MAX_HOSTS} hosts")
    } else {
        let invalid = |error: InvalidRule| VaultError::Invalid(error.within("hosts").to_string());
        let hosts = hosts.iter().map(|host| host.parse::<Rule>().map_err(invalid));
        let hosts = hosts.collect::<Result<_>>()?;
        return Ok(Secret { name: name.into(), hosts, updated_at, value });
    };
    Err(VaultError::Invalid(why))
}

fn sync(dir: &Path) -> io::Result<()> {
    File::open(dir)?.sync_all()
}

fn failed(path: &Path) -> impl Fn(io::Error) -> VaultError {
    move |cause| VaultError::File { path: path.into(), cause }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    const VALUE: &str = "sk-0123456789";

    fn set(vault: &Vault, name: &str, value: &str, hosts: &[&str]) -> Result<Arc<Secret>> {
        vault.set(name, value.into(), hosts.iter().map(|host| host.to_string()).collect())
    }

    fn names(vault: &Vault) -> Vec<String> {
        vault.list().iter().map(|secret| secret.name.clone()).collect()
    }

    #[test]
    fn secrets_and_the_authority_outlast_the_process_and_no_file_shows_a_value() {
        let home = tempfile::tempdir().unwrap();
        let open = || Vault::open(home.path().join("secrets")).unwrap();
        let vault = open();
        for name in ["key", "authority", "GONE"] {
            set(&vault, name, VALUE, &["a.test:443"]).unwrap();
        }
        assert_eq!([0; 2].map(|_| vault.remove("GONE").unwrap()), [true, false]);
        let id = vault.authority().unwrap().id.clone();

        let again = open();

        assert_eq!(names(&again), ["authority", "key"]);
        assert_eq!(again.get("key").unwrap().value, VALUE);
        assert_eq!(again.authority().unwrap().id, id);
        for file in fs::read_dir(&again.dir).unwrap().map(|entry| entry.unwrap().path()) {
            assert!(!String::from_utf8_lossy(&fs::read(&file).unwrap()).contains(VALUE));
            assert_eq!(file.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        }
    }

    #[test]
    fn a_file_that_is_damaged_or_renamed_costs_only_its_own_secret() {
        let home = tempfile::tempdir().unwrap();
        let vault = Vault::open(home.path().into()).unwrap();
        ["A", "B"].iter().for_each(|name| drop(set(&vault, name, VALUE, &["a.test"]).unwrap()));
        fs::copy(home.path().join("A.secret"), home.path().join("C.secret")).unwrap();
        fs::write(home.path().join("B.secret"), HEADER).unwrap();

        assert_eq!(names(&Vault::open(home.path().into()).unwrap()), ["A"]);
    }

    #[test]
    fn a_bad_secret_is_refused_with_its_cause_and_without_its_value() {
        let home = tempfile::tempdir().unwrap();
        let vault = Vault::open(home.path().join("secrets")).unwrap();
        for (name, value, hosts, cause) in [
            ("../A", VALUE, &["a.test"][..], "name"),
            ("", VALUE, &["a.test"], "name"),
            ("1A", VALUE, &["a.test"], "name"),
            ("A", "", &["a.test"], "from 1 to 16384 bytes"),
            ("A", &VALUE.repeat(2000), &["a.test"], "from 1 to 16384 bytes"),
            ("A", &format!("{VALUE}\r\nHost: b.test"), &["a.test"], "line break"),
            ("A", &format!("{VALUE} "), &["a.test"], "space"),
            ("A", VALUE, &[], "hosts"),
            ("A", VALUE, &["https://a.test"], "in hosts: give a host name"),
        ] {
            let error = set(&vault, name, value, hosts).err().unwrap().to_string();
            assert!(error.contains(cause) && !error.contains(VALUE), "{error}");
        }
        assert!(!vault.dir.exists());
    }
}
