import java.io.IOException;
import java.net.InetAddress;
import java.net.ServerSocket;
import java.net.Socket;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Objects;
import java.util.Scanner;
import java.util.concurrent.CompletableFuture;
import trefoil.Client;
import trefoil.Consumer;
import trefoil.ConsumerOptions;
import trefoil.DurableSettings;
import trefoil.ErrorCode;
import trefoil.Event;
import trefoil.GapException;
import trefoil.Message;
import trefoil.Notice;
import trefoil.Options;
import trefoil.Payload;
import trefoil.Position;
import trefoil.Producer;
import trefoil.TrefoilException;

/**
 * Tests of what only this library promises. Each public method is one, which
 * tests/interop/sdk/test_java.py runs with a proxy to a broker that obeys {@link #command}.
 */
final class Cases {
  private static final Duration PATIENCE = Duration.ofSeconds(30);
  private static final Scanner IN = new Scanner(System.in, StandardCharsets.UTF_8);

  private final Options options;
  private final String topic;

  private Cases(String address, String topic) {
    options = Options.of(address);
    this.topic = topic;
  }

  public static void main(String[] args) throws ReflectiveOperationException {
    Cases.class.getMethod(args[0]).invoke(new Cases(args[1], args[2]));
  }

  public void callsPassUnreadMessagesAndCountWhatIsDropped() {
    try (Client client = Client.connect(options.withEventBufferBytes(20_000))) {
      client.declare(topic);
      client.subscribe(topic);
      for (int i = 0; i < 100; i++) {
        client.publish(topic, Payload.of(i + " ".repeat(1000)));
      }
      long missed = 0;
      for (long next = 0; next < 100; ) {
        Event event = client.take();
        if (event instanceof Notice notice) {
          same(Notice.Kind.MISSED, notice.kind());
          missed += notice.missed();
          next += notice.missed();
        } else {
          same(next++ + "", ((Message) event).payload().text().strip());
        }
      }
      same(true, missed > 50 && missed < 100);
    }
  }

  public void smallBufferLosesNothingWhileItIsPolled() {
    try (Client reader = Client.connect(options.withEventBufferBytes(2000));
        Client writer = Client.connect(options)) {
      writer.declare(topic);
      reader.subscribe(topic);
      for (int i = 0; i < 5000; i++) {
        writer.send(topic, Payload.of(i + ""));
      }
      writer.flush();
      for (int i = 0; i < 5000; i++) {
        same(i + "", ((Message) reader.take()).payload().text());
      }
    }
  }

  public void refusedSendsFailTheFlushAndTheClose() {
    Client client = Client.connect(options);
    client.send(topic, Payload.of("undeclared"));
    fails(ErrorCode.TOPIC_DOES_NOT_EXIST, client::flush);
    same(Event.SendRefused.class, client.take().getClass());
    client.flush();
    client.send(topic, Payload.of("undeclared"));
    fails(ErrorCode.TOPIC_DOES_NOT_EXIST, client::close);
    client.close();
    fails(ErrorCode.CLOSED, client::topics);
  }

  public void sendsOnBrokenConnectionFailTheFlush() {
    try (Client client = Client.connect(options)) {
      client.declare(topic);
      client.send(topic, Payload.of("in doubt"));
      command("cut");
      fails(ErrorCode.CONNECTION_LOST, client::flush);
      client.publish(topic, Payload.of("goes on"));
    }
  }

  public void silentBrokerIsLeft() {
    try (Client client = Client.connect(options.withTimeout(Duration.ofSeconds(1)))) {
      command("mute");
      same(Event.ConnectionLost.class, client.take().getClass());
      same(Event.ConnectionRestored.class, client.take().getClass());
    }
  }

  public void givingUpFailsWhatWaits() {
    Client client = Client.connect(options.withGiveUpAfter(Duration.ZERO));
    Producer producer = filled(client, 1);
    command("mute");
    CompletableFuture<Position> receipt = producer.send(Payload.of("in doubt"));
    command("cut");
    fails(ErrorCode.CLOSED, producer::flush);
    same(true, receipt.isCompletedExceptionally());
    same(Event.ConnectionLost.class, client.take().getClass());
    fails(ErrorCode.CLOSED, client::take);
  }

  public void unansweredMessageTimesOutAndTheProducerGoesOn() {
    Options impatient = options.withTimeout(Duration.ZERO).withCallTimeout(Duration.ofSeconds(5));
    try (Client patient = Client.connect(options)) {
      filled(patient, 1);
    }
    try (Client client = Client.connect(impatient)) {
      Producer producer = client.producer(topic);
      command("mute");
      CompletableFuture<Position> receipt = producer.send(Payload.of("1"));
      fails(ErrorCode.TIMED_OUT, producer::flush);
      same(true, receipt.handle((at, e) -> e.getMessage()).join().contains("may be stored"));
      command("cut");
      same(2L, producer.send(Payload.of("2")).join().offset());
      reads(client.consumer(ConsumerOptions.of(topic).fromOffset(0)), 0, 3);
    }
  }

  public void closingCommitsAllButTheMessageInHand() {
    try (Client client = Client.connect(options)) {
      filled(client, 5);
      for (int first = 0; first < 4; first += 2) {
        try (Consumer consumer = client.consumer(ConsumerOptions.of(topic).inGroup("g"))) {
          reads(consumer, first, first + 3);
        }
      }
    }
  }

  public void commitAfterLosingThePartitionIsFenced() {
    try (Client client = Client.connect(options)) {
      filled(client, 3);
      Consumer consumer = client.consumer(ConsumerOptions.of(topic).inGroup("g"));
      reads(consumer, 0, 1);
      command("cut");
      fails(ErrorCode.FENCED, consumer::commit);
      reads(consumer, 0, 3);
      consumer.commit();
    }
  }

  public void consumerInNoGroupResumesWhereItWas() {
    try (Client client = Client.connect(options)) {
      filled(client, 6000);
      Consumer consumer = client.consumer(ConsumerOptions.of(topic).fromOffset(10));
      reads(consumer, 10, 20);
      command("cut");
      reads(consumer, 20, 6000);
      client.delete(topic);
      fails(ErrorCode.TOPIC_DOES_NOT_EXIST, () -> consumer.poll(PATIENCE));
    }
  }

  public void retentionIsReportedAsGap() throws InterruptedException {
    try (Client client = Client.connect(options)) {
      DurableSettings brief =
          DurableSettings.defaults().withPartitions(1).withRetention(Duration.ofMillis(100));
      client.createDurable(topic, brief);
      Producer producer = client.producer(topic);
      while (true) {
        producer.send(Payload.of("soon gone")).join();
        try (Consumer consumer = client.consumer(ConsumerOptions.of(topic).fromOffset(0))) {
          same(0L, consumer.poll(PATIENCE).orElseThrow().position().offset());
        } catch (GapException gap) {
          same(0L, gap.asked());
          same(true, gap.earliest() > 0);
          return;
        }
        Thread.sleep(200);
      }
    }
  }

  public void listInSeveralFramesComesWhole() {
    try (Client client = Client.connect(options)) {
      for (int i = 0; i < 200; i++) {
        client.declare(topic + "/" + "x".repeat(200) + i);
      }
      same(200, client.topics(topic + "/#").size());
    }
  }

  public void interruptEndsWaiting() {
    try (Client client = Client.connect(options)) {
      Thread.currentThread().interrupt();
      fails(ErrorCode.INTERRUPTED, client::take);
      same(true, Thread.interrupted());
    }
  }

  public void anotherProtocolIsRefused() throws IOException {
    try (ServerSocket server = new ServerSocket(0, 1, InetAddress.getByName("127.0.0.1"))) {
      var connecting =
          CompletableFuture.supplyAsync(() -> Client.connect("127.0.0.1:" + server.getLocalPort()));
      try (Socket socket = server.accept()) {
        socket.getOutputStream().write("HTTP/1.1 400".getBytes(StandardCharsets.UTF_8));
        String failure = connecting.handle((client, e) -> e.getMessage()).join();
        same(true, failure.endsWith("not in the Trefoil protocol"));
      }
    }
  }

  private Producer filled(Client client, int count) {
    client.createDurable(topic, DurableSettings.defaults().withPartitions(1));
    Producer producer = client.producer(topic);
    for (int i = 0; i < count; i++) {
      producer.send(Payload.of(i + ""));
    }
    producer.flush();
    return producer;
  }

  static void command(String command) {
    System.out.println(command);
    same("done", IN.nextLine());
  }

  private static void reads(Consumer consumer, int from, int to) {
    for (int i = from; i < to; i++) {
      same(i + "", consumer.poll(PATIENCE).orElseThrow().payload().text());
    }
  }

  static void same(Object expected, Object actual) {
    if (!Objects.equals(expected, actual)) {
      throw new AssertionError("expected " + expected + ", got " + actual);
    }
  }

  private static void fails(ErrorCode code, Runnable call) {
    try {
      call.run();
    } catch (TrefoilException e) {
      same(code, e.code());
      return;
    }
    throw new AssertionError("expected " + code);
  }
}
