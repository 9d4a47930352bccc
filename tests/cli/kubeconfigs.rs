//! A cluster is reached as kubectl reaches it: through a proxy, and with a token that has to be refreshed.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fs, thread};

use serde_json::{Value, json};

use crate::run::{command, finish};
use support::control_plane::ControlPlane;
use support::proxy::server_config;
use support::rights::Account;

/// Unsigned, and expired in 1970.
const EXPIRED_TOKEN: &str = "e30.eyJleHAiOjF9.e30";

/// Serves on loopback until the test ends, and counts its connections.
fn listen(
    serve: impl Fn(TcpStream, SocketAddr) -> io::Result<()> + Send + Sync + 'static,
) -> (SocketAddr, Arc<AtomicUsize>) {
    let (listener, count, serve) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(AtomicUsize::new(0)), Arc::new(serve));
    let (address, counter) = (listener.local_addr().unwrap(), count.clone());
    thread::spawn(move || {
        for stream in listener.incoming().flatten() {
            counter.fetch_add(1, Ordering::Relaxed);
            let serve = serve.clone();
            thread::spawn(move || serve(stream, address));
        }
    });
    (address, count)
}

fn read_head(stream: impl Read) -> Vec<String> {
    BufReader::new(stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect()
}

/// Speaks both HTTP and SOCKS5, and leads to one server whatever it is asked for.
fn tunnel(mut client: TcpStream, upstream: SocketAddr) -> io::Result<()> {
    let mut bytes = [0; 512];
    client.peek(&mut bytes)?;
    if bytes[0] == 5 {
        for reply in [&[5, 0][..], &[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]] {
            assert!(client.read(&mut bytes)? > 0);
            client.write_all(reply)?;
        }
    } else {
        assert!(read_head(&client)[0].starts_with("CONNECT "));
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
    }
    let server = TcpStream::connect(upstream)?;
    thread::scope(|scope| {
        for (mut from, mut to) in [(&client, &server), (&server, &client)] {
            scope.spawn(move || io::copy(&mut from, &mut to).and(to.shutdown(Shutdown::Both)));
        }
    });
    Ok(())
}

fn list_pools(plane: &ControlPlane, patch: impl FnOnce(&mut Value), variables: &[(&str, &str)]) {
    let mut kubeconfig: Value = fs::read_to_string(&plane.kubeconfig).unwrap().parse().unwrap();
    patch(&mut kubeconfig);
    let path = plane.folder().join("patched.kubeconfig");
    fs::write(&path, kubeconfig.to_string()).unwrap();
    let mut berth = command("pools --kubeconfig");
    ["HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy"].into_iter().for_each(|name| _ = berth.env_remove(name));
    finish(berth.arg(path).envs(variables.iter().copied())).exits(0);
}

#[test]
fn proxies_are_used_unless_exempt_and_an_expired_token_is_refreshed() {
    let plane = ControlPlane::start();
    let upstream = plane.api_port.address();
    let (proxy, count) = listen(move |client, _| tunnel(client, upstream));
    let was_used = || count.swap(0, Ordering::Relaxed) > 0;
    for url in ["http", "socks5"].map(|scheme| format!("{scheme}://{proxy}")) {
        list_pools(&plane, |it| it["clusters"][0]["cluster"]["proxy-url"] = json!(url), &[]);
        assert!(was_used(), "proxy-url: {url}");
        // The test's proxy leads to the API server whatever the name, which is never looked up.
        let by_name = |kubeconfig: &mut Value| {
            let cluster = &mut kubeconfig["clusters"][0]["cluster"];
            cluster["server"] = json!("https://cluster.invalid");
            cluster["tls-server-name"] = json!("localhost");
        };
        list_pools(&plane, by_name, &[("HTTPS_PROXY", &url), ("NO_PROXY", ",127.0.0.1")]);
        assert!(was_used(), "HTTPS_PROXY={url}");
        list_pools(&plane, |_| {}, &[("HTTPS_PROXY", &url)]);
        assert!(!was_used(), "a server on loopback with {url}");
    }

    let (tls, token) = (Arc::new(server_config(&plane)), Account::create(&plane).token());
    let (issuer, _) = listen(move |socket, own| {
        let mut stream = rustls::StreamOwned::new(rustls::ServerConnection::new(tls.clone()).unwrap(), socket);
        read_head(&mut stream);
        let body = json!({"token_endpoint": format!("https://{own}/token"), "id_token": token}).to_string();
        write!(stream, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len())?;
        io::copy(&mut stream, &mut io::sink()).map(drop)
    });
    let config = json!({
        "idp-issuer-url": format!("https://{issuer}"), "id-token": EXPIRED_TOKEN,
        "refresh-token": "refresh", "client-id": "berth", "client-secret": "secret",
    });
    let user = json!({"auth-provider": {"name": "oidc", "config": config}});
    list_pools(
        &plane,
        |it| it["users"][0]["user"] = user,
        &[("SSL_CERT_FILE", plane.authority.certificate.to_str().unwrap())],
    );
}
