//! Where the server listens, and whom it lets in.

use std::time::Duration;

#[derive(Clone, Default)]
pub struct Options {
    /// 0 for any free port.
    pub port: u16,
    /// An address or name to listen on as well as loopback.
    pub host: Option<String>,
    pub token: Option<String>,
    pub allowed_origins: Vec<String>,
    /// The setting `idleTimeout`: how long a client may neither send nor answer a ping.
    pub idle_timeout: Option<Duration>,
}
