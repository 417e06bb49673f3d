//! `--pipe`: publishes each line of the input on an open topic, without waiting for answers.

use trefoil_client::{Client, Error, Publish};
use trefoil_console::{Console, Line, Lines, Stop};

pub(crate) async fn publish_lines(
    session: &mut Console,
    id: &str,
    retains: bool,
) -> Result<(), Stop> {
    let client = session.client();
    client.declare(id).await?;
    let limit = client.max_data_bytes();
    let mut input = Lines::from_stdin(limit);
    let mut line_number = 0_u64;
    while let Some(batch) = session
        .while_printing(input.next_batch())
        .await?
        .map_err(Stop::input)?
    {
        let mut errors = Vec::new();
        let publish_batch = async {
            for line in batch {
                line_number += 1;
                let cause = match line {
                    Line::Whole(data) => {
                        match publish(&client, Publish::new(id, &data), retains).await {
                            Ok(()) => continue,
                            Err(error @ Error::TooLarge { .. }) => error.to_string(),
                            Err(error) => return Err(error),
                        }
                    }
                    Line::TooLong => format!("it is over the broker's limit of {limit} bytes"),
                };
                errors.push(format!("line {line_number} was not published: {cause}"));
            }
            Ok(())
        };
        let published = session.while_printing(publish_batch).await?;
        errors.into_iter().for_each(|error| session.error(error));
        // Input that is always ready would otherwise keep the broker's refusals waiting.
        session.print_ready().await?;
        published?;
    }
    let flushed = session.while_printing(patiently(|| client.flush())).await?;
    session.print_ready().await?;
    if session.publishes_lost() {
        return Err(Error::PublishesLost.into());
    }
    Ok(flushed?)
}

async fn publish(client: &Client, message: Publish<'_>, retains: bool) -> Result<(), Error> {
    let message = if retains { message.retain() } else { message };
    patiently(|| client.send(&message)).await
}

/// Repeats a call while there is no broker, until the client itself gives up.
async fn patiently<F>(call: impl Fn() -> F) -> Result<(), Error>
where
    F: Future<Output = Result<(), Error>>,
{
    loop {
        match call().await {
            Err(Error::Unavailable) => {}
            outcome => return outcome,
        }
    }
}
