//! The command that Claude Code runs as a hook: the Hankweave binary, which passes one message to
//! the runtime and prints the answer.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::net::{Shutdown, shutdown};

use crate::hank::policy::hosts::TUNNEL_HOST;

pub const FLAG: &str = "--claude-hook";
/// Replaces the socket's path in a sandbox, where the runtime is reached through the proxy.
pub const BY_PROXY: &str = "proxy";

/// `None` unless this process was started as a hook.
pub fn relay() -> Option<ExitCode> {
    let mut args = std::env::args_os().skip(1);
    let socket = args.next().filter(|flag| flag == FLAG).and(args.next())?;
    let relayed = match socket == BY_PROXY {
        true => tunnel().and_then(exchange),
        false => UnixStream::connect(socket).map_err(Into::into).and_then(exchange),
    };
    let Err(error) = relayed else { return Some(ExitCode::SUCCESS) };
    let _ = writeln!(io::stderr(), "Hankweave could not be asked about this call: {error:#}");
    Some(ExitCode::FAILURE)
}

fn exchange(mut runtime: impl Read + Write + AsFd) -> anyhow::Result<()> {
    let mut answer = Vec::new();
    io::copy(&mut io::stdin(), &mut runtime)?;
    shutdown(&runtime, Shutdown::Write)?;
    ensure!(runtime.read_to_end(&mut answer)? > 0, "it gave no answer");
    Ok(io::stdout().write_all(&answer)?)
}

fn tunnel() -> anyhow::Result<TcpStream> {
    let proxy = std::env::var("https_proxy")?;
    let (login, address) =
        proxy.trim_start_matches("http://").split_once('@').context("no proxy")?;
    let (mut stream, login) = (TcpStream::connect(address)?, BASE64_STANDARD.encode(login));
    stream.set_nodelay(true)?;
    let request =
        format!("CONNECT {TUNNEL_HOST}:1 HTTP/1.1\r\nProxy-Authorization: Basic {login}\r\n\r\n");
    stream.write_all(request.as_bytes())?;
    // The proxy sends nothing after the headers until we write, so the buffer cannot read too far.
    let head: Vec<_> = BufReader::new(&stream)
        .lines()
        .map_while(Result::ok)
        .take_while(|it| !it.is_empty())
        .collect();
    ensure!(head.first().is_some_and(|status| status.contains(" 200 ")), "the proxy refused");
    Ok(stream)
}
