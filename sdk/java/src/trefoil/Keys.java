package trefoil;

import com.google.protobuf.ByteString;
import java.nio.charset.StandardCharsets;
import java.util.Optional;
import trefoil.Session.Retry;
import trefoil.bus.v1.Bus;

/**
 * A compacted topic as a store of keys and values. Any thread may use it.
 *
 * <p>A write returns once it is synced on a majority. If its condition does not hold, it fails with
 * {@link ErrorCode#CONDITION_FAILED}.
 */
public final class Keys {
  private final Client client;
  private final Session session;
  private final String topic;

  Keys(Client client, Session session, String topic) {
    this.client = client;
    this.session = session;
    this.topic = topic;
  }

  /** The key's message, if it has a value. It sees every write that was acknowledged before. */
  public Optional<StoredMessage> get(byte[] key) {
    Bus.GetKey.Builder get = Bus.GetKey.newBuilder().setKey(ByteString.copyFrom(key));
    Bus.Request.Builder request = Requests.of(Requests.stored(topic).setGetKey(get));
    Bus.Page page = session.call(request, Retry.ON_THE_NEXT_CONNECTION).getStored().getPage();
    return page.getRecordsList().stream().findFirst().map(StoredMessage::new);
  }

  /** Likewise, for a key in UTF-8. */
  public Optional<StoredMessage> get(String key) {
    return get(key.getBytes(StandardCharsets.UTF_8));
  }

  /** Sets the value of the payload's key. {@link Payload#ofNull} deletes it. */
  public Position put(Payload payload) {
    return write(payload, Bus.PutKey.newBuilder());
  }

  /** Likewise, if the key has no value. */
  public Position putIfAbsent(Payload payload) {
    return write(payload, Bus.PutKey.newBuilder().setIfAbsent(true));
  }

  /** Likewise, if the key's value is the one at this offset. */
  public Position putIfOffset(Payload payload, long offset) {
    return write(payload, Bus.PutKey.newBuilder().setIfOffset(offset));
  }

  /** Deletes a key, which need not have a value. */
  public Position delete(String key) {
    return put(Payload.ofNull().withKey(key));
  }

  /** Gives each key's present value, and then the changes. A null payload is a deletion. */
  public Consumer watch() {
    return client.consumer(ConsumerOptions.watching(topic));
  }

  private Position write(Payload payload, Bus.PutKey.Builder put) {
    Requests.checkSize(payload, session.current());
    Bus.StoredRequest.Builder request =
        Requests.stored(topic).setPutKey(put.setRecord(payload.wire));
    Bus.Produced stored = session.call(Requests.of(request), Retry.NEVER).getStored().getProduced();
    return new Position(stored.getPartition(), stored.getOffset());
  }
}
