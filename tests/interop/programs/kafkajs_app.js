// KafkaJS: admin, producing, a group of three that rebalances, and resuming at its commits.

const assert = require("node:assert/strict");
const { setTimeout: sleep } = require("node:timers/promises");
const { Kafka } = require("kafkajs");

const topic = process.env.NAME;
const kafka = new Kafka({ brokers: [process.env.BROKERS] });
const [got, members] = [[], []];

async function join() {
  const member = { consumer: kafka.consumer({ groupId: topic }), share: 0 };
  member.consumer.on(member.consumer.events.GROUP_JOIN, ({ payload }) => {
    member.share = payload.memberAssignment[topic].length;
  });
  members.push(member);
  await member.consumer.subscribe({ topic, fromBeginning: true });
  await member.consumer.run({ eachMessage: async (it) => got.push(Number(it.message.value)) });
}

async function until(condition) {
  while (!condition()) await sleep(50);
}

async function main() {
  const [admin, producer] = [kafka.admin(), kafka.producer()];
  await Promise.all([admin.connect(), producer.connect()]);
  assert(await admin.createTopics({ topics: [{ topic, numPartitions: 6 }] }));
  await Promise.all([join(), join(), join()]);
  for (const count of [3, 2, 1, 0]) {
    await until(() => members.every((it) => it.share === 6 / count));
    const numbers = Array.from({ length: 100 }, (_, index) => `${got.length + index}`);
    await producer.send({ topic, messages: numbers.map((it) => ({ key: it, value: it })) });
    if (count === 0) await join();
    await until(() => got.length >= 400 - 100 * count);
    await members.pop().consumer.disconnect();
  }
  assert.deepEqual(got.toSorted((a, b) => a - b), [...Array(400).keys()]);
  const [{ partitions }] = await admin.fetchOffsets({ groupId: topic });
  assert.equal(partitions.reduce((sum, it) => sum + Number(it.offset), 0), 400);
  await admin.deleteGroups([topic]);
  await admin.deleteTopics({ topics: [topic] });
  assert(!(await admin.listTopics()).includes(topic));
  await Promise.all([admin.disconnect(), producer.disconnect()]);
}

main();
