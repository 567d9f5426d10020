//! Compiling on servers of the Remote Execution API.
//!
//! A compile in the sandbox asks the *broker*, through a pipe. The broker gathers the files that it
//! reads, has a server run it, and hands the results back. So no server's address or token enters
//! the sandbox. Whatever goes wrong, the file is compiled here instead.

mod action;
mod address;
mod broker;
mod client;
mod command;
mod connect;
mod inputs;
mod pool;
mod serve;

pub use address::Address;
pub use broker::Broker;
pub use connect::SERVE_COMMAND;
pub use pool::Executors;
pub use serve::{PACKAGE, serve_on_standard_streams};
