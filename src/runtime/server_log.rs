//! Sends our own `tracing` events to `server.log`.

use std::fmt;
use std::fs::{self, OpenOptions};
use std::io;
use std::sync::Arc;

use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::Writer;
use tracing_subscriber::fmt::{FmtContext, FormatEvent, FormatFields};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

use crate::protocol::Time;
use crate::store::Layout;
use crate::support::secrets;

pub fn start(layout: &Layout) -> io::Result<()> {
    fs::create_dir_all(layout.logs())?;
    let file =
        OpenOptions::new().create(true).append(true).open(layout.logs().join("server.log"))?;
    let lines = tracing_subscriber::fmt::layer()
        .event_format(Line)
        .with_writer(Arc::new(file))
        .log_internal_errors(false);
    // Libraries' events are left out, since those of HTTP clients can hold credentials.
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), Level::DEBUG);
    tracing_subscriber::registry().with(lines).with(ours).try_init().map_err(io::Error::other)
}

/// `[<time>] [<level>] <text>`.
struct Line;

impl<S, N> FormatEvent<S, N> for Line
where
    S: Subscriber + for<'a> LookupSpan<'a>,
    N: for<'a> FormatFields<'a> + 'static,
{
    fn format_event(
        &self,
        context: &FmtContext<'_, S, N>,
        mut writer: Writer<'_>,
        event: &Event<'_>,
    ) -> fmt::Result {
        write!(writer, "[{}] [{}] ", Time::now(), event.metadata().level())?;
        let mut text = String::new();
        context.format_fields(Writer::new(&mut text), event)?;
        writeln!(writer, "{}", secrets::mask(&text))
    }
}
