import static java.util.concurrent.TimeUnit.SECONDS;

import java.io.IOException;
import java.io.UncheckedIOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.KeyStore;
import java.security.cert.CertificateFactory;
import java.time.Duration;
import java.util.HashMap;
import java.util.Map;
import java.util.function.Consumer;
import trefoil.Client;
import trefoil.ConsumerOptions;
import trefoil.DurableSettings;
import trefoil.ErrorCode;
import trefoil.Event;
import trefoil.Options;
import trefoil.Payload;

/** Like {@link Cases}, at a broker with TLS and users. The user has rights to {@code topic/#}. */
final class SecuredCases {
  private final Options plain;
  private final Options options;
  private final Path ca = Path.of(System.getenv("CA"));
  private final String topic;

  private SecuredCases(String address, String topic) {
    plain = Options.of(address).withLogin(System.getenv("NAME"), System.getenv("PASSWORD"));
    options = plain.withTls(ca);
    this.topic = topic;
  }

  public static void main(String[] args) throws ReflectiveOperationException {
    SecuredCases.class.getMethod(args[0]).invoke(new SecuredCases(args[1], args[2]));
  }

  public void withdrawnRightsLoseTopicsAndSubscriptions() {
    try (Client client = Client.connect(options)) {
      client.declare(topic + "/out");
      client.subscribe(topic + "/in/#");
      Cases.command("withdraw");
      Map<String, ErrorCode> lost = new HashMap<>();
      while (lost.size() < 2) {
        Event event = client.take();
        if (event instanceof Event.TopicLost it) {
          lost.put("topic " + it.topic().id(), it.reason().code());
        } else if (event instanceof Event.SubscriptionLost it) {
          lost.put("subscription " + it.topic().id(), it.reason().code());
        }
      }
      ErrorCode code = ErrorCode.NOT_ALLOWED;
      Cases.same(
          Map.of("topic " + topic + "/out", code, "subscription " + topic + "/in/#", code), lost);
      Cases.same(0, client.topics(topic + "/#").size());
    }
  }

  public void producersAndConsumersLogInAgain() throws Exception {
    try (Client client = Client.connect(options)) {
      client.createDurable(topic, DurableSettings.defaults().withPartitions(1));
      var producer = client.producer(topic);
      var consumer = client.consumer(ConsumerOptions.of(topic).fromOffset(0));
      Cases.command("cut");
      producer.send(Payload.of("after")).get(30, SECONDS);
      Cases.same("after", consumer.poll(Duration.ofSeconds(30)).orElseThrow().payload().text());
    }
  }

  public void trustStoreOfTheJvmIsUsed() throws Exception {
    Path file = Files.createTempFile("trust", ".p12");
    try (var in = Files.newInputStream(ca);
        var out = Files.newOutputStream(file)) {
      KeyStore store = KeyStore.getInstance("PKCS12");
      store.load(null, null);
      var root = CertificateFactory.getInstance("X.509").generateCertificate(in);
      store.setCertificateEntry("root", root);
      store.store(out, "changeit".toCharArray());
      System.setProperty("javax.net.ssl.trustStore", file.toString());
      System.setProperty("javax.net.ssl.trustStorePassword", "changeit");
      try (Client client = Client.connect(plain.withTls())) {
        Cases.same(topic, client.declare(topic).id());
      }
    } finally {
      Files.delete(file);
    }
  }

  public void unusableCaFilesAreNamed() throws IOException {
    refusesUnusableFiles(plain::withTls);
  }

  public void unusableClientCertificatesAreNamed() throws IOException {
    refusesUnusableFiles(file -> plain.withClientCertificate(file, ca));
    refusesUnusableFiles(file -> plain.withClientCertificate(ca, file));
  }

  private void refusesUnusableFiles(Consumer<Path> use) throws IOException {
    Path file = Files.createTempFile("ca", ".pem");
    refused(use, file, IllegalArgumentException.class);
    refused(use, Files.writeString(file, "no certificate"), IllegalArgumentException.class);
    Files.delete(file);
    refused(use, file, UncheckedIOException.class);
  }

  private void refused(Consumer<Path> use, Path file, Class<?> kind) {
    try {
      use.accept(file);
    } catch (RuntimeException e) {
      Cases.same(kind, e.getClass());
      Cases.same(true, e.getMessage().contains(file.toString()));
      return;
    }
    throw new AssertionError("expected " + kind);
  }
}
