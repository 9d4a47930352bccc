//! A minor release of Kubernetes.

/// Such as 1.34. Kubernetes allows for skew in these.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
#[display("1.{_0}")]
pub struct MinorVersion(pub u16);

impl MinorVersion {
    /// Reads a version as providers write it: `v1.34.3`, `v1.30.5-gke.1014001` or `1.31+`.
    pub fn parse(text: &str) -> Option<Self> {
        let minor = text.trim_start_matches('v').strip_prefix("1.")?;
        minor.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok().map(Self)
    }
}
