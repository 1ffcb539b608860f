//! The HTTP proxy that is a sandbox's only way out. It looks at host and port, never at content.

use std::convert::Infallible;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use base64::prelude::{BASE64_STANDARD, Engine};
use hyper::body::Incoming;
use hyper::header::{CONNECTION, HOST, HeaderValue, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION};
use hyper::service::service_fn;
use hyper::upgrade::OnUpgrade;
use hyper::{Method, Request, Response, StatusCode, Uri};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream, UnixStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::task::AbortOnDropHandle;

use crate::hank::policy::hosts::{GATEWAY_HOST, Hosts, TUNNEL_HOST, is_local, normal_host};
use crate::support::clock;
use crate::support::process::Environment;

/// Each costs the runtime two file descriptors, of which it may have only 1,024.
const MAX_CONNECTIONS: usize = 256;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Proxy {
    port: u16,
    access_control: Arc<AccessControl>,
    _serving: AbortOnDropHandle<()>,
}

struct AccessControl {
    /// Codons share the proxy, and a password says whose hosts apply.
    grants: Mutex<Vec<(String, Arc<Hosts>)>>,
    own_port: u16,
    /// The proxy that the runtime itself must use, if any.
    upstream: Matcher,
}

struct Refusal(StatusCode, String);

impl<E: std::error::Error> From<E> for Refusal {
    fn from(error: E) -> Self {
        Self(StatusCode::BAD_GATEWAY, format!("The sandbox's proxy could not connect: {error}"))
    }
}

impl Proxy {
    pub fn start(
        listener: std::net::TcpListener,
        own_port: u16,
        env: &Environment,
    ) -> io::Result<Self> {
        let variable = |name: &str| env.get(name).or(env.get(&name.to_uppercase())).unwrap_or("");
        let upstream = Matcher::builder()
            .http(variable("http_proxy"))
            .https(variable("https_proxy"))
            .all(variable("all_proxy"))
            .no(variable("no_proxy"))
            .build();
        let access_control =
            Arc::new(AccessControl { grants: Mutex::default(), own_port, upstream });
        let port = listener.local_addr()?.port();
        listener.set_nonblocking(true)?;
        let serving = tokio::spawn(serve(TcpListener::from_std(listener)?, access_control.clone()));
        Ok(Self { port, access_control, _serving: AbortOnDropHandle::new(serving) })
    }

    /// The proxy's URL for commands that may reach `hosts`.
    pub fn address_for(&self, hosts: Hosts) -> String {
        let mut grants = self.access_control.grants.lock();
        let index = grants.iter().position(|(_, known)| **known == hosts).unwrap_or_else(|| {
            grants.push((format!("sandbox:{}", uuid::Uuid::new_v4().simple()), Arc::new(hosts)));
            grants.len() - 1
        });
        format!("http://{}@127.0.0.1:{}", grants[index].0, self.port)
    }
}

async fn serve(listener: TcpListener, access_control: Arc<AccessControl>) {
    let permits = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(permit) = permits.clone().acquire_owned().await {
        let Ok((client, _)) = listener.accept().await else {
            clock::sleep(Duration::from_millis(100)).await;
            continue;
        };
        let _ = client.set_nodelay(true);
        let (access_control, permit) = (access_control.clone(), Arc::new(permit));
        let service = service_fn(move |request| {
            let (access_control, permit) = (access_control.clone(), permit.clone());
            async move {
                Ok::<_, Infallible>(
                    access_control.pass(request, permit).await.unwrap_or_else(refuse),
                )
            }
        });
        let connection = hyper::server::conn::http1::Builder::new()
            .preserve_header_case(true)
            .serve_connection(TokioIo::new(client), service);
        tokio::spawn(connection.with_upgrades());
    }
}

fn refuse(Refusal(status, text): Refusal) -> Response<Body> {
    let mut response = Response::new(Body::from(format!("{text}\n")));
    *response.status_mut() = status;
    if status == StatusCode::PROXY_AUTHENTICATION_REQUIRED {
        let challenge = HeaderValue::from_static("Basic realm=\"sandbox\"");
        response.headers_mut().insert(PROXY_AUTHENTICATE, challenge);
    } else {
        tracing::warn!("{text}");
    }
    response
}

impl AccessControl {
    async fn pass(
        &self,
        mut request: Request<Incoming>,
        permit: Arc<OwnedSemaphorePermit>,
    ) -> Result<Response<Body>, Refusal> {
        let hosts = self.hosts_of(&request).ok_or_else(|| {
            let text = "Use the user and password in HTTP_PROXY.".into();
            Refusal(StatusCode::PROXY_AUTHENTICATION_REQUIRED, text)
        })?;
        let is_tunnel = request.method() == Method::CONNECT;
        let uri = request.uri().clone();
        let host = uri.host().and_then(normal_host);
        let host =
            host.filter(|_| is_tunnel || uri.scheme_str() == Some("http")).ok_or_else(|| {
                let text = "The sandbox's proxy takes CONNECT, or a whole http:// URL.".into();
                Refusal(StatusCode::BAD_REQUEST, text)
            })?;
        if let Some(socket) = hosts.tunnel.as_ref().filter(|_| is_tunnel && host == TUNNEL_HOST) {
            tokio::spawn(join(
                hyper::upgrade::on(&mut request),
                UnixStream::connect(socket).await?,
                permit,
            ));
            return Ok(Response::new(Body::empty()));
        }
        let port = uri.port_u16().unwrap_or(if is_tunnel { 443 } else { 80 });
        let connecting = self.connect(&hosts, &host, port, is_tunnel);
        let (server, upstream) = clock::timeout(CONNECT_TIMEOUT, connecting).await??;
        server.set_nodelay(true)?;

        let client = hyper::upgrade::on(&mut request);
        if is_tunnel && upstream.is_none() {
            tokio::spawn(join(client, server, permit));
            return Ok(Response::new(Body::empty()));
        }
        let headers = request.headers_mut();
        headers.remove(PROXY_AUTHORIZATION);
        headers.remove("proxy-connection");
        headers.remove(CONNECTION);
        // Overwrite `Host`, or a command could reach another site at the same address.
        let shown_port = uri.port().map(|port| format!(":{port}")).unwrap_or_default();
        headers.insert(HOST, format!("{host}{shown_port}").parse()?);
        match upstream {
            Some(proxy) => {
                headers.extend(proxy.basic_auth().map(|it| (PROXY_AUTHORIZATION, it.clone())));
            }
            None => {
                *request.uri_mut() = uri.path_and_query().map_or("/", |it| it.as_str()).parse()?
            }
        }
        let (mut sender, connection) = hyper::client::conn::http1::Builder::new()
            .preserve_header_case(true)
            .handshake(TokioIo::new(server))
            .await?;
        tokio::spawn(connection.with_upgrades());
        let mut response = sender.send_request(request).await?;
        if is_tunnel && response.status().is_success() {
            let server = TokioIo::new(hyper::upgrade::on(&mut response).await?);
            tokio::spawn(join(client, server, permit));
            return Ok(Response::new(Body::empty()));
        }
        Ok(response.map(Body::new))
    }

    fn hosts_of(&self, request: &Request<Incoming>) -> Option<Arc<Hosts>> {
        let (_, encoded) =
            request.headers().get(PROXY_AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
        let given = BASE64_STANDARD.decode(encoded).ok()?;
        let grants = self.grants.lock();
        grants.iter().find(|(login, _)| login.as_bytes() == given).map(|(_, hosts)| hosts.clone())
    }

    /// A connection to the host, or to the upstream proxy that is returned with it.
    async fn connect(
        &self,
        hosts: &Hosts,
        host: &str,
        port: u16,
        is_tunnel: bool,
    ) -> Result<(TcpStream, Option<Intercept>), Refusal> {
        let forbidden = || {
            let text = format!("The sandbox does not allow connecting to {host}:{port}.");
            Refusal(StatusCode::FORBIDDEN, text)
        };
        if let Some(port) = hosts.gateway_port.filter(|_| host == GATEWAY_HOST) {
            return Ok((TcpStream::connect(("127.0.0.1", port)).await?, None));
        }
        if !hosts.admit(host, port) {
            return Err(forbidden());
        }
        let bare = host.trim_matches(['[', ']']);
        let is_here = host == "localhost" || bare.parse::<IpAddr>().is_ok_and(is_local);
        let scheme = if is_tunnel { "https" } else { "http" };
        let target: Uri = format!("{scheme}://{host}:{port}").parse()?;
        if let Some(proxy) = self.upstream.intercept(&target).filter(|_| !is_here) {
            let uri = proxy.uri();
            if uri.scheme_str() != Some("http") {
                return Err(io::Error::other("it can only go through an http:// proxy").into());
            }
            let address = format!("{}:{}", uri.host().unwrap_or(""), uri.port_u16().unwrap_or(80));
            return Ok((TcpStream::connect(address).await?, Some(proxy)));
        }
        // The addresses that were checked are the ones used, so a second answer cannot differ.
        let is_admitted = |address: &SocketAddr| {
            hosts.admit_address(host, address.ip(), port)
                && !(port == self.own_port && is_local(address.ip()))
        };
        let addresses: Vec<_> =
            tokio::net::lookup_host((bare, port)).await?.filter(is_admitted).collect();
        if addresses.is_empty() {
            return Err(forbidden());
        }
        Ok((TcpStream::connect(&*addresses).await?, None))
    }
}

async fn join(
    client: OnUpgrade,
    mut server: impl tokio::io::AsyncRead + tokio::io::AsyncWrite + Unpin,
    _permit: Arc<OwnedSemaphorePermit>,
) {
    if let Ok(client) = client.await {
        let _ = tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut server).await;
    }
}
