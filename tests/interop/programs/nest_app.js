// A NestJS microservice over its RabbitMQ transport, which is answered by direct reply-to.

const assert = require("node:assert/strict");
require("reflect-metadata");
const { Controller, Module } = require("@nestjs/common");
const { NestFactory } = require("@nestjs/core");
const { ClientProxyFactory, MessagePattern, Transport } = require("@nestjs/microservices");
const { firstValueFrom } = require("rxjs");

const urls = process.env.BROKERS.split(",").map((address) => `amqp://${address}`);
const settings = { transport: Transport.RMQ, options: { urls, queue: process.env.NAME } };

async function serve() {
  class Doubler {
    double(number) {
      return 2 * number;
    }
  }
  class App {}
  // Without a compiler, decorators are called.
  const method = Object.getOwnPropertyDescriptor(Doubler.prototype, "double");
  MessagePattern("double")(Doubler.prototype, "double", method);
  Controller()(Doubler);
  Module({ controllers: [Doubler] })(App);
  await (await NestFactory.createMicroservice(App, settings)).listen();
  console.log("ready");
}

async function call() {
  const client = ClientProxyFactory.create(settings);
  for (let number = 1; number <= 20; number++) {
    assert.equal(await firstValueFrom(client.send("double", number)), 2 * number);
  }
  await client.close();
}

({ serve, call })[process.argv[2]]();
