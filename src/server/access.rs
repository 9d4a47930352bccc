//! Who is calling, and what they may do.

use http::StatusCode;
use rustls::pki_types::CertificateDer;
use x509_parser::extensions::GeneralName;
use x509_parser::prelude::{FromDer, X509Certificate};

use super::reply::Failure;

/// Who sent a request, which decides what it may change.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Caller {
    /// May take offers and bind.
    Scheduler,
    /// May ask, and change nothing.
    Anonymous,
}

/// Which clients a TLS listener accepts.
pub struct Rules {
    pub client_names: Vec<String>,
    pub on_loopback: bool,
}

/// What a connection has shown of itself.
#[derive(Clone, Copy)]
pub enum Credentials {
    /// Until a time in Unix seconds: a connection can outlive its certificate.
    Trusted {
        until: i64,
    },
    /// It has reached a listener without TLS, where everyone is trusted.
    Unchecked,
    Anonymous,
    Refused(&'static str),
}

impl Rules {
    /// The handshake has verified the certificate already.
    pub fn check(&self, certificate: Option<&CertificateDer<'_>>) -> Credentials {
        let Some(certificate) = certificate else {
            if self.on_loopback {
                return Credentials::Anonymous;
            }
            return Credentials::Refused("this listener is not on loopback, so it needs a client certificate");
        };
        match X509Certificate::from_der(certificate) {
            Ok((_, parsed)) if self.allows(&parsed) => {
                Credentials::Trusted { until: parsed.validity().not_after.timestamp() }
            }
            // Not served as an anonymous caller: a scheduler would take dry runs for decisions.
            _ => Credentials::Refused("the client certificate has none of the names in --client-name"),
        }
    }

    /// Whether the certificate's common name or a DNS name is in `--client-name`. An empty list allows all.
    fn allows(&self, certificate: &X509Certificate<'_>) -> bool {
        let common = certificate.subject().iter_common_name().filter_map(|name| name.as_str().ok());
        let alternative =
            certificate.subject_alternative_name().ok().flatten().into_iter().flat_map(|it| &it.value.general_names);
        let dns = alternative.filter_map(|name| if let GeneralName::DNSName(name) = name { Some(*name) } else { None });
        self.client_names.is_empty()
            || common.chain(dns).any(|name| self.client_names.iter().any(|allowed| allowed == name))
    }
}

impl Credentials {
    pub fn is_trusted(self) -> bool {
        matches!(self, Self::Trusted { .. } | Self::Unchecked)
    }

    /// When a trusted caller's certificate expires, in Unix seconds.
    pub fn expiry(self) -> Option<i64> {
        if let Self::Trusted { until } = self { Some(until) } else { None }
    }

    /// Who is calling at this moment, or the 403 to answer with.
    pub fn caller(self) -> Result<Caller, Failure> {
        match self {
            Self::Trusted { until } if jiff::Timestamp::now().as_second() <= until => Ok(Caller::Scheduler),
            Self::Trusted { .. } => Err(Failure::new(StatusCode::FORBIDDEN, "the client certificate has expired")),
            Self::Unchecked => Ok(Caller::Scheduler),
            Self::Anonymous => Ok(Caller::Anonymous),
            Self::Refused(why) => Err(Failure::new(StatusCode::FORBIDDEN, why)),
        }
    }
}
