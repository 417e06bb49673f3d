package trefoil;

import com.google.protobuf.ByteString;
import trefoil.bus.v1.Bus;

/** A name and a value that travel with a message. */
public final class Header {
  private final String name;
  private final ByteString value;

  Header(Bus.Header wire) {
    name = wire.getName();
    value = wire.getValue();
  }

  /** The name, which other headers of the message may have too. */
  public String name() {
    return name;
  }

  /** A copy of the value. */
  public byte[] value() {
    return value.toByteArray();
  }

  /** The value, read as UTF-8. */
  public String text() {
    return value.toStringUtf8();
  }

  @Override
  public String toString() {
    return name + ": " + text();
  }
}
