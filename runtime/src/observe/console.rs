//! Serving tokio-console.

use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::mpsc;
use std::time::Duration;
use std::{io, thread};

use console_subscriber::{ConsoleLayer, Server, ServerParts};
use tonic::transport::server::TcpIncoming;
use tracing::subscriber::{NoSubscriber, set_default};
use tracing::{Metadata, Subscriber};
use tracing_subscriber::Layer;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::registry::LookupSpan;

use crate::{Error, Result};

/// How long the server keeps what has ended. Its own default, an hour, takes gigabytes in a program
/// that spawns a task for each piece of work.
const RETENTION: Duration = Duration::from_secs(2);

/// A layer that serves tokio-console on `127.0.0.1`, and its address. The console looks at port
/// 6669 by default, and 0 takes any that is free.
///
/// Install it before opening a pool. Any other console-subscriber layer shows pools as well.
///
/// ```no_run
/// use tracing_subscriber::prelude::*;
///
/// let (console, _) = tigerlily_runtime::observe::console_layer(6669)?;
/// tracing_subscriber::registry().with(console).init();
/// # Ok::<(), tigerlily_runtime::Error>(())
/// ```
///
/// # Errors
///
/// [`Error::Console`] if the port is taken, or if the program was built without
/// `RUSTFLAGS="--cfg tokio_unstable"`.
pub fn console_layer<S>(port: u16) -> Result<(impl Layer<S>, SocketAddr)>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
{
    if !cfg!(tokio_unstable) {
        return Err(Error::Console(
            "it needs a build with RUSTFLAGS=\"--cfg tokio_unstable\"".into(),
        ));
    }
    let (layer, server) = ConsoleLayer::builder().retention(RETENTION).build();
    let address = serve(server, port)
        .map_err(|error| Error::Console(format!("{}:{port}: {error}", Ipv4Addr::LOCALHOST)))?;
    Ok((layer.with_filter(filter_fn(is_for_the_console)), address))
}

fn is_for_the_console(metadata: &Metadata<'_>) -> bool {
    let subject = if metadata.is_span() { metadata.name() } else { metadata.target() };
    ["runtime.", "runtime::", "tokio::task::waker"].iter().any(|start| subject.starts_with(start))
}

/// console-subscriber's own thread would panic on a port that is taken.
fn serve(server: Server, port: u16) -> io::Result<SocketAddr> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
    let address = listener.local_addr()?;
    listener.set_nonblocking(true)?;
    let (failure, start) = mpsc::channel();
    thread::Builder::new().name("tigerlily-console".into()).spawn(move || {
        // Otherwise the server would show its own tasks.
        let _silence = set_default(NoSubscriber::default());
        let prepare = || -> io::Result<_> {
            let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
            let listener = tokio.block_on(async { tokio::net::TcpListener::from_std(listener) })?;
            Ok((tokio, TcpIncoming::from(listener)))
        };
        let (tokio, incoming) = match prepare() {
            Ok(prepared) => prepared,
            Err(error) => return drop(failure.send(error)),
        };
        drop(failure);
        let ServerParts { instrument_server, aggregator, .. } = server.into_parts();
        // Within tokio's budget it would take in only 128 events a second, and fall ever further behind.
        tokio.spawn(tokio::task::coop::unconstrained(aggregator.run()));
        // Only the setting up of a server can fail, and this one has no settings.
        drop(tokio.block_on(
            tonic::transport::Server::builder().serve_with_incoming(instrument_server, incoming),
        ));
    })?;
    start.recv().map_or(Ok(address), Err)
}
