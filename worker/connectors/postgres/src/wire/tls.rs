//! Sets up a TLS session from libpq's options.

use std::io;
use std::path::Path;
use std::sync::Arc;

use lakeferry_common::{Context, Error, Result};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::TLS13;
use rustls::{CertificateError, ClientConfig, ClientConnection};

use super::certificate::Verifier;
use crate::location::{Roots, SslMode, TlsSettings};

pub fn session(settings: &TlsSettings, host: &str) -> Result<ClientConnection> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let roots = match &settings.roots {
        Some(Roots::System) => Some(rustls_native_certs::load_native_certs().certs),
        Some(Roots::File(path)) => Some(certificates("sslrootcert", path)?),
        None => None,
    };
    let verifier =
        Verifier::new(roots, settings.mode == SslMode::VerifyFull, provider.signature_verification_algorithms);
    let only_tls13 = [&TLS13];
    let builder = ClientConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(if settings.only_tls13 { &only_tls13 } else { rustls::ALL_VERSIONS })
        .or_failed("setting up TLS")?
        .dangerous()
        .with_custom_certificate_verifier(Arc::new(verifier));
    let mut config = match &settings.identity {
        Some((certificate, key)) => {
            let reading = format!("reading sslkey {}, which must be PEM with no passphrase", key.display());
            let key = PrivateKeyDer::from_pem_file(key).or_failed(&reading)?;
            let key = provider.key_provider.load_private_key(key).or_failed(&reading)?;
            // `with_client_auth_cert` would refuse the version 1 certificates that OpenSSL long made by default.
            let identity = CertifiedKey::new(certificates("sslcert", certificate)?, key);
            builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(identity)))
        }
        None => builder.with_no_client_auth(),
    };
    config.alpn_protocols = vec![b"postgresql".to_vec()];
    config.enable_sni = settings.send_name;
    let name = ServerName::try_from(host.to_owned()).or_failed("the host's name cannot be used with TLS")?;
    ClientConnection::new(Arc::new(config), name).or_failed("setting up TLS")
}

fn certificates(option: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let found = found.or_failed(format_args!("reading {option} {}", path.display()))?;
    if found.is_empty() {
        return Err(Error::failed(format!("{option} {} holds no PEM certificate", path.display())));
    }
    Ok(found)
}

fn cause(error: &io::Error) -> Option<&rustls::Error> {
    error.get_ref()?.downcast_ref()
}

pub fn is_alert(error: &io::Error) -> bool {
    matches!(cause(error), Some(rustls::Error::AlertReceived(_)))
}

/// Says why one side would not accept the other.
pub fn refusal(error: &io::Error) -> Error {
    use CertificateError::{Expired, ExpiredContext, NotValidForName, NotValidForNameContext};
    let advice = match cause(error) {
        Some(rustls::Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. })) => {
            "connect by a name that the server's certificate holds, or use sslmode=verify-ca"
        }
        Some(rustls::Error::InvalidCertificate(Expired | ExpiredContext { .. })) => "renew the server's certificate",
        Some(rustls::Error::InvalidCertificate(_)) => {
            "give the authority that signed the server's certificate as sslrootcert=FILE"
        }
        _ => "check sslcert and sslkey, and that the server allows TLS 1.2 or 1.3",
    };
    Error::failed(format!("TLS failed: {error}: {advice}"))
}
