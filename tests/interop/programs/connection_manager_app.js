// amqp-connection-manager, which declares a transient queue again at the next broker.

const assert = require("node:assert/strict");
const { once, EventEmitter } = require("node:events");
const manager = require("amqp-connection-manager");

const name = process.env.NAME;
const connection = manager.connect(process.env.BROKERS.split(",").map((it) => `amqp://${it}`));

async function serve() {
  const setup = async (channel) => {
    await channel.assertQueue(name);
    await channel.assertExchange(name, "fanout", { durable: false });
    await channel.assertQueue(`${name}-news`, { durable: false, exclusive: true });
    await channel.bindQueue(`${name}-news`, name, "");
  };
  const channel = connection.createChannel({ json: true, setup });
  await channel.waitForConnect();
  for (const queue of [name, `${name}-news`]) {
    await channel.consume(queue, async (message) => {
      await channel.sendToQueue(message.properties.replyTo, 2 * JSON.parse(message.content));
      channel.ack(message);
    });
  }
  console.log("ready");
}

async function call() {
  const [replyTo, answers] = [`${name}-${process.pid}`, new EventEmitter()];
  const setup = (channel) => channel.assertQueue(replyTo, { exclusive: true });
  const channel = connection.createChannel({ json: true, setup });
  await channel.waitForConnect();
  const hear = (message) => answers.emit("answer", JSON.parse(message.content));
  await channel.consume(replyTo, hear, { noAck: true });
  for (let number = 1; number <= 20; number++) {
    const answer = once(answers, "answer");
    await (number < 20
      ? channel.sendToQueue(name, number, { replyTo })
      : channel.publish(name, "", number, { replyTo }));
    assert.deepEqual(await answer, [2 * number]);
  }
  await connection.close();
}

({ serve, call })[process.argv[2]]();
