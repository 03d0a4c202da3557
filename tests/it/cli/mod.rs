//! The client commands, through the real executable.

mod backup;
mod client_commands;
