package trefoil;

import java.time.Instant;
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
