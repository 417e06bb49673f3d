//! What ends a channel or a connection, with the reply codes that RabbitMQ gives.

use std::fmt::Display;

use trefoil_adapter::model::Refusal;
use trefoil_adapter::queues;

/// A class, and a method in it.
pub type MethodId = (u16, u16);

/// A reply code, and its name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Code(pub u16, &'static str);

pub const CONNECTION_FORCED: Code = Code(320, "CONNECTION_FORCED");
pub const ACCESS_REFUSED: Code = Code(403, "ACCESS_REFUSED");
pub const NOT_FOUND: Code = Code(404, "NOT_FOUND");
pub const RESOURCE_LOCKED: Code = Code(405, "RESOURCE_LOCKED");
pub const PRECONDITION_FAILED: Code = Code(406, "PRECONDITION_FAILED");
pub const FRAME_ERROR: Code = Code(501, "FRAME_ERROR");
pub const SYNTAX_ERROR: Code = Code(502, "SYNTAX_ERROR");
pub const COMMAND_INVALID: Code = Code(503, "COMMAND_INVALID");
pub const CHANNEL_ERROR: Code = Code(504, "CHANNEL_ERROR");
pub const UNEXPECTED_FRAME: Code = Code(505, "UNEXPECTED_FRAME");
pub const RESOURCE_ERROR: Code = Code(506, "RESOURCE_ERROR");
pub const NOT_ALLOWED: Code = Code(530, "NOT_ALLOWED");
pub const NOT_IMPLEMENTED: Code = Code(540, "NOT_IMPLEMENTED");
pub const INTERNAL_ERROR: Code = Code(541, "INTERNAL_ERROR");

impl Code {
    pub fn because(self, why: impl Display) -> Exception {
        Exception {
            code: self,
            text: format!("{} - {why}", self.1),
            method: (0, 0),
        }
    }
}

#[derive(Debug, Clone)]
pub struct Exception {
    pub code: Code,
    pub text: String,
    /// The method that caused it, if one did.
    pub method: MethodId,
}

impl Exception {
    pub fn during(self, method: MethodId) -> Self {
        Self { method, ..self }
    }

    pub fn ends_only_a_channel(&self) -> bool {
        (400..500).contains(&self.code.0)
    }
}

impl From<Refusal> for Exception {
    fn from(refusal: Refusal) -> Self {
        use Refusal::*;
        let code = match refusal {
            _ if refusal == trefoil_adapter::access::REVOKED => CONNECTION_FORCED,
            Forbidden(_) | BadLogin(_) => ACCESS_REFUSED,
            Reserved(_) | NotOwner(_) | NotDeclared(_) => ACCESS_REFUSED,
            NoSuchTopic(_) | NoSuchGroup(..) => NOT_FOUND,
            ShuttingDown | Replaced | Kicked | Left => CONNECTION_FORCED,
            OutOfDescriptors(_) | Backlog | OverQuota(_) | Disk(_) => RESOURCE_ERROR,
            Unavailable(_) | Unconfirmed | Deposed | Fenced => INTERNAL_ERROR,
            _ => PRECONDITION_FAILED,
        };
        code.because(refusal)
    }
}

impl From<queues::Error> for Exception {
    fn from(error: queues::Error) -> Self {
        match error {
            queues::Error::NotFound(why) => NOT_FOUND.because(why),
            queues::Error::Locked(why) => RESOURCE_LOCKED.because(why),
            queues::Error::Precondition(why) => PRECONDITION_FAILED.because(why),
            queues::Error::Gap(why) => CONNECTION_FORCED.because(why),
            queues::Error::Denied(why) => ACCESS_REFUSED.because(why),
            queues::Error::Core(refusal) => refusal.into(),
        }
    }
}
