//! The form `(login USER PASSWORD)`, with which a connection to a broker with users begins.

use tokio::io::AsyncWriteExt;
use tokio::time::timeout;
use trefoil_adapter::model::{Principal, Refusal};
use trefoil_adapter::{Arrival, BoxStream, Hub, Reader};

use super::forms::{self, Form};
use super::sexp::{self, Scanner, Value, measure, skip_blanks};

const LABEL: &str = "hop";
/// It is read before any budget applies.
const MAX_FORM_BYTES: usize = 8 * 1024;
const MISSING: Refusal =
    Refusal::BadLogin("this broker has users, so the first form must be (login USER PASSWORD)");

/// Greets the client and learns who it is. What follows the login stays in `reader`.
pub async fn admit(
    hub: &Hub,
    stream: &mut BoxStream,
    reader: &mut Reader,
    arrival: &Arrival,
) -> Result<Principal, Refusal> {
    if arrival.certificate.is_some() {
        return hub.access.log_in(arrival.login(LABEL, "", &[])).await;
    }
    let patience = hub.config.handshake_timeout;
    let reading = async {
        stream.write_all(forms::GREETING).await.ok()?;
        stream.flush().await.ok()?;
        read(stream, reader).await
    };
    let (user, password) = (timeout(patience, reading).await.ok().flatten()).ok_or(MISSING)?;
    let user = String::from_utf8_lossy(&user);
    let login = arrival.login(LABEL, &user, &password);
    hub.access.log_in(login).await
}

/// Who a client of a broker without users is.
pub fn anyone() -> Principal {
    Principal::trusted(LABEL)
}

pub fn welcome(user: &[u8]) -> Vec<u8> {
    sexp::list(&[b"login-ok", user])
}

async fn read(stream: &mut BoxStream, reader: &mut Reader) -> Option<(Vec<u8>, Vec<u8>)> {
    loop {
        let mut scanner = Scanner::default();
        let form = reader.frame(stream, None, |input| {
            measure(&mut scanner, input, MAX_FORM_BYTES)
        });
        let form = form.await.ok()??;
        if skip_blanks(&form).is_empty() {
            continue;
        }
        let mut canonical = Vec::new();
        sexp::put_canonical(&form, &mut canonical);
        match Form::parse(Value::trusted(&canonical)).ok()? {
            Form::Login { user, password } => return Some((user.into(), password.into())),
            Form::Remark => {}
            _ => return None,
        }
    }
}
