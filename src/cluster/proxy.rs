//! Chooses a proxy from the environment as kubectl does, by the rules of Go's `httpproxy` package.

use std::net::IpAddr;

use http::Uri;
use ipnet::IpNet;

pub fn proxy_from_environment(server: &Uri) -> Option<Uri> {
    proxy_for(server, |name| std::env::var(name).ok())
}

fn proxy_for(server: &Uri, variable: impl Fn(&str) -> Option<String>) -> Option<Uri> {
    let either_case =
        |name: &str| [name, &name.to_lowercase()].into_iter().filter_map(&variable).find(|it| !it.is_empty());
    let is_plain = server.scheme_str() == Some("http");
    let proxy = either_case(if is_plain { "HTTP_PROXY" } else { "HTTPS_PROXY" })?;
    let host = server.host()?.trim_matches(['[', ']']).to_lowercase();
    let port = server.port_u16().unwrap_or(if is_plain { 80 } else { 443 });
    let is_loopback = host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback());
    let no_proxy = either_case("NO_PROXY").unwrap_or_default().to_lowercase();
    if is_loopback || no_proxy.split(',').any(|entry| exempts(entry.trim(), &host, port)) {
        return None;
    }
    if proxy.contains("://") { proxy.parse().ok() } else { format!("http://{proxy}").parse().ok() }
}

/// Whether one entry of `NO_PROXY` covers the host and port. An entry that makes no sense covers nothing.
fn exempts(entry: &str, host: &str, port: u16) -> bool {
    let address = host.parse::<IpAddr>().ok();
    if entry == "*" {
        return true;
    }
    if let Ok(network) = entry.parse::<IpNet>() {
        return address.is_some_and(|address| network.contains(&address));
    }
    if let Ok(own) = entry.parse::<IpAddr>() {
        return address == Some(own);
    }
    let name = match entry.rsplit_once(':') {
        Some((name, own_port)) if own_port == port.to_string() => name,
        Some(_) => return false,
        None => entry,
    };
    if let Some(address) = address {
        return name.trim_matches(['[', ']']).parse() == Ok(address);
    }
    // With a leading dot, it covers only the names under the domain.
    match name.strip_prefix("*.").or(name.strip_prefix('.')) {
        Some(domain) => host.ends_with(&format!(".{domain}")),
        None => !name.is_empty() && (host == name || host.ends_with(&format!(".{name}"))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn proxy(server: &str, variables: &[(&str, &str)]) -> Option<String> {
        let variable = |name: &str| variables.iter().find(|(own, _)| *own == name).map(|(_, value)| value.to_string());
        proxy_for(&server.parse().unwrap(), variable).map(|url| url.to_string())
    }

    #[test]
    fn no_proxy_is_read_as_go_reads_it() {
        let cases = [
            ("https://127.0.0.1:6443", "", false),
            ("https://localhost", "", false),
            ("https://[::1]", "", false),
            ("https://10.0.0.1", ",10.0.0.1", false),
            ("https://10.0.0.1", ",, ,", true),
            ("https://10.0.0.1", "<local>, 10.0.0.0/8", false),
            ("https://10.0.0.1:6443", "10.0.0.1:443", true),
            ("https://10.0.0.1", "10.0.0.1:443", false),
            ("https://[fd00::1]:6443", "[fd00::1]:6443", false),
            ("https://api.example.com", "a,*", false),
            ("https://api.example.com", "EXAMPLE.com", false),
            ("https://example.com", ".example.com", true),
            ("https://api.example.com", "*.example.com", false),
            ("https://notexample.com", "example.com", true),
        ];
        for (server, no_proxy, is_proxied) in cases {
            let chosen = proxy(server, &[("HTTPS_PROXY", "proxy.example:3128"), ("NO_PROXY", no_proxy)]);
            assert_eq!(
                chosen.as_deref(),
                is_proxied.then_some("http://proxy.example:3128/"),
                "{server} with {no_proxy}"
            );
        }
    }

    #[test]
    fn the_scheme_picks_the_variable_and_upper_case_wins() {
        let variables =
            [("HTTPS_PROXY", ""), ("https_proxy", "socks5://a:1"), ("HTTP_PROXY", "b:2"), ("http_proxy", "c:3")];
        assert_eq!(proxy("https://api.example.com", &variables).unwrap(), "socks5://a:1/");
        assert_eq!(proxy("http://api.example.com", &variables).unwrap(), "http://b:2/");
        assert_eq!(proxy("https://api.example.com", &variables[2..]), None);
    }
}
