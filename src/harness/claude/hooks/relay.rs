//! The hook's command: our own program, started again to pass one message each way.

use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::process::ExitCode;

pub const FLAG: &str = "--claude-hook";

/// `None` unless this process was started as a hook.
pub fn relay() -> Option<ExitCode> {
    let mut args = std::env::args_os().skip(1);
    let socket = args.next().filter(|flag| flag == FLAG).and(args.next())?;
    let exchange = || -> io::Result<()> {
        let (mut runtime, mut answer) = (UnixStream::connect(socket)?, Vec::new());
        io::copy(&mut io::stdin(), &mut runtime)?;
        runtime.shutdown(Shutdown::Write)?;
        match runtime.read_to_end(&mut answer)? {
            0 => Err(io::ErrorKind::UnexpectedEof.into()),
            _ => io::stdout().write_all(&answer),
        }
    };
    Some(exchange().map_or_else(
        |error| {
            let _ = writeln!(io::stderr(), "Hankweave could not be asked about this call: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    ))
}
