//! A connection until it is known whose it is: ApiVersions, and SASL PLAIN.

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{
    ApiKey, SaslAuthenticateRequest, SaslAuthenticateResponse, SaslHandshakeRequest,
    SaslHandshakeResponse,
};
use tokio::io::AsyncWriteExt;
use trefoil_adapter::model::{Principal, Refusal};
use trefoil_adapter::{Arrival, BoxStream, Reader};

use super::Kafka;
use super::requests::api_versions;
use super::wire::{LENGTH_BYTES, Request, malformed, measure};

const PLAIN: &str = "PLAIN";
const MAX_STRANGERS_BYTES: usize = 64 * 1024;
const NAME_BYTES: usize = 255;

/// The client, and its first request if that has been read.
type Admitted = Option<(Principal, Option<Request>)>;

struct Handshake<'a> {
    kafka: &'a Kafka,
    stream: &'a mut BoxStream,
    reader: &'a mut Reader,
    arrival: &'a Arrival,
}

/// `None`: the client has gone.
pub async fn accept(
    kafka: &Kafka,
    stream: &mut BoxStream,
    reader: &mut Reader,
    arrival: &Arrival,
) -> Result<Admitted, Refusal> {
    let (hub, mut this) = (
        &kafka.backend.hub,
        Handshake {
            kafka,
            stream,
            reader,
            arrival,
        },
    );
    if !hub.access.has_users() {
        return this.run().await;
    }
    let limit = hub.config.handshake_timeout;
    let late = |_| Refusal::Invalid(format!("no login came within {limit:?}"));
    tokio::time::timeout(limit, this.run())
        .await
        .map_err(late)?
}

fn label(text: &str) -> &str {
    Some(&text[..text.floor_char_boundary(NAME_BYTES)])
        .filter(|it| !it.is_empty())
        .unwrap_or("kafka")
}

impl Handshake<'_> {
    async fn run(&mut self) -> Result<Admitted, Refusal> {
        let mut has_mechanism = false;
        while let Some(frame) = self.read().await? {
            let request = Request::parse(&frame)?;
            match request.key {
                ApiKey::ApiVersions => self.write(api_versions(&request)?).await,
                ApiKey::SaslHandshake => {
                    has_mechanism = &*request.decode::<SaslHandshakeRequest>()?.mechanism == PLAIN;
                    let error = if has_mechanism {
                        0
                    } else {
                        ResponseError::UnsupportedSaslMechanism.code()
                    };
                    let response =
                        SaslHandshakeResponse::default().with_mechanisms(vec![PLAIN.into()]);
                    self.write(request.answer(&response.with_error_code(error))?)
                        .await;
                    if has_mechanism && request.version == 0 {
                        return self.log_in_bare().await;
                    }
                }
                ApiKey::SaslAuthenticate if has_mechanism => {
                    let admitted = self
                        .log_in(&request.decode::<SaslAuthenticateRequest>()?.auth_bytes)
                        .await;
                    let mut response = SaslAuthenticateResponse::default().with_error_message(None);
                    match &admitted {
                        // Clients give up after that code, but come again after a close.
                        Err(why @ Refusal::Unavailable(_)) => return Err(why.clone()),
                        Err(why) => {
                            (response.error_code, response.error_message) = (
                                ResponseError::SaslAuthenticationFailed.code(),
                                Some(why.to_string().into()),
                            )
                        }
                        Ok(_) => {}
                    }
                    self.write(request.answer(&response)?).await;
                    return Ok(Some((admitted?, None)));
                }
                _ if self.arrival.certificate.is_some() => {
                    let login = self.arrival.login(label(&request.client_id), "", &[]);
                    return Ok(Some((
                        self.kafka.backend.hub.access.log_in(login).await?,
                        Some(request),
                    )));
                }
                _ if self.kafka.backend.hub.access.has_users() => {
                    return Err(Refusal::Forbidden(
                        "this broker has users; log in by SASL PLAIN".into(),
                    ));
                }
                _ => {
                    return Ok(Some((
                        Principal::trusted(label(&request.client_id)),
                        Some(request),
                    )));
                }
            }
        }
        Ok(None)
    }

    /// After version 0 of the handshake, the login and its empty answer have only a length in front.
    async fn log_in_bare(&mut self) -> Result<Admitted, Refusal> {
        let Some(frame) = self.read().await? else {
            return Ok(None);
        };
        let principal = self.log_in(&frame[LENGTH_BYTES..]).await?;
        self.write(Bytes::from_static(&[0; LENGTH_BYTES])).await;
        Ok(Some((principal, None)))
    }

    async fn log_in(&mut self, token: &[u8]) -> Result<Principal, Refusal> {
        let mut parts = token.splitn(3, |&byte| byte == 0).skip(1);
        let (user, password) = parts
            .next()
            .zip(parts.next())
            .ok_or_else(|| malformed("a PLAIN login"))?;
        let user = String::from_utf8_lossy(user);
        let login = self.arrival.login(label(&user), &user, password);
        self.kafka.backend.hub.access.log_in(login).await
    }

    async fn read(&mut self) -> Result<Option<Bytes>, Refusal> {
        let hub = &self.kafka.backend.hub;
        let (budget, limit) = match hub.access.has_users() {
            true => (&hub.strangers_inbound, MAX_STRANGERS_BYTES),
            false => (&hub.inbound, self.kafka.max_request_bytes()),
        };
        self.reader
            .frame(self.stream, Some(budget.share()), |input| {
                measure(input, limit)
            })
            .await
    }

    /// If it fails, so does the next read.
    async fn write(&mut self, frame: Bytes) {
        let _ = self
            .stream
            .write_all(&frame)
            .await
            .and(self.stream.flush().await);
    }
}
