package trefoil;

import com.google.protobuf.ByteString;
import java.nio.charset.StandardCharsets;
import trefoil.bus.v1.Bus;

/** What to subscribe to, and how. It is immutable: each method gives a changed copy. */
public final class Subscription {
  final Bus.Command command;

  private Subscription(Bus.Command.Builder command) {
    this.command = command.build();
  }

  /** A topic's id, or a pattern with the level {@code +} (any one) or a last {@code #} (all). */
  public static Subscription to(String topic) {
    return new Subscription(Requests.command(Bus.CommandType.SUB_TOPICS, topic));
  }

  /** Only messages with exactly this key. */
  public Subscription withKey(byte[] key) {
    return new Subscription(command.toBuilder().setKeyFilter(ByteString.copyFrom(key)));
  }

  /** Only messages with exactly this key, in UTF-8. */
  public Subscription withKey(String key) {
    return withKey(key.getBytes(StandardCharsets.UTF_8));
  }

  /** Each message goes to one member of this group. */
  public Subscription inGroup(String group) {
    return new Subscription(command.toBuilder().setGroup(group));
  }

  /** The topic need not exist yet, and may come and go. */
  public Subscription waiting() {
    return new Subscription(command.toBuilder().setWait(true));
  }

  /** Skips messages, with a notice, rather than make a publisher wait. */
  public Subscription lossy() {
    return new Subscription(command.toBuilder().setLossy(true));
  }

  /** Begins with the retained messages that match, each with the header {@code :retained}. */
  public Subscription retained() {
    return new Subscription(command.toBuilder().setRetained(true));
  }

  /** Begins a stored topic at its oldest message. */
  public Subscription fromOldest() {
    return new Subscription(command.toBuilder().setFromOldest(true));
  }
}
