//! Running a command's work to its end.

use std::io;

use tokio::runtime::Builder;

/// Runs `work` on the runtime that `builder` describes.
pub fn block_on<T>(builder: &mut Builder, work: impl Future<Output = T>) -> io::Result<T> {
    let runtime = builder.enable_all().build()?;
    let outcome = runtime.block_on(work);
    // Dropping it would wait for a name lookup that hangs.
    runtime.shutdown_background();
    Ok(outcome)
}
