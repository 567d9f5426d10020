//! What mlstore itself does, for `--verbose`.

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

/// The libraries' own events are left out, because they spell out addresses with their logins.
pub fn show_on_standard_error() {
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(std::io::stderr)
        .with_timer(tracing_subscriber::fmt::time::uptime())
        .with_level(false)
        .log_internal_errors(false);
    let ours = Targets::new().with_target("mlstore", Level::DEBUG);
    tracing_subscriber::registry().with(lines).with(ours).init();
}
