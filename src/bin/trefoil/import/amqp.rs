//! Declares exchanges, queues and bindings by AMQP, so that the broker judges them as it does any client's.

use amq_protocol::frame::{AMQPFrame, ProtocolVersion, WriteContext, gen_frame, parse_frame};
use amq_protocol::protocol::{AMQPClass, channel, connection, exchange, queue};
use amq_protocol::types::{AMQPValue, FieldTable};
use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde_json::{Map, Value};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use trefoil_proto::Stream;

use crate::admin::AdminClient;

const CHANNEL: u16 = 1;
const FRAME_BYTES: u32 = 128 * 1024;
const MAX_NAME_BYTES: usize = 255;

fn root() -> String {
    "/".into()
}

#[derive(Deserialize)]
pub struct Exchange {
    pub name: String,
    #[serde(default = "root")]
    pub vhost: String,
    #[serde(rename = "type")]
    kind: String,
    #[serde(default)]
    internal: bool,
    #[serde(flatten)]
    settings: DeclareFlags,
}

#[derive(Deserialize)]
pub struct Queue {
    pub name: String,
    #[serde(default = "root")]
    pub vhost: String,
    #[serde(flatten)]
    settings: DeclareFlags,
}

#[derive(Deserialize)]
struct DeclareFlags {
    durable: bool,
    #[serde(default)]
    auto_delete: bool,
    #[serde(default)]
    arguments: Map<String, Value>,
}

#[derive(Deserialize)]
pub struct Binding {
    pub source: String,
    #[serde(default = "root")]
    vhost: String,
    destination: String,
    destination_type: String,
    #[serde(default)]
    routing_key: String,
    #[serde(default)]
    arguments: Map<String, Value>,
}

pub enum Declaration {
    Exchange(Exchange),
    Queue(Queue),
    Binding(Binding),
}

impl Declaration {
    pub fn kind(&self) -> &'static str {
        match self {
            Self::Exchange(_) => "exchange",
            Self::Queue(_) => "queue",
            Self::Binding(_) => "binding",
        }
    }

    pub fn vhost(&self) -> &str {
        match self {
            Self::Exchange(Exchange { vhost, .. })
            | Self::Queue(Queue { vhost, .. })
            | Self::Binding(Binding { vhost, .. }) => vhost,
        }
    }

    fn title(&self) -> String {
        let name = match self {
            Self::Exchange(Exchange { name, .. }) | Self::Queue(Queue { name, .. }) => {
                format!("{name:?}")
            }
            Self::Binding(it) => format!("from {:?} to {:?}", it.source, it.destination),
        };
        format!(
            "{} {name} in the virtual host {:?}",
            self.kind(),
            self.vhost()
        )
    }

    fn method(&self) -> Result<AMQPClass> {
        Ok(match self {
            Self::Exchange(Exchange {
                name,
                kind,
                internal,
                settings,
                ..
            }) => AMQPClass::Exchange(exchange::AMQPMethod::Declare(exchange::Declare {
                exchange: short(name)?,
                kind: short(kind)?,
                durable: settings.durable,
                auto_delete: settings.auto_delete,
                internal: *internal,
                arguments: table(&settings.arguments)?,
                ..Default::default()
            })),
            Self::Queue(Queue { name, settings, .. }) => {
                AMQPClass::Queue(queue::AMQPMethod::Declare(queue::Declare {
                    queue: short(name)?,
                    durable: settings.durable,
                    auto_delete: settings.auto_delete,
                    arguments: table(&settings.arguments)?,
                    ..Default::default()
                }))
            }
            Self::Binding(it) => {
                let (source, destination, routing_key, arguments) = (
                    short(&it.source)?,
                    short(&it.destination)?,
                    short(&it.routing_key)?,
                    table(&it.arguments)?,
                );
                match &*it.destination_type {
                    "exchange" => AMQPClass::Exchange(exchange::AMQPMethod::Bind(exchange::Bind {
                        destination,
                        source,
                        routing_key,
                        arguments,
                        nowait: false,
                    })),
                    _ => AMQPClass::Queue(queue::AMQPMethod::Bind(queue::Bind {
                        queue: destination,
                        exchange: source,
                        routing_key,
                        arguments,
                        nowait: false,
                    })),
                }
            }
        })
    }
}

fn short(text: &str) -> Result<amq_protocol::types::ShortString> {
    ensure!(
        text.len() <= MAX_NAME_BYTES,
        "a name has over {MAX_NAME_BYTES} bytes"
    );
    Ok(text.into())
}

fn table(all: &Map<String, Value>) -> Result<FieldTable> {
    let mut table = FieldTable::default();
    for (name, value) in all {
        table.insert(short(name)?, field(value)?);
    }
    Ok(table)
}

fn field(value: &Value) -> Result<AMQPValue> {
    Ok(match value {
        Value::Null => AMQPValue::Void,
        Value::Bool(it) => AMQPValue::Boolean(*it),
        Value::Number(it) => it.as_i64().map_or(
            AMQPValue::Double(it.as_f64().unwrap_or_default()),
            AMQPValue::LongLongInt,
        ),
        Value::String(it) => AMQPValue::LongString(it.as_str().into()),
        Value::Array(all) => {
            AMQPValue::FieldArray(all.iter().map(field).collect::<Result<Vec<_>>>()?.into())
        }
        Value::Object(all) => AMQPValue::FieldTable(table(all)?),
    })
}

/// Those that the broker refuses are moved to `left`. They are sorted by virtual host.
pub async fn declare(
    asked: &AdminClient,
    all: &mut Vec<Declaration>,
    left: &mut Vec<String>,
) -> Result<()> {
    let mut open = None::<(String, Connection)>;
    for declaration in std::mem::take(all) {
        let (vhost, mut connection) = match open
            .take()
            .filter(|(vhost, _)| vhost == declaration.vhost())
        {
            Some(open) => open,
            None => (
                declaration.vhost().into(),
                Connection::open(asked, declaration.vhost()).await?,
            ),
        };
        let refusal = match declaration.method() {
            Ok(method) => connection.call(CHANNEL, method).await?.err(),
            Err(why) => Some(why.to_string()),
        };
        match refusal {
            // It has ended the channel, and perhaps the connection.
            Some(why) => left.push(format!("{}: {why}", declaration.title())),
            None => {
                all.push(declaration);
                open = Some((vhost, connection));
            }
        }
    }
    Ok(())
}

struct Connection(Box<dyn Stream>);

impl Connection {
    async fn open(asked: &AdminClient, vhost: &str) -> Result<Self> {
        use connection::AMQPMethod::{Open, StartOk, TuneOk};
        let mut this = Self(asked.stream().await?);
        let refused = |why| {
            anyhow!(
                "{} refuses the AMQP connection that declares the queues: {why}",
                asked.address
            )
        };
        this.send(&AMQPFrame::ProtocolHeader(ProtocolVersion::amqp_0_9_1()))
            .await?;
        this.receive().await?.map_err(refused)?;
        let (user, password) = asked
            .access
            .login
            .as_ref()
            .map_or(("import", ""), |it| (&it.user, &it.password));
        let start = connection::StartOk {
            mechanism: "PLAIN".into(),
            response: format!("\0{user}\0{password}").into(),
            ..Default::default()
        };
        this.call(0, AMQPClass::Connection(StartOk(start)))
            .await?
            .map_err(refused)?;
        let tune = connection::TuneOk {
            channel_max: CHANNEL,
            frame_max: FRAME_BYTES,
            heartbeat: 0,
        };
        this.send(&AMQPFrame::Method(0, AMQPClass::Connection(TuneOk(tune))))
            .await?;
        this.call(
            0,
            AMQPClass::Connection(Open(connection::Open {
                virtual_host: short(vhost)?,
            })),
        )
        .await?
        .map_err(refused)?;
        this.call(
            CHANNEL,
            AMQPClass::Channel(channel::AMQPMethod::Open(channel::Open {})),
        )
        .await?
        .map_err(refused)?;
        Ok(this)
    }

    /// The inner error is the broker's refusal.
    async fn call(&mut self, channel: u16, method: AMQPClass) -> Result<Result<(), String>> {
        self.send(&AMQPFrame::Method(channel, method)).await?;
        self.receive().await
    }

    async fn send(&mut self, frame: &AMQPFrame) -> Result<()> {
        self.0
            .write_all(&gen_frame(frame)(WriteContext::from(Vec::new()))?.write)
            .await?;
        Ok(self.0.flush().await?)
    }

    async fn receive(&mut self) -> Result<Result<(), String>> {
        const BROKEN: &str = "the AMQP connection has ended; run the import again";
        let mut frame = vec![0; 7];
        self.0.read_exact(&mut frame).await.context(BROKEN)?;
        let length = u32::from_be_bytes([frame[3], frame[4], frame[5], frame[6]]);
        ensure!(length <= FRAME_BYTES, "the broker does not speak AMQP");
        frame.resize(8 + length as usize, 0);
        self.0.read_exact(&mut frame[7..]).await.context(BROKEN)?;
        Ok(match parse_frame(&frame[..]) {
            Ok((_, AMQPFrame::Method(_, AMQPClass::Channel(channel::AMQPMethod::Close(it))))) => {
                Err(it.reply_text.to_string())
            }
            Ok((
                _,
                AMQPFrame::Method(_, AMQPClass::Connection(connection::AMQPMethod::Close(it))),
            )) => Err(it.reply_text.to_string()),
            Ok(_) => Ok(()),
            Err(_) => bail!("the broker does not speak AMQP"),
        })
    }
}
