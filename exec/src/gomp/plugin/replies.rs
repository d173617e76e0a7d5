//! How a request ends: with a value, or in the failure that libgomp expects of that function.

use std::io;

use micsim_shim::{ShimCommand, own_symbol};

use super::{Handler, Reply, Result};
use crate::connection::ProgramError;
use crate::request_error::RequestError;

/// The -1 with which a plugin function that returns an `int` reports failure.
const MINUS_ONE: u64 = u64::MAX;

impl Handler<'_, '_> {
    pub(super) fn reply(&mut self, reply: Result<Reply>) -> io::Result<ShimCommand> {
        match reply {
            Ok(Reply::Value(value)) => Ok(ShimCommand::Return(value)),
            Err(RequestError::Program(ProgramError::Gone(error))) => Err(error),
            Err(error) => self.reply_with_error(&error.to_string()),
        }
    }

    /// Has libgomp print `message`, and makes the call fail.
    ///
    /// Only the functions that cannot return failure end the program themselves. The others are
    /// called under libgomp's locks, which its exit handler would take again and deadlock on.
    fn reply_with_error(&mut self, message: &str) -> io::Result<ShimCommand> {
        let function = self.function();
        let failures = &mut self.session.failures;
        let mut connection = self.connection.lock();
        let result = match function {
            "run"
            | "async_run"
            | "exec"
            | "async_exec"
            | own_symbol::CLOCK
            | own_symbol::NEXT_COMPLETION => {
                failures.add_fatal(message);
                let length = connection.fill_window(message.as_bytes());
                return Ok(ShimCommand::Fatal(length));
            }
            // libgomp ends the program if an image does not load.
            "load_image" => {
                failures.add_fatal(message);
                MINUS_ONE
            }
            "async_test" => MINUS_ONE,
            // The others return `false` or a null pointer.
            _ => 0,
        };
        failures.add_recoverable(message);
        connection.ask_with_text(ShimCommand::PrintError, message.as_bytes())?;
        Ok(ShimCommand::Return(result))
    }
}
