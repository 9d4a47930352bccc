//! The cryptography for TLS, towards the scheduler and towards the API server.

use rustls::NamedGroup;
use rustls::crypto::CryptoProvider;

pub fn provider() -> CryptoProvider {
    #[expect(
        deprecated,
        reason = "ring lacks post-quantum key exchange, but builds without CMake and is what kube uses"
    )]
    let mut provider = rustls::crypto::ring::default_provider();
    // Each concurrent bind may open a connection, and a client leads with its first group. P-384 is many times slower.
    provider.kx_groups.sort_by_key(|group| group.name() != NamedGroup::X25519);
    provider
}
