//! The cryptography for TLS. Each concurrent write opens a connection to the API server, so those avoid
//! the slow P-384 key exchange.

use rustls::NamedGroup;
use rustls::crypto::CryptoProvider;

/// Towards the API server. A client leads with its first group.
pub fn for_client() -> CryptoProvider {
    #[expect(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but builds without CMake and is what kube uses"
    )]
    let mut provider = rustls::crypto::ring::default_provider();
    provider.kx_groups.sort_by_key(|group| group.name() != NamedGroup::X25519);
    provider
}

/// A rustls server that has P-384 insists on it, at the cost of another round trip. Every client has one of the others.
pub fn for_server() -> CryptoProvider {
    let mut provider = for_client();
    provider.kx_groups.retain(|group| group.name() != NamedGroup::secp384r1);
    provider
}
