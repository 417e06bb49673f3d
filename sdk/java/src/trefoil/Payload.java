package trefoil;

import com.google.protobuf.ByteString;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.List;
import trefoil.bus.v1.Bus;

/** The data, key and headers of a message. It is immutable: arrays are copied in and out. */
public final class Payload {
  private static final String NULL = ":null";

  final Bus.NewRecord wire;

  Payload(ByteString data, ByteString key, Bus.Headers headers) {
    Bus.NewRecord.Builder record = Bus.NewRecord.newBuilder().setData(data).setKey(key);
    wire = (headers.getAllCount() == 0 ? record : record.setHeaders(headers)).build();
  }

  /** These bytes, with no key and no headers. */
  public static Payload of(byte[] data) {
    return new Payload(
        ByteString.copyFrom(data), ByteString.EMPTY, Bus.Headers.getDefaultInstance());
  }

  /** This text, in UTF-8. */
  public static Payload of(String text) {
    return of(text.getBytes(StandardCharsets.UTF_8));
  }

  /** No data at all, which in a compacted topic deletes the key. */
  public static Payload ofNull() {
    return of("").withHeader(NULL, "");
  }

  /** A copy with this key. */
  public Payload withKey(byte[] key) {
    return new Payload(wire.getData(), ByteString.copyFrom(key), wire.getHeaders());
  }

  /** A copy with this key, in UTF-8. */
  public Payload withKey(String key) {
    return withKey(key.getBytes(StandardCharsets.UTF_8));
  }

  /** A copy with one more header. */
  public Payload withHeader(String name, byte[] value) {
    Bus.Header.Builder header =
        Bus.Header.newBuilder().setName(name).setValue(ByteString.copyFrom(value));
    Bus.Headers headers = wire.getHeaders().toBuilder().addAll(header).build();
    return new Payload(wire.getData(), wire.getKey(), headers);
  }

  /** A copy with one more header, in UTF-8. */
  public Payload withHeader(String name, String value) {
    return withHeader(name, value.getBytes(StandardCharsets.UTF_8));
  }

  /** A copy that its open topic keeps for later subscribers. One with no data clears that. */
  public Payload retained() {
    return withHeader(":retain", "");
  }

  /** A copy that work queues hold back for so long from when it is stored, up to ten years. */
  public Payload delayed(Duration delay) {
    if (delay.isNegative() || delay.toDays() >= 3650) {
      throw new IllegalArgumentException("a delay is from zero to ten years, not " + delay);
    }
    return withHeader(":delay", Long.toString(delay.plusNanos(999_999).toMillis()));
  }

  /** The data. */
  public byte[] data() {
    return wire.getData().toByteArray();
  }

  /** Whether the data is null and not merely empty, as that of a deleted key is. */
  public boolean isNull() {
    return wire.getData().isEmpty() && headers().stream().anyMatch(h -> h.name().equals(NULL));
  }

  /** The data, read as UTF-8. */
  public String text() {
    return wire.getData().toStringUtf8();
  }

  /** The key, which is empty if there is none. */
  public byte[] key() {
    return wire.getKey().toByteArray();
  }

  /** The headers, in order. */
  public List<Header> headers() {
    return wire.getHeaders().getAllList().stream().map(Header::new).toList();
  }

  /** What a consumer's credit is charged for it, at most. */
  int creditBytes() {
    return wire.getData().size() + wire.getKey().size() + wire.getHeaders().getSerializedSize();
  }

  @Override
  public boolean equals(Object other) {
    return other instanceof Payload payload && wire.equals(payload.wire);
  }

  @Override
  public int hashCode() {
    return wire.hashCode();
  }

  @Override
  public String toString() {
    return "Payload[" + wire.getData().size() + " bytes]";
  }
}
