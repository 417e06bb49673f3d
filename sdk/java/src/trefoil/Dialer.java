package trefoil;

import com.google.protobuf.ByteString;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.Socket;
import java.net.UnknownHostException;
import java.security.SecureRandom;
import java.util.ArrayDeque;
import java.util.ArrayList;
import java.util.Deque;
import java.util.HashSet;
import java.util.List;
import java.util.Set;
import java.util.StringJoiner;
import java.util.regex.Pattern;
import trefoil.bus.v1.Bus;

/** Finds a broker and shakes hands with it. Nothing else opens a socket. */
final class Dialer {
  private static final String VERSION = "0.1.0";
  private static final int CONNECT_TIMEOUT_MS = 3000;
  /** A starting broker may take 4 s to answer. */
  private static final int HANDSHAKE_TIMEOUT_MS = 5000;
  /** A login may wait this long for its turn. */
  private static final int LOGIN_TIMEOUT_MS = 10_000;
  private static final int MAX_SHAKEHAND_BYTES = 1 << 20;
  private static final int MAX_ADDRESSES = 256;
  /** Names are not resolved, since the answer could be another by the time of the dial. */
  private static final Pattern LOOPBACK =
      Pattern.compile("(?i)localhost|127(\\.(25[0-5]|2[0-4]\\d|1?\\d?\\d)){3}|::1|\\[::1]");
  private static final SecureRandom RANDOM = new SecureRandom();

  private final Options options;
  private final ByteString instance = randomId();
  private volatile List<String> brokers;
  private String lastBroker;

  /** A broker that has accepted this client. */
  record Accepted(String address, Frames frames, Bus.Shakehand terms) {}

  /** At first it tries {@code brokers} before the addresses of the options. */
  Dialer(Options options, List<String> brokers) {
    this.options = options;
    this.brokers = brokers;
  }

  static ByteString randomId() {
    byte[] id = new byte[16];
    RANDOM.nextBytes(id);
    return ByteString.copyFrom(id);
  }

  static InetSocketAddress parse(String address) {
    int colon = address.lastIndexOf(':');
    if (colon < 1 || !address.substring(colon + 1).matches("[0-9]{1,5}")) {
      throw new IllegalArgumentException("\"" + address + "\" is not HOST:PORT");
    }
    int port = Integer.parseInt(address.substring(colon + 1));
    return InetSocketAddress.createUnresolved(address.substring(0, colon), port);
  }

  List<String> brokers() {
    return brokers;
  }

  void learn(List<String> addresses) {
    if (!addresses.isEmpty()) {
      brokers = addresses.stream().limit(MAX_ADDRESSES).toList();
    }
  }

  /** Tries each known address once, and those that a directory names, until one says no. */
  Accepted dial() {
    Deque<String> candidates = candidates();
    Set<String> tried = new HashSet<>();
    StringJoiner failures = new StringJoiner("; ", "no broker accepted the connection: ", "");
    ErrorCode code = ErrorCode.UNAVAILABLE;
    while (!candidates.isEmpty() && tried.size() < MAX_ADDRESSES) {
      String address = candidates.remove();
      if (!tried.add(address)) {
        continue;
      }
      try {
        Accepted answer = shakeHands(address);
        Bus.Shakehand terms = answer.terms();
        if (terms.hasClientId()) {
          learn(terms.getBrokersList());
          lastBroker = address;
          return answer;
        }
        answer.frames().close();
        TrefoilException refusal = TrefoilException.from(terms.getError());
        if (refusal.code() == ErrorCode.USE_A_BROKER) {
          failures.add(address + ": a directory that lists " + terms.getBrokersCount());
        } else {
          failures.add(address + ": " + refusal.getMessage());
          code = refusal.code();
        }
        if (code == ErrorCode.NOT_ALLOWED) {
          // The other brokers would each count one more failed login.
          break;
        }
        terms.getBrokersList().stream().limit(MAX_ADDRESSES).forEach(candidates::add);
      } catch (UnknownHostException e) {
        failures.add(address + ": unknown host");
      } catch (IOException | IllegalArgumentException e) {
        failures.add(address + ": " + e.getMessage());
      }
    }
    throw new TrefoilException(code, failures.toString());
  }

  private Deque<String> candidates() {
    List<String> all = new ArrayList<>(brokers);
    // After a loss the given addresses lead: a certificate may name only those.
    all.addAll(lastBroker == null ? all.size() : 0, options.addresses);
    // The broker that was just lost may be silent, which takes seconds to find out.
    if (all.removeIf(address -> address.equals(lastBroker))) {
      all.add(lastBroker);
    }
    return new ArrayDeque<>(all);
  }

  private Accepted shakeHands(String address) throws IOException {
    InetSocketAddress named = parse(address);
    boolean isExposed = options.trust == null && !LOOPBACK.matcher(named.getHostString()).matches();
    if (isExposed && !options.password.isEmpty() && !options.allowPlaintextPassword) {
      throw new IOException(
          "the password would go there unencrypted; use withTls, or withAllowPlaintextPassword");
    }
    int timeoutMs = (int) options.timeout.toMillis();
    Bus.Handshake.Builder handshake =
        Bus.Handshake.newBuilder()
            .setProtoVersion(1)
            .setClientVersion(VERSION)
            .setPeerName(options.name)
            .setTimeoutMs(timeoutMs)
            .setInstance(instance)
            .setUser(options.user)
            .setPassword(options.password);
    byte[] greeting = Bus.Request.newBuilder().setHandshake(handshake).build().toByteArray();
    Socket socket = new Socket();
    try {
      socket.connect(
          new InetSocketAddress(named.getHostString(), named.getPort()), CONNECT_TIMEOUT_MS);
      socket.setTcpNoDelay(true);
      socket.setKeepAlive(true);
      socket.setSoTimeout(HANDSHAKE_TIMEOUT_MS);
      Socket stream =
          options.trust == null ? socket : options.trust.secure(socket, named.getHostString());
      Frames frames = new Frames(socket, stream);
      socket.setSoTimeout(HANDSHAKE_TIMEOUT_MS + (options.user.isEmpty() ? 0 : LOGIN_TIMEOUT_MS));
      frames.write(List.of(greeting));
      Bus.Response answer = frames.read(MAX_SHAKEHAND_BYTES);
      if (!answer.hasShakehand() && !answer.hasErr()) {
        throw new IOException("it did not answer the handshake");
      }
      socket.setSoTimeout(timeoutMs);
      Bus.Shakehand refusal = Bus.Shakehand.newBuilder().setError(answer.getErr()).build();
      return new Accepted(address, frames, answer.hasErr() ? refusal : answer.getShakehand());
    } catch (IOException e) {
      socket.close();
      throw e;
    }
  }
}
