//! The one way out of a member's own network: an HTTP proxy that passes some hosts and refuses the rest.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use hyper_util::client::proxy::matcher::Matcher;
use reqwest::Url;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, copy, split};
use tokio::net::{TcpListener, TcpStream, lookup_host};
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::config::Destination;
use crate::os;
use crate::os::sandbox::network::PROXY_PORT;

const MAX_CONNECTIONS: usize = 256;
const MAX_HEAD_BYTES: u64 = 64 << 10;
const PATIENCE: Duration = Duration::from_secs(30);
const OWN_HOSTS: &str = "localhost,127.0.0.1,::1,0.0.0.0";

/// What leads programs to the proxy. Java obeys none of the usual variables.
pub fn variables() -> Vec<(&'static str, String)> {
    let names =
        ["HTTP_PROXY", "http_proxy", "HTTPS_PROXY", "https_proxy", "YARN_HTTP_PROXY", "YARN_HTTPS_PROXY"];
    let mut variables: Vec<_> = names.map(|name| (name, format!("http://127.0.0.1:{PROXY_PORT}"))).into();
    let java = ["http", "https"]
        .map(|scheme| format!("-D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={PROXY_PORT}"));
    variables.extend([
        ("NO_PROXY", OWN_HOSTS.into()),
        ("no_proxy", OWN_HOSTS.into()),
        ("NODE_USE_ENV_PROXY", "1".into()),
        ("JAVA_TOOL_OPTIONS", format!("{} -Daether.connector.http.useSystemProperties=true", java.join(" "))),
    ]);
    variables
}

/// Serves until the process ends, at no cost between connections. `admits` gives the entry that lets a host through.
pub fn serve(
    listener: std::net::TcpListener,
    admits: impl Fn(&Destination) -> Option<Destination> + Send + Sync + 'static,
) -> Result<()> {
    listener.set_nonblocking(true)?;
    let (listener, admits) = (TcpListener::from_std(listener)?, Arc::new(admits));
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    os::spawn(async move {
        while let Ok(place) = room.clone().acquire_owned().await {
            let Ok((client, _)) = listener.accept().await else {
                // Out of descriptors, until some connection ends.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let admits = admits.clone();
            os::spawn(async move {
                let _ = relay(BufReader::new(client), &*admits).await;
                drop(place);
            });
        }
    });
    Ok(())
}

async fn relay(
    mut client: BufReader<TcpStream>,
    admits: &(impl Fn(&Destination) -> Option<Destination> + Sync),
) -> Result<()> {
    let opened = async {
        let request = ProxyRequest::parse(&read_head(&mut client).await?)?;
        let Some(entry) = admits(&request.destination) else { return Ok(Err(request.destination)) };
        let server =
            request.open(&entry).await.with_context(|| format!("cannot reach {}", request.destination))?;
        anyhow::Ok(Ok((server, request)))
    };
    let (status, body) = match timeout(PATIENCE, opened).await.unwrap_or_else(|late| Err(late.into())) {
        Ok(Ok((mut server, ProxyRequest { forwarded: None, .. }))) => {
            client.write_all(b"HTTP/1.1 200 Connection established\r\n\r\n").await?;
            return Ok(tokio::io::copy_bidirectional(&mut client, &mut server).await.map(drop)?);
        }
        Ok(Ok((server, ProxyRequest { body_bytes, .. }))) => {
            let ((from_client, mut to_client), (mut from_server, mut to_server)) =
                (split(client), split(server));
            let upload = async {
                // Only the body: the user's proxy would take what follows for a request to any host.
                copy(&mut from_client.take(body_bytes), &mut to_server).await?;
                std::future::pending().await
            };
            return Ok(
                tokio::select! { sent = upload => sent, got = copy(&mut from_server, &mut to_client) => got }
                    .map(drop)?,
            );
        }
        Ok(Err(refused)) => ("403 Refused by the sandbox", format!("The sandbox refuses {refused}.\n")),
        Err(error) => ("502 Bad Gateway", format!("The sandbox's proxy: {error:#}\n")),
    };
    let answer =
        format!("HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    Ok(client.write_all(answer.as_bytes()).await?)
}

async fn read_head(stream: &mut BufReader<TcpStream>) -> Result<Vec<u8>> {
    let (mut head, mut bounded) = (Vec::new(), stream.take(MAX_HEAD_BYTES));
    while !head.ends_with(b"\r\n\r\n") && !head.ends_with(b"\n\n") {
        ensure!(bounded.read_until(b'\n', &mut head).await? > 0, "the headers are cut short, or too long");
    }
    Ok(head)
}

struct ProxyRequest {
    destination: Destination,
    url: Url,
    /// The method and the headers of a plain request. A tunnel has none.
    forwarded: Option<(String, Vec<u8>)>,
    /// The most there is, if the body comes in chunks.
    body_bytes: u64,
}

impl ProxyRequest {
    fn parse(head: &[u8]) -> Result<Self> {
        let mut headers = [httparse::EMPTY_HEADER; 128];
        let mut request = httparse::Request::new(&mut headers);
        request.parse(head)?;
        let (method, target) = request.method.zip(request.path).context("that is no HTTP request")?;
        let is_tunnel = method == "CONNECT";
        let url = Url::parse(&if is_tunnel { format!("https://{target}") } else { target.into() })?;
        ensure!(is_tunnel || url.scheme() == "http", "only http:// and CONNECT are passed on");
        let (host, port) = url.host_str().zip(url.port_or_known_default()).context("it names no host")?;
        // One request a connection, and for the host that was judged.
        let mut lines = format!("Host: {}\r\nConnection: close\r\n", url.authority()).into_bytes();
        let is_ours =
            |name: &str| matches!(&*name.to_lowercase(), "host" | "connection" | "proxy-connection");
        for header in request.headers.iter().filter(|header| !is_ours(header.name)) {
            lines.extend([header.name.as_bytes(), b": ", header.value, b"\r\n"].concat());
        }
        let destination = Destination::exactly(host, port).map_err(anyhow::Error::msg)?;
        let header =
            |name: &str| request.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
        let length = header("content-length")
            .and_then(|header| str::from_utf8(header.value).ok()?.trim().parse().ok());
        let body_bytes = header("transfer-encoding").map_or(length.unwrap_or(0), |_| u64::MAX);
        Ok(Self { destination, url, body_bytes, forwarded: (!is_tunnel).then(|| (method.into(), lines)) })
    }

    /// Through the user's own proxy, if they have one for this host.
    async fn open(&self, entry: &Destination) -> Result<BufReader<TcpStream>> {
        let port = self.url.port_or_known_default().unwrap_or_default();
        let address = format!("{}:{port}", self.url.host_str().unwrap_or_default());
        let is_local = |address: &SocketAddr| match address.ip().to_canonical() {
            IpAddr::V4(ip) => ip.is_loopback() || ip.is_unspecified() || ip.is_link_local(),
            IpAddr::V6(ip) => ip.is_loopback() || ip.is_unspecified() || ip.is_unicast_link_local(),
        };
        let is_here =
            address.starts_with("localhost:") || address.parse().is_ok_and(|address| is_local(&address));
        let upstream = Matcher::from_env().intercept(&self.url.as_str().parse()?).filter(|_| !is_here);
        let next: Vec<SocketAddr> = match upstream.as_ref().map(|proxy| proxy.uri()) {
            Some(proxy) => {
                ensure!(proxy.scheme_str() == Some("http"), "the user's own proxy has to be an http:// one");
                ensure!(
                    self.forwarded.is_none() || self.body_bytes < u64::MAX,
                    "a plain request needs a Content-Length"
                );
                let proxy =
                    format!("{}:{}", proxy.host().unwrap_or_default(), proxy.port_u16().unwrap_or(80));
                lookup_host(proxy).await?.collect()
            }
            None => lookup_host(&address)
                .await?
                .filter(|address| !(entry.is_pattern() && is_local(address)))
                .collect(),
        };
        ensure!(!next.is_empty(), "it leads to this machine, which no pattern in `network` opens");
        let mut server = BufReader::new(TcpStream::connect(&next[..]).await?);
        let login = upstream.as_ref().and_then(|proxy| proxy.basic_auth()?.to_str().ok());
        let login = login.map(|login| format!("Proxy-Authorization: {login}\r\n")).unwrap_or_default();
        if let Some((method, headers)) = &self.forwarded {
            let query = self.url.query().map(|query| format!("?{query}")).unwrap_or_default();
            let origin = if upstream.is_some() { format!("http://{address}") } else { String::new() };
            let first = format!("{method} {origin}{}{query} HTTP/1.1\r\n{login}", self.url.path());
            server.write_all(&[first.as_bytes(), headers, b"\r\n"].concat()).await?;
        } else if upstream.is_some() {
            server
                .write_all(format!("CONNECT {address} HTTP/1.1\r\nHost: {address}\r\n{login}\r\n").as_bytes())
                .await?;
            let answer = String::from_utf8_lossy(&read_head(&mut server).await?).into_owned();
            if answer.split(' ').nth(1) != Some("200") {
                bail!("the user's proxy answers {}", answer.lines().next().unwrap_or_default());
            }
        }
        Ok(server)
    }
}
