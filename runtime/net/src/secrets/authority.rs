//! Both sides of the relay's TLS: the home's authority towards guests, and the host's roots towards servers.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex, OnceLock};

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, RootCertStore, ServerConfig};

use super::short_digest;

pub(super) const HTTP_1_1: &[u8] = b"http/1.1";
const MAX_KEPT_HOSTS: usize = 256;

pub struct Authority {
    /// Tells it from the authorities of other homes.
    pub id: String,
    issuer: CertifiedIssuer<'static, KeyPair>,
    by_host: Mutex<HashMap<String, Arc<ServerConfig>>>,
    pub(super) client: OnceLock<Arc<ClientConfig>>,
}

impl Authority {
    pub fn new_key() -> io::Result<Vec<u8>> {
        Ok(KeyPair::generate().map_err(io::Error::other)?.serialize_der())
    }

    /// Guests trust the name and the key, so no later release may change how those are derived.
    pub(super) fn with_key(der: &[u8]) -> io::Result<Self> {
        let key = KeyPair::try_from(der).map_err(io::Error::other)?;
        let id = short_digest(key.public_key_raw());
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, format!("Offshoot authority {id}"));
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let issuer = CertifiedIssuer::self_signed(params, key).map_err(io::Error::other)?;
        Ok(Self { id, issuer, by_host: Mutex::default(), client: OnceLock::new() })
    }

    pub fn certificate_pem(&self) -> String {
        self.issuer.pem()
    }

    /// For answering a guest as this host.
    pub(super) fn server(&self, host: &str) -> io::Result<Arc<ServerConfig>> {
        let mut by_host = self.by_host.lock().unwrap();
        if let Some(config) = by_host.get(host) {
            return Ok(Arc::clone(config));
        }
        if by_host.len() >= MAX_KEPT_HOSTS {
            by_host.clear();
        }
        let config = Arc::new(self.issue(host).map_err(io::Error::other)?);
        by_host.insert(host.into(), Arc::clone(&config));
        Ok(config)
    }

    fn issue(&self, host: &str) -> Result<ServerConfig, Box<dyn std::error::Error + Send + Sync>> {
        let (key, mut params) = (KeyPair::generate()?, CertificateParams::new([host.into()])?);
        params.distinguished_name.push(DnType::CommonName, "Offshoot relay");
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        // Python refuses a certificate without it since 3.13.
        params.use_authority_key_identifier_extension = true;
        let chain = vec![params.signed_by(&key, &self.issuer)?.into()];
        let config = ServerConfig::builder_with_provider(default_provider().into())
            .with_safe_default_protocol_versions()?;
        let mut config = config.with_no_client_auth().with_single_cert(chain, key.into())?;
        config.alpn_protocols = vec![HTTP_1_1.into()];
        Ok(config)
    }

    /// For verifying real servers. The first call reads the host's roots.
    pub(super) fn client(&self) -> Arc<ClientConfig> {
        Arc::clone(self.client.get_or_init(|| client_trusting(host_roots())))
    }
}

pub(super) fn client_trusting(certificates: Vec<CertificateDer<'static>>) -> Arc<ClientConfig> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    let config = ClientConfig::builder_with_provider(default_provider().into())
        .with_safe_default_protocol_versions()
        .expect("the provider has the default versions");
    let mut config = config.with_root_certificates(roots).with_no_client_auth();
    config.alpn_protocols = vec![HTTP_1_1.into()];
    Arc::new(config)
}

/// The system's, or those of `SSL_CERT_FILE` and `SSL_CERT_DIR`.
fn host_roots() -> Vec<CertificateDer<'static>> {
    rustls_native_certs::load_native_certs().certs
}

/// The certificates that this host trusts, for a guest that has none.
pub fn host_roots_pem() -> String {
    let encode = |der: CertificateDer<'_>| pem::encode(&pem::Pem::new("CERTIFICATE", der.to_vec()));
    host_roots().into_iter().map(encode).collect()
}
