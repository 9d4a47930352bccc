//! Berth's own CA, server and client certificates, for when none are given.

use std::fs::{self, DirBuilder, OpenOptions};
use std::io::Write;
use std::net::IpAddr;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

/// `ca.crt` is written last, so that a set that was cut short is made again.
const FILES: [&str; 5] = ["server.key", "server.crt", "client.key", "client.crt", "ca.crt"];
const YEARS: i32 = 10;

/// The paths of the PEM files that the HTTPS listener uses.
#[derive(Clone)]
pub struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
    /// Without one, nobody can take an offer or bind.
    pub client_ca: Option<PathBuf>,
}

/// Reuses the set in a folder, or makes a new one if it is incomplete or has expired.
pub fn ensure_own(folder: &Path, listen: IpAddr) -> Result<TlsFiles> {
    let files = TlsFiles {
        certificate: folder.join("server.crt"),
        key: folder.join("server.key"),
        client_ca: Some(folder.join("ca.crt")),
    };
    let expires = CertificateDer::from_pem_file(&files.certificate).ok().and_then(|it| super::tls::expiry(&it));
    if FILES.iter().all(|name| folder.join(name).is_file())
        && expires.is_some_and(|at| at > jiff::Timestamp::now().as_second())
    {
        for key in FILES.iter().filter(|name| name.ends_with(".key")) {
            // A read-only mount cannot be changed, and its owner has chosen its modes.
            let _best_effort = fs::set_permissions(folder.join(key), fs::Permissions::from_mode(0o600));
        }
        return Ok(files);
    }
    write(folder, &generate(listen)?)
        .with_context(|| format!("cannot write certificates to {}; choose another --tls-dir", folder.display()))?;
    tracing::info!(?folder, "made a CA, a server certificate and a client certificate");
    Ok(files)
}

/// In the order of [`FILES`]. The CA's key is thrown away, so nothing else can ever be signed with it.
fn generate(listen: IpAddr) -> Result<[String; 5]> {
    let year = i32::from(jiff::Timestamp::now().to_zoned(jiff::tz::TimeZone::UTC).year());
    let params = |name: &str, hosts: Vec<String>| -> Result<CertificateParams> {
        let mut params = CertificateParams::new(hosts)?;
        params.distinguished_name.push(DnType::CommonName, name);
        params.not_before = rcgen::date_time_ymd(year - 1, 1, 1);
        params.not_after = rcgen::date_time_ymd(year + YEARS, 12, 31);
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        params.use_authority_key_identifier_extension = true;
        Ok(params)
    };
    // The default curve makes each handshake many times slower.
    let new_key = || KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256);
    let mut ca = params("berth-ca", Vec::new())?;
    let ca_key = new_key()?;
    ca.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    ca.key_usages.push(KeyUsagePurpose::KeyCertSign);
    let ca_pem = ca.self_signed(&ca_key)?.pem();
    let issuer = Issuer::new(ca, ca_key);
    let leaf = |name, hosts, usage| -> Result<[String; 2]> {
        let mut params = params(name, hosts)?;
        let key = new_key()?;
        params.extended_key_usages = vec![usage];
        Ok([key.serialize_pem(), params.signed_by(&key, &issuer)?.pem()])
    };
    let mut hosts = ["localhost", "127.0.0.1", "::1"].map(String::from).to_vec();
    let listen_host = listen.to_string();
    if !listen.is_unspecified() && !hosts.contains(&listen_host) {
        hosts.push(listen_host);
    }
    let [server_key, server] = leaf("berth", hosts, ExtendedKeyUsagePurpose::ServerAuth)?;
    let [client_key, client] = leaf("kube-scheduler", Vec::new(), ExtendedKeyUsagePurpose::ClientAuth)?;
    Ok([server_key, server, client_key, client, ca_pem])
}

/// Replaces the folder's certificates with `contents`, which is in the order of [`FILES`].
fn write(folder: &Path, contents: &[String; 5]) -> std::io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    for name in FILES.iter().rev() {
        fs::remove_file(folder.join(name))
            .or_else(|error| if error.kind() == std::io::ErrorKind::NotFound { Ok(()) } else { Err(error) })?;
    }
    for (name, content) in FILES.iter().zip(contents) {
        let mode = if name.ends_with(".key") { 0o600 } else { 0o644 };
        OpenOptions::new()
            .write(true)
            .create_new(true)
            .mode(mode)
            .open(folder.join(name))?
            .write_all(content.as_bytes())?;
    }
    Ok(())
}
