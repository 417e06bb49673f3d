//! lapin: a durable queue, confirms, acknowledgements and a queue for the answers.

use std::env;
use std::error::Error;

use futures_util::TryStreamExt;
use lapin::options::{
    BasicAckOptions, BasicConsumeOptions, BasicPublishOptions, ConfirmSelectOptions,
    QueueDeclareOptions,
};
use lapin::types::FieldTable;
use lapin::{BasicProperties, Connection, ConnectionProperties};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let (name, brokers) = (env::var("NAME")?, env::var("BROKERS")?);
    let url = format!("amqp://{}", brokers.rsplit(',').next().ok_or("no broker")?);
    let connection = Connection::connect(&url, ConnectionProperties::default()).await?;
    let channel = connection.create_channel().await?;
    channel
        .confirm_select(ConfirmSelectOptions::default())
        .await?;
    let serves = env::args().nth(1).is_some_and(|role| role == "serve");
    let (own, options) = match serves {
        true => (&*name, QueueDeclareOptions::durable()),
        false => ("", QueueDeclareOptions::exclusive()),
    };
    let queue = channel
        .queue_declare(own.into(), options, FieldTable::default())
        .await?;
    let options = BasicConsumeOptions::default();
    let mut messages = (channel.basic_consume(
        queue.name().clone(),
        "".into(),
        options,
        FieldTable::default(),
    ))
    .await?;
    let send = async |to, number: u8| {
        let properties = BasicProperties::default().with_reply_to(queue.name().clone());
        let (options, body) = (BasicPublishOptions::default(), [number]);
        channel
            .basic_publish("".into(), to, options, &body, properties)
            .await?
            .await
    };
    if serves {
        println!("ready");
        while let Some(message) = messages.try_next().await? {
            let to = message.properties.reply_to().clone().ok_or("no reply-to")?;
            assert!(send(to, 2 * message.data[0]).await?.is_ack());
            message.ack(BasicAckOptions::default()).await?;
        }
    }
    for number in 0..20 {
        assert!(send(name.as_str().into(), number).await?.is_ack());
        let answer = messages.try_next().await?.ok_or("no answer")?;
        assert_eq!(answer.data, [2 * number]);
    }
    Ok(())
}
