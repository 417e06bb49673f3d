/** A user's TypeScript, which is checked against the installed package and never run. */

import { connect, TrefoilError, type Client, type ErrorCode, type Position } from "trefoil";

export async function firstText(client: Client): Promise<string | undefined> {
  for await (const event of client) {
    // @ts-expect-error Not every event is a message.
    event.text();
    if (event.type === "message") return event.text();
    if (event.type === "notice" && event.kind === "MISSED") return event.missed.toFixed();
    // @ts-expect-error There is no such kind.
    if (event.type === "notice" && event.kind === "MISLAID") return undefined;
  }
}

export async function bill(): Promise<Position | ErrorCode> {
  const client = await connect(["localhost:7000"], { name: "billing" });
  try {
    await client.publish("a/b", new Uint8Array(1), { headers: new Map([["unit", "C"]]) });
    // @ts-expect-error Data is text or bytes.
    await client.publish("a/b", { heat: 71 });
    client.send("a/b", "71", { key: "boiler" });
    await client.flush();
    // @ts-expect-error A consumer needs a group.
    await client.consumer("orders", {});
    const consumer = await client.consumer("orders", { group: "billing", queue: { maxTries: 3 } });
    const event = await consumer.receive({ timeoutMs: 100 });
    if (event?.type === "record") await consumer.settle(event, "retry");
    return await (await client.producer("orders")).send("tea", { headers: { unit: "kg" } });
  } catch (error) {
    if (error instanceof TrefoilError) return error.code;
    throw error;
  }
}
