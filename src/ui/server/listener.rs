//! Binding the port, which happens before there is anything to serve.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener, ToSocketAddrs};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::sync::mpsc;

use super::access::Access;
use super::hub::Hub;
use super::page::{Page, PageSource};
use super::{FromClient, Options, Server, http};
use crate::protocol::EventBody;
use crate::store::History;

/// A port that is free on one address may be taken on another.
const TRIES_FOR_A_FREE_PORT: usize = 20;
const IPV4_LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
const IPV6_LOOPBACK: IpAddr = IpAddr::V6(Ipv6Addr::LOCALHOST);

pub struct Listener {
    sockets: Vec<TcpListener>,
    port: u16,
    access: Access,
    idle_timeout: Option<Duration>,
    page: Option<Page>,
}

impl Listener {
    /// Needs no async runtime. Connections wait until [`Listener::serve`].
    pub fn bind(mut options: Options) -> Result<Self> {
        options.token.take_if(|token| token.is_empty());
        let addresses = addresses(options.host.as_deref())?;
        ensure!(
            options.token.is_some() || addresses.iter().all(IpAddr::is_loopback),
            "--host {} lets other machines connect, so it needs a token. Pass --token or set HANKWEAVE_RUNTIME_TOKEN.",
            options.host.unwrap_or_default()
        );
        for _ in 0..TRIES_FOR_A_FREE_PORT {
            match bind_all(&addresses, options.port) {
                Ok((sockets, port)) => {
                    let access = Access::new(&options, port);
                    let idle_timeout = options.idle_timeout;
                    return Ok(Self { sockets, port, access, idle_timeout, page: None });
                }
                Err(error) if error.kind() == ErrorKind::AddrInUse => ensure!(
                    options.port == 0,
                    "Port {} is already in use. Choose another with --port, or leave it out to get a free one.",
                    options.port
                ),
                Err(error) => {
                    let host = options.host.as_deref().unwrap_or("localhost");
                    bail!("Cannot listen on {host}, port {}: {error}", options.port)
                }
            }
        }
        bail!("Cannot find a free port. Choose one with --port.")
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// Serves the web page as well.
    pub fn with_page(self, source: impl PageSource + 'static) -> Self {
        Self { page: Some(Page::new(source)), ..self }
    }

    /// Starts to accept clients, on the current runtime. Each handshake is followed by `ready`.
    /// From here on, every line added to the journal must also go to [`Server::publish`].
    pub fn serve(
        self,
        ready: EventBody,
        history: History,
        inbox: mpsc::Sender<FromClient>,
    ) -> Server {
        self.accept(Some(ready), history, inbox)
    }

    /// Serves the web page, and takes no WebSocket client.
    pub fn serve_only(self, source: impl PageSource + 'static) -> Server {
        self.with_page(source).accept(None, History::default(), mpsc::channel(1).0)
    }

    fn accept(
        self,
        ready: Option<EventBody>,
        history: History,
        inbox: mpsc::Sender<FromClient>,
    ) -> Server {
        let source = self.page.as_ref().map(|page| page.source.clone());
        let hub = Arc::new(Hub::new(ready, history, inbox, self.idle_timeout, source));
        let router = http::router(hub.clone(), self.access, self.page);
        for socket in self.sockets {
            hub.spawn(http::accept(socket, router.clone(), hub.clone()));
        }
        Server { hub }
    }
}

/// The addresses of `host`, and the loopback ones that those do not cover.
fn addresses(host: Option<&str>) -> Result<Vec<IpAddr>> {
    let mut all = vec![IPV4_LOOPBACK, IPV6_LOOPBACK];
    if let Some(host) = host {
        let found = (host.trim_matches(['[', ']']), 0).to_socket_addrs().with_context(|| {
            format!("Cannot resolve --host {host}; give an address or a name, without a port")
        })?;
        all.extend(found.map(|address| address.ip()));
    }
    all.sort();
    all.dedup();
    if all.contains(&Ipv6Addr::UNSPECIFIED.into()) {
        // This one takes IPv4 connections too.
        all.retain(|address| address.is_ipv6() && address.is_unspecified());
    } else if all.contains(&Ipv4Addr::UNSPECIFIED.into()) {
        all.retain(|address| address.is_ipv6() || address.is_unspecified());
    }
    Ok(all)
}

fn bind_all(addresses: &[IpAddr], mut port: u16) -> io::Result<(Vec<TcpListener>, u16)> {
    let mut sockets = Vec::new();
    for &address in addresses {
        match TcpListener::bind((address, port)) {
            Ok(socket) => {
                socket.set_nonblocking(true)?;
                port = socket.local_addr()?.port();
                sockets.push(socket);
            }
            // No IPv6 here. A taken port is still an error: its owner would get our clients.
            Err(error) if address == IPV6_LOOPBACK && error.kind() != ErrorKind::AddrInUse => {}
            Err(error) => return Err(error),
        }
    }
    Ok((sockets, port))
}
