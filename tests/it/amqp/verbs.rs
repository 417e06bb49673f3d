//! The usual methods, for a client that expects them to succeed.

use super::client::{AMQPClass, Amqp, Closed, Letter, Properties, basic, method, queue};

pub fn publish(exchange: &str, key: &str) -> AMQPClass {
    method!(Basic.basic.Publish { exchange: exchange.into(), routing_key: key.into() })
}

impl Amqp {
    /// Declares a transient queue, and answers with its name.
    #[track_caller]
    pub fn queue(&mut self, name: &str) -> String {
        let declared = self.declare(method!(Queue.queue.Declare { queue: name.into() }));
        declared.unwrap().queue.to_string()
    }

    #[track_caller]
    pub fn durable_queue(&mut self, name: &str) {
        self.declare(method!(Queue.queue.Declare { queue: name.into(), durable: true }))
            .unwrap();
    }

    #[track_caller]
    pub fn declare(&mut self, declare: AMQPClass) -> Result<queue::DeclareOk, Closed> {
        match self.call(declare)? {
            AMQPClass::Queue(queue::AMQPMethod::DeclareOk(declared)) => Ok(declared),
            other => panic!("expected queue.declare-ok, got {other:?}"),
        }
    }

    /// How many messages are ready in a queue, and how many consumers it has.
    #[track_caller]
    pub fn counts(&mut self, name: &str) -> (u32, u32) {
        let found = self
            .declare(method!(Queue.queue.Declare { queue: name.into(), passive: true }))
            .unwrap();
        (found.message_count, found.consumer_count)
    }

    #[track_caller]
    pub fn exchange(&mut self, name: &str, kind: &str) {
        self.call(method!(Exchange.exchange.Declare { exchange: name.into(), kind: kind.into() }))
            .unwrap();
    }

    #[track_caller]
    pub fn bind(&mut self, queue: &str, exchange: &str, key: &str) {
        self.call(method!(Queue.queue.Bind { queue: queue.into(), exchange: exchange.into(), routing_key: key.into() })).unwrap();
    }

    #[track_caller]
    pub fn prefetch(&mut self, count: u16, is_shared: bool) {
        self.call(method!(Basic.basic.Qos { prefetch_count: count, global: is_shared }))
            .unwrap();
    }

    /// Answers with the consumer's tag.
    #[track_caller]
    pub fn consume(&mut self, queue: &str, acknowledges: bool) -> String {
        match self.call(method!(Basic.basic.Consume { queue: queue.into(), no_ack: !acknowledges }))
        {
            Ok(AMQPClass::Basic(basic::AMQPMethod::ConsumeOk(it))) => it.consumer_tag.to_string(),
            other => panic!("expected basic.consume-ok, got {other:?}"),
        }
    }

    /// The message has to be acknowledged.
    #[track_caller]
    pub fn get(&mut self, queue: &str) -> Option<Letter> {
        match self.call(method!(Basic.basic.Get { queue: queue.into() })) {
            Ok(AMQPClass::Basic(basic::AMQPMethod::GetOk(_))) => self.letters.pop_back(),
            Ok(AMQPClass::Basic(basic::AMQPMethod::GetEmpty(_))) => None,
            other => panic!("expected an answer to basic.get, got {other:?}"),
        }
    }

    #[track_caller]
    pub fn ack(&mut self, tag: u64, is_multiple: bool) {
        self.send(method!(Basic.basic.Ack { delivery_tag: tag, multiple: is_multiple }));
    }

    #[track_caller]
    pub fn reject(&mut self, tag: u64, requeues: bool) {
        self.send(method!(Basic.basic.Reject { delivery_tag: tag, requeue: requeues }));
    }

    #[track_caller]
    pub fn publish(&mut self, exchange: &str, key: &str, body: impl AsRef<[u8]>) {
        self.publish_with(publish(exchange, key), &Properties::default(), body);
    }

    #[track_caller]
    pub fn publish_with(
        &mut self,
        publish: AMQPClass,
        properties: &Properties,
        body: impl AsRef<[u8]>,
    ) {
        self.write(&self.publication(publish, properties, body.as_ref()));
    }

    #[track_caller]
    pub fn select_confirms(&mut self) {
        self.call(method!(Confirm.confirm.Select {})).unwrap();
    }

    /// The next confirm: its tag, and whether it is positive. Confirms come in order.
    #[track_caller]
    pub fn confirm(&mut self) -> (u64, bool) {
        match self.reply() {
            Ok(AMQPClass::Basic(basic::AMQPMethod::Ack(it))) => (it.delivery_tag, true),
            Ok(AMQPClass::Basic(basic::AMQPMethod::Nack(it))) => (it.delivery_tag, false),
            other => panic!("expected a confirm, got {other:?}"),
        }
    }

    /// Waits until all publishes up to this tag have succeeded.
    #[track_caller]
    pub fn await_confirms(&mut self, last: u64) {
        loop {
            let (tag, is_stored) = self.confirm();
            assert!(is_stored && tag <= last, "{tag} of {last}: {is_stored}");
            if tag == last {
                return;
            }
        }
    }
}
