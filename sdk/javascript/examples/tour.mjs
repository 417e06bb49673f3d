// A live message and a durable one. Run it with: node tour.mjs localhost:7000
import { connect } from "trefoil";

const client = await connect(process.argv[2] ?? "localhost:7000", { name: "tour" });

await client.subscribe("plant/+/heat");
await client.declare("plant/boiler/heat");
await client.publish("plant/boiler/heat", "71.5", { headers: { unit: "C" } });
for await (const event of client) {
  if (event.type !== "message") continue;
  console.log(event.topic, event.text(), event.header("unit"));
  break;
}

await client.createDurable("shop/orders");
const producer = await client.producer("shop/orders");
await producer.send(JSON.stringify({ item: "tea" }), { key: "customer-7" });

const consumer = await client.consumer("shop/orders", { group: "billing" });
for await (const event of consumer) {
  if (event.type !== "record") continue;
  console.log(event.topic, event.text());
  await consumer.commit();
  break;
}

await client.close();
