package trefoil;

import java.time.Instant;
import java.util.Optional;
import trefoil.bus.v1.Bus;

/** A message that a {@link Consumer} has read from a stored topic. */
public final class StoredMessage {
  private final Bus.Record wire;

  StoredMessage(Bus.Record wire) {
    this.wire = wire;
  }

  /** Where it is stored. */
  public Position position() {
    return new Position(wire.getPartition(), wire.getOffset());
  }

  /** If it was captured, the topic that it was published on. */
  public Optional<String> topic() {
    var sources = payload().headers().stream().filter(header -> header.name().equals(":topic"));
    return sources.findFirst().map(Header::text);
  }

  /** Its data, key and headers. */
  public Payload payload() {
    return new Payload(wire.getData(), wire.getKey(), wire.getHeaders());
  }

  /** The name that its publisher gave. */
  public String publisher() {
    return wire.getPublisher();
  }

  /** When it was stored. */
  public Instant timestamp() {
    return Instant.ofEpochSecond(0, wire.getTimestamp());
  }

  @Override
  public String toString() {
    return "StoredMessage[" + position() + ", " + payload() + "]";
  }
}
