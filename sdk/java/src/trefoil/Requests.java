package trefoil;

import trefoil.bus.v1.Bus;

/** Builds the requests that several classes send. */
final class Requests {
  private Requests() {}

  static Bus.Command.Builder command(Bus.CommandType type, String topic) {
    // The broker would ignore it, and answer as if all were well.
    if (topic.isEmpty()) {
      throw new TrefoilException(ErrorCode.BAD_REQUEST, "a topic's id must not be empty");
    }
    Bus.Topic.Builder selector = Bus.Topic.newBuilder();
    if (type == Bus.CommandType.PUB_TOPICS) {
      selector.setName(topic);
    } else {
      selector.setId(topic);
    }
    return Bus.Command.newBuilder().setCmd(type).setTopics(only(selector));
  }

  static Bus.Topics.Builder only(Bus.Topic.Builder topic) {
    return Bus.Topics.newBuilder().addTopics(topic);
  }

  static Bus.Request.Builder of(Bus.Command command) {
    return Bus.Request.newBuilder().setCommand(command);
  }

  static Bus.Request.Builder of(Bus.StoredRequest.Builder stored) {
    return Bus.Request.newBuilder().setStored(stored);
  }

  static Bus.StoredRequest.Builder stored(String topic) {
    return Bus.StoredRequest.newBuilder().setTopic(topic);
  }

  /** Refuses what the broker would, before it can take a batch or a connection with it. */
  static void checkSize(Payload payload, Connection connection) {
    int data = payload.wire.getData().size();
    int rest = payload.wire.getKey().size() + payload.wire.getHeaders().getSerializedSize();
    if (data > connection.maxDataBytes()) {
      throw new TrefoilException(
          ErrorCode.LIMIT_EXCEEDED,
          "the message has %d bytes, and the broker takes up to %d"
              .formatted(data, connection.maxDataBytes()));
    }
    if (rest > 60 << 10) {
      throw new TrefoilException(
          ErrorCode.LIMIT_EXCEEDED,
          "the key and headers have %d bytes, and the broker takes up to 60 KiB".formatted(rest));
    }
  }
}
