package trefoil;

import java.nio.file.Path;
import java.time.Duration;
import java.util.List;
import java.util.Objects;

/** Where and how to connect. It is immutable: each {@code with} method gives a changed copy. */
public final class Options {
  final List<String> addresses;
  String name = "java";
  Duration timeout = Duration.ofSeconds(6);
  Duration callTimeout = Duration.ofSeconds(30);
  Duration giveUpAfter = Duration.ofSeconds(30);
  long eventBufferBytes = 16 << 20;
  /** Null for plaintext. */
  Trust trust;
  String user = "";
  String password = "";
  boolean allowPlaintextPassword;

  private Options(List<String> addresses) {
    this.addresses = addresses;
  }

  /** The defaults, with brokers or directories as {@code HOST:PORT}, to be tried in order. */
  public static Options of(String... addresses) {
    if (addresses.length == 0) {
      throw new IllegalArgumentException("at least one address is needed");
    }
    List.of(addresses).forEach(Dialer::parse);
    return new Options(List.of(addresses));
  }

  /** The name that subscribers see as the publisher. */
  public Options withName(String name) {
    Options changed = copy();
    changed.name = Objects.requireNonNull(name);
    return changed;
  }

  /** Speaks only TLS, to brokers whose certificate for their name this JVM trusts. */
  public Options withTls() {
    Options changed = copy();
    changed.trust = Trust.of(null, trust == null ? null : trust.identity());
    return changed;
  }

  /** Speaks only TLS, and trusts just the authorities in this PEM file, which is read now. */
  public Options withTls(Path caFile) {
    Options changed = copy();
    changed.trust =
        Trust.of(Trust.readAuthorities(caFile), trust == null ? null : trust.identity());
    return changed;
  }

  /** Speaks only TLS, and presents this certificate. Both files are PEM, and are read now. */
  public Options withClientCertificate(Path certificateFile, Path keyFile) {
    Options changed = copy();
    changed.trust =
        Trust.of(
            trust == null ? null : trust.authorities(), Identity.read(certificateFile, keyFile));
    return changed;
  }

  /** Logs in at brokers that have users. Without TLS, only loopback is then dialled. */
  public Options withLogin(String user, String password) {
    Options changed = copy();
    changed.user = Objects.requireNonNull(user, "the user is null");
    changed.password = Objects.requireNonNull(password, "the password is null");
    return changed;
  }

  /** Whether the password may go to a host other than loopback without TLS: no. */
  public Options withAllowPlaintextPassword(boolean allow) {
    Options changed = copy();
    changed.allowPlaintextPassword = allow;
    return changed;
  }

  /** After how much silence each side takes the other for dead: 6 s, and never if zero. */
  public Options withTimeout(Duration time) {
    if (time.compareTo(Duration.ofMillis(Integer.MAX_VALUE)) > 0) {
      throw new IllegalArgumentException("the timeout is over 24 days; zero means none");
    }
    Options changed = copy();
    changed.timeout = Duration.ofMillis(notNegative(time).toMillis());
    return changed;
  }

  /** How long a call may wait, and a producer may retry a message: 30 s. */
  public Options withCallTimeout(Duration time) {
    Options changed = copy();
    changed.callTimeout = notNegative(time);
    return changed;
  }

  /** How long to look for a broker after the connection broke: 30 s. Zero never reconnects. */
  public Options withGiveUpAfter(Duration time) {
    Options changed = copy();
    changed.giveUpAfter = notNegative(time);
    return changed;
  }

  /** How many bytes of events may wait for {@link Client#poll}: 16 MiB. */
  public Options withEventBufferBytes(long bytes) {
    if (bytes < 1) {
      throw new IllegalArgumentException("the event buffer needs at least 1 byte");
    }
    Options changed = copy();
    changed.eventBufferBytes = bytes;
    return changed;
  }

  private static Duration notNegative(Duration time) {
    if (time.isNegative()) {
      throw new IllegalArgumentException("the time " + time + " is negative");
    }
    return time;
  }

  private Options copy() {
    Options copy = new Options(addresses);
    copy.name = name;
    copy.timeout = timeout;
    copy.callTimeout = callTimeout;
    copy.giveUpAfter = giveUpAfter;
    copy.eventBufferBytes = eventBufferBytes;
    copy.trust = trust;
    copy.user = user;
    copy.password = password;
    copy.allowPlaintextPassword = allowPlaintextPassword;
    return copy;
  }
}
