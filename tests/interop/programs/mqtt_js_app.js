// MQTT.js over WebSocket, at an address with no path.

const assert = require("node:assert/strict");
const { once } = require("node:events");
const mqtt = require("mqtt");

const name = process.env.NAME;
const connect = () => mqtt.connectAsync(`ws://${process.env.BROKERS.split(",").at(-1)}`);

async function serve() {
  const client = await connect();
  client.on("message", (_, data) => client.publish(`${name}/out`, `${2 * data}`));
  await client.subscribeAsync(`${name}/in`);
  console.log("ready");
}

async function call() {
  const client = await connect();
  await client.subscribeAsync(`${name}/out`);
  for (let number = 1; number <= 20; number++) {
    client.publish(`${name}/in`, `${number}`);
    assert.equal(Number((await once(client, "message"))[1]), 2 * number);
  }
  await client.endAsync();
}

({ serve, call })[process.argv[2]]();
