package trefoil;

import java.time.Instant;
import trefoil.bus.v1.Bus;

/** A message that a subscription has brought. */
public final class Message implements Event {
  private final Bus.SubData wire;

  Message(Bus.SubData wire) {
    this.wire = wire;
  }

  /** The id of its topic. */
  public String topic() {
    return wire.getTopic().getId();
  }

  /** Its data, key and headers. */
  public Payload payload() {
    return new Payload(wire.getData(), wire.getKey(), wire.getHeaders());
  }

  /** The name that its publisher gave. */
  public String publisher() {
    return wire.getPublisher();
  }

  /** When the publisher's broker took it. */
  public Instant timestamp() {
    return Instant.ofEpochSecond(0, wire.getTimestamp());
  }

  @Override
  public String toString() {
    return "Message[" + topic() + ", " + payload() + "]";
  }
}
